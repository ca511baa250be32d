import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import EphemeralValue, LastValue
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.pregel import NodeBuilder, Pregel
from langgraph.types import Command, interrupt

from langgraph_dynamodb import ThreadChangedError
from tests.support.graphs import chat, say, thread

ADA = thread(user_id="ada")
DURABILITIES = ["async", "sync", "exit"]


class State(TypedDict):
    log: Annotated[list, operator.add]


def sequence(saver, *nodes, **options):
    graph = StateGraph(State).add_sequence(list(zip("abc", nodes, strict=False)))
    return graph.add_edge(START, "a").compile(checkpointer=saver, **options)


def step(_):
    return {"log": ["step"]}


def status(saver):
    """Every way of asking agrees."""
    found = saver.get_thread("t")
    for options in ({}, {"owner": "ada"}):
        assert [(one.status, one.version) for one in saver.list_threads(**options)] == [
            (found.status, found.version)
        ]
    assert len(list(saver.list_threads(interrupted=True))) == (found.status == "interrupted")
    return found.status


@pytest.mark.parametrize("amounts", [(5, 5000), (5, 5)])
def test_a_second_click_does_not_approve_a_question_that_nobody_saw(world, saver, amounts):
    def pay(_):
        return {"log": [(amount, interrupt(f"pay ${amount}?")) for amount in amounts]}

    sequence(saver, pay).invoke({"log": []}, ADA)
    shown = saver.get_thread("t")

    def click(worker):
        try:
            with worker.lease("t", wait_seconds=10, if_version=shown.version):
                return bool(sequence(worker, pay).invoke(Command(resume="yes"), ADA))
        except ThreadChangedError:
            return False

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(click, [world.saver(), world.saver()])) == [False, True]
    assert status(saver) == "interrupted"
    assert saver.get_thread("t").interrupts[0].value == f"pay ${amounts[1]}?"


async def test_the_version_changes_with_a_turn_and_not_with_upkeep(world, saver, tmp_path):
    say(chat(saver), "pay", ADA)
    version = saver.get_thread("t").version
    saver.prune(["t"])
    saver.update_thread("t", labels={"title": "T"}, ttl_seconds=1000)
    async with saver.alease("t", if_version=version):
        assert saver.get_thread("t").status == "busy"
        say(chat(saver), "never mind", ADA)
    for name in ("t", "unknown"):
        with pytest.raises(ThreadChangedError):
            async with saver.alease(name, if_version=version):
                pytest.fail("the block ran")
    assert status(saver) == "idle"


@pytest.mark.one_transport
@pytest.mark.parametrize("durability", DURABILITIES)
def test_a_question_that_was_answered_leaves_the_inbox_though_its_node_then_failed(
    saver, durability
):
    failures = [ValueError("the bank is down")]

    def pay(_):
        interrupt("pay?")
        if failures:
            raise failures.pop()
        return {"log": [interrupt("really?")]}

    app = sequence(saver, pay)
    app.invoke({"log": []}, ADA, durability=durability)
    answer = {saver.get_thread("t").interrupts[0].id: "yes"}
    with pytest.raises(ValueError, match="bank"):
        app.invoke(Command(resume=answer), ADA, durability=durability)
    assert (status(saver), saver.get_thread("t").interrupts) == ("error", ())
    app.invoke(None, ADA, durability=durability)
    assert (status(saver), saver.get_thread("t").interrupts[0].value) == ("interrupted", "really?")


@pytest.mark.one_transport
def test_an_interrupt_in_a_task_is_listed_once(saver):
    @task
    def ask():
        return interrupt("pay?")

    @entrypoint(checkpointer=saver)
    def flow(_):
        return ask().result()

    flow.invoke(0, ADA)
    assert (status(saver), len(saver.get_thread("t").interrupts)) == ("interrupted", 1)
    flow.invoke(Command(resume="yes"), ADA)
    assert status(saver) == "idle"


@pytest.mark.one_transport
@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("where", ["before", "after", "in a subgraph", "async"])
@pytest.mark.sampled
async def test_a_static_breakpoint_is_in_the_inbox(saver, durability, where):
    stops = (
        {"interrupt_after": ["a", "b", "c"]}
        if where == "after"
        else {"interrupt_before": ["b", "c"]}
    )
    app = sequence(saver, step, step, step, **stops)
    if where == "in a subgraph":
        app = sequence(saver, sequence(None, step, step, step, **stops))
    versions = set()
    for given, expected in (({"log": []}, "interrupted"), (None, "interrupted"), (None, "idle")):
        if where == "async":
            await app.ainvoke(given, ADA, durability=durability)
        else:
            app.invoke(given, ADA, durability=durability)
        assert status(saver) == expected
        assert saver.get_tuple(ADA).pending_writes == []
        versions.add(saver.get_thread("t").version)
    assert len(versions) == 3


@pytest.mark.one_transport
def test_a_breakpoint_stays_through_an_edit_and_goes_with_a_failure(saver):
    app = sequence(saver, step, lambda _: 1 / 0, interrupt_before=["b"])
    app.invoke({"log": []}, ADA)
    app.update_state(ADA, {"log": ["edit"]})
    assert status(saver) == "interrupted"
    with pytest.raises(ZeroDivisionError):
        app.invoke(None, ADA)
    assert status(saver) == "error"


@pytest.mark.one_transport
def test_a_question_is_listed_whatever_started_its_task(saver):
    app = sequence(saver, step, lambda state: interrupt("again?") if state["log"][1:] else {})
    app.invoke({"log": []}, ADA)
    app.invoke(Command(goto="b", update={"log": ["x"]}), ADA)
    assert status(saver) == "interrupted"

    saver.delete_thread("t")
    node = NodeBuilder().subscribe_only("question").do(lambda q: interrupt(q)).write_to("answer")
    channels = {"question": EphemeralValue(str), "answer": LastValue(str)}
    Pregel(
        nodes={"ask": node},
        channels=channels,
        input_channels="question",
        output_channels="answer",
        checkpointer=saver,
    ).invoke("pay?", ADA)
    assert status(saver) == "interrupted"
