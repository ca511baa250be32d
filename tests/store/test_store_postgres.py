"""The store beside LangGraph's Postgres store. `.ci/peers` starts a server and runs these."""

import os
import random
import secrets
import time

import pytest
from langgraph.store.base import PutOp

from tests.store.model import check, last_puts, unpaged
from tests.store.operations import Operations
from tests.support.items import INDEX, fill, keys

pytestmark = [pytest.mark.peers, pytest.mark.one_transport]

ADA = ("users", "ada")


@pytest.fixture
def postgres():
    from langgraph.store.postgres import PostgresStore

    exact, schema = INDEX | {"ann_index_config": {"kind": "flat"}}, f"t{secrets.token_hex(8)}"
    with PostgresStore.from_conn_string(os.environ["POSTGRES_URI"], index=exact) as store:
        store.conn.execute("CREATE EXTENSION IF NOT EXISTS vector")
        store.conn.execute(
            f"CREATE SCHEMA {schema}; SET search_path = {schema}, public", prepare=False
        )
        store.setup()
        yield store
        store.conn.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def store(world):
    return world.store(index=INDEX, s3=1000)


def answers_of(postgres, ops):
    """Postgres keeps the vectors of an item's earlier values, so they are removed for it."""
    reads = iter(postgres.batch([unpaged(op) for op in ops if not isinstance(op, PutOp)]))
    for namespace, key in (puts := last_puts(ops)):
        old_vectors = "DELETE FROM store_vectors WHERE prefix = %s AND key = %s"
        postgres.conn.execute(old_vectors, (".".join(namespace), key))
    postgres.batch(puts.values())
    return [None if isinstance(op, PutOp) else next(reads) for op in ops]


@pytest.mark.parametrize("seed", range(8))
def test_random_operations_get_the_same_answers(store, postgres, seed):
    operations = Operations(random.Random(seed), plain=True)
    for _ in range(200):
        ops = operations.batch()
        for answers in zip(ops, store.batch(ops), answers_of(postgres, ops), strict=True):
            check(*answers)


def test_a_postgres_store_is_copied_whole(store, postgres):
    postgres.batch([PutOp(ADA[: 1 + n % 2], str(n), {"text": "tea"}) for n in range(30)])

    assert store.migrate_from(postgres).moved == 30
    ours, theirs = (
        {i.key: i.dict() for i in one.search((), limit=99)} for one in (store, postgres)
    )
    assert ours == theirs


class TestWhereWeDifferOnPurpose:
    """docs/store.md lists these. Each gives our answer, and then that of Postgres."""

    @pytest.fixture
    def both(self, store, postgres):
        return store, postgres

    def test_numbers_are_ordered_as_numbers(self, both):
        for one in both:
            fill(one, ADA, {"ten": {"n": 10}, "word": {"n": "many"}})
        assert [keys(one.search(ADA, filter={"n": {"$gt": 9}})) for one in both] == [
            ["ten"],
            ["word"],
        ]

    def test_an_absent_field_differs_from_any_value(self, store, postgres):
        for one in (store, postgres):
            one.put(ADA, "k", {"n": 1})
        assert keys(store.search(ADA, filter={"done": {"$ne": True}})) == ["k"]
        assert keys(postgres.search(ADA, filter={"done": {"$ne": True}})) == []

    def test_a_filter_reaches_into_objects(self, store, postgres):
        store.put(ADA, "k", {"home": {"city": "Rome"}})
        assert keys(store.search(ADA, filter={"home": {"city": "Rome"}})) == ["k"]
        with pytest.raises(ValueError, match="Unsupported operator"):
            postgres.search(ADA, filter={"home": {"city": "Rome"}})

    def test_an_item_is_not_found_by_what_it_said_before(self, both):
        for one in both:
            one.put(ADA, "k", {"text": "tea"})
            one.put(ADA, "k", {"other": "golf"})
        assert [keys(one.search(ADA, query="tea")) for one in both] == [[], ["k"]]

    def test_a_query_can_be_paged_to_its_end(self, both):
        for one in both:
            fill(one, ADA, {str(n): {"text": str(n)} for n in range(5)})
        assert [len(one.search(ADA, query="tea", limit=1, offset=4)) for one in both] == [1, 0]

    def test_a_namespace_is_listed_just_before_its_children(self, both):
        for one in both:
            one.batch([PutOp(namespace, "k", {}) for namespace in [("a",), ("a", "b"), ("a-b",)]])
        assert [one.list_namespaces()[1] for one in both] == [("a", "b"), ("a-b",)]

    def test_an_expired_item_is_hidden_before_a_sweep(self, both):
        for one in both:
            one.put(ADA, "k", {}, ttl=0.001)
        time.sleep(0.1)
        assert [keys(one.search(ADA, refresh_ttl=False)) for one in both] == [[], ["k"]]
