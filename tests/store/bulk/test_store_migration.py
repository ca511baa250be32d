"""Copying another store's items into ours."""

import random
from datetime import UTC

import pytest
from botocore.config import Config
from langgraph.store.base import BaseStore, PutOp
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


@pytest.fixture
def aws(world):
    from langgraph_checkpoint_aws import DynamoDBStore as AwsStore

    config = Config(user_agent_extra=HARNESS)
    aws = AwsStore(
        f"{world.table}-old", boto3_session=session(), endpoint_url=world.url, boto_config=config
    )
    world.store(aws.table_name)  # it takes the same keys
    return aws


@pytest.mark.one_transport
def test_awss_store_is_copied_past_the_first_megabyte_of_a_namespace(store, aws):
    values = {str(n): {"n": n, "text": text_noise(300_000, n)} for n in range(5)}
    fill(aws, ADA, values)
    assert len(aws.search(ADA)) < 5

    assert store.migrate_from(aws).moved == 5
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


@pytest.mark.one_transport
class TestALabelWithAColonInAwssStore:
    FACTS = ("users", "us-east-1:3f2a", "facts")

    @staticmethod
    def true_labels(pieces):
        return pieces[0], ":".join(pieces[1:-1]), pieces[-1]

    @pytest.fixture(autouse=True)
    def _item(self, aws):
        aws.put(self.FACTS, "k", {"text": "tea"})

    def test_it_arrives_under_its_true_labels_and_is_removed(self, store, aws):
        report = store.migrate_from(
            aws, prefix=self.FACTS[:2], namespace=self.true_labels, remove_source=True
        )

        assert (report.moved, report.removed, aws.get(self.FACTS, "k")) == (1, 1, None)
        assert store.get(self.FACTS, "k").value == {"text": "tea"}

    def test_nothing_is_removed_on_a_guess(self, store, aws):
        aws.put(("settings",), "k", {})
        with pytest.raises(InvalidInputError, match="namespace="):
            store.migrate_from(aws, remove_source=True)

        assert aws.get(self.FACTS, "k")
        assert store.list_namespaces() == [("settings",)]

    def test_a_mapper_replaces_the_copy_that_a_guess_made(self, store, aws):
        store.migrate_from(aws)
        store.migrate_from(aws, namespace=self.true_labels)
        store.migrate_from(aws)

        assert store.list_namespaces() == [self.FACTS]

    def test_a_guess_does_not_get_round_an_erasure(self, store, aws):
        aws.put(("users", "us-east-1:77", "facts"), "kept", {})
        store.delete_namespace(self.FACTS[:2])

        assert (store.migrate_from(aws).gone, keys(store.search(()))) == (1, ["kept"])


@pytest.mark.one_transport
def test_an_item_of_awss_store_expires_when_it_would_have(store, aws, clock):
    aws.put(ADA, "k", {}, ttl=60)
    store.migrate_from(aws)

    clock.advance(3500)
    assert store.get(ADA, "k", refresh_ttl=False)
    clock.advance(200)
    assert store.get(ADA, "k") is None


def test_an_item_that_a_mapper_cannot_name_alone_stays_in_the_source(store):
    old = InMemoryStore()
    for label in ("Ada", "ada", "unknown"):
        old.put((label,), "k", {"of": label})
    names = {("Ada",): ADA, ("ada",): ADA}

    with pytest.raises(InvalidInputError, match=r"(?s)stored: 2; copied: 1.*name of an.*KeyError"):
        store.migrate_from(old, namespace=names.__getitem__, remove_source=True)
    found = [*old.search(()), *store.search(())]
    assert sorted(item.value["of"] for item in found) == ["Ada", "ada", "unknown"]


def test_a_source_of_ours_brings_its_lifetimes_and_what_to_embed(world, clock):
    old = world.store(key_prefix="old")
    old.put(ADA, "for ever", {"text": "tea"})
    old.put(ADA, "an hour", {"text": "tea"}, ttl=60, index=False)
    clock.advance(1800)
    store = world.store(index=INDEX, ttl={"default_ttl": 1, "refresh_on_read": False})

    assert store.migrate_from(old, remove_source=True).removed == 2
    assert keys(store.search(ADA, query="tea")) == ["for ever"]
    clock.advance(1799)
    assert len(store.search(ADA)) == 2
    clock.advance(2)
    assert keys(store.search(ADA)) == ["for ever"]


def test_a_source_that_is_this_very_store_is_refused_however_it_is_wrapped(world, store):
    class Wrapper(BaseStore):
        batch, abatch = store.batch, store.abatch

    store.batch(PUTS)
    before = contents(store)
    with pytest.raises(InvalidInputError, match="this very table"):
        store.migrate_from(world.store())
    for same in (world.store(), Wrapper()):
        with pytest.raises(InvalidInputError, match="remove_source"):
            store.migrate_from(same, remove_source=True)
    assert contents(store) == before
