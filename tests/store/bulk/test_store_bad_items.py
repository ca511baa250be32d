"""One item that is damaged or unreadable is reported, and bulk work goes on with the rest."""

import pytest
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

from langgraph_dynamodb import ArchiveError, InvalidInputError
from tests.support.graphs import encrypted, noise
from tests.support.items import INDEX, embed, fill, keys

ADA = ("users", "ada")
VALUES = {key: {"text": key} for key in ("a", "bad", "c")}


def damage_row(world):
    (row,) = (row for row in world.rows("ITEM") if row["SK"]["S"].endswith("#bad"))
    world.put_row(row | {"data": {"B": b"z"}})


@pytest.fixture(params=["row", "object", "key"])
def spoiled(request, world):
    store = world.store(s3=1000)
    fill(store, ADA, VALUES)
    if request.param == "row":
        damage_row(world)
    elif request.param == "object":
        store.put(ADA, "bad", {"file": noise(2000)})
        world.s3.delete_object(Bucket=world.bucket, Key=world.objects()[0]["Key"])
    else:
        world.store(serde=encrypted()).put(ADA, "bad", {})
    return store


def test_the_rest_are_embedded_again(world, spoiled):
    store = world.store(index=INDEX, s3=1000)
    with pytest.raises(ArchiveError, match="item 'bad'") as raised:
        store.reindex()

    assert raised.value.report.copied == 2
    assert sorted(keys(store.search(ADA, query="a"))) == ["a", "c"]


@pytest.mark.sampled
def test_the_rest_are_migrated_and_removed(world, spoiled):
    new = world.store(key_prefix="new")
    with pytest.raises(InvalidInputError, match="item 'bad'"):
        new.migrate_from(spoiled, remove_source=True)

    assert sorted(keys(new.search(ADA))) == ["a", "c"]
    assert spoiled.delete_namespace(ADA) == 1


def test_the_source_keeps_an_item_whose_copy_cannot_be_read(spoiled):
    fill(old := InMemoryStore(), ADA, VALUES | {"d": {}})
    with pytest.raises(InvalidInputError, match="item 'bad'"):
        spoiled.migrate_from(old, remove_source=True)

    assert (keys(old.search(ADA)), spoiled.get(ADA, "d").value) == (["bad"], {})


def test_a_restore_names_a_damaged_row_that_is_in_its_way(world, store, tmp_path):
    fill(store, ADA, VALUES)
    store.backup(tmp_path)
    store.delete(ADA, "c")
    damage_row(world)

    with pytest.raises(ArchiveError, match="item 'bad'"):
        store.restore(tmp_path)
    assert store.get(ADA, "c")


def test_an_item_that_another_kind_of_store_cannot_read_does_not_hide_its_neighbours(store):
    with SqliteStore.from_conn_string(":memory:") as old:
        old.setup()
        fill(old, ADA, VALUES)
        old.conn.execute("UPDATE store SET value = '{' WHERE key = 'bad'")

        with pytest.raises(InvalidInputError, match=r"(?s)stored: 1; copied: 2.*cannot be read"):
            store.migrate_from(old)


def test_a_text_that_the_model_refuses_stops_no_other(world, store):
    def choosy(texts):
        if "bad" in texts:
            raise RuntimeError("too long")
        return embed(texts)

    fill(store, ADA, VALUES)
    index = INDEX | {"embed": choosy}
    with pytest.raises(InvalidInputError, match=r"(?s)copied: 2.*'bad'.*too long"):
        world.store(key_prefix="new", index=index).migrate_from(store)
    with pytest.raises(ArchiveError, match=r"(?s)copied: 2.*'bad'.*too long"):
        world.store(index=index).reindex()


def test_a_model_that_is_down_ends_the_work(world, store):
    def down(texts):
        raise ConnectionError

    fill(store, ADA, VALUES)
    with pytest.raises(ConnectionError):
        world.store(index=INDEX | {"embed": down}).reindex()
