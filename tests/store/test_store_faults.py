"""Lost replies, late requests, rivals, kills and damage."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from langgraph.store.base import PutOp

from langgraph_dynamodb import (
    CorruptDataError,
    InvalidInputError,
    StorageError,
    UnsupportedFormatError,
)
from langgraph_dynamodb.errors import UndecodableError
from tests.support import wire as faults
from tests.support.graphs import encrypted, noise
from tests.support.items import INDEX, fill, keys, store_rows
from tests.support.wire import WRITES

ADA = ("users", "ada")


@pytest.fixture
def store(world):
    return world.store(index=INDEX, s3=1000)


def large(text):
    return {"text": text, "file": noise(2000, text)}


def hold_back(wire, times=1):
    """Hangs up on writes. Each can be delivered later, by calling it from the list returned."""
    late = []
    wire.inject(lambda _, forward: late.append(forward), lambda c: c.op in WRITES, times=times)
    return late


def test_a_batch_that_fails_leaves_none_of_its_writes_on_their_way(store, wire):
    sent = Event()

    def arrive_slowly(call, forward):
        sent.set()
        return faults.delay(0.5)(call, forward)

    wire.inject(arrive_slowly, "TransactWriteItems")
    wire.inject(lambda *request: sent.wait(10) and faults.denied(*request), "PutObject")

    with pytest.raises(StorageError):
        store.batch([PutOp(ADA, "small", {"n": 1}), PutOp(ADA, "large", large("tea"))])

    assert keys(store.search(ADA)) == ["small"]


def test_an_attempt_that_lands_after_its_retry_does_not_bring_back_a_deleted_item(store, wire):
    late = hold_back(wire)
    store.put(ADA, "k", {"n": 1})
    store.delete(ADA, "k")
    late.pop()()

    assert store.get(ADA, "k") is None


@pytest.mark.parametrize("value", [{"n": 1}, None], ids=["put", "delete"])
def test_a_write_that_raised_and_lands_late_does_not_undo_a_later_put(
    store, wire, impatient, value
):
    late = hold_back(wire, times=None)
    with pytest.raises(StorageError):
        store.batch([PutOp(ADA, "k", value)])
    wire.heal()
    store.put(ADA, "k", {"n": 2})
    late.pop()()

    assert store.get(ADA, "k").value == {"n": 2}


def test_a_large_put_that_raised_and_lands_late_reads_whole(store, wire, impatient):
    late = hold_back(wire, times=None)
    with pytest.raises(StorageError):
        store.put(ADA, "k", large("tea"))
    wire.heal()
    late.pop()()

    assert store.get(ADA, "k").value == large("tea")


def test_a_host_whose_clock_is_behind_still_has_the_last_word(store, clock):
    fill(store, ADA, {"put": {"n": 1}, "deleted": {"n": 1}})
    first = store.get(ADA, "put")
    clock.advance(-600)
    store.put(ADA, "put", {"n": 2})
    store.delete(ADA, "deleted")

    (second,) = store.search(ADA)
    assert (second.value, second.created_at) == ({"n": 2}, first.created_at)
    assert second.updated_at > first.updated_at


def test_rivals_on_one_item_leave_one_whole_put(world, store):
    values = [large("tea"), {"text": "golf"}, {"n": 1}, large("rain")] * 2
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda value: store.put(ADA, "k", value), values))

    value = store.get(ADA, "k").value
    assert value in values
    assert (len(world.objects()), len(world.rows("VECTOR"))) == ("file" in value, "text" in value)


@pytest.mark.parametrize("then", [large("golf"), None], ids=["replaced", "deleted"])
def test_a_large_value_that_goes_while_it_is_read_is_read_again(world, store, wire, then):
    store.put(ADA, "k", large("tea"))
    rival = world.store(s3=1000)
    wire.inject(faults.before(lambda: rival.batch([PutOp(ADA, "k", then)])), "GetObject")

    item = store.get(ADA, "k")
    assert (item and item.value) == then


@pytest.mark.exhaustive
def test_a_put_killed_at_any_write_leaves_the_old_item_or_the_new(world, store):
    store.put(ADA, "k", large("tea"))

    for _ in world.killed_at_each_write(lambda: store.put(ADA, "k", large("golf"))):
        store.sweep_ttl()
        item = store.get(ADA, "k")
        assert item.value in (large("tea"), large("golf"))
        assert store.search(ADA, query=item.value["text"])[0].score == pytest.approx(1)
        assert len(world.objects()) == 1


def test_a_sweep_that_takes_the_upload_of_a_put_in_flight_makes_it_upload_again(world, store, wire):
    wire.inject(faults.before(world.store(s3=1000).sweep_ttl), "TransactWriteItems")
    store.put(ADA, "k", large("tea"))

    assert store.get(ADA, "k").value == large("tea")
    assert [call.op for call in wire.take()].count("PutObject") == 2


def test_a_sweep_spares_the_upload_of_a_put_that_commits_just_before_its_fence(
    store, wire, impatient
):
    late = hold_back(wire, times=None)
    with pytest.raises(StorageError):
        store.put(ADA, "k", large("tea"))
    wire.heal()
    wire.inject(faults.before(late.pop()), "TransactWriteItems")
    store.sweep_ttl()

    assert store.get(ADA, "k").value == large("tea")


class TestErasingANamespace:
    @pytest.fixture(autouse=True)
    def _items(self, store):
        store.put(ADA, "small", {"text": "tea"})
        store.put((*ADA, "files"), "large", large("tea"))

    def test_it_takes_all_under_the_prefix_and_nothing_beside_it(self, world, store):
        store.put(("users", "adam"), "large", large("golf"))
        store.put(("users",), "ada", {})

        assert store.delete_namespace(ADA) == 2
        assert sorted(keys(store.search(()))) == ["ada", "large"]
        assert (len(store_rows(world)), len(world.objects())) == (3, 1)

    @pytest.mark.exhaustive
    def test_killed_at_any_write_it_can_be_run_again(self, world, store):
        for _ in world.killed_at_each_write(lambda: store.delete_namespace(ADA)):
            assert all(item.value["text"] == "tea" for item in store.search(ADA))
            store.delete_namespace(ADA)
            assert (store_rows(world), world.objects()) == ([], [])

    def test_it_takes_the_vectors_and_uploads_that_no_item_names(self, world, store):
        for row in world.rows("ITEM"):
            world.delete_row(row)

        assert store.delete_namespace(("users",)) == 0
        assert (store_rows(world), world.objects()) == ([], [])

    def test_it_refuses_to_leave_objects_behind_for_want_of_the_bucket(self, world):
        with pytest.raises(InvalidInputError, match="no bucket was named"):
            world.store().delete_namespace(ADA)


class TestDamage:
    def test_a_changed_row_raises_and_can_be_put_again_or_deleted(self, world, store):
        store.put(ADA, "k", {"text": "tea"}, ttl=60)
        (row,) = world.rows("ITEM")
        changes = {"data": {"B": b"z"}, "put": {"S": "x"}, "updated": {"N": "1"}}
        changes |= {"lifetime": {"N": "1"}, "created": None, "sum": None}
        for change in changes.items():
            damaged = {name: value for name, value in (row | dict([change])).items() if value}
            world.put_row(damaged)
            with pytest.raises(CorruptDataError, match="Put the item again"):
                store.get(ADA, "k")
            store.put(ADA, "k", {"text": "golf"})
            assert store.get(ADA, "k").value == {"text": "golf"}
            world.put_row(damaged)
            store.delete(ADA, "k")
            assert store_rows(world) == []

    @pytest.mark.parametrize("part", ["ITEM", "VECTOR", "object"])
    def test_a_search_names_a_damaged_item_in_a_warning_and_finds_the_rest(
        self, world, store, caplog, monkeypatch, part
    ):
        monkeypatch.setattr("langgraph_dynamodb.operation.retry._PAUSES", (0,))
        fill(store, ADA, {key: {"text": "green tea"} for key in "bc"})
        store.put(ADA, "a", large("tea"))  # the first in every order
        if part == "object":
            world.s3.delete_object(Bucket=world.bucket, Key=world.objects()[0]["Key"])
        else:
            world.put_row(world.rows(part)[0] | {"data": {"B": b"z"}})

        searches = [{"query": "tea"}] * 2  # the second has cached embeddings
        if part != "VECTOR":
            searches += [{}, {"order": "key"}, {"filter": {"text": {"$ne": ""}}}]
        for options in searches:
            caplog.clear()
            assert sorted(keys(store.search(ADA, limit=2, **options))) == ["b", "c"]
            assert "item 'a' of namespace 'users.ada' cannot be read" in caplog.text

    def test_pages_pass_over_no_item_beside_those_that_are_damaged(self, world, store, monkeypatch):
        monkeypatch.setattr("langgraph_dynamodb.operation.retry._PAUSES", (0,))
        for key in "abcdefg":
            store.put(ADA, key, large(key) if key in "cg" else {})
        for entry in world.objects():
            world.s3.delete_object(Bucket=world.bucket, Key=entry["Key"])

        for order in ("newest", "key"):
            pages = [store.search(ADA, limit=2, offset=n, order=order) for n in range(0, 8, 2)]
            assert {key for page in pages for key in keys(page)} == set("abdef")

    def test_damaged_embeddings_do_not_fail_a_read_that_would_renew_them(
        self, world, store, clock, caplog
    ):
        store.put(ADA, "k", {"text": "tea"}, ttl=100)
        world.delete_row(world.rows("VECTOR")[0])
        clock.advance(90 * 60)

        assert keys(store.search(ADA)) == ["k"]
        assert "Its lifetime was not renewed" in caplog.text

    def test_an_altered_object_raises(self, world, store):
        store.put(ADA, "k", large("tea"))
        world.s3.put_object(Bucket=world.bucket, Key=world.objects()[0]["Key"], Body=b"z")

        with pytest.raises(CorruptDataError, match="item 'k' of namespace"):
            store.get(ADA, "k")

    def test_a_row_of_a_later_format_is_neither_misread_nor_replaced(self, world, store):
        store.put(ADA, "k", {})
        world.put_row(row := world.rows()[0] | {"format": {"N": "4"}})

        for call in (store.get, store.delete, lambda *place: store.put(*place, {})):
            with pytest.raises(UnsupportedFormatError):
                call(ADA, "k")
        assert world.rows() == [row]

    def test_another_key_raises(self, world, store):
        world.store(serde=encrypted()).put(ADA, "k", {})

        for other in (store, world.store(serde=encrypted(b"fedcba9876543210"))):
            with pytest.raises(UndecodableError):
                other.search(ADA)
