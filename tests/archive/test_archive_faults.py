"""Backups and restores that are killed, raced and overtaken."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from langgraph_dynamodb import ArchiveError, StorageError
from tests.support.graphs import (
    chat,
    dialogue,
    nested,
    noise,
    put,
    said,
    say,
    thread,
    values,
)
from tests.support.wire import WRITES, before, denied, lose_reply

pytestmark = pytest.mark.one_transport


def puts_manifest(call):
    return call.op == "PutObject" and call.path.endswith("head.json")


def puts_part(call):
    return call.op == "PutObject" and call.path.endswith(".jsonl")


def restored(world, archive, tenants=itertools.count()):  # noqa: B008
    """The history of thread "t" as the archive has it."""
    saver = world.saver(key_prefix=f"restored-{next(tenants)}")
    saver.restore(archive.location)
    return list(saver.list(thread()))


@pytest.mark.exhaustive
@pytest.mark.parametrize("change", ["put", "delete"])
def test_a_backup_killed_at_each_write_leaves_the_old_or_the_new(world, saver, wire, in_s3, change):
    config = put(saver, thread(), {"n": 1})
    saver.backup(in_s3.location)
    old = list(saver.list(thread()))
    put(saver, config, {"n": 2}) if change == "put" else saver.delete_thread("t")
    new, thaw, left = list(saver.list(thread())), in_s3.freeze(), []
    for count in itertools.count():  # a kill at a read leaves what one of these does
        with wire.dead_after_writes(count) as refused, suppress(StorageError):
            saver.backup(in_s3.location)
        if not refused:
            break
        left.append(restored(world, in_s3))
        saver.backup(in_s3.location)
        assert restored(world, in_s3) == new
        assert in_s3.parts() == in_s3.named_parts()
        thaw()
    assert (left[0], left[-1]) == (old, new)
    assert all(history in (old, new) for history in left)


@pytest.mark.exhaustive
def test_a_first_backup_killed_at_each_step_on_disk_is_finished_by_the_next(
    saver, folder, tmp_path, monkeypatch
):
    put(saver, thread(), {"n": 1})
    folder.location.mkdir()
    saver.backup(whole := tmp_path / "undisturbed")
    (part,) = whole.glob("threads/*/*.jsonl")
    thaw, fsync = folder.freeze(), os.fsync
    for count in itertools.count():
        steps, left = itertools.count(), []

        def dying(descriptor, count=count, steps=steps, left=left):
            if next(steps) == count:
                left.append(folder.freeze())  # a killed process removes none of its drafts
                raise OSError("killed")
            fsync(descriptor)

        with monkeypatch.context() as patch, suppress(StorageError):
            patch.setattr(os, "fsync", dying)
            saver.backup(folder.location)
        if not left:
            break
        left[0]()
        saver.backup(folder.location)
        in_thread = sorted(path for path in folder.files() if "/" in path)
        assert in_thread == sorted([folder.manifest_path(), *folder.named_parts()])
        assert [folder.files()[path] for path in folder.parts()] == [part.read_bytes()]
        thaw()
    assert count >= 8


@pytest.mark.exhaustive
def test_a_restore_killed_at_each_write_shows_all_or_nothing(world, folder):
    source = world.saver(f"{world.table}-2")
    source.put_writes(put(source, thread(), {"content": noise(3000)}), [("n", 1)], "task")
    source.backup(folder.location)
    saver, history = world.saver(s3=2000), list(source.list(thread()))
    for _ in world.killed_at_each_write(lambda: saver.restore(folder.location)):
        assert list(saver.list(thread())) in ([], history)
        assert not saver.restore(folder.location).skipped
        assert list(saver.list(thread())) == history
        assert (len(world.objects()), len(world.rows("PAYLOAD"))) == (1, 1)


@pytest.mark.parametrize(("moment", "first"), [(puts_part, True), (puts_manifest, False)])
def test_a_thread_deleted_during_a_backup_is_not_left_in_it(saver, wire, in_s3, moment, first):
    config = put(saver, thread(), {"n": 1})
    if not first:
        saver.backup(in_s3.location)
        put(saver, config, {"n": 2})
    wire.take()
    wire.inject(before(lambda: saver.delete_thread("t")), moment)
    assert saver.backup(in_s3.location).copied == 0
    assert (in_s3.thread_manifest()["thread"], in_s3.parts()) == (None, [])
    assert sum(map(puts_manifest, wire.take())) == (1 if moment is puts_part else 2)


@pytest.mark.parametrize("moment", [puts_part, puts_manifest])
def test_a_slow_backup_cannot_undo_a_later_one(world, saver, wire, in_s3, clock, moment):
    config = put(saver, thread(), {"n": 1})

    def overtake():
        put(saver, config, {"n": 2})
        clock.advance(-100)  # as on a host whose clock is behind
        world.saver().backup(in_s3.location)

    wire.inject(before(overtake), moment)
    assert saver.backup(in_s3.location).unchanged == 1
    assert restored(world, in_s3) == list(saver.list(thread()))
    assert in_s3.parts() == in_s3.named_parts()


def test_a_late_removal_cannot_take_a_part_that_is_needed_again(world, saver, wire, in_s3):
    config = put(saver, thread(), {"n": 1})
    saver.backup(in_s3.location)
    saver.put_writes(config, [("n", 2)], "task")

    def return_to_the_first_content():
        world.delete_row(world.rows("WRITE")[0])
        world.saver().backup(in_s3.location)

    hit = wire.inject(before(return_to_the_first_content), "DeleteObjects")
    saver.backup(in_s3.location)
    assert hit
    assert restored(world, in_s3) == list(saver.list(thread()))


def test_a_manifest_whose_reply_was_lost_counts_as_written(saver, wire, in_s3):
    put(saver, thread(), {"n": 1})
    hit = wire.inject(lose_reply, puts_manifest)
    assert saver.backup(in_s3.location).copied == len(hit) == 1


def test_backups_at_once_into_one_folder_leave_it_whole(world, saver, folder, small_parts):
    config = put(saver, thread(), {"content": noise(6000)})

    def work(number):
        for turn in range(2):
            saver.put_writes(config, [("n", noise(1000, turn))], f"{number}-{turn}")
            saver.backup(folder.location)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    (found,) = restored(world, folder)
    assert len(found.pending_writes) == 6
    assert found == saver.get_tuple(thread())


@pytest.mark.parametrize("kind", ["delta", "transcript"])
def test_a_thread_that_runs_on_is_restored_to_a_state_it_had_and_can_continue(
    saver, elsewhere, wire, folder, kind
):
    app = chat(saver, kind)
    say(app, "a")
    moved = wire.inject(before(lambda: say(app, "b")), lambda call: call.touches("PAYLOAD"))
    saver.backup(folder.location)
    assert moved
    elsewhere.restore(folder.location)
    say(app := chat(elsewhere, kind), "c")
    assert said(app) == dialogue("a", "c")


def test_a_subgraph_that_runs_during_a_backup_stays_in_step_with_its_caller(
    saver, elsewhere, wire, folder
):
    app = nested(saver)
    app.invoke({"log": ["a"]}, thread(), interrupt_before=["inner"])
    wire.inject(before(lambda: app.invoke(None, thread())), lambda call: call.touches("PAYLOAD"))
    saver.backup(folder.location)
    elsewhere.restore(folder.location)
    nested(elsewhere).invoke(None, thread())
    result = nested(elsewhere).invoke({"log": ["b"]}, thread())
    assert result["log"][-1] == "|".join(dialogue("a", "b"))


def test_a_thread_pruned_during_a_backup_is_read_again(saver, elsewhere, wire, folder):
    say(chat(saver, "delta"), "a")
    wire.inject(before(lambda: saver.prune(["t"])), lambda call: call.touches("PAYLOAD"))
    saver.backup(folder.location)
    elsewhere.restore(folder.location)
    assert list(elsewhere.list(thread())) == list(saver.list(thread()))
    assert said(chat(elsewhere, "delta")) == dialogue("a")


def test_a_thread_deleted_during_its_restore_stays_deleted(saver, elsewhere, wire, folder):
    put(saver, thread(), {"n": 1})
    saver.backup(folder.location)
    wire.inject(
        before(lambda: elsewhere.delete_thread("t")),
        lambda call: call.op in WRITES and call.touches("PAYLOAD"),
    )
    with pytest.raises(ArchiveError, match="was deleted"):
        elsewhere.restore(folder.location)
    assert elsewhere.get_tuple(thread()) is None
    assert values(saver, thread()) == {"n": 1}


def test_after_a_failed_restore_a_new_conversation_does_not_replace_the_archived_one(
    world, saver, wire, tmp_path
):
    say(chat(saver), "precious")
    saver.backup(tmp_path)
    world.lose_table()
    (saver := world.saver()).setup()
    wire.inject(denied, "TransactWriteItems")
    with pytest.raises(StorageError):
        saver.restore(tmp_path)
    say(chat(saver), "hello")

    with pytest.raises(ArchiveError) as raised:
        saver.backup(tmp_path)
    assert [notice.reason for notice in raised.value.report.failed] == ["foreign"]
    (spare := world.saver(key_prefix="spare")).restore(tmp_path)
    assert said(chat(spare)) == dialogue("precious")
