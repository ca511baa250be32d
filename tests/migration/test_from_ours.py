"""A source that is one of our own savers brings more than its checkpoints."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_dynamodb import InvalidInputError, ThreadOwnerError
from tests.support.graphs import chat, dialogue, said, say, thread
from tests.support.hosts import Wrapper


@pytest.fixture
def saver(world):
    return world.saver(owner_key="user_id")


@pytest.mark.parametrize("way", ["migrate_from", "fallback"])
def test_owners_labels_and_lifetimes_come_with_a_thread(world, clock, saver, way):
    old = saver.scoped(key_prefix="old")
    say(chat(old), "hi", thread(user_id="ada"))
    before = old.update_thread("t", owner="bob", labels={"title": "T"}, ttl_seconds=1000)
    old.update_thread("empty", owner="bob", labels={"title": "New"})
    new = world.saver(owner_key="user_id", fallback=old if way == "fallback" else None)
    if way == "migrate_from":
        assert new.migrate_from(old, remove_source=True).moved == 2
    with pytest.raises(ThreadOwnerError):
        said(chat(new), thread(user_id="ada"))
    found = new.get_thread("t")
    assert (found.owner, found.labels, found.created_at) == (
        "bob",
        {"title": "T"},
        before.created_at,
    )
    assert new.get_thread("empty").labels == {"title": "New"}
    assert sorted(one.thread_id for one in new.list_threads(owner="bob")) == ["empty", "t"]
    clock.advance(1001)
    assert new.get_thread("t") is None


def test_a_title_that_was_changed_in_the_source_since_is_not_removed(saver):
    say(chat(old := saver.scoped(key_prefix="old")), "hi", thread(user_id="ada"))
    saver.migrate_from(old)
    old.update_thread("t", labels={"title": "Later"})
    assert saver.migrate_from(old, remove_source=True).diverged == ("t",)


@pytest.mark.parametrize("disguise", [lambda view: view, Wrapper])
def test_a_view_cannot_remove_its_own_threads_as_a_source(world, disguise):
    saver = world.saver()
    say(chat(saver.scoped(key_prefix="a")), "hi")
    assert (
        saver.scoped(key_prefix="b")
        .migrate_from(saver.scoped(key_prefix="a"), remove_source=True)
        .removed
        == 1
    )
    with pytest.raises(InvalidInputError, match="remove_source"):
        saver.scoped(key_prefix="b").migrate_from(
            disguise(saver.scoped(key_prefix="b")), remove_source=True
        )
    assert said(chat(saver.scoped(key_prefix="b"))) == dialogue("hi")


def test_threads_that_are_moved_with_no_owner_key_are_closed_to_strangers(world, saver):
    say(chat(old := InMemorySaver()), "secret", thread(user_id="ada"))
    say(chat(old), "nobody's", thread("nameless"))
    world.saver().migrate_from(old, thread_ids=["t"])
    assert saver.migrate_from(old).ownerless == ("nameless", "t")
    for name in ("t", "nameless"):
        with pytest.raises(ThreadOwnerError):
            say(chat(saver), "mine?", thread(name, user_id="bob"))
    assert len(say(chat(saver), "hi", thread(user_id="ada"))["messages"]) == 4
