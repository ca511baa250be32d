"""A backup holds a thread's content, and nothing of the runs that held or lost its lease."""

import json

import pytest

from langgraph_dynamodb import ArchiveError
from tests.archive import runs
from tests.support.graphs import chat, dialogue, said, say, thread

pytestmark = pytest.mark.one_transport

OF_RUNS = {"lease", "run", "unfenced", "cancelled", "outcome", "stalls", "earlier", "adopted"}


def records(folder):
    files = folder.files()
    return [json.loads(line) for part in folder.parts() for line in files[part].splitlines()]


@pytest.mark.parametrize(
    ("leave", "status", "restored_status", "conversation"),
    [
        (runs.leased, "busy", "stopped", dialogue("hi")),
        (runs.stalled, "stalled", "stopped", dialogue("hi")),
        (runs.cancelled, "stopped", "stopped", dialogue("hi")),
        (runs.taken_over, "idle", "idle", ["hi", *dialogue("next")]),
    ],
)
@pytest.mark.sampled
def test_a_thread_is_restored_free_and_no_worker_resumes_it(
    world, saver, folder, clock, leave, status, restored_status, conversation
):
    leave(world, "t", clock)
    assert saver.get_thread("t").status == status
    assert saver.backup(folder.location).copied == 1
    assert [one["key"] for one in records(folder) if OF_RUNS & one["row"].keys()] == []

    other = world.saver(f"{world.table}-2", index_name="recent", on_conflict="raise")
    assert other.restore(folder.location).copied == 1
    found = other.get_thread("t")
    assert (found.status, found.stalls) == (restored_status, 0)
    assert [*other.list_threads(status="stalled"), *other.list_threads(status="busy")] == []
    chat(other).invoke(None, thread())
    assert said(chat(other)) == conversation


def test_a_thread_that_has_only_a_lease_is_in_no_backup(world, saver, folder, clock):
    runs.only_leased(world, "t", clock)
    assert [row["SK"]["S"] for row in world.rows()] == ["HEAD#"]
    assert saver.backup(folder.location).copied == 0
    with pytest.raises(ArchiveError) as raised:
        saver.backup(folder.location, thread_ids=["t"])
    assert [notice.reason for notice in raised.value.report.failed] == ["missing"]
    assert folder.parts() == []


def test_a_late_write_of_a_run_that_lost_its_lease_is_in_no_backup(world, saver, folder, clock):
    runs.taken_over(world, "t", clock)
    stored = {row["SK"]["S"] for row in world.rows("WRITE")}
    (mark,) = [key for key in stored if key.endswith("#takeover")]
    (late,) = [key for key in stored - {mark} if key.startswith(mark.removesuffix("takeover"))]

    saver.backup(folder.location)

    archived = {one["key"] for one in records(folder) if one["key"].startswith("WRITE")}
    assert archived == stored - {mark, late}


@pytest.mark.parametrize("index", [None, "recent"])
@pytest.mark.parametrize("text", ["hi", "pay"])
@pytest.mark.sampled
def test_a_lease_does_not_make_the_next_backup_copy_the_thread(world, folder, index, text):
    saver = world.saver(index_name=index, owner_key="user_id", ttl_seconds=3600).scoped(
        trusted=True
    )
    say(chat(saver), text, thread(user_id="ada"))

    def copied():
        return saver.backup(folder.location).copied

    assert copied() == 1
    with saver.lease("t"):
        assert copied() == 0
    assert copied() == 0
    with saver.lease("t"):
        assert saver.cancel("t")
    assert copied() == 0


def test_a_stall_does_not_make_the_next_backup_copy_the_thread(world, saver, folder, clock):
    runs.stalled(world, "t", clock)
    saver.backup(folder.location)
    assert saver.cancel("t")
    assert saver.backup(folder.location).unchanged == 1
