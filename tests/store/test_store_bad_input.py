"""Each error names what is wrong, and comes before any request."""

import pytest
from langgraph.store.base import InvalidNamespaceError, PutOp, SearchOp

from langgraph_dynamodb import DynamoDBStore, InvalidInputError, PayloadTooLargeError
from langgraph_dynamodb.store import changes
from tests.support.graphs import encrypted, noise
from tests.support.items import INDEX

ADA = ("users", "ada")
GOOD = PutOp(ADA, "good", {"text": "tea"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"index": {"dims": 8}}, "index must be like"),
        ({"index": INDEX | {"dims": "8"}}, r"index\['dims'\] must be a whole number"),
        ({"index": INDEX | {"embed": 1}}, r"index\['embed'\] must be"),
        ({"index": INDEX | {"fields": [1]}}, "must be a string"),
        ({"index": INDEX | {"distance_type": "l2"}}, "must be 'cosine'"),
        ({"ttl": 60}, "ttl must be a dict"),
        ({"ttl": {"default": 60}}, "default_ttl"),
        ({"ttl": {"default_ttl": 0}}, "minutes above 0"),
        ({"serde": "json"}, "dumps_typed"),
        ({"vector_index": "memories"}, "needs index="),
        ({"vector_index": "memories", "index": INDEX | {"dims": 4097}}, "from 1 to 4,096"),
        ({"vector_index": "memories", "index": INDEX, "serde": encrypted()}, "in the clear"),
    ],
)
def test_a_bad_option(options, message):
    with pytest.raises(InvalidInputError, match=message):
        DynamoDBStore("table", **options)


def test_a_bad_operation_stops_its_whole_batch(world, wire, monkeypatch):
    monkeypatch.setattr(changes, "TABLE_LIMIT", 1000)
    store = world.store(index=INDEX)
    cases = [
        (PutOp((), "k", {}), InvalidNamespaceError, "cannot be empty"),
        (PutOp("users", "k", {}), InvalidNamespaceError, "tuple of labels"),
        (PutOp(("a.b",), "k", {}), InvalidNamespaceError, "periods"),
        (PutOp(("a", 7), "k", {}), InvalidNamespaceError, "must be strings"),
        (PutOp(("a",) * 33, "k", {}), InvalidInputError, "limit is 32"),
        (PutOp(ADA, "é" * 500, {}), InvalidInputError, "960 bytes"),
        (PutOp(ADA, "\ud800", {}), InvalidInputError, "not valid Unicode"),
        (PutOp(ADA, "k", ["tea"]), InvalidInputError, "value must be a dict"),
        (PutOp(ADA, "k", {"it": object()}), InvalidInputError, "item 'k' of namespace"),
        (PutOp(ADA, "k", {"it": b""}, index=["$"]), InvalidInputError, "not JSON"),
        (PutOp(ADA, "k", {}, index="text"), InvalidInputError, "index must be a list"),
        (PutOp(ADA, "k", {}, ttl=-1), InvalidInputError, "ttl must be"),
        (PutOp(ADA, "k", {"file": noise(1000)}), PayloadTooLargeError, "without a bucket"),
        (SearchOp(ADA, {"n": {"$nin": [1]}}), InvalidInputError, r"operator '\$nin'"),
        (SearchOp(ADA, {"$gt": 1}), InvalidInputError, "where a field's name belongs"),
        (SearchOp(ADA, {"n": {"$gt": None}}), InvalidInputError, "not NoneType"),
        (SearchOp(ADA, "n = 1"), InvalidInputError, "filter must be a dict"),
        (SearchOp(ADA, limit=-1), InvalidInputError, "limit must be"),
        (SearchOp(ADA, query=7), InvalidInputError, "query must be a string"),
        ("get", InvalidInputError, "must be GetOp"),
    ]
    for op, kind, message in cases:
        with pytest.raises(kind, match=message):
            store.batch([GOOD, op])
    with pytest.raises(InvalidInputError, match="whole store"):
        store.delete_namespace(())
    with pytest.raises(InvalidNamespaceError, match="tuple of labels"):
        store.delete_namespace("users")
    with pytest.raises(InvalidInputError, match="order must be"):
        store.search(ADA, order="oldest")
    assert wire.take() == []


def test_a_model_that_returns_the_wrong_thing(world, wire):
    cases = {
        "is 8, but the model returned a vector of 3": [[1, 2, 3]],
        "returned 2 vectors for 1 texts": [[1] * 8] * 2,
        "finite": [[float("nan")] * 8],
        "32-bit": [[1e300] * 8],
        "list of": [None],
    }
    for message, vectors in cases.items():
        store = world.store(index=INDEX | {"embed": lambda _, vectors=vectors: vectors})
        with pytest.raises(InvalidInputError, match=message):
            store.batch([GOOD])
    assert wire.take() == []


def test_more_embeddings_than_one_transaction_holds(world, wire):
    index = {"dims": 4096, "embed": lambda texts: [noise(4096, text) for text in texts]}
    store = world.store(index=index)

    with pytest.raises(PayloadTooLargeError, match="Embed fewer fields"):
        store.put(ADA, "k", {"lines": [*map(str, range(400))]}, index=["lines[*]"])
    assert wire.take() == []


def test_the_longest_name_that_is_accepted_can_have_parts_and_vectors(world):
    store, key = world.store(index=INDEX), "k" * (960 - len("users#ada#"))
    store.put(ADA, key, {"text": "tea", "file": noise(310_000)})

    assert store.search(ADA, query="tea")[0].key == key
