"""With default settings, the runs on one thread take turns, and nobody waits for themselves."""

import asyncio
import contextvars
import copy
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send

from langgraph_dynamodb import (
    InvalidInputError,
    RunCancelledError,
    ThreadBusyError,
    ThreadChangedError,
)
from langgraph_dynamodb.runs import recognition
from tests.support import wire as faults
from tests.support.gates import Gate, Log, gated_chat, logs, pays, steps, until, until_waiting
from tests.support.graphs import KINDS, chat, dialogue, put, said, say, thread
from tests.support.hosts import Wrapper

DURABILITIES = ["async", "sync", "exit"]


def message(text):
    return {"messages": [HumanMessage(text)]}


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_a_second_message_waits_for_the_first(world, wire, pool, kind, durability):
    gate = Gate()
    first = pool.submit(say, gated_chat(world.saver(), gate, kind), "a", durability=durability)
    gate.reached()
    second = pool.submit(say, gated_chat(world.saver(), kind=kind), "b", durability=durability)
    until_waiting(wire)
    gate.open()
    assert [len(run.result()["messages"]) for run in (first, second)] == [2, 4]
    assert said(chat(world.saver(), kind)) == dialogue("a", "b")


async def test_async_runs_of_one_process_take_turns(world, saver):
    app = chat(saver, "delta")
    await asyncio.gather(*(app.ainvoke(message(text), thread()) for text in "abcdef"))
    lines = said(chat(world.saver(), "delta"))
    assert lines == dialogue(*lines[::2])
    assert sorted(lines[::2]) == [*"abcdef"]


def test_a_remembering_subgraph_has_exactly_the_threads_turns(world, wire, pool):
    def outer(saver, gate):
        inner = gated_chat(True, gate)

        def call(state):
            reply = inner.invoke(message(state["log"][-1]))
            return {"log": [[one.content for one in reply["messages"]]]}

        return steps(saver, call)

    gate = Gate()
    first = pool.submit(outer(world.saver(), gate).invoke, {"log": ["a"]}, thread())
    gate.reached()
    second = pool.submit(outer(world.saver(), gate).invoke, {"log": ["b"]}, thread())
    until_waiting(wire)
    gate.open()
    first.result()
    assert second.result()["log"] == ["a", dialogue("a"), "b", dialogue("a", "b")]


@pytest.mark.parametrize(
    ("options", "error"),
    [({"wait_seconds": 0.05}, ThreadBusyError), ({"on_conflict": "raise"}, ThreadChangedError)],
)
@pytest.mark.parametrize("names_checkpoint", [False, True])
def test_a_refused_run_runs_no_node_and_stores_nothing(
    world, pool, options, error, names_checkpoint
):
    say(app := gated_chat(world.saver()), "a")
    config, gate, heard = app.get_state(thread()).config if names_checkpoint else None, Gate(), []
    holder = pool.submit(say, gated_chat(world.saver(), gate), "b", durability="exit")
    gate.reached()
    rows = world.rows()
    with pytest.raises(error, match=r"'t' has been held .* since 20\d\d-"):
        say(gated_chat(world.saver(**options), heard=heard), "c", config)
    assert (heard, world.rows()) == ([], rows)
    gate.open()
    holder.result()
    assert said(app) == dialogue("a", "b")


def test_fork_takes_no_lease_and_heeds_none(world, saver, wire):
    with saver.lease("t"):
        elsewhere = contextvars.Context()
        elsewhere.run(say, chat(world.saver(on_conflict="fork")), "a")
        assert saver.get_thread("t").status == "busy"
    wire.take()
    say(chat(world.saver(on_conflict="fork")), "b")
    assert not any("lease" in str(call.body) for call in wire.take())


@pytest.mark.parametrize("on_conflict", ["wait", "raise", "fork"])
@pytest.mark.parametrize("how", ["pruned", "mistyped"])
@pytest.mark.sampled
def test_a_run_or_an_edit_from_a_checkpoint_that_is_not_stored_is_refused(world, on_conflict, how):
    app = chat(saver := world.saver(on_conflict=on_conflict))
    say(app, "a")
    config = app.get_state(thread()).config if how == "pruned" else thread(checkpoint_id="typo")
    say(app, "b")
    saver.prune(["t"])
    before = saver.get_thread("t")
    with pytest.raises(ThreadChangedError, match="may have been pruned"):
        say(gated_chat(saver, heard=(heard := [])), "edited", config, durability="exit")
    assert heard == []
    with pytest.raises(ThreadChangedError, match="may have been pruned"):
        say(app, "edited", config)
    with pytest.raises(ThreadChangedError, match="may have been pruned"):
        app.update_state(config, message("edited"))
    assert (said(app), saver.get_thread("t")) == (dialogue("a", "b"), before)


@pytest.mark.parametrize("second", ["click", "message", "click by id", "answer by id"])
@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.sampled
def test_a_run_that_waited_does_not_touch_a_question_that_it_never_saw(
    world, wire, pool, second, durability
):
    paid, gate = [], Gate()

    def pay(_):
        return {"log": [pays(5, paid, gate)(_), pays(5000, paid)(_)]}

    app = steps(saver := world.saver(), pay)
    (shown,) = app.invoke({}, thread())["__interrupt__"]
    # The next question's id follows from the checkpoint, which a copy has too.
    saver.copy_thread("t", "twin")
    twin = steps(saver, lambda _: pays(5, [])(_) and pays(5000, [])(_))
    (coming,) = twin.invoke(Command(resume="yes"), thread("twin"))["__interrupt__"]
    given = {
        "click": Command(resume="yes"),
        "message": {"log": ["hello"]},
        "click by id": Command(resume={shown.id: "yes"}),
        "answer by id": Command(resume={coming.id: "no"}),
    }[second]
    first = pool.submit(app.invoke, Command(resume="yes"), thread(), durability=durability)
    gate.reached()
    later = pool.submit(steps(world.saver(), pay).invoke, given, thread())
    until_waiting(wire)
    gate.open()
    first.result()
    if second == "answer by id":
        assert later.result()["log"][-1] == {"log": ["$5000: no"]}
        return
    with pytest.raises(ThreadChangedError, match="not the one that it asked before"):
        later.result()
    found = saver.get_thread("t")
    assert (paid, found.status, found.interrupts[0].value) == ([5], "interrupted", "pay $5000?")


def test_an_answer_that_waited_for_the_run_that_asked_is_taken(world, saver, wire, pool):
    paid = []
    stream = steps(saver, pays(5, paid)).stream({}, thread())
    assert "__interrupt__" in next(stream)
    until(lambda: saver.get_thread("t") and saver.get_thread("t").interrupts)
    answer = pool.submit(
        steps(world.saver(), pays(5, paid)).invoke, Command(resume="yes"), thread()
    )
    until_waiting(wire)
    assert list(stream) == []
    assert (answer.result()["log"], paid) == (["$5: yes"], [5])


def test_a_second_click_is_not_kept_for_a_question_that_is_still_to_come(world, wire, pool):
    paid, gate = [], Gate()
    app = steps(saver := world.saver(), pays(5, paid), logs("b", gate), pays(5000, paid))
    app.invoke({}, thread())
    first = pool.submit(app.invoke, Command(resume="yes"), thread(), durability="sync")
    gate.reached()
    second = pool.submit(app.invoke, Command(resume="yes"), thread())
    until_waiting(wire)
    saver.cancel("t")
    assert isinstance(second.exception(), ThreadChangedError)
    gate.open()
    assert (type(first.exception()), paid) == (RunCancelledError, [5])


async def test_the_runs_inside_a_block_use_its_lease_and_take_turns(world, saver):
    async with saver.alease("t"):
        await asyncio.gather(*(chat(saver).ainvoke(message(text), thread()) for text in "abc"))
        await chat(world.saver()).ainvoke(message("d"), thread())
        await asyncio.get_running_loop().run_in_executor(None, say, chat(saver), "e")
        chat(saver).update_state(thread(), {"messages": [HumanMessage("f"), AIMessage("re: f")]})
        assert saver.get_thread("t").status == "busy"
    lines = said(chat(saver))
    assert (lines, sorted(lines[::2])) == (dialogue(*lines[::2]), [*"abcdef"])
    assert saver.get_thread("t").status == "idle"


def test_a_block_can_begin_its_thread_again_and_copy_into_it(saver):
    say(chat(saver), "a", thread("source"))
    with saver.lease("t"):
        say(chat(saver), "gone")
        saver.delete_thread("t")
        say(chat(saver), "gone too")
        saver.delete_thread("t")
    with saver.lease("t"):
        with pytest.raises(ThreadBusyError, match="held"):
            contextvars.Context().run(copy.deepcopy(saver).copy_thread, "source", "t")
        saver.copy_thread("source", "t")
        say(chat(saver), "b")
    assert said(chat(saver)) == dialogue("a", "b")


@pytest.mark.parametrize("then", ["run", "edit"])
def test_whoever_left_a_stream_unfinished_takes_its_lease_over(world, saver, pool, then):
    gate, paid = Gate(), []
    app = steps(saver, pays(5, paid), logs("b", gate))
    stream = app.stream({}, thread())
    assert "__interrupt__" in next(stream)
    if then == "edit":
        app.update_state(thread(), {"log": ["$5: edited"]}, as_node="a")
    # The old stream's late end must not give back the new run's lease.
    closing = pool.submit(
        lambda: (gate.reached(), stream.close(), saver.get_thread("t"), gate.open())
    )
    app.invoke(Command(resume="yes") if then == "run" else None, thread(), durability="sync")
    assert closing.result()[2].status == "busy"
    assert app.get_state(thread()).values["log"] == [
        "$5: yes" if then == "run" else "$5: edited",
        "b",
    ]


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("is_kept", [False, True])
async def test_an_answer_can_follow_a_break_at_once(saver, durability, is_kept):
    app = steps(saver, logs("a"), pays(5, []))
    streams = [app.astream({}, thread(), durability=durability)]
    async for chunk in streams[0] if is_kept else streams.pop():
        if "__interrupt__" in chunk:
            break
    if is_kept and durability == "exit":  # it stores only when it is closed
        await streams[0].aclose()
    assert (await app.ainvoke(Command(resume="yes"), thread()))["log"] == ["a", "$5: yes"]


def test_a_pool_thread_that_once_read_a_stream_is_not_its_owner(world):
    app = steps(world.saver(wait_seconds=0.05), logs("a"), logs("b"))
    stream = app.stream({}, thread())
    with ThreadPoolExecutor(1) as pool:  # as Starlette lends it, in a new context each time
        pool.submit(contextvars.copy_context().run, next, stream).result()
        rival = pool.submit(contextvars.copy_context().run, app.invoke, {}, thread())
        assert isinstance(rival.exception(), ThreadBusyError)
    assert list(stream) == [{"b": {"log": ["b"]}}]


@pytest.mark.parametrize("does", ["run", "edit"])
def test_a_node_cannot_run_or_edit_its_own_thread(world, saver, does):
    other = steps(world.saver(), logs("x"))

    def node(_):
        other.invoke({}, thread("another"))
        if does == "run":
            other.invoke({}, thread())
        else:
            other.update_state(thread(), {"log": []})

    with pytest.raises(ThreadBusyError, match='"fork"'):
        steps(saver, node).invoke({}, thread(), durability="sync")
    assert saver.get_thread("t").status == "error"


@pytest.mark.parametrize("moment", ["before its read", "before its writes"])
def test_an_edit_of_a_held_thread_is_refused_and_leaves_nothing(world, saver, wire, pool, moment):
    say(app := gated_chat(saver, kind="delta"), "a")
    gate, runs = Gate(), []

    def begin():
        runs.append(pool.submit(say, gated_chat(world.saver(), gate, "delta"), "b"))
        gate.reached()

    begin() if moment == "before its read" else wire.inject(faults.before(begin), "PutItem")
    with pytest.raises(ThreadBusyError):
        app.update_state(thread(), message("edit"))
    gate.open()
    runs[0].result()
    assert said(gated_chat(world.saver(), kind="delta")) == dialogue("a", "b")
    assert "edit" not in repr(list(saver.list(thread())))


def test_a_programs_own_writes_are_refused_while_a_run_holds_the_thread(world, saver, pool):
    say(gated_chat(saver), "a")
    config, gate = saver.get_tuple(thread()).config, Gate()
    run = pool.submit(say, gated_chat(world.saver(), gate), "b", durability="exit")
    gate.reached()
    with pytest.raises(ThreadBusyError):
        put(saver, config)
    with pytest.raises(ThreadBusyError):
        saver.put_writes(config, [("n", 1)], "task")
    saver.update_thread("t", labels={"title": "T"})
    saver.prune(["t"])
    assert saver.get_thread("t").status == "busy"
    gate.open()
    run.result()
    assert said(gated_chat(saver)) == dialogue("a", "b")


async def test_a_sync_run_on_the_holders_event_loop_is_refused_at_once(saver):
    begun, finish = asyncio.Event(), asyncio.Event()

    async def node(_):
        begun.set()
        await finish.wait()

    holder = asyncio.create_task(steps(saver, node).ainvoke({}, thread()))
    await begun.wait()
    with pytest.raises(ThreadBusyError, match="needs this event loop"):
        steps(saver, logs("a")).invoke({}, thread())
    finish.set()
    await holder


def test_a_fifth_sync_waiter_is_refused_at_once(saver, pool):
    gate = Gate()
    holder = pool.submit(say, app := gated_chat(saver, gate), "first")
    gate.reached()
    waiters = [pool.submit(say, app, text) for text in "abcde"]
    until(lambda: any(waiter.done() for waiter in waiters))
    gate.open()
    holder.result()
    (error,) = filter(None, (waiter.exception() for waiter in waiters))
    assert "4 sync runs of this process wait" in str(error)
    assert len(said(app)) == 10


def test_a_nested_graph_on_another_thread_takes_no_lease(world, saver):
    def node(state, config):
        inner = {**config, "configurable": {**config["configurable"], "thread_id": "other"}}
        return steps(None, logs("inner")).invoke(state, inner)

    with world.saver().lease("other"):
        result = contextvars.Context().run(steps(saver, node).invoke, {}, thread())
    assert result == {"log": ["inner"]}


def test_reads_write_nothing_even_from_a_node(world, saver, wire):
    def node(_):
        wire.take()
        app.get_state(thread())
        list(app.get_state_history(thread()))
        list(saver.list_threads(status="busy"))
        return {"log": [call.op for call in wire.take() if call.op in faults.WRITES]}

    app = steps(saver, node)
    assert app.invoke({}, thread(), durability="exit") == {"log": []}


class Elsewhere(Wrapper):
    """Calls the saver from another thread, where LangGraph's frames are not on the stack."""

    def __init__(self, inner):
        super().__init__(inner)
        self.get_tuple = lambda config: (
            ThreadPoolExecutor(1).submit(inner.get_tuple, config).result()
        )


class Rebuilding(Wrapper):
    """Passes on only the keys that it knows."""

    def __init__(self, inner):
        super().__init__(inner)
        known = "thread_id", "checkpoint_ns", "checkpoint_id"

        def narrowed(method):
            def call(config, *more):
                options = {k: v for k, v in config["configurable"].items() if k in known}
                return method({"configurable": options}, *more)

            return call

        self.get_tuple, self.put = narrowed(inner.get_tuple), narrowed(inner.put)
        self.put_writes = narrowed(inner.put_writes)


@pytest.mark.parametrize("kind", ["plain", "delta"])
def test_a_run_whose_frame_is_hidden_takes_no_lease_and_raises_if_overtaken(
    world, pool, caplog, kind
):
    recognition._warn_once.cache_clear()
    say(gated_chat(Elsewhere(world.saver()), kind=kind), "a")
    gate = Gate()
    first = pool.submit(
        say, gated_chat(Elsewhere(world.saver()), gate, kind), "b", durability="exit"
    )
    gate.reached()
    assert world.saver().get_thread("t").status == "idle"
    say(gated_chat(Elsewhere(world.saver()), kind=kind), "c")
    gate.open()
    assert isinstance(first.exception(), ThreadChangedError)
    assert said(gated_chat(world.saver(), kind=kind)) == dialogue("a", "c")
    assert caplog.text.count("they take no lease") == 1


def test_a_wrapper_that_rebuilds_configs_still_takes_turns(world, wire, pool):
    gate = Gate()
    first = pool.submit(say, gated_chat(Rebuilding(world.saver()), gate), "a")
    gate.reached()
    second = pool.submit(say, gated_chat(Rebuilding(world.saver())), "b")
    until_waiting(wire)
    gate.open()
    assert first.result() and second.result()
    assert said(gated_chat(world.saver())) == dialogue("a", "b")


@pytest.mark.parametrize("is_warm", [False, True])
def test_the_lease_adds_two_plain_puts_to_a_turn_and_no_transaction(world, wire, is_warm):
    def turn(on_conflict):
        fan = StateGraph(Log).add_node("work", logs("x"))
        fan.add_conditional_edges(START, lambda _: [Send("work", {})] * 10)
        saver, config = world.saver(on_conflict=on_conflict), thread(on_conflict)
        fan.compile(saver).invoke({}, config)
        app = fan.compile(saver if is_warm else world.saver(on_conflict=on_conflict))
        wire.take()
        app.invoke({}, config, durability="sync")
        return Counter(call.op for call in wire.take())

    assert turn("wait") == turn("fork") + Counter(PutItem=2)


@pytest.mark.parametrize(("kind", "puts"), [("plain", 1), ("transcript", 1), ("delta", 2)])
def test_a_last_put_gives_the_lease_back_unless_writes_are_history(saver, wire, kind, puts):
    say(app := chat(saver, kind), "a", durability="exit")
    wire.take()
    say(app, "b", durability="exit")
    assert sum(call.op == "PutItem" and call.touches("HEAD") for call in wire.take()) == puts
    assert (said(app), saver.get_thread("t").status) == (dialogue("a", "b"), "idle")


def test_a_write_that_lands_after_its_runs_last_put_disturbs_no_successor(world, wire, pool):
    node, write = Gate(), Gate()
    first = pool.submit(say, gated_chat(world.saver(), node), "a", durability="async")
    node.reached()
    until(lambda: len(world.rows("WRITE")) == 1 and len(world.rows("META")) == 2)
    wire.inject(faults.before(write), lambda call: call.op == "PutItem" and call.touches("WRITE"))
    node.open()
    write.reached()
    until(lambda: len(world.rows("META")) == 3)
    second = pool.submit(say, app := chat(world.saver()), "b")
    until(lambda: second.done() or app.checkpointer.get_thread("t").status == "busy")
    write.open()
    assert [len(run.result()["messages"]) for run in (first, second)] == [2, 4]
    assert said(app) == dialogue("a", "b")


@pytest.mark.parametrize("skip", range(2))
def test_a_lost_reply_neither_locks_a_run_out_nor_strands_its_lease(world, wire, skip):
    say(chat(saver := world.saver(wait_seconds=0)), "a")
    hit = wire.inject(
        faults.lose_reply, lambda c: c.op == "PutItem" and c.touches("HEAD"), skip=skip
    )
    say(chat(saver), "b", durability="sync")
    assert hit
    assert (said(chat(saver)), saver.get_thread("t").status) == (dialogue("a", "b"), "idle")


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_state_that_fails_to_load_while_the_lease_is_taken_strands_no_lease(
    world, wire, pool, is_warm
):
    refused = []

    class Refusing(JsonPlusSerializer):
        def loads_typed(self, data):
            refused.append(data)
            raise LookupError("The class has been renamed.")

    saver, lease = world.saver(serde=Refusing()), Gate()
    say(chat(saver if is_warm else world.saver()), "a")
    wire.inject(faults.before(lease), lambda call: call.op == "PutItem" and call.touches("HEAD"))
    second = pool.submit(say, chat(saver), "b")
    lease.reached()
    until(lambda: refused)
    lease.open()
    assert "cannot load" in str(second.exception())
    say(app := chat(world.saver(wait_seconds=0)), "c")
    assert said(app) == dialogue("a", "c")


@pytest.mark.parametrize("seconds", [-1, "1", None, float("nan"), True])
def test_a_bad_wait_is_named(world, seconds):
    with pytest.raises(InvalidInputError, match="wait_seconds must be a number"):
        world.saver(wait_seconds=seconds)
