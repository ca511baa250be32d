"""With a TTL, a subgraph with `checkpointer=True` remembers for just as long as its thread does."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from tests.support import previous_release
from tests.support.graphs import KINDS, chat, dialogue, put, thread
from tests.support.hosts import clock_off_by

TTL = 1000

pytestmark = pytest.mark.one_transport


def desk(saver, kind="plain"):
    """Chats by itself, asks until it is told "done", and hands anything else to an expert."""
    inner = chat(True, kind)

    def expert(state):
        reply = inner.invoke({"messages": [HumanMessage(state["log"][-1])]})
        return {"log": [[message.content for message in reply["messages"]]]}

    def ask(state):
        while interrupt("more?") != "done":
            pass

    graph = StateGraph(TypedDict("Desk", {"log": Annotated[list, operator.add]}))
    graph.add_node(expert).add_node(ask).add_node("chat", lambda state: None)
    graph.add_conditional_edges(
        START, lambda state: text if (text := state["log"][-1]) in ("chat", "ask") else "expert"
    )
    return graph.compile(checkpointer=saver)


def tell(saver, text, kind="plain", name="t", **options):
    return desk(saver, kind).invoke({"log": [text]}, thread(name), **options)["log"][-1]


@pytest.fixture
def wait(world, clock):
    def wait(seconds):
        clock.advance(seconds)
        world.sweep_rows()

    return wait


@pytest.fixture
def fresh(world):
    return lambda: world.saver(ttl_seconds=TTL)


@pytest.fixture
def nearly_expired(world, wait, fresh):
    """The subgraph's own time is over. The root's latest put came later in the same window."""

    def prepare(kind="plain"):
        put(probe := fresh(), thread())
        (row,) = world.rows("META")
        probe.delete_thread("t")
        wait(
            int(row["ttl"]["N"]) - TTL - TTL // 10 - int(row["visible_until"]["N"]) / 1000 + TTL + 1
        )
        tell(fresh(), "a", kind)
        wait(TTL // 5 - 5)
        tell(fresh(), "chat", kind)
        wait(TTL - 1)

    return prepare


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_a_subgraph_that_is_not_called_remembers_while_its_thread_is_in_use(wait, fresh, kind):
    tell(saver := fresh(), "a", kind)
    for _ in range(4):
        wait(0.7 * TTL)
        tell(saver, "chat", kind)
    assert tell(fresh(), "b", kind) == dialogue("a", "b")


def test_it_remembers_while_the_conversation_goes_on_inside_one_node(wait, fresh):
    tell(fresh(), "a")
    tell(fresh(), "ask")
    for answer in ("yes", "yes", "yes", "done"):
        wait(0.7 * TTL)
        desk(fresh()).invoke(Command(resume=answer), thread())
    assert tell(fresh(), "b") == dialogue("a", "b")


@pytest.mark.parametrize(
    ("kind", "durability"), [("plain", "exit"), ("delta", "async"), ("transcript", "sync")]
)
def test_it_remembers_until_the_last_second_of_its_thread(nearly_expired, fresh, kind, durability):
    nearly_expired(kind)
    (listed,) = fresh().list(inner := thread(checkpoint_ns="expert"))
    assert fresh().get_tuple(inner).config == fresh().get_tuple(listed.config).config
    assert tell(fresh(), "b", kind, durability=durability) == dialogue("a", "b")


def test_a_copy_a_prune_and_a_rewrite_in_that_last_second_keep_it(nearly_expired, wait, fresh):
    nearly_expired("delta")
    fresh().copy_thread("t", "copy")
    fresh().prune(["t"])
    fresh().rewrite(["t"])
    wait(TTL / 2)
    for name in ("t", "copy"):
        assert tell(fresh(), "b", "delta", name) == dialogue("a", "b")


def test_it_expires_with_its_thread_and_a_new_conversation_starts_afresh(
    nearly_expired, wait, fresh
):
    nearly_expired()
    wait(2)
    assert not [*fresh().list(thread())]
    tell(fresh(), "chat")
    assert tell(fresh(), "b") == dialogue("b")


@pytest.mark.parametrize("before", [None, 100 * TTL])
def test_it_follows_its_thread_to_a_shorter_ttl(world, fresh, before):
    for name in ("in use", "idle"):
        tell(world.saver(ttl_seconds=before), "a", name=name)
        tell(fresh(), "chat", name=name)
    for turn in (1, 2):
        with clock_off_by(turn * 0.7 * TTL):
            tell(fresh(), "chat", name="in use")
    with clock_off_by(2 * TTL):
        assert tell(fresh(), "b", name="in use") == dialogue("a", "b")
        assert tell(fresh(), "b", name="idle", durability="sync") == dialogue("b")


def test_a_head_whose_rows_have_gone_reads_as_empty_and_not_as_damaged(world, wait, fresh):
    lasting, inner = world.saver(ttl_seconds=100 * TTL), thread(checkpoint_ns="expert")
    put(lasting, thread())
    put(fresh(), put(lasting, inner))
    wait(2 * TTL)
    assert fresh().get_tuple(inner) is None


def test_a_subgraph_that_release_0_1_stored_remembers_too(world, wait, fresh):
    fresh()
    tell(previous_release.saver(world, ttl_seconds=TTL), "a")
    for _ in range(3):
        tell(fresh(), "chat")
        wait(0.7 * TTL)
    assert tell(fresh(), "b") == dialogue("a", "b")


def test_a_thread_with_no_such_subgraph_pays_one_query_in_a_window(world, wire, wait, fresh):
    def looks():
        return sum(call.op == "Query" and "'HEAD#'" in str(call.body) for call in wire.take())

    for saver, expected in [(fresh(), 1), (world.saver(), 0)]:
        tell(saver, "chat", name=str(expected))
        wire.take()
        tell(saver, "chat", name=str(expected))
        assert looks() == 0
        wait(TTL / 2)
        for _ in range(3):
            tell(saver, "chat", name=str(expected))
        assert looks() == expected
