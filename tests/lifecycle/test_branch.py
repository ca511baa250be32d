"""`copy_thread(checkpoint_id=...)`."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from langgraph_dynamodb import InvalidInputError, ThreadOwnerError
from langgraph_dynamodb.admin.api import Admin
from tests.format import release_0_1
from tests.format.samples import fill_table
from tests.support import wire as faults
from tests.support.graphs import (
    KINDS,
    chat,
    dialogue,
    encrypted,
    id_of,
    nested,
    noise,
    put,
    said,
    say,
    thread,
    values,
)

BRANCH = thread("branch")
DELTA_FIRST = [
    "delta",
    *(pytest.param(kind, marks=pytest.mark.exhaustive) for kind in ("plain", "transcript")),
]


class Log(TypedDict):
    log: Annotated[list, operator.add]


def latest(saver):
    return id_of(saver.get_tuple(thread()).config)


def branch(saver, checkpoint_id, source="t", target="branch"):
    """Makes a branch, and checks what holds for every one."""
    saver.copy_thread(source, target, checkpoint_id=checkpoint_id)
    found = saver.get_tuple(thread(target))
    original = saver.get_tuple(thread(source, checkpoint_id=checkpoint_id))
    assert (found.checkpoint, found.metadata) == (original.checkpoint, original.metadata)
    assert found.pending_writes == []
    report = Admin(saver).verify_thread(target)
    assert (report.faults, report.leaks) == ([], [])


def everything(saver, config=BRANCH):
    return repr([(one.checkpoint, one.pending_writes) for one in saver.list(config)])


def tell(app, text, config=None, **options):
    """What the remembering subgraph of `nested` knows after this turn."""
    return app.invoke({"log": [text]}, config or thread(), **options)["log"][-1].split("|")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
async def test_a_branch_reads_as_its_checkpoint_did_and_goes_its_own_way(world, kind):
    saver = world.saver(s3=300, serde=encrypted())
    app = chat(saver, kind)
    say(app, "a")
    then, history = latest(saver), [state.values for state in app.get_state_history(thread())]
    say(app, "later")

    branch(saver, then)
    await saver.acopy_thread("t", "branch", checkpoint_id=then)  # as a retry would

    assert [state.values for state in app.get_state_history(BRANCH)] == history
    assert "later" not in everything(saver)
    assert saver.get_thread("branch").status == "idle"
    assert said(app) == dialogue("a", "later")
    saver.delete_thread("t")
    say(chat(world.saver(s3=300, serde=encrypted()), kind), "b", BRANCH)
    assert said(app, BRANCH) == dialogue("a", "b")


def test_a_transcript_ends_where_the_branch_does(saver):
    app = chat(saver, "transcript")
    say(app, "a")
    then = latest(saver)
    say(app, "later")
    branch(saver, then)
    found = saver.get_transcript(config=BRANCH, ref=values(saver, BRANCH)["messages"])
    assert (len(found.entries), found.has_later_entries) == (2, False)


@pytest.mark.parametrize("kind", DELTA_FIRST)
def test_a_question_is_asked_again_and_its_answer_stays_behind(saver, kind):
    app = chat(saver, kind)
    say(app, "pay")
    then = latest(saver)
    app.invoke(Command(resume="yes"), thread())

    branch(saver, then)

    assert saver.get_thread("branch").status == "stopped"
    assert app.invoke(None, BRANCH)["__interrupt__"][0].value == "pay?"
    app.invoke(Command(resume="no"), BRANCH)
    assert said(app, BRANCH) == ["pay", "approved: no", "quoted"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.exhaustive
def test_the_other_side_of_a_fork_stays_behind(saver, kind):
    app = chat(saver, kind)
    say(app, "a")
    fork = latest(saver)
    say(app, "left")
    left = latest(saver)
    say(app, "right", thread(checkpoint_id=fork))

    for side, other, last in [("left", "right", left), ("right", "left", latest(saver))]:
        branch(saver, last, target=side)
        assert said(app, thread(side)) == dialogue("a", side)
        assert other not in everything(saver, thread(side))


@pytest.mark.parametrize(
    ("kind", "durability"),
    [
        ("plain", "exit"),
        ("delta", "async"),
        ("transcript", "sync"),
    ],
)
@pytest.mark.exhaustive
def test_a_subgraph_remembers_only_what_came_before(saver, kind, durability):
    app = nested(saver, kind)
    tell(app, "a", durability=durability)
    then = latest(saver)
    tell(app, "later", durability=durability)
    branch(saver, then)
    assert "later" not in everything(saver)
    assert tell(app, "b", BRANCH) == dialogue("a", "b")


@pytest.mark.parametrize("kind", DELTA_FIRST)
def test_a_reply_that_was_replaced_stays_behind(saver, kind):
    app = chat(saver, kind)
    say(app, "a")
    before_reply = app.get_state(thread()).parent_config
    app.update_state(before_reply, {"messages": [AIMessage("better")]}, as_node="answer")
    branch(saver, latest(saver))
    assert said(app, BRANCH) == ["a", "better"]
    assert "re: a" not in everything(saver)


@pytest.mark.exhaustive
def test_a_subgraph_forgets_the_turn_that_was_run_again(saver):
    app = nested(saver)
    tell(app, "a")
    before_call = app.get_state(thread()).parent_config
    app.update_state(before_call, {"log": ["b"]}, as_node=START)
    branch(saver, latest(saver))
    assert "re: a" not in everything(saver)
    assert app.invoke(None, BRANCH)["log"][-1] == "b|re: b"


def test_only_the_subgraph_calls_before_it_are_copied(saver):
    inner = StateGraph(Log).add_node("work", lambda _: {}).add_edge(START, "work").compile()
    app = StateGraph(Log).add_node("call", inner).add_edge(START, "call").compile(saver)

    def namespaces(config):
        return {one.config["configurable"]["checkpoint_ns"] for one in saver.list(config)}

    app.invoke({"log": ["a"]}, thread())
    earlier = namespaces(thread())
    app.invoke({"log": ["b"]}, thread())
    branch(saver, id_of(app.get_state(thread()).parent_config))
    assert namespaces(BRANCH) == earlier != namespaces(thread())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.exhaustive
def test_a_pruned_thread_branches_from_what_it_kept(saver, kind):
    app, ids = chat(saver, kind), []
    for text in ("a", "b", "later"):
        say(app, text)
        ids.append(latest(saver))
    saver.prune(["t"], keep_last=4)
    with pytest.raises(InvalidInputError, match="may have been pruned"):
        branch(saver, ids[0])
    branch(saver, ids[1])
    say(app, "c", BRANCH)
    assert said(app, BRANCH) == dialogue("a", "b", "c")


@pytest.mark.exhaustive
def test_a_pruned_memory_is_used_if_it_reaches_back_far_enough_and_refused_if_not(saver):
    app = nested(saver, "delta")
    tell(app, "a")
    then = latest(saver)
    tell(app, "later")
    saver.prune(["t"], keep_last=4)
    branch(saver, then)
    assert tell(app, "b", BRANCH) == dialogue("a", "b")

    before_call = app.get_state(thread()).parent_config
    saver.prune(["t"], keep_last=2)
    with pytest.raises(InvalidInputError, match="no longer has its memory"):
        branch(saver, id_of(before_call), target="other")


def test_a_shared_value_that_holds_other_content_stays_behind(world, saver):
    common, secret = noise(40_000), noise(20_000, seed=1)
    first = put(saver, thread(), {"n": 0})
    put(saver, first, {"document": common + secret})
    second = put(saver, first, {"document": common})
    last = put(saver, second, {"document": common, "more": noise(30_000, seed=2)})
    last = put(saver, last, values(saver, last) | {"n": 1})
    assert len(world.rows("SHARED")) == 2  # so the second child uses the first child's value

    branch(saver, id_of(last))
    saver.delete_thread("t")

    assert values(world.saver(), BRANCH)["document"] == common
    assert world.holds(common[5000:5100])
    assert not world.holds(secret[5000:5100])
    assert len(world.rows("SHARED")) == 1
    assert len(world.rows("PAYLOAD")) == 4


def test_a_checkpoint_that_was_put_again_brings_the_payload_that_its_child_needs(world, saver):
    first = put(saver, thread(), {"document": noise(3000)})
    second = put(saver, first, {"document": noise(3000), "n": 1})
    put(saver, thread(), {"document": noise(3000), "n": 0}, id=id_of(first))
    branch(saver, id_of(second))
    assert values(world.saver(), BRANCH) == {"document": noise(3000), "n": 1}


@pytest.mark.parametrize(
    ("source", "checkpoint_id"), [("t", "unknown"), ("t", ""), ("t", 7), ("empty", "unknown")]
)
def test_an_unknown_checkpoint_is_refused_and_nothing_is_stored(
    world, saver, source, checkpoint_id
):
    put(saver, thread())
    put(saver, thread(checkpoint_ns="inner"), id="unknown")
    before = world.rows()
    with pytest.raises(InvalidInputError, match="checkpoint"):
        saver.copy_thread(source, "branch", checkpoint_id=checkpoint_id)
    assert world.rows() == before


def test_a_branch_is_its_owners_and_nobody_else_can_make_one(world):
    saver = world.saver(owner_key="user_id")
    ada, bob = saver.scoped(owner="ada"), saver.scoped(owner="bob")
    say(chat(ada), "a")
    ada.update_thread("t", labels={"title": "Invoices"})
    bob.update_thread("bob's", labels={})
    then = id_of(chat(ada).get_state(thread()).parent_config)

    for view, target, at in [(bob, "x", then), (bob, "x", "unknown"), (ada, "bob's", then)]:
        with pytest.raises(ThreadOwnerError):
            view.copy_thread("t", target, checkpoint_id=at)
    ada.copy_thread("t", "branch", checkpoint_id=then)

    found = ada.get_thread("branch")
    assert (found.owner, found.labels) == ("ada", {"title": "Invoices"})
    assert {one.thread_id for one in ada.list_threads()} == {"t", "branch"}


@pytest.mark.exhaustive
@pytest.mark.parametrize("meanwhile", ["run", "prune"])
def test_the_source_may_change_meanwhile(world, saver, wire, meanwhile):
    app = nested(world.saver(), "delta")
    tell(app, "a")
    then = latest(saver)
    change = {"run": lambda: tell(app, "later"), "prune": lambda: world.saver().prune(["t"])}
    wire.inject(
        faults.before(change[meanwhile]),
        lambda call: call.op == "Query" and call.touches("PAYLOAD"),
    )
    branch(saver, then)
    assert tell(app, "b", BRANCH) == dialogue("a", "b")


@pytest.mark.exhaustive
def test_what_has_expired_is_refused_and_a_branch_gets_a_new_ttl(world, clock):
    saver, ids = world.saver(ttl_seconds=1000), []
    app = chat(saver, "delta")
    for text in ("a", "b"):
        say(app, text)
        ids.append(latest(saver))
        clock.advance(10)
    clock.advance(985)
    with pytest.raises(InvalidInputError, match="have expired"):
        branch(saver, ids[0])
    branch(saver, ids[1])
    clock.advance(999)
    world.sweep_rows()
    assert said(app, BRANCH) == dialogue("a", "b")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("sample", "written_at", "sources"),
    [
        ("format-1", 1_798_200_000, [*KINDS, "snapshot"]),
        ("format-2", 1_798_500_000, ["paused", "slow"]),
    ],
)
def test_each_checkpoint_of_an_earlier_format_can_be_branched_from(
    world, clock, sample, written_at, sources
):
    clock.now, world.table = written_at + 100, sample
    saver = world.saver(s3=True, serde=encrypted(), index_name="recent")
    fill_table(world, sample)
    for source in sources:
        kind = source if source in KINDS else "delta"
        app = chat(saver, kind) if sample == "format-1" else release_0_1.graph(saver)
        states = list(app.get_state_history(thread(source)))
        assert states
        for state in states:
            branch(saver, id_of(state.config), source)
            assert app.get_state(BRANCH).values == state.values
            before = said(app, BRANCH)
            say(app, "next", BRANCH)
            assert said(app, BRANCH) == [*before, *dialogue("next")]
            saver.delete_thread("branch")
    for source in ["half pruned", "forked" if sample == "format-2" else "parts"]:  # of no graph
        for found in list(saver.list(thread(source))):
            branch(saver, id_of(found.config), source)
            saver.delete_thread("branch")
