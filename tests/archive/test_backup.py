from datetime import UTC, datetime

import pytest

from langgraph_dynamodb import ArchiveError, CorruptDataError, InvalidInputError
from langgraph_dynamodb.format.expiry import DAY
from tests.support.graphs import chat, dialogue, noise, put, said, say, thread, values

pytestmark = pytest.mark.one_transport

HOUR = 3600


def failures(operation, *args, **options):
    with pytest.raises(ArchiveError) as raised:
        operation(*args, **options)
    return [(notice.thread_id, notice.reason) for notice in raised.value.report.failed]


def backed_up(saver, archive):
    seen = []
    saver.backup(archive.location, progress=seen.append)
    return sorted(seen)


@pytest.fixture
def indexed(world):
    return world.saver(index_name="recent")


def test_an_unchanged_thread_writes_nothing(saver, archive):
    put(saver, thread("a"), {"n": 1}), put(saver, thread("b"), {"n": 2})
    first = saver.backup(archive.location)
    files = archive.files()
    second = saver.backup(archive.location)
    assert (first.copied, first.parts) == (2, 2)
    assert first.part_bytes == sum(len(v) for path, v in files.items() if ".jsonl" in path)
    assert (second.copied, second.unchanged, second.parts) == (0, 2, 0)
    assert {path for path, _ in archive.files().items() ^ files.items()} == {"archive.json"}
    assert first.as_of < second.as_of <= datetime.now(UTC)


def test_a_small_change_rewrites_few_parts(saver, folder, small_parts):
    config = put(saver, thread(), {"content": noise(100_000)})
    first = saver.backup(folder.location)
    saver.put_writes(config, [("content", "more")], "task")
    second = saver.backup(folder.location)
    assert first.parts > 30
    assert 1 <= second.parts <= 2
    assert folder.parts() == folder.named_parts()


def test_what_was_pruned_leaves_the_archive(saver, elsewhere, folder):
    for text in "ab":
        say(chat(saver, "delta"), text)
    saver.backup(folder.location)
    earlier = folder.parts()
    saver.prune(["t"])
    saver.backup(folder.location)
    assert not folder.files().keys() & earlier
    elsewhere.restore(folder.location)
    assert len(list(elsewhere.list(thread()))) == 1
    assert said(chat(elsewhere, "delta")) == dialogue("a", "b")


def test_a_deleted_thread_is_erased_with_its_id(saver, archive):
    put(saver, thread("ana@example.org"), {"n": 1})
    saver.backup(archive.location)
    saver.delete_thread("ana@example.org"), saver.delete_thread("never stored")
    assert saver.backup(archive.location).erased == 1
    assert [path for path in archive.files() if "/" in path] == [
        archive.manifest_path("ana@example.org")
    ]
    assert b"example" not in b"".join(archive.files().values())
    assert saver.restore(archive.location, revive=True).copied == 0
    assert saver.backup(archive.location).erased == 0


def test_a_new_thread_under_a_deleted_id_replaces_the_old(saver, elsewhere, folder):
    put(saver, thread(), {"n": "old"})
    saver.backup(folder.location)
    saver.delete_thread("t")
    put(saver, thread(), {"n": "new"})
    report = saver.backup(folder.location)
    assert (report.erased, report.copied) == (1, 1)
    elsewhere.restore(folder.location)
    assert [one.checkpoint["channel_values"] for one in elsewhere.list(thread())] == [{"n": "new"}]


def test_named_threads_are_all_that_is_taken_and_a_typo_fails(saver, folder):
    put(saver, thread("7"), {"n": 1}), put(saver, thread("b"), {"n": 2})
    assert saver.backup(folder.location, thread_ids=[]).copied == 0
    report = saver.backup(folder.location, thread_ids=[7])
    assert (report.copied, report.as_of, folder.parts("b")) == (1, None, [])
    assert failures(saver.backup, folder.location, thread_ids=["B", "b"]) == [("B", "missing")]
    assert folder.parts("b")


def test_another_table_or_prefix_is_refused_and_its_threads_are_not_taken(
    world, saver, elsewhere, folder
):
    tenant = world.saver(key_prefix="tenant")
    put(saver, thread(), {"n": 1}), put(tenant, thread("theirs"), {"n": 2})
    assert backed_up(saver, folder) == ["t"]
    files = folder.files()
    for other in (tenant, elsewhere):
        other.delete_thread("t")
        with pytest.raises(InvalidInputError, match="another table or key_prefix"):
            other.backup(folder.location)
    assert folder.files() == files


@pytest.mark.moto  # MiniStack dates a table in whole seconds, so the two may look the same
def test_a_table_that_was_lost_and_made_again_does_not_wipe_its_archive(world, saver, folder):
    for name in ("begun again", "restored", "waiting"):
        put(saver, thread(name), {"n": "old"})
    saver.backup(folder.location)
    world.lose_table()
    saver = world.saver()
    saver.setup()
    put(saver, thread("begun again"), {"n": "new"})
    saver.restore(folder.location, thread_ids=["restored"])
    put(saver, saver.get_tuple(thread("restored")).config, {"n": "new"})
    assert failures(saver.backup, folder.location) == [("begun again", "foreign")]

    other = world.saver(f"{world.table}-2")
    other.restore(folder.location)
    found = [values(other, thread(name))["n"] for name in ("begun again", "restored", "waiting")]
    assert found == ["old", "new", "old"]


def test_the_index_leads_to_every_kind_of_change_and_to_nothing_else(
    indexed, elsewhere, wire, folder, clock
):
    names = ["idle", "put", "late write", "pruned", "deleted"]
    configs = {name: put(indexed, put(indexed, thread(name)), {"n": 1}) for name in names}
    clock.advance(HOUR)
    assert backed_up(indexed, folder) == sorted(names)
    clock.advance(HOUR)
    assert backed_up(indexed, folder) == []

    put(indexed, configs["put"], {"n": 2})
    indexed.put_writes(configs["late write"], [("n", 3)], "task")
    indexed.prune(["pruned"])
    indexed.delete_thread("deleted")
    indexed.copy_thread("idle", "copy")
    clock.advance(HOUR)
    wire.take()
    assert backed_up(indexed, folder) == sorted([*names[1:], "copy"])
    assert "Scan" not in {call.op for call in wire.take()}
    elsewhere.restore(folder.location)
    for name in [*names, "copy"]:
        assert list(elsewhere.list(thread(name))) == list(indexed.list(thread(name)))


def test_a_write_that_only_its_checkpoint_announces_is_within_the_margin(indexed, folder, clock):
    config = put(indexed, thread(), {"n": 1})
    clock.advance(290)
    indexed.backup(folder.location)
    indexed.put_writes(config, [("n", 2)], "task")
    clock.advance(HOUR)
    assert indexed.backup(folder.location).copied == 1


@pytest.mark.parametrize("lost", ["PAYLOAD", "WRITE", "META", "object"])
@pytest.mark.sampled
def test_a_thread_damaged_in_the_table_keeps_its_last_good_copy(world, folder, lost, monkeypatch):
    monkeypatch.setattr("langgraph_dynamodb.operation.retry._PAUSES", ())
    saver = world.saver(s3=2000)
    root = put(saver, thread(), {"content": noise(3000)})
    saver.put_writes(root, [("log", "a")], "task")
    put(saver, root, blank=["log"])
    cursor = saver.backup(folder.location).as_of
    files = folder.files()
    if lost == "object":
        world.s3.delete_object(Bucket=world.bucket, Key=world.objects()[0]["Key"])
    else:
        world.delete_row(world.rows(lost)[0])
    put(saver, thread("fine"))
    with pytest.raises(ArchiveError, match="'t'") as raised:
        saver.backup(folder.location)
    report = raised.value.report
    assert (report.copied, report.as_of, report.failed[0].reason) == (1, cursor, "damaged")
    assert folder.files().items() >= files.items()

    saver.delete_thread("t")
    saver.restore(folder.location, thread_ids=["t"], revive=True)
    assert values(saver, root) == {"content": noise(3000)}


def test_a_thread_that_was_never_read_whole_forces_full_passes_and_fails_a_restore(
    world, indexed, elsewhere, folder, clock
):
    put(indexed, thread(), {"n": 1})
    clock.advance(HOUR)
    indexed.backup(folder.location)
    folder.remove(folder.manifest_path())
    world.delete_row(payload := world.rows("PAYLOAD")[0])
    assert failures(indexed.backup, folder.location, thread_ids=["t"]) == [("t", "damaged")]
    assert not folder.thread_manifest()["complete"]
    assert failures(elsewhere.restore, folder.location) == [("t", "damaged")]

    world.put_row(payload)
    assert backed_up(indexed, folder) == ["t"]
    assert backed_up(indexed, folder) == []
    assert elsewhere.restore(folder.location).copied == 1


def test_a_gap_longer_than_a_tombstone_reports_what_may_have_been_deleted(
    world, indexed, folder, clock
):
    put(indexed, thread("gone")), put(indexed, thread("idle"))
    clock.advance(HOUR)
    indexed.backup(folder.location)
    indexed.delete_thread("gone")
    clock.advance(31 * DAY)
    world.sweep_rows()
    report = indexed.backup(folder.location)
    assert [(notice.thread_id, notice.reason) for notice in report.skipped] == [("gone", "unsure")]
    assert (report.unchanged, report.erased) == (1, 0)
    indexed.delete_thread("gone")
    report = indexed.backup(folder.location)
    assert (report.erased, report.skipped) == (1, ())


def test_a_subgraph_that_outlasts_its_root_does_not_replace_the_thread(world, folder, clock):
    saver = world.saver(ttl_seconds=1000)
    put(saver, thread(), {"n": 1})
    clock.advance(50)
    put(saver, thread(checkpoint_ns="inner"), {"n": 2})
    saver.backup(folder.location)
    clock.advance(975)
    assert saver.backup(folder.location).copied == 0
    clock.advance(50)
    saver.restore(folder.location)
    assert values(saver, thread()) == {"n": 1}


def test_verify_mends_what_the_table_has_and_reports_the_rest(world, folder, clock):
    saver = world.saver(index_name="recent")
    put(saver, thread("live")), put(world.saver(ttl_seconds=60), thread("expired"))
    saver.backup(folder.location)
    clock.advance(HOUR)
    saver.backup(folder.location)
    for name in ("live", "expired"):
        folder.flip(folder.parts(name)[0])
    assert failures(saver.backup, folder.location, verify=True) == [("expired", "damaged")]
    saver.delete_thread("live")
    assert saver.restore(folder.location, thread_ids=["live"], revive=True).copied == 1


def test_a_damaged_manifest_stops_a_backup_and_names_the_remedy(saver, folder):
    put(saver, thread())
    saver.backup(folder.location)
    folder.flip("archive.json")
    with pytest.raises(CorruptDataError, match="remove that file"):
        saver.backup(folder.location)
    folder.remove("archive.json")
    assert saver.backup(folder.location).unchanged == 1


def test_the_kms_key_of_the_savers_bucket_covers_an_archive_in_it(world, wire):
    saver = world.saver(s3=world.offload(kms_key_id="alias/ours"))
    put(saver, thread())
    saver.backup(f"s3://{world.bucket}/nightly")
    puts = [call.headers for call in wire.take() if call.op == "PutObject"]
    assert {headers["X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id"] for headers in puts} == {
        "alias/ours"
    }
