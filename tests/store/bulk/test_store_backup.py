"""Backup and restore of the store's items."""

import pytest

from langgraph_dynamodb import ArchiveError, CorruptDataError, InvalidInputError
from langgraph_dynamodb.store.bulk import backup
from tests.support import wire as faults
from tests.support.graphs import encrypted, noise
from tests.support.items import INDEX, contents, fill, keys

ADA, BOB = ("users", "ada"), ("users", "bob")


@pytest.fixture
def store(world):
    store = world.store(index=INDEX, s3=1000)
    fill(store, ADA, {"small": {"text": "tea"}, "large": {"text": "golf", "file": noise(2000)}})
    store.put(BOB, "k", {"text": "rain"})
    return store


@pytest.fixture
def empty(world):
    return world.store(index=INDEX, key_prefix="restored")


@pytest.fixture
def a_part_each(monkeypatch):
    monkeypatch.setattr(backup, "PART_BYTES", 1)


def parts(folder):
    return sorted(folder.glob("store/*.jsonl"))


def counts(report):
    return report.copied, report.unchanged, report.erased


@pytest.mark.parametrize("where", ["folder", "bucket"])
async def test_items_come_back_with_their_times_and_vectors(world, store, empty, tmp_path, where):
    location, named = tmp_path if where == "folder" else f"s3://{world.new_bucket()}/all", []
    assert counts(await store.abackup(location, progress=named.append)) == (3, 0, 0)
    assert counts(await empty.arestore(location)) == (3, 0, 0)

    assert contents(empty) == contents(store)
    assert keys(empty.search((), query="golf")) == keys(store.search((), query="golf"))
    assert named == ["users.ada/large", "users.ada/small", "users.bob/k"]


def test_a_later_backup_writes_what_changed_and_erases_what_was_deleted(
    store, empty, tmp_path, a_part_each
):
    store.backup(tmp_path)
    before = parts(tmp_path)
    assert (counts(store.backup(tmp_path)), parts(tmp_path)) == ((0, 3, 0), before)

    store.put(ADA, "small", {"text": "chess"})
    store.delete_namespace(BOB)
    assert counts(store.backup(tmp_path)) == (1, 1, 1)
    assert len({*before} & {*parts(tmp_path)}) == 1
    assert not any(b"bob" in part.read_bytes() for part in parts(tmp_path))
    empty.restore(tmp_path)
    assert contents(empty) == contents(store)


def test_a_restore_overwrites_nothing_and_can_take_one_prefix(world, store, wire, tmp_path):
    store.backup(tmp_path)
    store.delete_namespace(("users",))
    rival = world.store()
    wire.inject(faults.before(lambda: rival.put(ADA, "small", {})), "TransactWriteItems")

    assert counts(store.restore(tmp_path, prefix=ADA, revive=True)) == (1, 1, 0)
    assert {i.key: i.value.get("text") for i in store.search(())} == {
        "small": None,
        "large": "golf",
    }


def test_encrypted_items_need_no_key_and_stay_encrypted(world, tmp_path):
    world.store(serde=encrypted()).put(ADA, "k", {"marker": noise(30)})
    world.store().backup(tmp_path)
    world.store(key_prefix="restored").restore(tmp_path)

    assert not world.holds(noise(30))
    restored = world.store(key_prefix="restored", serde=encrypted())
    assert restored.get(ADA, "k").value == {"marker": noise(30)}


def test_a_restored_item_starts_its_lifetime_again(world, empty, clock, tmp_path):
    world.store().put(ADA, "k", {}, ttl=60)
    world.store().backup(tmp_path)
    clock.advance(86_400)
    empty.restore(tmp_path)

    clock.advance(3599)
    assert empty.get(ADA, "k", refresh_ttl=False)
    clock.advance(1)
    assert empty.get(ADA, "k") is None


def test_an_item_that_is_damaged_in_the_table_keeps_its_last_copy(world, store, empty, tmp_path):
    store.backup(tmp_path)
    world.s3.delete_object(Bucket=world.bucket, Key=world.objects()[0]["Key"])
    store.put(BOB, "k", {"text": "chess"})

    with pytest.raises(ArchiveError, match="item 'large'"):
        store.backup(tmp_path, verify=True)
    empty.restore(tmp_path)
    assert empty.get(ADA, "large").value["file"] == noise(2000)
    assert empty.get(BOB, "k").value == {"text": "chess"}


def test_a_damaged_part_costs_only_its_own_items_and_verify_mends_it(
    store, empty, tmp_path, a_part_each
):
    store.backup(tmp_path)
    part = parts(tmp_path)[0]
    part.write_bytes(part.read_bytes().replace(b"users", b"usurp"))

    with pytest.raises(ArchiveError, match="missing or altered") as raised:
        empty.restore(tmp_path)
    assert raised.value.report.copied == len(contents(empty)) == 2
    store.backup(tmp_path, verify=True)
    empty.restore(tmp_path)
    assert contents(empty) == contents(store)


def test_a_backup_of_a_table_that_was_lost_does_not_empty_the_archive(world, store, tmp_path):
    store.backup(tmp_path)
    before = contents(store)
    world.lose_table()
    store.setup()

    with pytest.raises(InvalidInputError, match="Restore them first"):
        store.backup(tmp_path)
    store.restore(tmp_path)
    assert (store.backup(tmp_path).erased, contents(store)) == (0, before)


def test_the_wrong_location_is_refused(store, empty, tmp_path):
    with pytest.raises(InvalidInputError, match="holds no backup of a store"):
        store.restore(tmp_path)
    store.backup(tmp_path)
    for call in (lambda: empty.backup(tmp_path), lambda: store.backup(tmp_path, prefix=ADA)):
        with pytest.raises(InvalidInputError, match="another table, key_prefix or prefix"):
            call()
    (tmp_path / "store/manifest.json").write_text("{}")
    for call in (store.backup, store.restore):
        with pytest.raises(CorruptDataError, match=r"manifest\.json"):
            call(tmp_path)
    assert parts(tmp_path)


@pytest.mark.exhaustive
def test_a_backup_killed_at_any_write_leaves_the_old_archive_or_the_new(world, store, empty):
    location = f"s3://{world.bucket}/backups"
    store.backup(location)
    old = contents(store)
    store.put(BOB, "k", {"text": "chess"})

    for _ in world.killed_at_each_write(lambda: store.backup(location)):
        empty.restore(location)
        assert contents(empty) in (old, contents(store))
        store.backup(location)
        assert sum(entry["Key"].startswith("backups/") for entry in world.objects()) == 2


def test_a_backup_that_a_rival_overtakes_starts_again(store, empty, tmp_path):
    def overtake(_):
        if store.get(BOB, "k"):
            store.delete(BOB, "k")
            store.backup(tmp_path)

    store.backup(tmp_path, progress=overtake)
    empty.restore(tmp_path)
    assert (contents(empty), len(parts(tmp_path))) == (contents(store), 1)


def test_a_backup_removes_the_manifest_that_a_killed_backup_left_half_written(store, tmp_path):
    store.backup(tmp_path)
    (leftover := tmp_path / "store/manifest.json.a1b2.tmp").write_text("{")

    store.backup(tmp_path)
    assert not leftover.exists()
