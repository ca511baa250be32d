import itertools
import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_dynamodb import AncestorExpiredError
from tests.support import wire as faults
from tests.support.graphs import (
    KINDS,
    chat,
    chat_state,
    dialogue,
    encrypted,
    nested,
    noise,
    put,
    said,
    say,
    thread,
    values,
)

DAY = 86_400
TTL = 10 * DAY

pytestmark = pytest.mark.one_transport


class Sweeper:
    """Removes rows and objects as soon as DynamoDB's TTL and the bucket's rules allow."""

    def __init__(self, world, clock):
        self.world, self.clock, self.born = world, clock, {}

    def advance(self, seconds):
        world = self.world
        keys, where = [entry["Key"] for entry in world.objects()], {"Bucket": world.bucket}
        for key in keys:
            self.born.setdefault(key, self.clock.now)
        self.clock.advance(seconds)
        world.sweep_rows()
        rules = world.s3.get_bucket_lifecycle_configuration(**where)["Rules"] if keys else []
        for key in keys:
            due = [
                rule["Filter"]["And"]["Tags"]
                for rule in rules
                if self.born[key] + rule["Expiration"]["Days"] * DAY <= self.clock.now
                and key.startswith(rule["Filter"]["And"]["Prefix"])
            ]
            if due and world.s3.get_object_tagging(Key=key, **where)["TagSet"] in due:
                world.s3.delete_object(Key=key, **where)


@pytest.fixture
def sweeper(world, clock):
    return Sweeper(world, clock)


def test_a_checkpoint_is_visible_for_exactly_its_ttl_swept_or_not(world, clock):
    saver = world.saver(ttl_seconds=1000, index_name="recent")
    config = put(saver, thread(), {"n": 1})
    clock.advance(999.9)
    assert values(saver, thread()) == {"n": 1}
    clock.advance(0.2)
    assert saver.get_tuple(thread()) is saver.get_tuple(config) is None
    assert [*saver.list(thread()), *saver.list(None), *saver.list_threads()] == []


def test_every_rows_ttl_is_within_one_and_a_half_ttls(world, clock):
    saver = world.saver(ttl_seconds=1000)
    for n in range(12):
        saver.put_writes(thread(n, checkpoint_id="early"), [("n", 1)], "task")
        say(chat(saver, "transcript"), "hi", thread(n))
    put(saver, thread(), {"big": noise(400_000)})
    lives = [int(row["ttl"]["N"]) - clock.now for row in world.rows()]
    assert 1000 <= min(lives) <= max(lives) <= 1500


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("s3", [None, 2000])
@pytest.mark.sampled
def test_a_busy_thread_outlives_many_ttls_and_an_idle_one_goes_entirely(world, sweeper, kind, s3):
    def app():
        return chat(world.saver(ttl_seconds=TTL, s3=s3, serde=encrypted()), kind)

    document, texts = noise(30_000), [str(n) for n in range(7)]
    app().update_state(thread(), {"document": document}, as_node="answer")
    for text in texts:
        say(app(), text)
        sweeper.advance(0.6 * TTL)

    assert said(app()) == dialogue(*texts)
    assert app().get_state(thread()).values["document"] == document
    assert len(world.rows("META")) <= 6
    sweeper.advance(TTL)
    assert world.rows() == world.objects() == []


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_an_approval_can_wait_until_the_last_moment(world, sweeper, kind):
    paid = []

    def app():
        return chat(world.saver(ttl_seconds=TTL, s3=0), kind, paid=paid)

    say(app(), "a")
    sweeper.advance(TTL - 1)
    say(app(), "pay")
    sweeper.advance(TTL - 1)
    app().invoke(Command(resume="yes"), thread())
    sweeper.advance(TTL - 1)

    assert said(app()) == [*dialogue("a"), "pay", "approved: yes", "quoted"]
    assert paid == ["quote"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_subgraphs_and_forks_outlive_their_ancestors(world, sweeper, kind):
    saver = world.saver(ttl_seconds=TTL)
    say(chat(saver, kind), "a", thread("forked"))
    fork = chat(saver, kind).get_state(thread("forked")).config
    say(chat(saver, kind), "abandoned", thread("forked"))
    for text in "xyz":
        state = nested(world.saver(ttl_seconds=TTL), kind).invoke({"log": [text]}, thread())
        sweeper.advance(0.8 * TTL)
        say(chat(saver, kind), text, fork)
        fork = thread("forked")

    assert state["log"][-1].split("|") == dialogue(*"xyz")
    assert said(chat(world.saver(), kind), fork) == dialogue(*"axyz")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_changing_the_ttl_breaks_no_thread(world, sweeper, kind):
    world.saver(ttl_seconds=TTL, s3=300)
    settings = [None, TTL, 3 * TTL, TTL, None]
    for n, ttl in enumerate(settings):
        say(chat(world.saver(ttl_seconds=ttl, s3=300), kind), str(n))
        sweeper.advance(0.9 * (ttl or TTL))
    sweeper.advance(10 * TTL)
    assert said(chat(world.saver(s3=300), kind)) == dialogue(*"01234")


def test_writes_that_came_long_before_their_checkpoint_last_as_long_as_it(world, sweeper):
    saver = world.saver(ttl_seconds=TTL, s3=0)
    saver.put_writes(thread(checkpoint_id="1"), [("n", 1)], "task")
    sweeper.advance(0.9 * TTL)
    config = put(saver, thread(), id="1")
    sweeper.advance(TTL - 1)
    assert world.saver(s3=0).get_tuple(config).pending_writes == [("task", "n", 1)]


def test_a_write_to_a_checkpoint_with_no_ttl_has_none(world, sweeper):
    config = put(world.saver(), thread())
    world.saver(ttl_seconds=TTL).put_writes(config, [("n", 1)], "task")
    sweeper.advance(2 * TTL)
    assert world.saver().get_tuple(config).pending_writes == [("task", "n", 1)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_a_step_that_outlasts_its_history_raises_unless_it_needs_none(world, sweeper, wire, kind):
    app = chat(world.saver(ttl_seconds=TTL, on_conflict="fork"), kind)  # a lease would expire too
    say(app, "a")
    wire.inject(faults.before(lambda: sweeper.advance(2 * TTL)), "TransactWriteItems")
    if kind == "plain":
        say(app, "b")
        assert said(chat(world.saver())) == dialogue("a", "b")
    else:
        with pytest.raises(AncestorExpiredError):
            say(app, "b")


def interview(saver, kind, depth):
    """One answer, then questions until "stop", in a node that lies `depth` subgraphs down."""

    def ask(_):
        answers = iter(lambda: interrupt("next?"), "stop")
        return {"messages": [AIMessage("".join(answers))]}

    def through(inner):
        return lambda _: {"messages": inner.invoke({"messages": []})["messages"]}

    def built(node, checkpointer=None):
        graph = StateGraph(chat_state(kind)).add_node("answer", node)
        return graph.add_edge(START, "answer").compile(checkpointer=checkpointer)

    for _ in range(depth):
        ask = through(built(ask))
    return built(ask, saver)


@pytest.mark.parametrize(
    ("kind", "depth", "durability"),
    [("plain", 2, "async"), ("delta", 0, "async"), ("delta", 1, "exit"), ("transcript", 1, "sync")],
)
@pytest.mark.sampled
def test_a_conversation_inside_one_step_outlives_many_ttls(world, sweeper, kind, depth, durability):
    def app():
        return interview(world.saver(ttl_seconds=TTL, s3=0), kind, depth)

    say(chat(world.saver(ttl_seconds=TTL, s3=0), kind), "a")
    say(app(), "begin")
    for answer, pause in zip("vwxyz", [0.02, 0.02, 0.999, 0.999, 0.999], strict=True):
        sweeper.advance(pause * TTL)
        app().invoke(Command(resume=answer), thread(), durability=durability)
    sweeper.advance(TTL - 1)
    app().invoke(Command(resume="stop"), thread(), durability=durability)

    assert said(app()) == [*dialogue("a"), "begin", "vwxyz"]
    sweeper.advance(1.5 * TTL)
    assert world.rows() == world.objects() == []


def test_turning_the_ttl_off_reaches_a_conversation_inside_one_step(world, sweeper):
    say(interview(world.saver(ttl_seconds=TTL), "delta", 1), "begin")
    app = interview(world.saver(), "delta", 1)
    app.invoke(Command(resume="x"), thread())
    sweeper.advance(5 * TTL)
    app.invoke(Command(resume="stop"), thread())
    assert said(app) == ["begin", "x"]


def test_a_write_that_lands_beside_a_renewal_lasts_as_long_as_the_checkpoint(world, sweeper, wire):
    saver, other = world.saver(ttl_seconds=TTL), world.saver(ttl_seconds=TTL)
    config = put(other, thread())
    sweeper.advance(0.9 * TTL)
    late = faults.before(lambda: other.put_writes(config, [("n", 1)], "late"))
    wire.inject(late, "TransactWriteItems")
    saver.put_writes(config, [("__interrupt__", "?")], "asks")
    sweeper.advance(TTL - 1)
    assert ("late", "n", 1) in world.saver().get_tuple(config).pending_writes


Log = TypedDict("Log", {"log": Annotated[list, operator.add]})  # noqa: UP013


def sequence(*nodes, **options):
    graph = StateGraph(Log).add_sequence([(f"n{n}", node) for n, node in enumerate(nodes)])
    return graph.add_edge(START, "n0").compile(**options)


def asking(*questions):
    return lambda _: {"log": [f"{question}={interrupt(question)}" for question in questions]}


def test_a_subgraph_that_finished_in_a_paused_node_does_not_run_again(world, sweeper):
    receipts = itertools.count(1)
    pay = sequence(lambda _: {"log": [f"receipt {next(receipts)}"]})

    def node(state):
        return {"log": pay.invoke({"log": []})["log"] + asking(*"abc")(state)["log"]}

    app = sequence(node, checkpointer=world.saver(ttl_seconds=TTL))
    app.invoke({"log": []}, thread())
    for answer in "123":
        sweeper.advance(0.7 * TTL)
        state = app.invoke(Command(resume=answer), thread())
    assert state["log"] == ["receipt 1", "a=1", "b=2", "c=3"]


def test_a_paused_subgraph_lasts_as_long_as_the_root_that_was_renewed(world, sweeper):
    form = sequence(asking("pay"), asking("name", "news"))
    app = sequence(form, checkpointer=world.saver(ttl_seconds=TTL))
    app.invoke({"log": []}, thread())
    for pause, answer in [(0.005, "no"), (0.009, "Ann"), (0.995, "yes")]:
        sweeper.advance(pause * TTL)
        state = app.invoke(Command(resume=answer), thread())
    assert state["log"] == ["pay=no", "name=Ann", "news=yes"]


def test_a_question_at_the_end_of_a_slow_step_waits_a_whole_ttl(world, sweeper):
    delays = [0.5 * TTL]

    def node(state):
        sweeper.advance(delays.pop() if delays else 0)
        return asking("pay")(state)

    app = sequence(node, checkpointer=world.saver(ttl_seconds=TTL))
    app.invoke({"log": []}, thread(), durability="sync")
    sweeper.advance(TTL - 1)
    assert app.invoke(Command(resume="yes"), thread())["log"] == ["pay=yes"]


def test_a_subgraph_that_pauses_at_breakpoints_keeps_its_root_alive(world, sweeper):
    inner = sequence(*[lambda _: {"log": ["x"]}] * 4, interrupt_before="*")
    app = sequence(inner, checkpointer=world.saver(ttl_seconds=TTL))
    app.invoke({"log": []}, thread())
    for _ in range(4):
        sweeper.advance(0.7 * TTL)
        state = app.invoke(None, thread())
    assert state["log"] == ["x"] * 4


def test_a_late_answer_to_an_earlier_checkpoint_does_not_make_it_outlast_the_latest(world, sweeper):
    def node(state):
        return asking("a", "b")(state) if state["log"][-1] == "ask" else {"log": ["ok"]}

    app = sequence(node, checkpointer=world.saver(ttl_seconds=TTL))
    app.invoke({"log": ["ask"]}, thread())
    earlier = app.get_state(thread()).config
    app.invoke({"log": ["never mind"]}, thread())
    sweeper.advance(0.5 * TTL)
    app.invoke(Command(resume="late"), earlier)
    sweeper.advance(0.6 * TTL)
    assert app.get_state(thread()).values == {}


def test_a_retry_at_the_last_moment_finds_its_subgraph_where_it_stopped(world, sweeper):
    state, done = TypedDict("State", {"n": int}), []

    def ship(_):
        done.append("ship")
        if done.count("ship") == 1:
            raise ConnectionError

    inner = StateGraph(state).add_sequence([("pay", lambda _: done.append("pay")), ship])
    inner = inner.add_edge(START, "pay").compile()

    def order(given):
        sweeper.advance(DAY / 2 if done else 0)
        return inner.invoke(given)

    graph = StateGraph(state).add_node(order).add_edge(START, "order")
    with pytest.raises(ConnectionError):
        graph.compile(checkpointer=world.saver(ttl_seconds=TTL)).invoke({"n": 1}, thread())
    sweeper.advance(TTL - 1)
    graph.compile(checkpointer=world.saver(ttl_seconds=TTL)).invoke(None, thread())
    assert done == ["pay", "ship", "ship"]
