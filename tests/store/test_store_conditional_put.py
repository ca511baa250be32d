"""`put(..., if_unchanged=item)`."""

import re
from pathlib import Path

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import InvalidNamespaceError

from langgraph_dynamodb import CorruptDataError, InvalidInputError, ItemChangedError
from tests.support import wire as faults
from tests.support.graphs import noise
from tests.support.items import INDEX

ADA = ("users", "ada")
TEA, GOLF = {"text": "tea"}, {"text": "golf"}


@pytest.fixture
def store(world):
    return world.store(index=INDEX, s3=1000)


def large(text):
    return {"text": text, "file": noise(2000, text)}


def stored(store, value=TEA, **options):
    store.put(ADA, "k", value, **options)
    return store.get(ADA, "k")


async def test_the_later_of_two_edits_is_told_and_uploads_nothing(store, wire):
    await store.aput(ADA, "k", TEA, if_unchanged=None)
    first, second = store.get(ADA, "k"), store.get(ADA, "k")
    first.value["text"] = "golf"
    await store.aput(ADA, "k", first.value, if_unchanged=first)
    wire.take()

    with pytest.raises(ItemChangedError, match=r"item 'k' of .* has changed"):
        await store.aput(ADA, "k", large("rain"), if_unchanged=second)
    with pytest.raises(ItemChangedError, match="exists"):
        store.put(ADA, "k", large("rain"), if_unchanged=None)

    assert {call.op for call in wire.take()} == {"BatchGetItem"}
    (found,) = store.search(ADA, query="golf")
    assert (found.value, found.created_at) == (GOLF, first.created_at)
    assert found.score == pytest.approx(1)
    assert stored(store).value == TEA  # the condition held for those calls only


def test_the_documented_loop_counts_every_visit(store, pool):
    page = (Path(__file__).parents[2] / "docs/store.md").read_text()
    code = re.search(r"```python\n(while True.*?)```", page, re.DOTALL)[1]
    names = {"store": store, "ItemChangedError": ItemChangedError}
    list(pool.map(lambda _: exec(code, dict(names)), range(4)))

    assert store.get(ADA, "visits").value == {"count": 4}


def test_an_item_may_come_from_a_search_or_through_a_checkpoint(store):
    serde = JsonPlusSerializer()
    stored(store)
    for read in (
        lambda: store.search(ADA)[0],
        lambda: store.search(ADA, query="tea")[0],
        lambda: serde.loads_typed(serde.dumps_typed(store.get(ADA, "k"))),
    ):
        store.put(ADA, "k", TEA, if_unchanged=(item := read()))
        with pytest.raises(ItemChangedError):
            store.put(ADA, "k", TEA, if_unchanged=item)


def test_an_item_that_was_deleted_and_put_again_in_one_instant_has_changed(world, store, clock):
    item, rival = stored(store), world.store()
    rival.delete(ADA, "k")
    with pytest.raises(ItemChangedError):
        store.put(ADA, "k", TEA, if_unchanged=item)
    rival.put(ADA, "k", GOLF, if_unchanged=None)

    with pytest.raises(ItemChangedError):
        store.put(ADA, "k", TEA, if_unchanged=item)
    assert store.get(ADA, "k").value == GOLF


def test_a_put_from_a_host_whose_clock_is_behind_is_a_change(store, clock):
    item = stored(store)
    clock.advance(-600)
    store.put(ADA, "k", GOLF, if_unchanged=item)

    with pytest.raises(ItemChangedError):
        store.put(ADA, "k", TEA, if_unchanged=item)


@pytest.mark.parametrize("value", [GOLF, large("golf"), None], ids=["small", "large", "delete"])
@pytest.mark.parametrize("exists", [True, False])
def test_a_rival_that_comes_just_before_the_commit_wins_and_no_upload_stays(
    world, store, wire, value, exists
):
    item, rival = stored(store) if exists else None, world.store(s3=1000)
    wire.inject(faults.before(lambda: rival.put(ADA, "k", large("rain"))), "TransactWriteItems")

    with pytest.raises(ItemChangedError):
        store.put(ADA, "k", value, if_unchanged=item)
    assert store.get(ADA, "k").value == large("rain")
    assert (len(world.objects()), world.rows("VECTOR")) == (1, [])


def test_a_refresh_or_a_reindex_is_no_change_even_just_before_the_commit(world, store, wire, clock):
    item, rival = stored(store, large("tea"), ttl=100), world.store(index=INDEX, s3=1000)
    for minutes in (10, 80):  # the first raises `expires` in place, and the second writes it all
        clock.advance(minutes * 60)
        rival.get(ADA, "k")
    wire.inject(faults.before(rival.reindex), "TransactWriteItems")
    store.put(ADA, "k", large("golf"), if_unchanged=item)

    assert (store.get(ADA, "k").value, len(world.objects())) == (large("golf"), 1)


def test_an_expired_item_counts_as_none(world, store, clock):
    item = stored(store, large("tea"), ttl=1)
    clock.advance(61)

    with pytest.raises(ItemChangedError):
        store.put(ADA, "k", GOLF, if_unchanged=item)
    assert stored(store, GOLF, if_unchanged=None).created_at > item.created_at
    assert world.objects() == []


@pytest.mark.parametrize("exists", [True, False])
def test_a_put_whose_reply_was_lost_succeeds_even_if_a_rival_has_built_on_it(
    world, store, wire, exists
):
    item, rival = stored(store) if exists else None, world.store(s3=1000)

    def lose_the_reply(call, forward):
        forward()
        seen = rival.get(ADA, "k")
        rival.put(ADA, "k", {"after": seen.value["text"]}, if_unchanged=seen)

    wire.inject(lose_the_reply, "TransactWriteItems")
    store.put(ADA, "k", large("golf"), if_unchanged=item)

    assert (store.get(ADA, "k").value, world.objects()) == ({"after": "golf"}, [])


def test_a_refused_put_does_not_land_later_and_a_sweep_finds_its_upload(world, store, wire):
    item, rival, late = stored(store), world.store(), []

    def hold_back(call, forward):
        late.append(forward)
        rival.put(ADA, "k", GOLF)

    wire.inject(hold_back, "TransactWriteItems")
    with pytest.raises(ItemChangedError):
        store.put(ADA, "k", large("rain"), if_unchanged=item)
    late.pop()()
    store.sweep_ttl()

    assert (store.get(ADA, "k").value, world.objects()) == (GOLF, [])


def test_a_damaged_item_is_not_taken_for_a_changed_one(world, store):
    item = stored(store)
    world.put_row(world.rows("ITEM")[0] | {"data": {"B": b"z"}})

    for expected in (item, None):
        with pytest.raises(CorruptDataError, match="without if_unchanged"):
            store.put(ADA, "k", GOLF, if_unchanged=expected)


def test_it_takes_the_default_lifetime_and_refuses_bad_arguments(world, clock):
    store = world.store(ttl={"default_ttl": 1})
    item = stored(store, if_unchanged=None)
    for key, expected in [("other", item), ("k", item.value), ("k", True)]:
        with pytest.raises(InvalidInputError, match=r"^if_unchanged"):
            store.put(ADA, key, GOLF, if_unchanged=expected)
    with pytest.raises(InvalidNamespaceError):
        store.put(("a.b",), "k", GOLF, if_unchanged=None)
    clock.advance(61)

    assert store.search(()) == []
