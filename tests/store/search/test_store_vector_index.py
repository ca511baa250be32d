"""DynamoDB's own vector index, which only MiniStack serves.

botocore refuses a request that does not fit the types of its API model. It does not look at the
model's lengths, ranges, patterns and choices, so `fits` does.
"""

import re

import pytest
from botocore.session import get_session
from langgraph.store.base import PutOp

from langgraph_dynamodb import InvalidInputError
from langgraph_dynamodb.store.search.vector_index import checked_definition
from tests.support import wire as faults
from tests.support.items import DIMS, INDEX, fill, keys, similarity, vector_of

pytestmark = pytest.mark.ministack

ADA = ("users", "ada")
TEXTS = ["green tea", "black tea", "tea", "chess", "golf", "green grass"]
OLDER = {"n": {"$gt": 4}}


def fits(value, shape):
    rules, kind = shape.metadata, shape.type_name
    if kind == "structure":
        assert {*shape.required_members} <= value.keys() <= shape.members.keys()
        inner = [(member, shape.members[name]) for name, member in value.items()]
    elif kind == "map":
        inner = [pair for k, v in value.items() for pair in ((k, shape.key), (v, shape.value))]
    else:
        inner = [(member, shape.member) for member in value] if kind == "list" else []
    size = value if isinstance(value, int | float) else len(value)
    assert rules.get("min", size) <= size <= rules.get("max", size), shape
    assert value in rules.get("enum", [value]), shape
    assert "pattern" not in rules or re.fullmatch(rules["pattern"], value), shape
    for pair in inner:
        fits(*pair)


@pytest.fixture(autouse=True)
def _every_request_fits_the_model(wire):
    yield
    model = get_session().get_service_model("dynamodb")
    for call in wire.history:
        fits(call.body, model.operation_model(call.op).input_shape)


@pytest.fixture
def store(world):
    """The table is made with its index, as by the template, since adding one takes 12 seconds."""
    names = "PK", "SK", "VPK", "VN1", "VN2", "VN3", "VN4"
    world.dynamodb.create_table(
        TableName=world.table,
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[
            {"AttributeName": n, "KeyType": k} for n, k in [("PK", "HASH"), ("SK", "RANGE")]
        ],
        AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in names],
        VectorIndexes=[checked_definition("memories", DIMS)],
    )
    return world.store(index=INDEX, vector_index="memories")


def sent(wire):
    return {call.op for call in wire.take()}


def test_it_answers_as_exact_search_does_at_every_depth_without_reading_all_vectors(
    world, store, wire
):
    deep, exact = (*ADA, "a", "b", "c"), world.store(index=INDEX)
    store.batch([PutOp(deep[: 1 + n], t, {"text": t, "n": n}) for n, t in enumerate(TEXTS)])
    store.put(deep, "two", {"text": "rain", "note": "old tea", "n": 9}, index=["text", "note"])
    store.put(("users", "adam"), "beside", {"text": "tea"})
    world.store(index=INDEX, vector_index="memories", key_prefix="b").put(ADA, "b", {"text": "tea"})

    for depth in range(6):
        for options in ({"limit": 3}, {"limit": 1, "offset": 2}, {"limit": 2, "filter": OLDER}):
            expected = [i.dict() for i in exact.search(deep[:depth], query="tea", **options)]
            wire.take()
            found = [i.dict() for i in store.search(deep[:depth], query="tea", **options)]
            assert found == expected
            # An exact search fetches no embedding that it has cached.
            is_first = depth <= 4 or options == {"limit": 3}
            fetches = {"BatchGetItem"} if is_first else set()
            assert sent(wire) == {"SearchVectors" if depth <= 4 else "Query", *fetches}


def test_what_the_first_hundred_hits_cannot_answer_is_searched_exactly(store, wire):
    fill(store, ADA, {str(n): {"text": f"tea tea {n}"} for n in range(105)})
    worst = min(range(105), key=lambda n: similarity("tea", f"tea tea {n}"))
    wire.take()

    assert len(store.search(ADA, query="tea")) == 10
    assert "Query" not in sent(wire)
    assert keys(store.search(ADA, query="tea", filter={"text": f"tea tea {worst}"})) == [str(worst)]
    assert len(store.search(ADA, query="tea", offset=100)) == 5


def test_hits_that_are_stale_expired_or_of_another_prefix_are_not_believed(
    world, store, wire, clock
):
    tenant = world.store(index=INDEX, vector_index="memories", key_prefix="b")
    for owner, namespace in [(tenant, ADA), (store, ("users", "adam"))]:
        owner.put(namespace, "foreign", {"text": "tea"})
    fill(store, ADA, {key: {"text": "tea"} for key in ("changed", "deleted")})
    store.put(ADA, "expired", {"text": "tea"}, ttl=60)
    hits = [{"Item": {k: row[k] for k in ("PK", "SK")}, "Score": 0} for row in world.rows("VECTOR")]
    store.batch([PutOp(ADA, "changed", {"text": "golf"}), PutOp(ADA, "deleted", None)])
    clock.advance(3600)
    wire.inject(faults.edit_reply(lambda reply: reply.update(SearchResults=hits)), "SearchVectors")

    found = {item.key: item.score for item in store.search(ADA, query="tea", limit=1)}
    assert found == pytest.approx({"changed": similarity("tea", "golf")}, abs=1e-6)


def test_items_from_before_the_index_join_it_when_they_are_embedded_again(world, store, tmp_path):
    def best(limit):
        return keys(store.search(ADA, query="tea", limit=limit))

    world.store(index=INDEX).put(ADA, "old", {"text": "tea"})
    store.put(ADA, "new", {"text": "golf"})
    assert (best(1), best(2)) == (["new"], ["old", "new"])  # a short page is searched exactly
    store.reindex()
    assert best(1) == ["old"]

    store.backup(tmp_path)
    store.delete(ADA, "old")
    world.store().restore(tmp_path)
    assert best(1) == ["old"]


def test_setup_adds_the_index_once_and_refuses_one_of_other_dimensions(world, wire):
    world.saver()
    store = world.store(index=INDEX, vector_index="memories", setup=False)
    store.setup()
    store.setup()
    assert [call.op for call in wire.take()].count("UpdateTable") == 1
    store.put(ADA, "k", {"text": "tea"})
    assert keys(store.search(ADA, query="tea", limit=1)) == ["k"]
    assert "Query" not in sent(wire)

    wider = INDEX | {"dims": 12, "embed": lambda texts: [vector_of(text, 12) for text in texts]}
    with pytest.raises(InvalidInputError, match="its Dimensions is not"):
        world.store(index=wider, vector_index="memories").setup()


def test_a_search_of_an_index_that_is_missing_is_exact_and_warns(world, caplog):
    world.store(index=INDEX).put(ADA, "k", {"text": "tea"})
    store = world.store(index=INDEX, vector_index="memories", setup=False)

    assert keys(store.search(ADA, query="tea")) == ["k"]
    assert "vector index 'memories' is being built or is missing" in caplog.text
