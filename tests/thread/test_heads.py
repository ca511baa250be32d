"""The latest checkpoint is the one that was recorded as such, whatever the ids say."""

import pytest
from langchain_core.messages import AIMessage
from langgraph.types import Command

from langgraph_dynamodb import CorruptDataError, StorageError
from tests.support import wire as faults
from tests.support.graphs import (
    KINDS,
    chat,
    dialogue,
    id_of,
    nested,
    noise,
    put,
    said,
    say,
    thread,
    values,
)
from tests.support.hosts import clock_off_by


def ids(found):
    return [id_of(one.config) for one in found]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_a_turn_from_a_host_with_a_slow_clock_is_the_latest(world, saver, kind, tmp_path, caplog):
    say(chat(saver, kind), "a")
    with clock_off_by(-60):
        say(chat(world.saver(), kind), "b")
    both = dialogue("a", "b")

    assert said(chat(saver, kind)) == said(chat(world.saver(), kind)) == both
    assert next(saver.list_threads()).metadata["step"] == 4
    assert next(saver.list(thread())).metadata["step"] == 4
    saver.copy_thread("t", "copy")
    assert said(chat(saver, kind), thread("copy")) == both
    saver.backup(tmp_path)
    (restored := world.saver(key_prefix="restored")).restore(tmp_path)
    assert said(chat(restored, kind)) == both
    saver.prune(["t"])
    say(chat(world.saver(), kind), "c")
    assert said(chat(saver, kind)) == dialogue("a", "b", "c")
    assert not caplog.records


def test_a_subgraph_goes_on_from_a_host_with_a_slow_clock(world, saver):
    nested(saver).invoke({"log": ["pay"]}, thread())
    with clock_off_by(-60):
        nested(world.saver()).invoke(Command(resume="yes"), thread())
    saver.prune(["t"])
    last = nested(world.saver()).invoke({"log": ["a"]}, thread())["log"][-1]
    assert last == "pay|approved: yes|quoted|a|re: a"


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_fork_made_on_purpose_with_a_slow_clock_is_the_latest(world, saver, durability):
    app = chat(saver)
    say(app, "a")
    after_a = app.get_state(thread()).config
    say(app, "b")
    with clock_off_by(-60):
        say(chat(world.saver(on_conflict="raise")), "c", after_a, durability=durability)
    assert said(app) == dialogue("a", "c")
    with clock_off_by(-120):
        chat(world.saver(on_conflict="raise")).update_state(after_a, {"messages": AIMessage("x")})
    assert said(app) == [*dialogue("a"), "x"]


@pytest.mark.parametrize("page", [1, 2, 3])
@pytest.mark.parametrize("where", [{}, {"checkpoint_ns": ""}])
def test_paging_misses_nothing_when_the_head_is_not_the_greatest_id(saver, page, where):
    config = thread()
    for name in "25894":
        config = put(saver, config, id=name)
    paged, before = [], None
    while found := list(saver.list(thread(**where), before=before, limit=page)):
        paged, before = paged + ids(found), found[-1].config
    assert paged == ids(saver.list(thread(**where))) == [*"49852"]


def test_bare_puts_of_unrelated_checkpoints_go_by_the_greatest_id(world, saver):
    for name in "273":
        put(saver, thread(), id=name)
    assert id_of(world.saver().get_tuple(thread()).config) == "7"


@pytest.mark.parametrize("swept", [False, True])
@pytest.mark.parametrize("seconds", [5, 86_400])  # a lease keeps HEAD for a while by itself
def test_a_thread_whose_head_expired_reads_as_empty(world, saver, clock, swept, seconds):
    say(chat(saver), "a")
    say(chat(world.saver(ttl_seconds=1)), "b")
    clock.advance(seconds)
    if swept:
        world.sweep_rows()

    for reader in (saver, world.saver()):
        assert said(chat(reader)) == []
        assert [*reader.list(thread()), *reader.list(None), *reader.list_threads()] == []
    saver.prune(["t"])
    assert said(chat(saver)) == []
    say(chat(saver), "c")
    assert said(chat(world.saver())) == dialogue("c")


def test_a_lost_newest_row_raises(world, saver):
    say(chat(saver), "a")
    world.delete_row(world.rows("META")[-1])
    left = world.rows()

    reads = [
        lambda: saver.get_tuple(thread()),
        lambda: world.saver().get_tuple(thread()),
        lambda: list(saver.list(thread())),
        lambda: saver.prune(["t"]),
    ]
    for read in reads:
        with pytest.raises(CorruptDataError, match="latest checkpoint"):
            read()
    assert world.rows() == left


@pytest.mark.parametrize("index_name", [None, "recent"])
def test_deleting_a_run_moves_the_head_back(world, wire, index_name):
    saver = world.saver(index_name=index_name)
    say(chat(saver), "a", thread(run_id="1"))
    with clock_off_by(-60):
        say(chat(saver), "b", thread(run_id="2"))
    say(chat(saver), "c", thread(run_id="3"))
    wire.take()

    saver.delete_for_runs(["3"])

    assert any(call.op == "Scan" for call in wire.take()) == (index_name is None)
    assert said(chat(world.saver())) == dialogue("a", "b")
    saver.delete_for_runs(["1", "2"])
    assert said(chat(saver)) == []
    assert [row["SK"]["S"] for row in world.rows()] == ["CONTROL#thread"]


def turns_after_a_fast_clock(saver, kind):
    with clock_off_by(60):
        say(chat(saver, kind), "a", thread(run_id="a"))
    for text in "bcd":
        say(chat(saver, kind), text, thread(run_id=text))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_a_prune_keeps_the_last_checkpoints_whatever_their_ids(world, saver, kind):
    turns_after_a_fast_clock(saver, kind)

    saver.prune(["t"], keep_last=4)

    assert [one.metadata["run_id"] for one in saver.list(thread())] == [*"dddc"]
    saver.delete_for_runs(["d"])
    assert said(chat(world.saver(), kind)) == dialogue("a", "b", "c")


@pytest.mark.one_transport
def test_a_prune_follows_the_last_checkpoints_past_its_first_page(saver):
    config = thread()
    for name in [*range(1000, 1205), 3, 2, 1]:
        config = put(saver, config, id=f"{name:04}")
    saver.prune(["t"], keep_last=4)
    assert ids(saver.list(thread())) == ["0001", "1204", "0003", "0002"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_a_rollback_finds_its_way_past_a_run_that_was_deleted_before(world, saver, kind):
    turns_after_a_fast_clock(saver, kind)

    saver.delete_for_runs(["c"])
    assert said(chat(saver, kind)) == dialogue("a", "b", "c", "d")
    saver.delete_for_runs(["d"])

    assert said(chat(world.saver(), kind)) == dialogue("a", "b")


def test_a_rollback_that_cannot_write_says_why_and_is_finished_by_the_next(world, saver, wire):
    turns_after_a_fast_clock(saver, "plain")
    wire.inject(faults.denied, "TransactWriteItems", times=None)
    with pytest.raises(StorageError):
        saver.delete_for_runs(["c"])
    wire.heal()

    saver.delete_for_runs(["c"])
    saver.delete_for_runs(["d"])
    assert said(chat(world.saver())) == dialogue("a", "b")


def test_a_fork_does_not_patch_a_parent_that_is_pruned_under_it(world, saver, wire):
    first = put(saver, thread(), {"big": noise(9000)}, id="1")
    put(saver, first, {"big": noise(9000), "n": 1}, id="2")
    rival = world.saver()

    def mark_and_stop():
        world.put_row(world.rows("META##1")[0] | {"pruned": {"S": "cut short"}})

    wire.inject(faults.before(mark_and_stop), "TransactWriteItems")
    fork = put(saver, first, {"big": noise(9000), "n": 2}, {"source": "fork"}, id="3")

    assert "basis" not in world.rows("META##3")[0]
    assert values(rival, fork) == {"big": noise(9000), "n": 2}


def test_the_agent_servers_spellings_are_accepted(world, saver):
    put(saver, put(saver, thread(), id="1"), id="2")
    assert ids(saver.list(thread(), before={"checkpoint_id": "2"})) == ["1"]
    saver.prune(["t"], strategy="delete_all")
    assert saver.get_tuple(thread()) is None


def test_after_a_rollback_of_an_answer_a_fork_asks_the_question_again(saver):
    app = chat(saver)
    say(app, "pay", thread(run_id="1"))
    app.invoke(Command(resume="yes"), thread(run_id="2"))
    saver.delete_for_runs(["2"])

    fork = app.update_state(app.get_state(thread()).config, None, as_node="__copy__")

    assert "__interrupt__" in app.invoke(None, fork)
    app.invoke(Command(resume="no"), thread())
    assert said(app) == ["pay", "approved: no", "quoted"]
