"""What a run sends after it has lost its lease changes nothing for its successor."""

import pytest
from langchain_core.messages import HumanMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_dynamodb import ThreadChangedError
from langgraph_dynamodb.admin.api import Admin
from tests.support.gates import Gate, Log, gated_chat, logs, pays, steps, until
from tests.support.graphs import KINDS, dialogue, said, say, thread

pytestmark = pytest.mark.usefixtures("frozen")


@pytest.fixture
def zombie(pool, clock):
    """Begins a run that freezes at `gate` until its lease has lapsed. Returns its waker."""

    def begin(gate, run, *arguments, durability="sync"):
        running = pool.submit(run, *arguments, durability=durability)
        gate.reached()
        clock.advance(30)

        def wake():
            gate.open()
            return running.exception()

        return wake

    return begin


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_a_late_result_enters_no_history(world, saver, zombie, tmp_path, kind, durability):
    say(app := gated_chat(saver, kind=kind), "a")
    wake = zombie(
        gate := Gate(), say, gated_chat(world.saver(), gate, kind), "b", durability=durability
    )
    say(app, "c")
    expected, before = said(app), list(saver.list(thread()))
    assert isinstance(wake(), ThreadChangedError)

    assert expected == ["a", "re: a", *(["b"] if durability == "sync" else []), "c", "re: c"]
    assert said(gated_chat(world.saver(), kind=kind)) == expected
    assert list(world.saver().list(thread())) == before
    saver.copy_thread("t", "copy")
    saver.prune(["t"])
    for name in ("t", "copy"):
        assert said(gated_chat(world.saver(), kind=kind), thread(name)) == expected
        assert Admin(saver).verify_thread(name).faults == []


def test_a_run_goes_on_if_nobody_took_its_thread(saver, zombie):
    wake = zombie(gate := Gate(), say, app := gated_chat(saver, gate), "a")
    assert saver.get_thread("t").status == "stalled"
    assert wake() is None
    assert (said(app), saver.get_thread("t").status) == (dialogue("a"), "idle")


@pytest.mark.parametrize("in_subgraph", [False, True])
def test_a_late_result_does_not_erase_its_successors_question(world, saver, zombie, in_subgraph):
    def graph(saver, node):
        return steps(saver, steps(None, node) if in_subgraph else node)

    wake = zombie(gate := Gate(), graph(world.saver(), logs("paid", gate)).invoke, {}, thread())
    app = graph(saver, pays(5, []))
    app.invoke(None, thread())
    assert isinstance(wake(), ThreadChangedError)
    assert saver.get_thread("t").status == "interrupted"
    assert app.invoke(Command(resume="no"), thread())["log"] == ["$5: no"]


@pytest.mark.parametrize("in_subgraph", [False, True])
def test_a_late_result_does_not_answer_a_question_that_was_adopted(
    world, saver, zombie, pool, in_subgraph
):
    def graph(saver, node):
        return steps(saver, steps(None, node) if in_subgraph else node)

    (asked,) = graph(saver, pays(5, [])).invoke({}, thread())["__interrupt__"]
    first = graph(world.saver(), pays(5, [], gate := Gate()))
    wake = zombie(gate, first.invoke, Command(resume={asked.id: "yes"}), thread())
    second = graph(saver, pays(5, [], later := Gate()))
    successor = pool.submit(second.invoke, Command(resume="no"), thread(), durability="exit")
    later.reached()
    before = list(saver.list(thread()))
    assert isinstance(wake(), ThreadChangedError)
    assert list(saver.list(thread())) == before
    later.open()
    assert successor.result()["log"] == ["$5: no"]


def test_a_late_question_is_not_returned(world, saver, zombie):
    gate = Gate()
    wake = zombie(
        gate, steps(world.saver(), lambda _: gate() or interrupt("late?")).invoke, {}, thread()
    )
    steps(saver, logs("a")).invoke({"log": ["new"]}, thread())
    assert isinstance(wake(), ThreadChangedError)
    assert saver.get_thread("t").status == "idle"


@pytest.mark.parametrize("kind", ["plain", "delta"])
@pytest.mark.parametrize("frozen_at", ["before the call", "inside the call"])
@pytest.mark.parametrize("wakes", ["before its successor's call", "after it"])
@pytest.mark.sampled
def test_a_late_subgraph_put_enters_no_memory(world, saver, zombie, pool, kind, frozen_at, wakes):
    def outer(saver, before=lambda: None, inside=lambda: None):
        inner = gated_chat(True, inside, kind)

        def call(state):
            before()
            reply = inner.invoke({"messages": [HumanMessage(state["log"][-1])]})
            return {"log": [[one.content for one in reply["messages"]]]}

        return steps(saver, call)

    outer(saver).invoke({"log": ["a"]}, thread())
    gate, later = Gate(), Gate()
    lost = outer(world.saver(), **{frozen_at.split()[0]: gate})
    wake = zombie(gate, lost.invoke, {"log": ["b"]}, thread())
    successor = pool.submit(outer(saver, before=later).invoke, {"log": ["c"]}, thread())
    later.reached()
    if wakes == "after it":
        later.open()
        successor.result()
    assert isinstance(wake(), ThreadChangedError)
    later.open()
    successor.result()
    stored_in_time = ["b"] if frozen_at == "inside the call" else []
    memory = outer(world.saver()).invoke({"log": ["d"]}, thread())["log"][-1]
    assert memory == ["a", "re: a", *stored_in_time, *dialogue("c", "d")]


def test_the_finished_tasks_of_a_dead_run_do_not_run_again(world, saver, zombie):
    def graph(saver, gate):
        builder = StateGraph(Log).add_node("quick", logs("quick", lambda: ran.append(1)))
        builder.add_node("slow", logs("slow", gate))
        return builder.add_edge(START, "quick").add_edge(START, "slow").compile(saver)

    ran, gate = [], Gate()
    wake = zombie(gate, graph(world.saver(), gate).invoke, {}, thread())
    until(lambda: saver.get_tuple(thread()).pending_writes)
    assert graph(saver, gate).invoke(None, thread())["log"] == ["quick", "slow"]
    assert (type(wake()), ran) == (ThreadChangedError, [1])


async def test_a_node_that_outlives_its_failed_run_stores_nothing(world, saver):
    gate, errors = Gate(), []

    def left(_):
        try:
            steps(True, logs("late", gate)).invoke({})
        except ThreadChangedError as error:
            errors.append(error)

    graph = StateGraph(Log).add_node(left).add_node("right", lambda _: gate.reached() or 1 / 0)
    app = graph.add_edge(START, "left").add_edge(START, "right").compile(saver)
    with pytest.raises(ZeroDivisionError):
        await app.ainvoke({}, thread(), durability="exit")
    rows = world.rows()
    gate.open()
    until(lambda: errors)
    assert world.rows() == rows
