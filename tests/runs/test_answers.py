"""An answer reaches the question that it was given to, and no other, however its run ends."""

import itertools
from contextlib import suppress
from uuid import UUID

import pytest
from langgraph.errors import GraphDrained
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.runtime import RunControl
from langgraph.types import Command, interrupt

from langgraph_dynamodb import StorageError, ThreadChangedError
from tests.support import wire as faults
from tests.support.gates import Gate, Log, logs, pays, steps, until, until_waiting
from tests.support.graphs import thread


def answer(saver, how, name="t"):
    (shown,) = saver.get_thread(name).interrupts
    return Command(resume={shown.id: "yes"} if how == "by id" else "yes")


def asked(saver, name="t"):
    found = saver.get_thread(name)
    return found.status, [one.value for one in found.interrupts]


@pytest.mark.parametrize("how", ["bare", "by id"])
@pytest.mark.parametrize("ending", ["drained", "error"])
@pytest.mark.sampled
def test_resuming_a_run_that_was_cut_short_does_not_approve_the_next_question(saver, how, ending):
    paid, control, calls = [], RunControl(), itertools.count()

    def work():
        if ending == "drained":
            control.request_drain()
        elif next(calls) == 0:
            raise ValueError

    app = steps(saver, steps(None, pays(5, paid), logs("b", work), pays(5000, paid)))
    app.invoke({}, thread())
    with pytest.raises((GraphDrained, ValueError)):
        app.invoke(answer(saver, how), thread(), control=control)
    assert asked(saver) == ("stalled" if ending == "drained" else "error", [])
    app.invoke(None, thread())
    assert (paid, asked(saver)) == ([5], ("interrupted", ["pay $5000?"]))


@pytest.mark.parametrize("given", [None, Command(update={"log": ["note"]})])
def test_a_run_with_no_answer_does_not_reuse_the_last_one(saver, given):
    paid = []
    app = steps(saver, lambda state: pays(5, [])(state) and pays(5000, paid)(state))
    app.invoke({}, thread())
    app.invoke(Command(resume="yes"), thread())
    app.invoke(given, thread())
    assert (paid, asked(saver)) == ([], ("interrupted", ["pay $5000?"]))


def test_an_answer_that_the_node_refuses_leaves_its_question_open(saver):
    app = steps(saver, lambda _: {"log": [interrupt("how many?", response_schema=int)]})
    (shown,) = app.invoke({}, thread())["__interrupt__"]
    with pytest.raises(ValueError, match="integer"):
        app.invoke(Command(resume={shown.id: "many"}), thread())
    assert asked(saver) == ("interrupted", ["how many?"])
    assert app.invoke(Command(resume={shown.id: 3}), thread())["log"] == [3]


@pytest.mark.parametrize("stops", [{}, {"interrupt_before": ["b"]}])
def test_an_edit_of_a_paused_subgraph_changes_the_version(saver, stops):
    app = steps(saver, steps(None, logs("a"), logs("b") if stops else pays(5, []), **stops))
    app.invoke({}, thread())
    seen = saver.get_thread("t")
    inner = app.get_state(thread(), subgraphs=True).tasks[0].state.config
    app.update_state(inner, {"log": ["edited"]})
    assert asked(saver) == ("interrupted", [one.value for one in seen.interrupts])
    with pytest.raises(ThreadChangedError), saver.lease("t", if_version=seen.version):
        pass


@pytest.mark.parametrize("second", ["names the checkpoint", "updates"])
def test_a_second_click_neither_forks_nor_updates_again(saver, wire, pool, second):
    paid, gate = [], Gate()
    app = steps(saver, pays(5, paid, gate))
    app.invoke({}, thread())
    config = thread() if second == "updates" else app.get_state(thread()).config
    click = Command(resume="yes", update={"log": ["credit"]})
    if second != "updates":
        click = Command(resume="yes")
    first = pool.submit(app.invoke, click, config)
    gate.reached()
    later = pool.submit(app.invoke, click, config)
    until_waiting(wire)
    gate.open()
    assert isinstance(later.exception(), ThreadChangedError)
    assert (paid, app.get_state(thread()).values) == ([5], first.result())


def test_an_answer_to_a_question_that_has_expired_is_refused(world, clock):
    app = steps(saver := world.saver(ttl_seconds=3600), pays(5, []))
    app.invoke({}, thread())
    clock.advance(7200)
    with pytest.raises(ThreadChangedError, match="no question to answer"):
        app.invoke(Command(resume="yes"), thread())
    assert saver.get_thread("t") is None


def in_tasks(saver, first):
    @task
    def ask(*questions):
        return [interrupt(question) for question in questions]

    @entrypoint(checkpointer=saver)
    def app(_):
        if first == "the same task":
            return ask("one", "two").result()
        one = ask("one").result() if first == "another task" else [interrupt("one")]
        return one + ask("two").result()

    return app


@pytest.mark.exhaustive
@pytest.mark.one_transport
@pytest.mark.parametrize("how", ["bare", "by id"])
@pytest.mark.parametrize("first", ["the entrypoint", "another task", "the same task"])
@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_death_between_the_rows_of_a_task_and_its_entrypoint_is_recovered(
    world, wire, clock, how, first, durability
):
    app = in_tasks(saver := world.saver(), first)
    for count in itertools.count():
        app.invoke({}, thread(name := str(count)))
        given = answer(saver, how, name)
        with wire.dead_after(count) as refused, suppress(StorageError):
            in_tasks(world.saver(), first).invoke(given, thread(name), durability=durability)
        clock.advance(30)
        if asked(saver, name)[0] == "stalled":
            app.invoke(None, thread(name))
        if asked(saver, name) == ("interrupted", ["one"]):
            app.invoke(Command(resume="yes"), thread(name))
        assert asked(saver, name) == ("interrupted", ["two"])
        assert app.invoke(Command(resume="no"), thread(name)) == ["yes", "no"]
        if not refused:
            break


def test_a_death_beside_another_tasks_question_stalls_and_keeps_its_answer(
    world, clock, wire, pool
):
    def graph(saver, gate=lambda: None):
        both = StateGraph(Log).add_node("a", pays(5, paid, gate)).add_node("b", pays(5000, paid))
        return both.add_edge(START, "a").add_edge(START, "b").compile(saver)

    paid, gate, saver = [], Gate(), world.saver()
    ids = {one.value: one.id for one in graph(saver).invoke({}, thread())["__interrupt__"]}
    frozen = pool.submit(
        graph(world.saver(), gate).invoke, Command(resume={ids["pay $5?"]: "yes"}), thread()
    )
    gate.reached()
    until(lambda: asked(saver) == ("busy", ["pay $5000?"]))
    clock.advance(31)
    assert [found.status for found in saver.list_threads(status="stalled")] == ["stalled"]
    assert (saver.cancel("t"), asked(saver)[0]) == (True, "stopped")
    graph(saver).invoke(None, thread())
    assert (paid, asked(saver)) == ([5], ("interrupted", ["pay $5000?"]))
    gate.open()
    assert isinstance(frozen.exception(), ThreadChangedError)


def two_questions(saver, shape, second_answers):
    def second(_):
        second_answers.append(interrupt("pay $5000?"))

    nodes = [lambda state: pays(5, [])(state) and second(state)]
    if shape == "two of a subgraph":
        nodes = [pays(5, []), logs("b"), second]
    return steps(saver, *nodes) if shape == "one node" else steps(saver, steps(None, *nodes))


@pytest.mark.exhaustive
@pytest.mark.one_transport
@pytest.mark.parametrize("how", ["bare", "by id"])
@pytest.mark.parametrize("shape", ["one node", "one node of a subgraph", "two of a subgraph"])
def test_a_death_at_any_request_never_answers_the_next_question(world, wire, clock, how, shape):
    second_answers = []

    def graph(saver):
        return two_questions(saver, shape, second_answers)

    def pending(name):
        return [(one.config, one.pending_writes) for one in saver.list(thread(name))]

    app, ends = graph(saver := world.saver()), []
    for count in itertools.count():
        app.invoke({}, thread(name := str(count)))
        given, before = answer(saver, how, name), pending(name)
        with wire.dead_after(count) as refused, suppress(StorageError):
            graph(world.saver()).invoke(given, thread(name), durability="sync")
        clock.advance(30)
        if asked(saver, name)[0] == "stalled":
            app.invoke(None, thread(name))
        ends.append(asked(saver, name))
        if ends[-1] != ("interrupted", ["pay $5000?"]):  # so it had stored nothing, anywhere
            assert (ends[-1], pending(name)) == (("interrupted", ["pay $5?"]), before)
        if not refused:
            break
    assert second_answers == []
    # The answer is sent beside a subgraph's reads, so its place among the requests varies.
    assert (ends[0][1], ends[-1][1]) == (["pay $5?"], ["pay $5000?"])


@pytest.mark.exhaustive
@pytest.mark.one_transport
@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize(
    "shape",
    [
        "one node of a subgraph",
        "two of a subgraph",
        "the entrypoint",
        "another task",
        "the same task",
    ],
)
def test_after_one_failed_write_each_answer_reaches_the_question_that_is_shown(
    world, wire, clock, shape, durability
):
    saver, second_answers = world.saver(), []
    app, questions = in_tasks(saver, shape), ["one", "two"]
    if "subgraph" in shape:
        app, questions = two_questions(saver, shape, second_answers), ["pay $5?", "pay $5000?"]
    for count in itertools.count(1):
        app.invoke({}, thread(name := str(count)))
        hit = wire.inject(faults.denied, lambda call: call.op in faults.WRITES, skip=count)
        with suppress(StorageError):
            app.invoke(Command(resume="yes"), thread(name), durability=durability)
        wire.heal()
        clock.advance(30)
        if asked(saver, name)[0] == "stalled":
            app.invoke(None, thread(name))
        if asked(saver, name) == ("interrupted", questions[:1]):
            app.invoke(Command(resume="yes"), thread(name))
        assert asked(saver, name) == ("interrupted", questions[1:]), count
        result = app.invoke(Command(resume="no"), thread(name))
        assert asked(saver, name) == ("idle", []), count
        assert second_answers == ["no"] * count or result == ["yes", "no"]
        if not hit:
            break


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_checkpoint_that_fails_after_an_answer_leaves_the_thread_stalled(saver, wire, durability):
    app = steps(saver, pays(5, paid := []))
    app.invoke({}, thread())
    wire.inject(faults.denied, lambda call: call.op in faults.WRITES and call.touches("META"))
    with pytest.raises(StorageError):
        app.invoke(Command(resume="yes"), thread(), durability=durability)
    assert asked(saver) == ("stalled", [])
    assert (app.invoke(None, thread()), paid) == ({"log": ["$5: yes"]}, [5])


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_question_that_its_subgraph_could_not_store_is_not_asked(saver, wire, durability):
    app = steps(saver, steps(None, steps(None, pays(5, []))))
    wire.inject(faults.denied, lambda call: call.op == "PutItem" and "WRITE#a:" in str(call.body))
    with pytest.raises(StorageError):
        app.invoke({}, thread(), durability=durability)
    assert asked(saver) == ("error", [])
    app.invoke(None, thread())
    assert app.invoke(Command(resume="yes"), thread()) == {"log": ["$5: yes"]}


@pytest.mark.exhaustive
@pytest.mark.one_transport
@pytest.mark.parametrize("shape", ["one node of a subgraph", "two of a subgraph"])
@pytest.mark.parametrize(
    ("durability", "how"),
    [("async", "bare"), ("exit", "bare"), ("exit", "by id"), ("exit", "names the checkpoint")],
)
def test_a_question_that_is_shown_after_a_death_is_the_one_that_an_answer_reaches(
    world, wire, clock, shape, durability, how
):
    def is_answer(call):
        return call.op == "PutItem" and call.body["Item"]["SK"]["S"].endswith(str(UUID(int=0)))

    second_answers = []
    app = two_questions(saver := world.saver(), shape, second_answers)
    for count in itertools.count():
        app.invoke({}, config := thread(name := str(count)))
        config = app.get_state(config).config if how == "names the checkpoint" else config
        dying, given = two_questions(world.saver(), shape, second_answers), answer(saver, how, name)
        if durability == "async":  # LangGraph's own write of the answer is overtaken
            wire.inject(faults.denied, is_answer)
        with wire.dead_after(count) as refused, suppress(StorageError):
            dying.invoke(given, config, durability=durability)
        clock.advance(30)
        if asked(saver, name)[0] in ("stalled", "error"):
            app.invoke(None, thread(name))
        if asked(saver, name) == ("interrupted", ["pay $5?"]):
            app.invoke(answer(saver, how, name), thread(name))
        assert (asked(saver, name), second_answers) == (("interrupted", ["pay $5000?"]), [])
        if not refused:
            break
