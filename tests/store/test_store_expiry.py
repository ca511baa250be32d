"""Lifetimes, which LangGraph gives in minutes."""

import re
from pathlib import Path

import pytest

from langgraph_dynamodb import DynamoDBStore
from tests.support import wire as faults
from tests.support.graphs import noise
from tests.support.items import INDEX, contents, keys, store_rows
from tests.support.wire import WRITES
from tests.support.world import session

ADA = ("users", "ada")
HOUR, DAY = 3600, 86_400


@pytest.fixture
def store(world, clock):
    return world.store(index=INDEX, ttl={"default_ttl": 60})


def test_an_expired_item_is_hidden_at_once_from_every_read(world, store, clock):
    store.put(ADA, "usual", {"text": "tea"})
    store.put(("kept",), "longer", {"text": "rain"}, ttl=61)
    store.put(("kept",), "for ever", {"text": "golf"}, ttl=None)
    clock.advance(HOUR)

    assert len(world.rows("ITEM")) == 3
    assert store.get(ADA, "usual") is None
    for options in ({}, {"order": "key"}, {"query": "tea"}, {"filter": {"text": {"$gt": ""}}}):
        assert sorted(keys(store.search((), limit=2, **options))) == ["for ever", "longer"]
    assert store.list_namespaces() == [("kept",)]


def test_a_put_starts_a_new_lifetime_and_over_an_expired_item_a_new_item(world, store, clock):
    store.put(ADA, "k", {"n": 1})
    clock.advance(HOUR)
    store.put(ADA, "k", {"n": 2})
    item = store.get(ADA, "k")
    assert item.created_at == item.updated_at

    store.put(ADA, "k", {"n": 3}, ttl=None)
    clock.advance(DAY)
    world.sweep_rows()
    assert store.get(ADA, "k").value == {"n": 3}


@pytest.mark.parametrize("read", ["get", "search"])
def test_an_item_that_is_read_outlives_many_lifetimes_with_all_its_rows(world, store, clock, read):
    value = {"text": "tea", "file": noise(310_000 if read == "get" else 1)}
    store.put(ADA, "k", value)
    before = contents(store)
    for _ in range(4):
        clock.advance(0.45 * HOUR)
        world.sweep_rows()
        assert store.get(ADA, "k") if read == "get" else store.search(ADA, query="tea")

    assert contents(store) == before
    assert store.search(ADA, query="tea", refresh_ttl=False)[0].value == value
    clock.advance(1.51 * HOUR)
    world.sweep_rows()
    assert store_rows(world) == []


def test_reads_in_quick_succession_refresh_once(store, wire, clock):
    store.put(ADA, "k", {})
    clock.advance(600)
    wire.take()
    for _ in range(5):
        store.get(ADA, "k")
        clock.advance(5)

    assert [call.op for call in wire.take() if call.op in WRITES] == ["UpdateItem"]


def test_a_read_refreshes_nothing_when_told_not_to_nor_what_it_passed_over(world, store, clock):
    store.put(ADA, "k", {"n": 1})
    clock.advance(HOUR - 1)
    quiet = world.store(ttl={"refresh_on_read": False})
    assert store.get(ADA, "k", refresh_ttl=False) and quiet.get(ADA, "k") and quiet.search(ADA)
    assert store.search(ADA, filter={"n": 2}) == store.search(ADA, offset=1) == []

    clock.advance(1)
    assert store.get(ADA, "k") is None


@pytest.mark.parametrize("minutes", [10, 50], ids=["in place", "written again"])
def test_a_refresh_does_not_bring_back_an_item_that_was_deleted(world, store, wire, clock, minutes):
    store.put(ADA, "k", {"text": "tea"})
    clock.advance(60 * minutes)
    rival = world.store()
    hit = wire.inject(faults.before(lambda: rival.delete(ADA, "k")), lambda c: c.op in WRITES)

    assert store.get(ADA, "k").value == {"text": "tea"}
    assert (len(hit), store_rows(world)) == (1, [])


def test_a_sweep_removes_what_has_expired_and_spares_what_is_put_meanwhile(
    world, store, wire, clock
):
    for key in ("gone", "again"):
        store.put(ADA, key, {"text": "old"})
    store.put(ADA, "live", {"text": "live"}, ttl=90)
    clock.advance(HOUR)
    rival = world.store()
    wire.inject(faults.before(lambda: rival.put(ADA, "again", {})), "TransactWriteItems")

    assert store.sweep_ttl() == 1
    assert keys(store.search(ADA, order="key")) == ["again", "live"]
    assert len(store_rows(world)) == 3


def test_an_object_is_tagged_to_outlast_its_item(world, clock):
    store = world.store(s3=1000, ttl={"default_ttl": 10 * 1440})
    days = {}
    for name, ttl in {"usual": 10 * 1440, "short": 1, "long": 100 * 1440, "never": None}.items():
        store.put(ADA, "k", {"file": noise(2000)}, ttl=ttl)
        (entry,) = world.objects()
        tags = world.s3.get_object_tagging(Bucket=world.bucket, Key=entry["Key"])["TagSet"]
        days[name] = [int(tag["Value"]) for tag in tags]

    assert days == {"usual": [15], "short": [15], "long": [150], "never": []}
    (rule,) = world.s3.get_bucket_lifecycle_configuration(Bucket=world.bucket)["Rules"]
    assert rule["Expiration"]["Days"] == 15


async def test_the_store_documented_for_the_agent_server_lets_a_clients_items_expire(world, clock):
    page = (Path(__file__).parents[2] / "docs/agent-server.md").read_text()

    class OnTheEmulator(DynamoDBStore):
        def __init__(self, _, **options):
            where = {"session": session(world.transport), "endpoint_url": world.url}
            super().__init__(world.table, **where, **options)

    names = {"DynamoDBStore": OnTheEmulator}
    exec(re.search(r"```python\n([^`]*class ExpiringStore[^`]*)```", page)[1], names)

    with names["store"] as store:
        await store.asetup()
        for key, ttl in [("default", None), ("own", 60 * 24 * 60)]:  # as the server calls it
            await store.aput(("ada",), key, {}, index=None, ttl=ttl)
        clock.advance(31 * 86_400)
        assert [item.key for item in await store.asearch(("ada",))] == ["own"]
