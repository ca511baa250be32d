"""An owner's inbox and a label filter leave most threads unread, and still miss none."""

import pytest
from langgraph.types import Command

from tests.format import release_0_1, test_format_2
from tests.format.samples import fill_table
from tests.support import wire as faults
from tests.support.graphs import chat, encrypted, say, thread

OPTIONS = {"owner_key": "user_id", "index_name": "recent"}


@pytest.fixture
def saver(world):
    return world.saver(**OPTIONS)


def turn(saver, name, text, owner="ada", **metadata):
    config = thread(name, user_id=owner) | {"metadata": metadata}
    if text == "yes":
        chat(saver).invoke(Command(resume=text), config, durability="exit")
    else:
        say(chat(saver), text, config, durability="exit")


def names(found):
    return [one.thread_id for one in found]


def inbox(saver, owner="ada"):
    """It is also read a thread at a time, and must agree with the list of all their threads."""
    view, paged = saver.scoped(owner=owner), []
    waiting = names(one for one in view.list_threads() if one.status == "interrupted")
    while page := list(
        view.list_threads(interrupted=True, limit=1, after=paged[-1].cursor if paged else None)
    ):
        paged += page
    assert names(view.list_threads(status="interrupted")) == names(paged) == waiting
    return waiting


def rows_read(wire):
    """The kinds of row that batches have asked for, by thread."""
    read = {}
    for call in wire.take():
        for request in call.body["RequestItems"].values() if call.op == "BatchGetItem" else ():
            for key in request["Keys"]:
                name = key["PK"]["S"].rpartition("#")[2]
                read.setdefault(name, []).append(key["SK"]["S"].partition("#")[0])
    return {name: sorted(kinds) for name, kinds in read.items()}


WHOLE = ["CONTROL", "HEAD", "LABELS", "META"]


def test_an_inbox_reads_no_idle_thread_and_none_of_another_owner(saver, wire):
    for name, text in [("waits", "pay"), ("idle", "hi"), ("answered", "pay"), ("answered", "yes")]:
        turn(saver, name, text)
    saver.update_thread("new", owner="ada")
    saver.copy_thread("idle", "copy")
    turn(saver, "bob's", "pay", "bob")
    wire.take()

    for query in ({"interrupted": True}, {"status": "interrupted"}):
        assert names(saver.list_threads(owner="ada", **query)) == ["waits"]
        assert rows_read(wire) == {"waits": WHOLE}
    assert names(saver.list_threads(owner="ada", status="stalled")) == []
    assert rows_read(wire) == {}


def test_the_inbox_follows_a_thread_through_all_that_changes_it(world, saver, tmp_path):
    turn(saver, "a", "pay")
    turn(world.saver(on_conflict="fork", **OPTIONS), "unleased", "pay")
    saver.copy_thread("a", "copy")
    assert inbox(saver) == ["copy", "unleased", "a"]

    saver.update_thread("a", owner="bob")
    saver.delete_thread("unleased")
    turn(saver, "copy", "yes", run_id="answer")
    assert (inbox(saver), inbox(saver, "bob")) == ([], ["a"])

    saver.backup(tmp_path)
    restored = world.saver("restored", **OPTIONS)
    restored.restore(tmp_path)
    assert (inbox(restored), inbox(restored, "bob")) == ([], ["a"])

    for one in (saver, restored):
        one.delete_for_runs(["answer"])
    assert inbox(saver) == inbox(restored) == ["copy"]


def test_a_question_is_in_the_inbox_though_its_run_never_gave_the_lease_back(saver, wire, clock):
    def is_release(call):
        return call.op == "PutItem" and call.touches("HEAD") and "lease" not in call.body["Item"]

    for name in "abc":
        clock.advance(1)
        if name == "b":
            wire.inject(faults.denied, is_release, times=None)
        turn(saver, name, "pay")
        wire.heal()
    assert names(saver.list_threads(owner="ada", status="busy")) == ["b"]
    assert names(saver.list_threads(owner="ada", interrupted=True)) == ["c", "b", "a"]

    clock.advance(30)

    assert (inbox(saver), inbox(saver, "bob")) == (["c", "b", "a"], [])


def test_an_index_that_lags_shows_no_answered_question_and_no_thread_of_another(world, saver):
    for name in ("answered", "handed over"):
        turn(saver, name, "pay")
    with world.stale_index():
        turn(saver, "answered", "yes")
        saver.update_thread("handed over", owner="bob")
        assert inbox(saver) == []
        assert names(saver.list_threads(owner="ada", labels={"x": None})) == ["answered"]


def test_threads_of_format_2_are_listed_among_new_ones(world, clock):
    clock.now, world.table = test_format_2.WRITTEN_AT + 100, test_format_2.TABLE
    saver = world.saver(s3=True, serde=encrypted(), **OPTIONS)
    fill_table(world, test_format_2.TABLE)
    turn(saver, "new", "pay")
    assert inbox(saver) == ["new", "paused"]
    assert names(saver.list_threads(owner="ada", labels={"title": "Thé"})) == ["paused"]

    saver.update_thread("paused", labels={"pinned": True})
    assert inbox(saver) == ["new", "paused"]
    with saver.lease("paused"):
        assert names(saver.list_threads(owner="ada", status="busy")) == ["paused"]
    assert inbox(saver) == ["new", "paused"]

    release_0_1.graph(saver).invoke(Command(resume="yes"), thread("paused", user_id="ada"))
    assert inbox(saver) == ["new"]
    assert sorted(names(saver.list_threads(owner="ada"))) == ["new", "paused", "titled"]


@pytest.mark.parametrize("index_name", [None, "recent"])
def test_a_label_filter_reads_only_the_labels_of_the_threads_that_fail_it(world, wire, index_name):
    saver = world.saver(owner_key="user_id", index_name=index_name)
    for name in "ab":
        turn(saver, name, "hi")
        saver.update_thread(name, labels={"title": name})
    wire.take()

    for owner in ({}, {"owner": "ada"}):
        assert names(saver.list_threads(labels={"title": "a"}, **owner)) == ["a"]
        assert rows_read(wire) == {"a": WHOLE, "b": ["LABELS"]}


def test_labels_that_a_deletion_left_behind_do_not_hide_the_next_thread_of_that_id(world):
    saver = world.saver()
    saver.update_thread("t", labels={"archived": True})
    (left_behind,) = world.rows("LABELS")
    saver.delete_thread("t")
    world.put_row(left_behind)
    say(chat(saver), "hi", durability="exit")

    assert names(saver.list_threads(labels={"archived": {"$ne": True}})) == ["t"]
    assert names(saver.list_threads(labels={"archived": True})) == []
