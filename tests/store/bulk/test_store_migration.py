"""Copying another store's items into ours."""

import random
from datetime import UTC

import pytest
from botocore.config import Config
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

from langgraph_dynamodb import InvalidInputError
from langgraph_dynamodb.store.bulk import sources
from tests.support.items import INDEX, contents, fill, keys, text_noise
from tests.support.wire import HARNESS
from tests.support.world import session

ADA = ("users", "ada")
PUTS = [
    PutOp(namespace, str(n), {"text": f"word{n}", "n": n / 2})
    for n, namespace in enumerate([("users",), ADA, (*ADA, "facts"), ("users", "adam")] * 3)
]


@pytest.fixture(autouse=True)
def _short_pages(monkeypatch):
    monkeypatch.setattr(sources, "PAGE", 2)


@pytest.fixture
def other():
    other = InMemoryStore()
    other.batch(PUTS)
    return other


def test_items_arrive_with_their_times_are_embedded_and_replace_nothing(world, other):
    store = world.store(index=INDEX)
    assert store.migrate_from(other, prefix=ADA).moved == 6
    assert store.migrate_from(other).moved == 6
    assert contents(store) == contents(other)
    assert keys(store.search(("users",), query="word7", limit=1)) == ["7"]

    store.put(ADA, "1", {"text": "newer"})
    assert store.migrate_from(other).moved == 0
    assert store.get(ADA, "1").value == {"text": "newer"}


def test_a_store_whose_pages_come_in_no_order_is_copied_whole(store, other, monkeypatch):
    def search(self, prefix, *, limit, offset, refresh_ttl):
        found = everything(self, prefix, limit=99)
        return dice.sample(found, len(found))[offset : offset + limit]

    everything, dice, expected = InMemoryStore.search, random.Random(0), contents(other)
    monkeypatch.setattr(InMemoryStore, "search", search)
    store.migrate_from(other)

    assert contents(store) == expected


def test_an_item_that_cannot_be_stored_is_named_and_the_rest_arrive(store, other):
    other.put(ADA, "k" * 1000, {})
    other.put(ADA, "odd", {"it": object()})

    with pytest.raises(InvalidInputError, match=r"(?s)stored: 2; copied: 12.*too long.*'odd'"):
        store.migrate_from(other)
    assert len(contents(store)) == 12


def test_an_item_with_a_dot_in_its_namespace_does_not_stop_the_rest(store):
    other = InMemoryStore()
    other.batch([PutOp(("users", "ada@example.com"), "dotted", {}), *PUTS])

    with pytest.raises(InvalidInputError, match=r"(?s)stored: 1; copied: 12.*'dotted'"):
        store.migrate_from(other)


def test_sqlites_times_are_taken_as_utc(store):
    with SqliteStore.from_conn_string(":memory:") as other:
        other.setup()
        other.batch(PUTS)
        assert store.migrate_from(other).moved == 12
        assert store.get(ADA, "1").created_at == other.get(ADA, "1").created_at.replace(tzinfo=UTC)


async def test_a_store_that_needs_the_running_loop_is_awaited(store):
    async with AsyncSqliteStore.from_conn_string(":memory:") as other:
        await other.setup()
        await other.abatch(PUTS)
        with pytest.raises(InvalidInputError, match="amigrate_from"):
            store.migrate_from(other)
        assert (await store.amigrate_from(other)).moved == 12


@pytest.mark.one_transport
def test_awss_store_is_copied_past_the_first_megabyte_of_a_namespace(world, store):
    from langgraph_checkpoint_aws import DynamoDBStore as AwsStore

    config = Config(user_agent_extra=HARNESS)
    other = AwsStore(
        f"{world.table}-old", boto3_session=session(), endpoint_url=world.url, boto_config=config
    )
    world.store(other.table_name)  # it takes the same keys
    values = {str(n): {"n": n, "text": text_noise(300_000, n)} for n in range(5)}
    fill(other, ADA, values)
    assert len(other.search(ADA)) < 5

    assert store.migrate_from(other).moved == 5
    assert {i.key: i.value for i in store.search(ADA)} == values
    assert type(store.get(ADA, "1").value["n"]) is int


def test_an_item_that_changed_in_the_source_is_named_and_only_the_rest_are_removed(store, other):
    store.migrate_from(other)
    store.put(ADA, "1", {"text": "newer here"})
    other.put(ADA, "5", {"text": "newer there"})
    other.put(ADA, "same key", {"text": "theirs"})
    store.put(ADA, "same key", {"text": "ours"})
    expected = contents(store)

    report = store.migrate_from(other, remove_source=True)

    assert (report.diverged, report.present, report.removed) == (("users.ada/5",), 12, 11)
    assert (sorted(keys(other.search(()))), contents(store)) == (["5", "same key"], expected)
    with pytest.raises(InvalidInputError, match="remove_source"):
        store.migrate_from(store, remove_source=True)
