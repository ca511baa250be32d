"""After a rollback of its latest run, a thread reads and lists as it did before that run."""

import itertools
from contextlib import suppress

import pytest
from langgraph.func import entrypoint, task
from langgraph.types import Command, interrupt

from langgraph_dynamodb import InvalidInputError
from tests.support.gates import logs, pays, steps
from tests.support.graphs import KINDS, chat, said, say, thread


def run(run_id):
    return thread(user_id="ada") | {"metadata": {"run_id": run_id}}


def everything(saver):
    listings = ({}, {"owner": "ada"}, {"interrupted": True}, {"status": "error"})
    return list(saver.list(thread())), [list(saver.list_threads(**one)) for one in listings]


@pytest.fixture(params=[None, "recent"])
def saver(world, request):
    return world.saver(index_name=request.param, owner_key="user_id").scoped(trusted=True)


def twice(_):
    return {"log": [pays(5, [])(_)["log"][0], pays(5000, [])(_)["log"][0]]}


GRAPHS = {
    "it finishes": lambda saver: steps(saver, pays(5, [])),
    "it only asks again": lambda saver: steps(saver, twice),
    "it fails": lambda saver: steps(
        saver, lambda _: 1 / (pays(5, [])(_) != {"log": ["$5: oops"]}) and {"log": ["$5: yes"]}
    ),
    "in a subgraph": lambda saver: steps(saver, steps(None, twice)),
    "in a remembering subgraph": lambda saver: steps(saver, steps(True, pays(5, []), logs("b"))),
}


@pytest.mark.one_transport
@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.sampled
def test_an_answer_is_taken_back(saver, wire, graph, durability):
    (app := GRAPHS[graph](saver)).invoke({}, run("asks"))
    before = everything(saver)
    with suppress(ZeroDivisionError):
        app.invoke(Command(resume="oops"), run("answers"), durability=durability)
    wire.take()
    saver.delete_for_runs(["answers"])
    assert any(call.op == "Scan" for call in wire.take()) == (not saver._settings.index_name)

    assert everything(saver) == before
    result = app.invoke(Command(resume="yes"), run("again"))
    if "__interrupt__" in result:
        result = app.invoke(Command(resume="no"), run("last"))
    assert result["log"][0] == "$5: yes"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_a_turn_is_taken_back(saver, kind):
    say(app := chat(saver, kind), "a", run("first"))
    before = everything(saver)
    say(app, "oops", run("second"))
    saver.delete_for_runs(["second"])
    assert everything(saver) == before
    say(app, "b", run("third"))
    assert said(app) == ["a", "re: a", "b", "re: b"]


@pytest.mark.one_transport
@pytest.mark.parametrize("stood", ["stopped", "error", "at a breakpoint"])
@pytest.mark.sampled
def test_the_earlier_status_comes_back(saver, stood):
    stops = {"interrupt_before": ["b"]} if stood == "at a breakpoint" else {}
    stream = steps(saver, logs("a"), lambda _: 1 / 0, **stops).stream({}, run("first"))
    with suppress(ZeroDivisionError):
        next(stream) if stood == "stopped" else list(stream)
    stream.close()
    before = everything(saver)
    steps(saver, logs("a"), logs("b"), **stops).invoke(None, run("second"))
    saver.delete_for_runs(["second"])
    assert everything(saver) == before


@pytest.mark.one_transport
def test_an_answer_that_a_later_run_has_built_on_stays(saver):
    (app := steps(saver, twice)).invoke({}, run("asks"))
    app.invoke(Command(resume="yes"), run("first"))
    final = app.invoke(Command(resume="no"), run("second"))
    saver.delete_for_runs(["first"])
    assert app.get_state(thread()).values == final


def asks(*questions):
    return lambda _: {"log": [f"{question}: {interrupt(question)}" for question in questions]}


def asks_in_tasks(saver):
    @entrypoint(checkpointer=saver)
    def app(_):
        return {"log": [task(asks(question))(None).result()["log"][0] for question in "xyz"]}

    return app


THREE_QUESTIONS = {
    "one node": lambda saver: steps(saver, asks(*"xyz")),
    "three nodes": lambda saver: steps(saver, *map(asks, "xyz")),
    "one node of a subgraph": lambda saver: steps(saver, steps(None, asks(*"xyz"))),
    "three of a subgraph": lambda saver: steps(saver, steps(None, *map(asks, "xyz"))),
    "tasks": asks_in_tasks,
}


def shown(saver):
    found = saver.get_thread("t")
    return list(saver.list(thread())), found.status, found.interrupts, found.version


@pytest.mark.one_transport
@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("graph", THREE_QUESTIONS)
@pytest.mark.sampled
def test_several_answers_are_taken_back(saver, graph, together, durability):
    (app := THREE_QUESTIONS[graph](saver)).invoke({}, run("asks"))
    before = {}
    for name in "xyz":
        before[name] = shown(saver)
        app.invoke(Command(resume="oops"), run(name), durability=durability)
    for names in ["xyz"] if together else "zyx":
        saver.delete_for_runs(list(names))
        assert shown(saver) == before[names[0]]
    for name in "xyz":
        result = app.invoke(Command(resume=name.upper()), run(name.upper()))
    assert result == {"log": ["x: X", "y: Y", "z: Z"]}


@pytest.mark.exhaustive
@pytest.mark.one_transport
@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("graph", THREE_QUESTIONS)
def test_runs_are_taken_back_or_refused_in_any_order(world, graph, durability):
    app = THREE_QUESTIONS[graph](saver := world.saver())
    for answered, order in ((n, o) for n in ("xy", "xyz") for o in itertools.permutations(n)):
        saver.delete_thread("t")
        app.invoke({}, run("asks"))
        first, refused = shown(saver), []
        for name in answered:
            app.invoke(Command(resume="oops"), run(name), durability=durability)
        for name in order:
            before = shown(saver)
            try:
                saver.delete_for_runs([*refused, name])
                refused = []
            except InvalidInputError:
                refused.append(name)
                assert shown(saver) == before
        assert (refused, shown(saver)) == ([], first), order
        for name in "XYZ":
            result = app.invoke(Command(resume=name), run(name))
        assert result == {"log": ["x: X", "y: Y", "z: Z"]}, order


@pytest.mark.one_transport
def test_only_the_last_ten_answers_to_one_step_can_be_taken_back(saver):
    (app := steps(saver, asks(*range(14)))).invoke({}, run("asks"))
    before = []
    for number in range(13):
        before.append(shown(saver))
        app.invoke(Command(resume="oops"), run(number))
    last = shown(saver)
    with pytest.raises(InvalidInputError, match="last 10 runs"):
        saver.delete_for_runs(list(range(13)))
    assert shown(saver) == last
    saver.delete_for_runs(list(range(3, 13)))
    with pytest.raises(InvalidInputError, match="last 10 runs"):
        saver.delete_for_runs([2])
    assert shown(saver) == before[3]


@pytest.mark.one_transport
@pytest.mark.parametrize("later", [run("later"), thread(user_id="ada")], ids=["an id", "no id"])
def test_a_subgraph_is_not_moved_back_from_under_a_later_question(saver, later):
    (app := steps(saver, steps(None, asks("x"), asks("y", "z")))).invoke({}, run("asks"))
    app.invoke(Command(resume="X"), run("earlier"))
    app.invoke(Command(resume="Y"), later)
    with pytest.raises(InvalidInputError, match="later runs too"):
        saver.delete_for_runs(["earlier"])
    assert app.invoke(Command(resume="Z"), run("last")) == {"log": ["x: X", "y: Y", "z: Z"]}
    saver.delete_for_runs(["earlier"])
    assert all(
        one.metadata["run_id"] != "earlier"
        for one in saver.list(thread())
        if "run_id" in one.metadata
    )


@pytest.mark.one_transport
@pytest.mark.parametrize("together", [False, True])
def test_a_failed_turn_and_its_retry_are_both_taken_back(saver, together):
    steps(saver, logs("a"), logs("b")).invoke({}, run("first"))
    before = shown(saver)
    with pytest.raises(ZeroDivisionError):
        steps(saver, logs("a"), lambda _: 1 / 0).invoke({}, run("x"))
    steps(saver, logs("a"), logs("b")).invoke(None, run("y"))
    for names in ["xy"] if together else "yx":
        saver.delete_for_runs(list(names))
    assert shown(saver) == before


@pytest.mark.exhaustive
@pytest.mark.one_transport
@pytest.mark.parametrize("graph", ["it finishes", "in a subgraph"])
def test_a_rollback_killed_at_each_write_is_finished_by_the_next(world, saver, graph):
    (app := GRAPHS[graph](saver)).invoke({}, run("asks"))
    before = everything(saver)
    app.invoke(Command(resume="oops"), run("answers"))
    options = {"index_name": saver._settings.index_name}
    for _ in world.killed_at_each_write(
        lambda: world.saver(**options).delete_for_runs(["answers"])
    ):
        world.saver(**options).delete_for_runs(["answers"])
        assert everything(saver) == before
