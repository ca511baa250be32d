"""Wide and bulky work, on an emulator that has DynamoDB's conflicts, throttling and index lag."""

import asyncio
import math
import operator
import threading
import time
from contextlib import nullcontext
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from langgraph_dynamodb import ThreadBusyError
from tests.support import wire as faults
from tests.support.contract import item_size
from tests.support.graphs import chat, noise, put, say, thread, values

pytestmark = pytest.mark.one_transport

Results = TypedDict("Results", {"results": Annotated[list, operator.add]})  # noqa: UP013


@pytest.fixture
def limits(wire):
    wire.limits.transaction_seconds, wire.limits.units_per_second = 0.001, 1000
    return wire.limits


def fan_out(saver, width, node):
    graph = StateGraph(Results).add_node("work", node)
    graph.add_conditional_edges(START, lambda _: [Send("work", {"n": n}) for n in range(width)])
    return graph.compile(checkpointer=saver)


@pytest.mark.exhaustive
@pytest.mark.parametrize("leased", [False, True], ids=["free", "leased"])
async def test_a_thousand_parallel_tasks_finish_with_few_retries(world, saver, limits, leased):
    async def work(task):
        return {"results": [(task["n"], noise(3100, task["n"]))]}

    async with saver.alease("t", ttl_seconds=2) if leased else nullcontext():
        await fan_out(saver, 1000, work).ainvoke({"results": []}, thread())

    assert sorted(n for n, _ in values(world.saver(), thread())["results"]) == [*range(1000)]
    assert len(world.rows("WRITE")) == 1001
    assert limits.refusals.total() < 100


@pytest.mark.parametrize("on_conflict", ["wait", "fork"])  # they check the lease, or CONTROL
async def test_parallel_subgraphs_do_not_conflict_on_the_row_that_they_all_check(
    world, limits, on_conflict
):
    saver = world.saver(on_conflict=on_conflict)
    inner = StateGraph(Results).add_node("one", lambda _: {"results": [1]}).add_edge(START, "one")
    limits.transaction_seconds, limits.units_per_second = 0.005, None
    state = await fan_out(saver, 30, inner.compile()).ainvoke({"results": []}, thread())
    assert (state["results"], limits.refusals) == ([1] * 30, {})


def test_the_emulator_refuses_a_second_transaction_that_checks_the_same_row(world, wire, limits):
    limits.transaction_seconds = 0.3
    writers = [
        threading.Thread(target=put, args=(world.saver(), thread(checkpoint_ns=name)))
        for name in "ab"
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, writers))
    assert limits.refusals["conflicts"] and len(world.rows("META")) == 2


@pytest.mark.exhaustive
def test_a_lease_is_renewed_while_its_holders_checks_queue(world, saver, wire, limits, pool):
    inner = StateGraph(Results).add_node("one", lambda _: {"results": [1]}).add_edge(START, "one")
    limits.transaction_seconds, limits.units_per_second = 0.05, None
    app, rival = fan_out(saver, 40, inner.compile()), world.saver()
    with saver.lease("t", ttl_seconds=1):
        wire.take()
        run = pool.submit(asyncio.run, app.ainvoke({"results": []}, thread()))
        while not run.done():
            with pytest.raises(ThreadBusyError), rival.lease("t"):
                pass
            time.sleep(0.1)
    calls = wire.take()
    checks = [place for place, call in enumerate(calls) if "begins_with" in str(call.body)]
    renewals = [c for c in calls[checks[0] : checks[-1]] if "lease" in c.body.get("Item", {})]
    assert len({call.body["Item"]["lease"]["S"] for call in renewals}) >= 3
    assert run.result()["results"] == [1] * 40


def test_bulk_work_keeps_to_the_pace_of_a_partition(world, saver, wire, limits):
    """The copy writes 2,600 units as 8 parts and a transaction, all offered at once."""
    limits.units_per_second = None
    put(saver, thread(), {"file": noise(2_600_000)})
    limits.units_per_second = 1000

    saver.copy_thread("t", "copy")

    assert values(world.saver(), thread("copy")) == {"file": noise(2_600_000)}
    assert 0 < limits.refusals["throttles"] <= 10


def test_no_transaction_of_a_copy_takes_more_than_a_partition_does_in_a_second(saver, wire):
    config = thread()
    for step in range(60):
        config = put(saver, config, {"file": noise(15_000, step)})  # too small to be shared
    wire.take()
    saver.copy_thread("t", "copy")
    sent = [call.body["TransactItems"] for call in wire.take() if call.op == "TransactWriteItems"]
    sizes = [[item_size(a["Put"]["Item"]) for a in actions if "Put" in a] for actions in sent]
    assert 500 < max(sum(2 * math.ceil(size / 1024) for size in one) for one in sizes) <= 1000


def test_a_stale_index_delays_a_listing_and_never_falsifies_it(world):
    saver = world.saver(index_name="recent")
    for name in ("deleted", "kept", "answered"):
        say(chat(saver), "pay", thread(name))
    with world.stale_index():
        saver.delete_thread("deleted")
        say(chat(saver), "never mind", thread("answered"))
        say(chat(saver), "hi", thread("new"))
        assert {found.thread_id for found in saver.list_threads()} <= {"kept", "answered"}
        assert [found.thread_id for found in saver.list_threads(interrupted=True)] == ["kept"]
    assert [found.thread_id for found in saver.list_threads()] == ["new", "answered", "kept"]


@pytest.mark.parametrize("late", ["META", "PAYLOAD"])
@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
@pytest.mark.sampled
def test_a_reader_waits_for_the_rest_of_a_stalled_transaction(
    world, saver, wire, monkeypatch, late, warm
):
    monkeypatch.setattr("langgraph_dynamodb.operation.retry._PAUSES", (0, 0, 0))
    reader, config = world.saver(), put(saver, thread(), {"file": noise(9000)})
    if warm:
        reader.get_tuple(thread())
    earlier = world.rows(late)
    put(saver, config, {"file": noise(9000), "n": 2})
    (row,) = (row for row in world.rows(late) if row not in earlier)
    world.delete_row(row)
    wire.inject(faults.cancel("TransactionConflict"), "TransactGetItems", times=4)
    wire.inject(faults.before(lambda: world.put_row(row)), "TransactGetItems")

    assert values(reader, thread())["n"] == 2
