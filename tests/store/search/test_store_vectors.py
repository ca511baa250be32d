"""Exact search with a query."""

import asyncio

import pytest
from langchain_core.embeddings import Embeddings
from langgraph.store.base import PutOp, SearchOp

from langgraph_dynamodb import InvalidInputError
from tests.support import wire as faults
from tests.support.items import INDEX, embed, fill, keys, similarity, vector_of

ADA = ("users", "ada")
TEXTS = ["green tea", "black tea", "tea", "chess", "golf", "green grass", "rain", "tea in rain"]
WIDER = INDEX | {"dims": 12, "embed": lambda texts: [vector_of(text, 12) for text in texts]}


@pytest.fixture
def store(world):
    return world.store(index=INDEX)


def ranked(query, texts=TEXTS):
    return sorted(texts, key=lambda text: -similarity(query, text))


def scores(items):
    return {item.key: item.score for item in items}


def test_items_are_ranked_by_cosine_similarity_and_the_filter_comes_before_the_limit(store):
    store.batch(
        [PutOp(("users", f"u{n}"), t, {"text": t, "odd": n % 2}) for n, t in enumerate(TEXTS)]
    )
    store.put(("other",), "outside", {"text": "tea"})

    found = store.search(("users",), query="tea")
    assert keys(found) == ranked("tea")
    assert scores(found) == pytest.approx({t: similarity("tea", t) for t in TEXTS}, abs=1e-6)
    page = store.search(("users",), query="tea", filter={"odd": 1}, limit=2, offset=2)
    assert keys(page) == ranked("tea", TEXTS[1::2])[2:]


def test_an_item_scores_as_its_best_field_and_one_with_none_is_left_out(store):
    store.put(ADA, "many", {"text": "golf", "notes": ["rain", "tea"]}, index=["notes[*]"])
    store.put(ADA, "off", {"text": "tea"}, index=False)
    store.put(ADA, "no field", {"other": "tea"})

    assert scores(store.search(ADA, query="tea")) == pytest.approx({"many": 1})
    assert scores(store.search(ADA)) == {"many": None, "off": None, "no field": None}


@pytest.mark.parametrize("has_index", [True, False])
def test_a_put_or_a_delete_leaves_none_of_the_old_vectors(world, store, has_index):
    fill(store, ADA, {"put": {"text": "tea"}, "deleted": {"text": "tea"}})
    other = store if has_index else world.store()
    other.put(ADA, "put", {"text": "tea"}, index=False)
    other.delete(ADA, "deleted")

    assert (store.search(ADA, query="tea"), world.rows("VECTOR")) == ([], [])


def test_an_item_that_changes_during_a_search_has_the_score_of_its_new_value(world, store, wire):
    fill(store, ADA, {text: {"text": text} for text in ("tea", "green tea", "black tea")})
    rival = world.store(index=INDEX)
    changes = [PutOp(ADA, "tea", {"text": "golf"}), PutOp(ADA, "green tea", None)]
    wire.inject(faults.before(lambda: rival.batch(changes)), "BatchGetItem")

    found = store.search(ADA, query="tea", limit=2)
    assert {item.value["text"]: item.score for item in found} == pytest.approx(
        {text: similarity("tea", text) for text in ("golf", "black tea")}, abs=1e-6
    )


def test_a_vector_of_zeros_is_like_nothing(world):
    store = world.store(index=INDEX | {"embed": lambda texts: [[0] * 8 for _ in texts]})
    store.put(ADA, "k", {"text": "tea"})

    assert scores(store.search(ADA, query="tea")) == {"k": 0}


async def test_a_model_is_awaited_on_the_callers_loop_and_asked_for_queries_as_such(world):
    seen = []

    class Model(Embeddings):
        embed_documents = embed_query = None

        async def aembed_documents(self, texts):
            seen.append((texts, asyncio.get_running_loop()))
            return embed(texts)

        async def aembed_query(self, text):
            seen.append((text, asyncio.get_running_loop()))
            return vector_of(text)

    store = world.store(index=INDEX | {"embed": Model()})
    await store.abatch([PutOp(ADA, "k", {"text": "tea"}), SearchOp(ADA, query="rain")])
    assert await store.areindex() == 1

    here = asyncio.get_running_loop()
    assert seen == [(["tea"], here), ("rain", here), (["tea"], here)]


def test_after_a_change_of_model_a_search_says_so_until_the_items_are_embedded_again(world, store):
    store.put(ADA, "usual", {"text": "tea"})
    store.put(ADA, "own field", {"text": "golf", "note": "tea"}, index=["note"])
    store.put(ADA, "off", {"text": "tea"}, index=False)
    before, wider = [item.dict() for item in store.search(ADA)], world.store(index=WIDER)

    with pytest.raises(InvalidInputError, match=r"is 12, but .* in 8.*reindex"):
        wider.search(ADA, query="tea")
    assert wider.reindex() == 2
    assert scores(wider.search(ADA, query="tea")) == pytest.approx({"usual": 1, "own field": 1})
    assert [item.dict() for item in wider.search(ADA)] == before


def test_embedding_again_undoes_no_put_or_delete_that_came_meanwhile(world, store, wire):
    plain = world.store()
    fill(plain, ADA, {key: {"text": "old"} for key in ("put", "deleted", "kept")})
    changes = [PutOp(ADA, "put", {"text": "new"}), PutOp(ADA, "deleted", None)]
    wire.inject(faults.before(lambda: plain.batch(changes)), "TransactWriteItems")

    assert store.reindex(ADA) == 1
    assert {i.key: i.value["text"] for i in store.search(ADA)} == {"put": "new", "kept": "old"}
