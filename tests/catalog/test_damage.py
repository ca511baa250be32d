"""One damaged or unreadable thread stops no work on any other."""

from contextlib import suppress

import pytest

from langgraph_dynamodb import CorruptDataError
from langgraph_dynamodb.operation import retry
from tests.support.graphs import chat, dialogue, encrypted, said, say, thread

pytestmark = pytest.mark.one_transport


@pytest.fixture(params=[None, "recent"])
def saver(world, request):
    return world.saver(owner_key="user_id", index_name=request.param)


@pytest.fixture(params=["HEAD", "META", "LABELS", "CONTROL", "another key"], autouse=True)
def threads(world, saver, request, monkeypatch):
    monkeypatch.setattr(
        retry, "_PAUSES", (0, 0)
    )  # this damage does not pass, however long one waits

    def turn(one, name, text):
        say(
            chat(one),
            text,
            thread(name, user_id="ada") | {"metadata": {"run_id": f"{name} {text}"}},
        )

    turn(saver, "good", "a")
    turn(saver, "good", "b")
    is_sealed = request.param == "another key"
    other = world.saver(owner_key="user_id", serde=encrypted() if is_sealed else None)
    other.delete_thread("bad")
    turn(other, "bad", "a")
    for row in world.rows(request.param):
        if row["PK"]["S"] == "THREAD##bad":
            world.put_row(row | {"sum": {"B": b"12345678"}})


@pytest.mark.sampled
def test_listings_show_the_others(saver, caplog):
    for options in ({}, {"owner": "ada"}, {"status": "idle"}, {"labels": {"archived": None}}):
        assert "good" in [found.thread_id for found in saver.list_threads(**options)]
    assert "'bad'" in caplog.text
    names = [one.config["configurable"]["thread_id"] for one in saver.list(None)]
    assert names.count("good") == 6


@pytest.mark.sampled
def test_another_thread_is_rolled_back(saver):
    saver.delete_for_runs(["good b"])
    assert said(chat(saver), thread("good", user_id="ada")) == dialogue("a")


@pytest.mark.sampled
def test_a_prune_and_a_migration_go_on_to_the_others(saver):
    moved = saver.scoped(key_prefix="moved")
    with suppress(CorruptDataError):
        moved.migrate_from(saver, thread_ids=["bad", "good"])
    with suppress(CorruptDataError):
        saver.prune(["bad", "good"])
    assert len(list(saver.list(thread("good", user_id="ada")))) == 1
    assert said(chat(moved), thread("good", user_id="ada")) == dialogue("a", "b")


@pytest.mark.sampled
def test_the_owner_is_erased(world, saver):
    assert saver.delete_owner("ada") == 2
    assert world.rows("META") == world.rows("MEMBER") == []
