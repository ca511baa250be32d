"""A repeated search takes embeddings from the cache, and answers as a new store would."""

import pytest
from langgraph.store.base import PutOp

from langgraph_dynamodb import InvalidInputError
from tests.support import wire as faults
from tests.support.graphs import encrypted
from tests.support.items import INDEX, fill, rows_read, similarity, text_noise, vector_of

ADA, BOB = ("users", "ada"), ("users", "bob")
TEXTS = ["green tea", "black tea", "tea", "chess", "golf", "rain"]


@pytest.fixture
def store(world):
    fill(store := world.store(index=INDEX), ADA, {text: {"text": text} for text in TEXTS})
    return store


def answer(store, prefix=ADA, **options):
    return [item.dict() for item in store.search(prefix, query="tea", **options)]


def reads(wire, store, prefix=ADA, **options):
    """For each request of a search: its operation, the kind of row, and the number of its keys."""
    wire.take()
    answer(store, prefix, **options)
    return [
        (call.op, "VECTOR" if call.touches("VECTOR") else "ITEM", str(call.body).count("'SK': {"))
        for call in wire.take()
    ]


ITEMS, VECTORS = ("Query", "ITEM", 0), ("Query", "VECTOR", 0)


def test_a_repeated_search_fetches_only_the_embeddings_that_changed(world, store, wire):
    assert reads(wire, store) == [VECTORS, ("BatchGetItem", "ITEM", 6)]
    assert reads(wire, store, filter={"text": "golf"}) == [ITEMS]
    world.store(index=INDEX).put(ADA, "golf", {"text": "tea"})
    assert reads(wire, store) == [ITEMS, ("BatchGetItem", "VECTOR", 1)]
    assert reads(wire, store.scoped(key_prefix="")) == [ITEMS]


@pytest.mark.parametrize("prefix", [ADA, pytest.param((), marks=pytest.mark.exhaustive)])
def test_a_search_sees_what_another_process_has_done_since_the_last(
    world, store, clock, tmp_path, prefix
):
    other, plain = world.store(index=INDEX), world.store(index=INDEX, cache_bytes=0)
    model = INDEX | {"embed": lambda texts: [vector_of(text[::-1]) for text in texts]}
    other.backup(tmp_path)
    changes = [
        lambda: other.put(ADA, "golf", {"text": "tea"}),
        lambda: other.put(ADA, "new", {"text": "golf", "note": "tea"}, ["text", "note"], ttl=1),
        lambda: other.put(ADA, "black tea", {"text": "black tea"}, index=False),
        lambda: clock.advance(61),
        lambda: (other.delete(ADA, "tea"), other.put(ADA, "tea", {"text": "chess"})),
        lambda: world.store(index=model).reindex(),  # keeps the values and the times
        lambda: (other.delete(ADA, "golf"), other.restore(tmp_path)),
        lambda: other.delete(ADA, "rain"),
        lambda: other.delete_namespace(ADA),
    ]
    before = answer(store, prefix, limit=9), answer(store, prefix, limit=2)
    for change in changes:
        change()
        best = answer(store, prefix, limit=2)
        after = answer(store, prefix, limit=9), best
        assert after == ((expected := answer(plain, prefix, limit=9)), expected[:2]) != before
        before = after


def test_key_prefixes_and_namespaces_never_get_each_others_embeddings(world):
    store = world.store(index=INDEX, serde=encrypted())
    places = [(store.scoped(key_prefix=p), n) for p in ("a", "b") for n in (ADA, BOB)]
    for (view, namespace), text in zip(places, TEXTS, strict=False):
        view.put(namespace, "k", {"text": text})

    for (view, namespace), text in [*zip(places, TEXTS, strict=False)] * 2:
        (found,) = view.search(namespace, query="tea")
        assert found.score == pytest.approx(similarity("tea", text), abs=1e-6)


def test_an_item_that_changes_again_while_it_is_fetched_has_the_score_of_its_value(
    world, store, wire
):
    other = world.store(index=INDEX)
    answer(store)
    fill(other, ADA, {"golf": {"text": "chess"}, "rain": {"text": "tea"}})
    changes = [PutOp(ADA, "golf", {"text": "tea"}), PutOp(ADA, "rain", None)]
    wire.inject(faults.before(lambda: other.batch(changes)), "BatchGetItem")

    assert answer(store) == answer(other) == answer(store)


def test_a_change_of_dimensions_is_noticed(world, store):
    answer(store)
    wider = INDEX | {"dims": 12, "embed": lambda texts: [vector_of(text, 12) for text in texts]}
    world.store(index=wider).put(ADA, "golf", {"text": "golf"})

    for _ in range(2):
        with pytest.raises(InvalidInputError, match="reindex"):
            answer(store)


def test_the_cache_holds_no_more_than_cache_bytes(world, store, wire):
    fill(store, BOB, {text: {"text": text} for text in TEXTS})
    for_one, for_none = (world.store(index=INDEX, cache_bytes=size) for size in (9000, 3000))

    firsts = [reads(wire, for_one, prefix)[0] for prefix in (ADA, ADA, BOB, BOB, ADA)]
    assert firsts == [VECTORS, ITEMS, VECTORS, ITEMS, VECTORS]
    assert [reads(wire, for_none)[0] for _ in range(2)] == [VECTORS, VECTORS]


def test_values_that_cost_more_than_their_embeddings_are_read_only_once(world, store, wire):
    store.put(ADA, "file", {"file": text_noise(100_000)})
    expected, read = answer(store), rows_read(wire)

    assert [answer(store) for _ in range(3)] == [expected] * 3
    assert read.count("ITEM#users#ada##file") == 1


def test_a_prefix_that_has_grown_manyfold_is_cached_again(world, store, wire):
    answer(store, limit=1)
    fill(store, ADA, {str(n): {"text": "golf"} for n in range(20)})

    assert reads(wire, store, limit=1)[:2] == [ITEMS, VECTORS]
    assert reads(wire, store, limit=1) == [ITEMS]


def test_when_most_have_changed_they_are_read_by_a_query(store, wire):
    answer(store)
    store.reindex()

    assert reads(wire, store, limit=1) == [ITEMS, VECTORS, ("BatchGetItem", "ITEM", 1)]
    assert reads(wire, store, limit=1) == [ITEMS]


def test_an_erasure_takes_the_embeddings_out_of_this_stores_memory(store, wire):
    store.put(BOB, "k", {"text": "tea"})
    for prefix in (ADA, BOB, ("users",)):
        answer(store, prefix)
    store.delete_namespace(ADA)

    assert [reads(wire, store, p)[0] for p in (ADA, BOB, ("users",))] == [VECTORS, ITEMS, VECTORS]
