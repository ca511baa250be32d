"""An emoji that came as two surrogate halves is stored as the emoji, and one half is refused."""

from collections import deque
from dataclasses import dataclass
from datetime import date
from typing import Any, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from langgraph_dynamodb import InvalidInputError
from tests.support.graphs import encrypted

pytestmark = pytest.mark.one_transport

HALF, HALVES, EMOJI = "\ud83d", "\ud83d" + "\ude00", "😀"
ADA, THREAD = ("users", "ada"), {"configurable": {"thread_id": "t"}}


@dataclass(frozen=True, slots=True)
class Note:
    text: str


class State(TypedDict):
    value: Any


def graph_of(saver, node):
    return StateGraph(State).add_node("n", node).add_edge(START, "n").compile(saver)


def holding(text):
    return {
        "text": f"Why? {text}",
        text: [{text}, deque([text]), Note(text)],
        "message": AIMessage(text, id="1", additional_kwargs={"a": text}, extra=text),
    }


@pytest.mark.parametrize("serde", [None, encrypted()], ids=["plain", "encrypted"])
def test_state_writes_metadata_and_labels_keep_the_emoji(world, serde):
    value = holding(HALVES)
    saver = world.saver(serde=serde)
    graph = graph_of(saver, lambda _: {"value": value})
    graph.invoke({"value": HALVES}, THREAD | {"metadata": {"title": HALVES}})
    saver.update_thread("t", labels={"title": HALVES})

    last, before, first = graph_of(world.saver(serde=serde), lambda state: state).get_state_history(
        THREAD
    )
    assert last.values == before.tasks[0].result == {"value": holding(EMOJI)}
    assert first.tasks[0].result == {"value": EMOJI}
    assert last.metadata["title"] == EMOJI
    assert [found.labels for found in saver.list_threads()] == [{"title": EMOJI}]
    assert value == holding(HALVES)


def test_a_question_keeps_the_emoji(world):
    graph = graph_of(world.saver(), lambda _: interrupt(HALVES))
    graph.invoke({"value": 1}, THREAD)

    assert graph.get_state(THREAD).interrupts[0].value == EMOJI


def test_the_store_keeps_the_emoji_and_finds_it(world):
    store = world.store()
    store.put(ADA, "json", {"text": HALVES, "n": 10**30, "half": HALF})
    store.put(ADA, "typed", holding(HALVES))

    assert store.get(ADA, "typed").value == holding(EMOJI)
    (found,) = store.search(ADA, filter={"text": HALVES})
    assert found.value == {"text": EMOJI, "n": 10**30, "half": HALF}


def test_what_cannot_be_kept_is_refused_with_the_cause(world):
    saver, store = world.saver(), world.store()
    graph = graph_of(saver, lambda state: state)
    graph.invoke({"value": "fine?"}, THREAD)

    for call in (
        lambda: graph.invoke({"value": AIMessage(HALF)}, THREAD),
        lambda: graph.invoke({"value": {HALVES: 1, EMOJI: 2}}, THREAD),
        lambda: graph.invoke({"value": 1}, THREAD | {"metadata": {"title": HALF}}),
        lambda: saver.update_thread("t", labels={"title": HALF}),
        lambda: store.put(ADA, "k", {"text": HALF, "on": date(2026, 1, 1)}),
        lambda: store.put(ADA, HALVES, {}),
        lambda: store.put((HALVES,), "k", {}),
    ):
        with pytest.raises(InvalidInputError, match="half of a UTF-16 surrogate pair"):
            call()
