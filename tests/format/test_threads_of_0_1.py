"""Threads that release 0.1 stored open and go on, also if it wrote after this release had."""

import pytest
from langgraph.types import Command

from langgraph_dynamodb import StorageError
from tests.support import previous_release
from tests.support import wire as faults
from tests.support.graphs import KINDS, chat, dialogue, nested, put, said, say, thread, values

pytestmark = pytest.mark.one_transport


@pytest.fixture
def old(world, saver):
    with previous_release.saver(world) as old:
        yield old


@pytest.mark.parametrize("kind", KINDS)
def test_reading_writes_nothing_and_the_next_turn_upgrades(world, saver, old, kind):
    say(chat(old, kind), "a")
    stored = world.rows()
    assert said(chat(saver, kind)) == dialogue("a")
    assert len([*saver.list(thread()), *saver.list_threads()]) == 4
    assert world.rows() == stored
    say(chat(old, kind), "b")

    say(chat(saver, kind), "c")

    assert said(chat(world.saver(), kind)) == dialogue("a", "b", "c")


def test_a_thread_that_the_last_release_began_in_an_upgraded_table_goes_on(world, saver, old):
    say(chat(saver), "a", thread("new"))
    say(chat(old), "a", thread("old"))

    assert {found.thread_id for found in saver.list_threads()} == {"new", "old"}
    for name in ("new", "old"):
        say(chat(saver), "b", thread(name))
        assert said(chat(world.saver()), thread(name)) == dialogue("a", "b")


def test_a_checkpoint_that_the_last_release_put_after_this_one_is_the_latest(world, saver, old):
    put(saver, thread(), {"n": "new"}, id="1")
    latest = put(old, thread(), {"n": "old"}, id="2")
    assert values(world.saver(), thread()) == {"n": "old"}

    put(world.saver(), latest, {"n": "next"}, id="3")
    assert values(world.saver(), thread()) == {"n": "next"}


def test_a_subgraph_that_the_last_release_paused_resumes(saver, old):
    nested(old).invoke({"log": ["pay"]}, thread())
    answer = nested(saver).invoke(Command(resume="yes"), thread())
    assert answer["log"][-1] == "pay|approved: yes|quoted"


def test_a_thread_that_the_last_release_deleted_or_pruned_goes_on(world, saver, old):
    for name in ("deleted", "pruned"):
        say(chat(old, "delta"), "a", thread(name))
        assert said(chat(saver, "delta"), thread(name)) == dialogue("a")
    old.delete_thread("deleted")
    old.prune(["pruned"])
    for name, expected in (("deleted", "b"), ("pruned", "ab")):
        say(chat(saver, "delta"), "b", thread(name))
        assert said(chat(world.saver(), "delta"), thread(name)) == dialogue(*expected)


def test_a_renewal_of_an_old_checkpoint_that_fails_is_not_taken_for_done(world, wire, clock):
    saver = world.saver(ttl_seconds=100_000)
    with previous_release.saver(world, ttl_seconds=100_000) as old:
        config = put(old, thread())
    clock.advance(1001)
    saver.get_tuple(thread())
    wire.inject(faults.denied, lambda c: c.op == "TransactWriteItems" and c.touches("META"))

    with pytest.raises(StorageError):
        saver.put_writes(config, [("__interrupt__", "why?")], "task")
