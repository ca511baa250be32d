"""Runs that do not finish: they die, are drained, are cancelled, or nobody reads their stream."""

import asyncio
import gc
import itertools
import time
from contextlib import suppress

import pytest
from langgraph.config import get_stream_writer
from langgraph.errors import GraphDrained, GraphRecursionError
from langgraph.graph import START, StateGraph
from langgraph.runtime import RunControl
from langgraph.types import Command, RetryPolicy

from langgraph_dynamodb import (
    InvalidInputError,
    RunCancelledError,
    StorageError,
    ThreadBusyError,
    ThreadChangedError,
)
from langgraph_dynamodb.runtime import loop
from langgraph_dynamodb.thread import fence
from tests.support import wire as faults
from tests.support.gates import Gate, Log, gated_chat, logs, pays, steps, until
from tests.support.graphs import chat, said, say, thread

ADA = thread(user_id="ada")


@pytest.fixture(params=[None, "recent"])
def listing_saver(world, request):
    return world.saver(index_name=request.param, owner_key="user_id")


def status(saver):
    """Every way of asking agrees."""
    found = saver.get_thread("t")
    for wanted in ("busy", "interrupted", "error", "stalled", "stopped", "idle"):
        expected = [(found.version, found.stalls)] if found and found.status == wanted else []
        for options in ({}, {"owner": found.owner} if found and found.owner else {}):
            listed = saver.list_threads(status=wanted, **options)
            assert [(one.version, one.stalls) for one in listed] == expected
    return found and found.status


def recover(saver, app):
    resumed = []
    for found in saver.list_threads(status="stalled"):
        with suppress(ThreadBusyError), saver.lease(found.thread_id, if_version=found.version):
            resumed.append(app.invoke(None, thread(found.thread_id, user_id=found.owner)))
    return resumed


def die(wire):
    """Makes a node kill its worker: nothing that the run sends from then on has any effect."""

    def gate():
        wire.inject(faults.denied, times=None)

    return gate


def dies_in(world, clock, app, given, config=ADA):
    with pytest.raises(StorageError):
        app.invoke(given, config, durability="sync")
    world.wire.heal()
    clock.advance(30)


@pytest.mark.sampled
def test_a_worker_killed_between_an_approval_and_its_payment(world, wire, clock, listing_saver):
    saver, paid = listing_saver, []
    (app := steps(saver, pays(5, paid))).invoke({}, ADA)

    def die_once_answered():
        until(lambda: "yes" in repr(saver.get_tuple(ADA).pending_writes))
        die(wire)()

    with pytest.raises(StorageError):
        steps(saver, pays(5, [], die_once_answered)).invoke(Command(resume="yes"), ADA)
    wire.heal()
    assert status(saver) == "busy"
    clock.advance(30)
    assert (status(saver), saver.get_thread("t").interrupts) == ("stalled", ())
    assert recover(saver, app) == [{"log": ["$5: yes"]}]
    assert (status(saver), paid) == ("idle", [5])


def test_stalls_counts_the_runs_in_a_row_that_stored_no_checkpoint(world, wire, clock, saver):
    counts, deadly = [], logs("x", die(wire))
    for given, nodes in [
        ({}, [deadly]),
        (None, [deadly]),
        (None, [deadly]),
        (None, [logs("a"), deadly]),
    ]:
        dies_in(world, clock, steps(saver, *nodes, logs("last")), given)
        counts.append(saver.get_thread("t").stalls)
    assert counts == [1, 2, 3, 1]
    assert saver.cancel("t") is True
    assert (status(saver), saver.get_thread("t").stalls, saver.cancel("t")) == ("stopped", 0, False)


@pytest.mark.parametrize("then", ["finishes", "raises", "dies"])
def test_of_the_workers_that_found_a_stalled_thread_one_resumes_it(world, wire, clock, saver, then):
    dies_in(world, clock, steps(saver, logs("x", die(wire))), {})
    (found,) = saver.list_threads(status="stalled")
    node = {"finishes": logs("a"), "raises": lambda _: 1 / 0, "dies": logs("x", die(wire))}[then]
    with suppress(ZeroDivisionError, StorageError), saver.lease("t", if_version=found.version):
        steps(saver, node).invoke(None, ADA)
    wire.heal()
    clock.advance(30)
    with pytest.raises(ThreadChangedError), world.saver().lease("t", if_version=found.version):
        pass


@pytest.mark.one_transport
def test_with_the_index_finding_stalled_threads_reads_no_other(world, wire, clock):
    saver = world.saver(index_name="recent")
    for name in "abc":
        say(chat(saver), "pay", thread(f"other {name}"))
    dies_in(world, clock, steps(saver, logs("x", die(wire))), {})
    wire.take()
    assert [found.thread_id for found in saver.list_threads(status="stalled")] == ["t"]
    assert not any("other" in str(call.body) or call.op == "Scan" for call in wire.take())


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.sampled
def test_a_drained_run_is_stalled_and_free(listing_saver, durability):
    control = RunControl()
    app = steps(listing_saver, logs("a", control.request_drain), logs("b"))
    with pytest.raises(GraphDrained):
        app.invoke({}, ADA, control=control, durability=durability)
    assert (status(listing_saver), listing_saver.get_thread("t").stalls) == ("stalled", 1)
    assert recover(listing_saver, app) == [{"log": ["a", "b"]}]


def test_a_run_that_raised_is_an_error_unless_it_changed_nothing(saver):
    app = steps(saver, logs("a"), logs("b"), logs("c"))
    with pytest.raises(GraphRecursionError):
        app.invoke({}, thread() | {"recursion_limit": 1})
    assert status(saver) == "error"
    app.invoke(None, thread())
    with pytest.raises(Exception, match=r"Command|resume"):
        app.invoke(Command(update={}), thread())
    assert status(saver) == "idle"


def test_a_finished_run_with_a_half_met_join_is_idle(saver):
    graph = (
        StateGraph(Log).add_node("a", logs("a")).add_node("b", logs("b")).add_node("c", logs("c"))
    )
    graph.add_node("late", logs("late"), defer=True).add_edge("a", "late")
    graph.add_edge(START, "a").add_edge(["a", "b"], "c").compile(saver).invoke({}, thread())
    saver.copy_thread("t", "copy")
    assert [found.status for found in saver.list_threads()] == ["idle", "idle"]


def test_a_run_under_exit_that_dies_leaves_the_thread_as_it_was(world, wire, clock, saver):
    steps(saver, pays(5, [])).invoke({}, thread())
    before = saver.get_thread("t")
    for config in (thread(), thread("new")):
        app = steps(saver, pays(5, [], die(wire)) if config == thread() else logs("x", die(wire)))
        with pytest.raises(StorageError):
            app.invoke(
                Command(resume="yes") if config == thread() else {}, config, durability="exit"
            )
        wire.heal()
        assert saver.get_thread("new") is None
    clock.advance(30)
    assert list(saver.list_threads()) == [before]
    clock.advance(2 * 86_400)
    world.sweep_rows()
    assert {row["PK"]["S"] for row in world.rows()} == {"THREAD##t"}


@pytest.mark.parametrize("durability", ["async", "sync", "exit"])
@pytest.mark.parametrize("where", ["this process", "another"])
@pytest.mark.sampled
def test_cancel_frees_the_thread_at_once_and_stops_the_run(
    world, saver, pool, monkeypatch, durability, where
):
    say(gated_chat(saver), "a")
    gate = Gate()
    run = pool.submit(say, gated_chat(saver, gate), "b", durability=durability)
    gate.reached()
    until(lambda: durability == "exit" or saver.get_tuple(thread()).metadata["step"] == 3)
    if where == "another":
        monkeypatch.setattr(fence, "held", type(fence.held)())
    assert world.saver().cancel("t") is True
    assert status(saver) == ("idle" if durability == "exit" else "stopped")
    say(app := gated_chat(world.saver(on_conflict="raise")), "c")
    gate.open()
    assert isinstance(run.exception(), RunCancelledError)
    assert said(app) == ["a", "re: a", *([] if durability == "exit" else ["b"]), "c", "re: c"]
    assert (saver.cancel("t"), saver.cancel("unknown"), status(saver)) == (False, False, "idle")


def test_a_run_that_stores_nothing_hears_of_a_cancel_at_its_renewal(
    world, saver, pool, clock, watchful, monkeypatch, wire
):
    gate, ran = Gate(), []
    app = steps(saver, logs("a", gate), logs("b", lambda: ran.append(1)))
    run = pool.submit(app.invoke, {}, thread(), durability="exit")
    gate.reached()
    (held,) = [one for one in fence.held.values() if one.table and one.table.name == world.table]
    monkeypatch.setattr(fence, "held", type(fence.held)())
    assert asyncio.run(world.saver().acancel("t")) is True
    clock.advance(10)
    until(lambda: held.lost)
    gate.open()
    assert (type(run.exception()), ran, world.rows("META")) == (RunCancelledError, [], [])


def test_cancel_frees_a_block_that_was_never_left(saver, pool):
    def endpoint():
        with saver.lease("t", ttl_seconds=3):
            yield from steps(saver, logs("a"), logs("b")).stream({}, thread(), durability="sync")

    pool.submit(next, stream := endpoint()).result()
    assert saver.cancel("t") is True
    assert steps(saver, logs("new")).invoke({}, thread())["log"][-1] == "new"
    with pytest.raises(RunCancelledError):
        list(stream)


def test_a_closed_stream_is_stopped_and_free(listing_saver):
    stream = (app := steps(listing_saver, logs("a"), logs("b"))).stream({}, ADA)
    next(stream)
    stream.close()
    assert status(listing_saver) == "stopped"
    assert app.invoke(None, ADA) == {"log": ["a", "b"]}


async def test_a_cancelled_task_is_stopped_and_free(saver):
    begun = asyncio.Event()

    async def node(_):
        begun.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(steps(saver, node).ainvoke({}, thread()))
    await begun.wait()
    task.cancel()
    await asyncio.wait([task])
    assert status(saver) == "stopped"


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_stream_that_nobody_reads_lets_others_in(world, saver, clock, pool, watchful, is_taken):
    gate = Gate()
    stream = steps(saver, logs("a"), logs("b", gate)).stream({}, thread(), durability="sync")
    pool.submit(next, stream).result()
    clock.advance(20)
    until(lambda: saver.get_thread("t").status == "stopped")
    if is_taken:
        gate.open()
        steps(world.saver(on_conflict="raise"), logs("new")).invoke({}, thread())
        with pytest.raises(ThreadChangedError):
            list(stream)
        return
    rest = pool.submit(list, stream)
    gate.reached()
    until(lambda: saver.get_thread("t").status == "busy")
    gate.open()
    assert (rest.result(), status(saver)) == ([{"b": {"log": ["b"]}}], "idle")


@pytest.mark.parametrize("collector", ["the saver's loop", "the stream's own node"])
def test_a_dropped_stream_can_be_collected_in_a_thread_that_it_needs(saver, collector):
    gate, streams = Gate(), []

    def node(_):
        get_stream_writer()("token")
        gate()
        if collector == "the stream's own node":
            gc.collect()
        return steps(None, logs("inner")).invoke({})

    async def collect():
        gc.collect()

    streams.append(steps(saver, node).stream({}, thread(), stream_mode="custom"))
    assert next(streams[0]) == "token"
    streams.append(streams)  # a cycle, as Starlette leaves it
    del streams
    if collector == "the saver's loop":
        loop.wait(collect())
    gate.open()
    until(lambda: (found := saver.get_thread("t")) and found.status == "stopped")
    assert steps(saver, node).invoke(None, thread()) == {"log": ["inner"]}


@pytest.mark.parametrize("where", ["in a node", "between a node's attempts"])
def test_a_long_node_keeps_its_lease_and_its_thread(world, clock, watchful, monkeypatch, where):
    saver, attempts = world.saver(ttl_seconds=100), []

    def long_time(*_):
        for _ in range(12):
            clock.advance(15)
            until(lambda: str(int((clock.now + 30) * 1000)) in str(world.rows("HEAD")))
            world.sweep_rows()

    def node(_):
        attempts.append(1)
        if where == "in a node":
            long_time()
        elif len(attempts) == 1:
            raise ConnectionError
        return {"log": ["b"]}

    monkeypatch.setattr(
        "langgraph.pregel._retry.time", type("time", (), {**vars(time), "sleep": long_time})
    )
    graph = StateGraph(Log).add_node(node, retry_policy=RetryPolicy()).add_edge(START, "node")
    graph.compile(saver).invoke({"log": ["a"]}, thread(), durability="exit")
    assert graph.compile(world.saver()).get_state(thread()).values == {"log": ["a", "b"]}


def test_an_unfinished_thread_with_no_record_of_its_run_is_stopped(world):
    saver = world.saver(on_conflict="fork")
    next(stream := steps(saver, logs("a"), logs("b")).stream({}, thread()))
    stream.close()
    assert {row["format"]["N"] for row in world.rows()} == {"1", "2"}
    assert status(saver) == "stopped"


def test_an_unknown_status_is_named(saver):
    with pytest.raises(InvalidInputError, match="status must be one of 'idle'"):
        list(saver.list_threads(status="running"))


SCENES = {
    "a message": (None, {"log": ["hi"]}, {}),
    "an answer": ({"log": ["hi"]}, Command(resume="yes"), {}),
    "a message up to a breakpoint": (None, {"log": ["hi"]}, {"interrupt_before": ["b"]}),
    "a message up to a breakpoint after": (None, {"log": ["hi"]}, {"interrupt_after": ["a"]}),
    "passing a breakpoint": ({"log": ["hi"]}, None, {"interrupt_before": ["b"]}),
}


@pytest.mark.exhaustive
@pytest.mark.one_transport
@pytest.mark.parametrize("durability", ["async", "sync", "exit"])
@pytest.mark.parametrize("nesting", ["flat", "subgraph"])
@pytest.mark.parametrize("scene", SCENES)
def test_a_run_killed_at_each_request_is_recovered(world, wire, clock, scene, nesting, durability):
    earlier, given, stops = SCENES[scene]

    def graph(saver):
        nodes = logs("a"), logs("b") if stops else pays(5, []), logs("c")
        if nesting == "flat":
            return steps(saver, *nodes, **stops)
        return steps(saver, steps(None, *nodes, **stops))

    def seen(name):
        state, found = app.get_state(thread(name), subgraphs=True), saver.get_thread(name)
        inner = [task.state.values for task in state.tasks if task.state]
        return state.values, state.next, inner, found and (found.status, len(found.interrupts))

    app = graph(saver := world.saver())
    for count in itertools.count(-1):
        config = thread(name := str(count))
        if earlier:
            app.invoke(earlier, config)
        before = seen(name)
        if count < 0:
            app.invoke(given, config, durability=durability)
            undisturbed = seen(name)
            continue
        with wire.dead_after(count) as refused, suppress(StorageError):
            graph(world.saver()).invoke(given, config, durability=durability)
        clock.advance(30)
        found = saver.get_thread(name)
        assert (found and found.status) in (None, "idle", "interrupted", "stalled"), count
        recover(saver, app)
        if seen(name) != undisturbed:  # it died before it had stored its input
            assert seen(name) == before, count
            app.invoke(given, config)
            assert seen(name) == undisturbed, count
        if not refused:
            assert count > 3
            return
        saver.delete_thread(name)
