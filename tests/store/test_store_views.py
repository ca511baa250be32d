"""`store.scoped`."""

import copy
import pickle

import pytest

from langgraph_dynamodb import InvalidInputError
from tests.support.items import keys, text_noise

ADA = ("users", "ada")


def test_a_view_is_the_store_of_its_key_prefix_and_leaves_the_others_alone(world, tmp_path):
    store = world.store(key_prefix="a", s3=1000)
    view = store.scoped(key_prefix="b")
    store.put(ADA, "of a", {"file": text_noise(2000)})
    view.put(ADA, "of b", {"file": text_noise(2000)})

    assert keys(world.store(key_prefix="b", s3=1000).search(())) == ["of b"]
    assert keys(view.scoped(key_prefix="a").search(())) == ["of a"]
    assert view.backup(tmp_path).copied == 1
    assert view.delete_namespace(ADA) == 1
    assert (keys(store.search(())), len(world.objects())) == (["of a"], 1)
    assert view.migrate_from(store, remove_source=True).moved == 0  # it was put before the erasure
    assert store.scoped(key_prefix="c").migrate_from(store, remove_source=True).moved == 1


def test_a_copy_or_a_pickle_of_a_view_keeps_its_key_prefix(store, clock):
    view = store.scoped(key_prefix="b")
    for clone in (copy.copy(view), copy.deepcopy(view), pickle.loads(pickle.dumps(view))):
        with clone:
            clone.put(ADA, "k", {}, ttl=1)
            assert (keys(view.search(())), store.search(())) == (["k"], [])
            clock.advance(61)
            assert clone.sweep_ttl() == 1


@pytest.mark.parametrize("key_prefix", [None, 7, "x" * 300])
def test_a_key_prefix_that_is_missing_or_bad_is_refused(store, key_prefix):
    with pytest.raises(InvalidInputError, match=r"^key_prefix"):
        store.scoped(key_prefix=key_prefix)
