import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_dynamodb.checkpoints.writing import root_head
from tests.support import wire as faults
from tests.support.graphs import KINDS, chat, dialogue, put, said, say, thread

pytestmark = pytest.mark.one_transport


class State(TypedDict):
    log: Annotated[list, operator.add]


def graph(node, checkpointer=None, name="node"):
    builder = StateGraph(State).add_node(name, node).add_edge(START, name)
    return builder.compile(checkpointer=checkpointer)


def namespaces(saver):
    found = {one.config["configurable"]["checkpoint_ns"] for one in saver.list(thread())}
    return sorted("|".join(part.partition(":")[0] for part in name.split("|")) for name in found)


@pytest.fixture
def often(monkeypatch):
    monkeypatch.setattr(root_head, "_LEAST_PUTS_BETWEEN_PRUNES", 5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_the_last_checkpoints_are_always_there_and_their_number_is_bounded(world, often, kind):
    texts = [f"turn {n}" for n in range(6)]
    for number, text in enumerate(texts, 1):
        app = chat(world.saver(keep_last=4), kind)
        say(app, text)
        assert min(4, 3 * number) <= len(world.rows("META")) <= 4 + 5
    say(app, "pay")  # its second put is the twentieth
    assert len(world.rows("META")) == 4
    app.invoke(Command(resume="yes"), thread())
    assert said(app) == [*dialogue(*texts), "pay", "approved: yes", "quoted"]


def test_a_prune_that_fails_warns_and_the_run_goes_on(world, wire, often, caplog):
    app = chat(world.saver(keep_last=1))
    wire.inject(faults.denied, "UpdateItem", times=None)
    for text in "ab":
        say(app, text)
    assert said(app) == dialogue("a", "b")
    assert "keep_last could not prune thread 't'" in caplog.text


def family(saver):
    """Calls that finish, calls that remember, and on "ask" a call that waits two levels down."""
    leaf = graph(lambda s: {"log": [interrupt("?") if s["log"] == ["ask"] else "leaf"]})
    mid = graph(lambda s: {"log": leaf.invoke({"log": s["log"][-1:]})["log"][1:]}, name="leaf")
    keep = graph(lambda s: {"log": leaf.invoke({"log": ["x"]})["log"][1:]}, True, "leaf")

    def twice(state):
        mid.invoke({"log": ["first"]})
        return {"log": mid.invoke({"log": state["log"][-2:-1]})["log"][1:]}

    builder = StateGraph(State)
    builder.add_node("keep", lambda _: {"log": [len(keep.invoke({"log": []})["log"])]})
    builder.add_node(twice).add_edge(START, "keep").add_edge("keep", "twice")
    return builder.compile(checkpointer=saver)


@pytest.mark.parametrize("pruned_before", [False, True])
@pytest.mark.sampled
def test_finished_calls_go_and_paused_or_remembering_subgraphs_stay(world, saver, pruned_before):
    app = family(saver)
    app.invoke({"log": ["hi"]}, thread())
    app.invoke({"log": ["ask"]}, thread())
    if pruned_before:
        saver.prune(["t"])

    saver.prune(["t"], drop_subgraphs=True)

    assert namespaces(saver) == ["", "keep", "twice", "twice|1", "twice|1|leaf"]
    assert len(world.rows("HEAD")) == 5
    assert app.invoke(Command(resume="yes"), thread())["log"][-2:] == [2, "yes"]
    saver.prune(["t"], drop_subgraphs=True)
    assert namespaces(saver) == ["", "keep"]
    assert app.invoke({"log": ["hi"]}, thread())["log"][-2:] == [3, "leaf"]


def test_a_subgraph_whose_caller_is_unknown_or_not_stored_yet_stays(saver):
    put(saver, put(saver, thread(), id="1"), id="2")
    put(saver, thread(checkpoint_ns="bare:task"))
    put(saver, thread(checkpoint_ns="early:task"), metadata={"parents": {"": "3"}})
    put(saver, thread(checkpoint_ns="done:task"), metadata={"parents": {"": "1"}})
    saver.prune(["t"], drop_subgraphs=True)
    assert namespaces(saver) == ["", "bare", "early"]


@pytest.mark.exhaustive
def test_a_drop_killed_at_any_write_is_finished_by_the_next(world, saver):
    app = graph(graph(lambda _: {"log": ["leaf"]}), saver)
    expected = app.invoke({"log": []}, thread())
    for _ in world.killed_at_each_write(lambda: saver.prune(["t"], drop_subgraphs=True)):
        assert app.get_state(thread()).values == expected
        world.saver().prune(["t"], drop_subgraphs=True)
        assert (len(world.rows("META")), len(world.rows("HEAD")), world.rows("WRITE")) == (1, 1, [])
