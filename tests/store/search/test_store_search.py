"""Searches without a query, and the list of namespaces."""

from datetime import date

import pytest
from langgraph.store.base import PutOp

from tests.support.graphs import noise
from tests.support.items import INDEX, fill, keys, rows_read

ADA = ("users", "ada")
PEOPLE = {
    "ada": {"age": 9, "tags": ["a"], "home": {"city": "Rome", "zip": 1}, "on": True},
    "bob": {"age": 10.5, "tags": ["a", "b"], "home": {"city": "Oslo"}, "on": 1},
    "cyd": {"age": "11", "home": None, "a.b": 1, "born": date(2000, 1, 1)},
    "dee": {"age": 10**30},
}
FILTERS = [
    ({}, "ada bob cyd dee"),
    ({"age": 9.0}, "ada"),
    ({"age": {"$gt": 9}}, "bob dee"),
    ({"age": {"$gte": 9, "$lt": 10.5}}, "ada"),
    ({"age": {"$lte": 10**30 - 1}}, "ada bob"),
    ({"age": {"$gt": "1"}}, "cyd"),
    ({"born": {"$lt": date(2001, 1, 1)}}, "cyd"),
    ({"on": True}, "ada"),
    ({"on": {"$gte": 1}}, "bob"),
    ({"on": {"$ne": True}}, "bob cyd dee"),
    ({"tags": ("a",)}, "ada"),
    ({"home": None}, "cyd dee"),
    ({"home": {"city": "Rome"}}, "ada"),
    ({"home": {"zip": {"$lt": 2}}, "age": 9}, "ada"),
    ({"home": {"$eq": {"city": "Rome"}}}, ""),
    ({"home": {"$eq": {"city": "Oslo"}}}, "bob"),
    ({"a.b": 1}, "cyd"),
    ({"home.city": "Rome"}, "ada"),
]


def test_filters_compare_like_with_like_and_reach_into_objects(store):
    fill(store, ADA, PEOPLE)

    found = [" ".join(keys(store.search(ADA, filter=one, order="key"))) for one, _ in FILTERS]
    assert found == [names for _, names in FILTERS]


def test_a_prefix_matches_whole_labels_at_any_depth(store):
    namespaces = [("a",), ("a", "b"), ("a", "b", "c"), ("a", "b!"), ("a", "bc"), ("ab",), ("a%",)]
    store.batch([PutOp(namespace, "k", {}) for namespace in namespaces])

    def under(*prefix):
        return sorted(item.namespace for item in store.search(prefix))

    assert under() == sorted(namespaces)
    assert under("a") == namespaces[:5]
    assert under("a", "b") == namespaces[1:3]
    assert under("a", "*") == under("b") == []


@pytest.mark.parametrize("order", ["newest", "key"])
def test_limit_and_offset_count_matches_across_pages(store, wire, clock, order):
    for n in range(12):
        clock.advance(1)
        store.put(("users", f"u{n // 3}"), f"{n:02}", {"even": n % 2 == 0})
    wire.inject(lambda call, forward: forward(call.body | {"Limit": 2}), "Query", times=None)

    def page(**options):
        return [*map(int, keys(store.search(("users",), order=order, **options)))]

    step = -1 if order == "newest" else 1
    assert page(limit=3, offset=2) == [*range(12)][::step][2:5]
    assert page(filter={"even": True}, limit=3, offset=2) == [*range(0, 12, 2)][::step][2:5]
    assert page(filter={"even": False}, offset=5) == [*range(1, 12, 2)][::step][5:]
    assert page(offset=12) == page(limit=0) == []


def test_a_search_reads_only_under_its_prefix_and_no_vectors_without_a_query(world, wire):
    store = world.store(index=INDEX)
    fill(store, ADA, {str(n): {"text": "tea"} for n in range(3)})
    for neighbour in [("users",), ("users", "ad"), ("users", "adam"), ("users", "ada!")]:
        store.batch([PutOp((*neighbour, f"x{n}"), "k", {"text": "tea"}) for n in range(5)])
    read = rows_read(wire)

    assert len(store.search(ADA)) == 3
    assert [sort.partition("#")[0] for sort in read] == ["ITEM"] * 3
    assert len(store.search(ADA, query="tea")) == 3
    assert [sort.partition("#")[0] for sort in read[3:]] == ["VECTOR"] * 3
    assert "Scan" not in {call.op for call in wire.take()}


def test_key_order_reads_only_as_far_as_the_page(store, wire):
    fill(store, ADA, {f"{n:02}": {"n": n} for n in range(40)})
    read = rows_read(wire)

    assert keys(store.search(ADA, order="key", limit=2, offset=1)) == ["01", "02"]
    assert len(read) == 3


def test_only_the_large_values_on_the_page_are_fetched(world, wire):
    store = world.store(s3=1000)
    fill(store, ADA, {str(n): {"file": noise(2000, n)} for n in range(5)})
    wire.take()

    assert len(store.search(ADA, limit=1, offset=2)) == 1
    assert [call.op for call in wire.take()] == ["Query", "GetObject"]


def test_namespaces_are_listed_by_prefix_suffix_wildcard_and_depth(store):
    names = ["a", "a.b", "a.b.c", "a.c.c", "a.gone", "ab.c", "b.b"]
    store.batch([PutOp(tuple(name.split(".")), "k", {}) for name in names])
    store.delete(("a", "gone"), "k")

    def listed(**options):
        return " ".join(map(".".join, store.list_namespaces(**options)))

    assert listed() == "a a.b a.b.c a.c.c ab.c b.b"
    assert listed(prefix=("a",), limit=2, offset=1) == "a.b a.b.c"
    assert listed(prefix=("*", "b")) == "a.b a.b.c b.b"
    assert listed(suffix=("*", "*", "c")) == "a.b.c a.c.c"
    assert listed(prefix=("a",), suffix=("c",), max_depth=2) == "a.b a.c"
    assert listed(max_depth=1) == "a ab b"


def test_listing_jumps_over_the_rest_of_a_large_namespace(store, wire):
    fill(store, (*ADA, "facts"), {f"{n:03}": {} for n in range(100)})
    store.put((*ADA, "notes"), "k", {})
    read = rows_read(wire)

    assert store.list_namespaces(prefix=ADA) == [(*ADA, "facts"), (*ADA, "notes")]
    assert len(read) < 40
