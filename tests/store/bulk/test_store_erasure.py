"""What `delete_namespace` erased does not come back from an archive or another store."""

import pytest
from langgraph.store.memory import InMemoryStore

from tests.support import wire as faults
from tests.support.graphs import noise
from tests.support.items import INDEX, contents, keys

ADA, FACTS, ADAM = ("users", "ada"), ("users", "ada", "facts"), ("users", "adam")
DAY = 86_400


def stock(store):
    for namespace in (("users",), ADA, FACTS, ADAM):
        store.put(namespace, namespace[-1], {"text": "tea"})
    return store


def names(store):
    return sorted(keys(store.search(())))


@pytest.fixture(params=["restore", "migration", "migration from ours"])
def bring(request, world, store, tmp_path):
    """Brings four items to the store from elsewhere."""
    if request.param == "restore":
        stock(world.store(key_prefix="old")).backup(tmp_path)
        return lambda **options: store.restore(tmp_path, **options)
    old = stock(InMemoryStore() if request.param == "migration" else world.store(key_prefix="old"))
    return lambda **options: store.migrate_from(old, **options)


def test_what_was_erased_stays_erased_until_it_is_revived(store, bring):
    bring()
    before = contents(store)
    store.delete_namespace(ADA)

    for prefix in ((), ("users",), ADA, FACTS):
        bring(prefix=prefix)
        assert names(store) == ["adam", "users"]
    bring(prefix=FACTS, revive=True)
    bring()
    assert names(store) == ["adam", "facts", "users"]
    bring(revive=True)
    assert contents(store) == before

    store.delete_namespace(("users",))
    bring()
    assert names(store) == []


@pytest.mark.parametrize("has_fence", [False, True])
@pytest.mark.sampled
def test_an_erasure_that_comes_just_before_the_write_keeps_the_items_out(
    world, store, wire, bring, has_fence
):
    rival = world.store()
    if has_fence:
        rival.delete_namespace(("nobody",))
    wire.inject(faults.before(lambda: rival.delete_namespace(ADA)), "TransactWriteItems")
    bring()

    assert names(store) == ["adam", "users"]


def test_an_erasure_does_not_make_a_large_put_upload_again(world, wire):
    store = world.store(s3=1000)
    store.delete_namespace(FACTS)
    wire.inject(faults.before(lambda: store.delete_namespace(FACTS)), "TransactWriteItems")
    store.put(ADA, "k", {"file": noise(2000)})

    assert [call.op for call in wire.take()].count("PutObject") == 1


def test_an_item_that_was_put_after_the_erasure_is_restored_and_migrated(store, tmp_path):
    old = InMemoryStore()
    stock(store).delete_namespace(ADA)
    store.put(ADA, "backed up", {})
    old.put(ADA, "migrated", {})
    store.backup(tmp_path)
    store.delete(ADA, "backed up")

    assert (store.restore(tmp_path).copied, store.migrate_from(old).moved) == (1, 1)


def test_an_item_from_a_clock_that_was_ahead_stays_erased(store, clock, tmp_path):
    stock(store).backup(tmp_path)
    clock.advance(-600)
    store.delete_namespace(ADA)

    report = store.restore(tmp_path)
    assert (report.copied, [notice.reason for notice in report.skipped]) == (0, ["deleted"] * 2)


def test_the_mark_holds_no_label_and_lasts_thirty_days(world, store, clock):
    store.put(("customers", "lovelace"), "k", {})
    store.delete_namespace(("customers", "lovelace"))

    assert "lovelace" not in str(world.rows()) and "customers" not in str(world.rows())
    (mark,) = world.rows("ERASED")
    assert int(mark["ttl"]["N"]) == int(clock.now) + 30 * DAY


def test_a_damaged_mark_still_keeps_the_items_out(world, store, tmp_path):
    stock(store).backup(tmp_path)
    store.delete_namespace(ADA)
    world.put_row(world.rows("ERASED")[0] | {"updated": {"N": "1"}})

    assert store.restore(tmp_path).copied == 0


def test_an_archive_carries_erasures_and_revivals_to_a_new_table(world, tmp_path):
    store = stock(world.store(index=INDEX))
    store.backup(monday := tmp_path / "monday")
    store.delete_namespace(ADA)
    store.restore(monday, prefix=FACTS, revive=True)
    store.reindex()
    store.backup(tuesday := tmp_path / "tuesday")
    world.lose_table()
    store.setup()

    store.restore(tuesday)
    store.restore(monday)
    assert names(store) == ["adam", "facts", "users"]


def test_a_new_table_can_be_backed_up_without_what_was_erased_in_it(world, store, tmp_path):
    stock(store).backup(tmp_path)
    world.lose_table()
    store.setup()
    store.delete_namespace(ADA)
    store.restore(tmp_path)

    assert store.backup(tmp_path).erased == 2


def test_a_migration_between_two_of_ours_carries_erasures(world, store, tmp_path):
    stock(old := world.store(key_prefix="old")).backup(tmp_path)
    old.delete_namespace(ADA)
    store.migrate_from(old)
    store.restore(tmp_path)

    assert names(store) == ["adam", "users"]


def test_no_later_migration_brings_back_what_was_deleted_or_erased(world, store, clock):
    old = stock(InMemoryStore())
    store.migrate_from(old)
    store.delete(ADAM, "adam")
    store.delete_namespace(ADA)
    clock.advance(400 * DAY)
    world.sweep_rows()

    assert (store.migrate_from(old).gone, world.rows("ERASED")) == (3, [])
    assert names(store) == ["users"]
