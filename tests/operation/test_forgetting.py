"""A process that serves many threads forgets some. That costs reads, and changes no result."""

import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_dynamodb import ThreadDeletedError
from tests.support.graphs import KINDS, chat, dialogue, nested, put, said, say, thread
from tests.support.hosts import remembering


@pytest.fixture(autouse=True)
def tiny_cache():
    with remembering(2):
        yield


def serve_others(saver):
    for n in range(3):
        saver.get_tuple(put(saver, thread(f"other {n}"), id="1"))


class State(TypedDict):
    log: Annotated[list, operator.add]


def graph(saver, node, *, as_subgraph=False):
    builder = StateGraph(State).add_node("work", node).add_edge(START, "work")
    if as_subgraph:
        builder = StateGraph(State).add_node("call", builder.compile()).add_edge(START, "call")
    return builder.compile(checkpointer=saver)


@pytest.mark.parametrize("as_subgraph", [False, True])
@pytest.mark.parametrize("pauses", [False, True])
def test_a_forgotten_run_cannot_write_to_a_deleted_thread(world, saver, pauses, as_subgraph):
    def node(state):
        world.saver().delete_thread("t")
        serve_others(saver)
        return {"log": [interrupt("secret") if pauses else "secret"]}

    with pytest.raises(ThreadDeletedError):
        graph(saver, node, as_subgraph=as_subgraph).invoke({}, thread(), durability="sync")

    left = [row["SK"]["S"] for row in world.rows() if row["PK"]["S"] == "THREAD##t"]
    assert left == ["CONTROL#thread"]


@pytest.mark.parametrize("as_subgraph", [False, True])
def test_a_forgotten_run_still_renews_its_checkpoint(world, clock, as_subgraph):
    saver = world.saver(ttl_seconds=100)

    def node(state):
        clock.advance(80)
        serve_others(saver)
        return {"log": [interrupt("pay?")]}

    graph(saver, node, as_subgraph=as_subgraph).invoke({}, thread(), durability="sync")
    clock.advance(90)
    world.sweep_rows()

    app = graph(world.saver(), lambda _: {"log": [interrupt("pay?")]}, as_subgraph=as_subgraph)
    assert app.invoke(Command(resume="yes"), thread()) == {"log": ["yes"]}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_a_process_that_remembers_nothing_loses_nothing(world, kind):
    with remembering(0):
        saver = world.saver(ttl_seconds=1000, on_conflict="raise")
        say(chat(saver, kind), "gone")
        saver.delete_thread("t")
        for text in "ab":
            say(chat(saver, kind), text)
        nested(saver, kind).invoke({"log": ["pay"]}, thread("nested"))
        answer = nested(saver, kind).invoke(Command(resume="yes"), thread("nested"))
    assert said(chat(world.saver(), kind)) == dialogue("a", "b")
    assert answer["log"][-1] == "pay|approved: yes|quoted"
