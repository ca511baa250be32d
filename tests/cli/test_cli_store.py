"""The `store` commands, and the store's part in `setup`, `doctor` and `verify`."""

import pytest
from langgraph.store.base import ensure_embeddings

from langgraph_dynamodb.cli.commands import store as commands
from langgraph_dynamodb.store import cleanup
from tests.support.graphs import encrypted, noise
from tests.support.items import INDEX, contents, embed, fill
from tests.support.wire import WRITES, denied

pytestmark = pytest.mark.one_transport

ADA = ("users", "ada")


@pytest.fixture
def store(world):
    store = world.store(index=INDEX, s3=1000)
    store.put(ADA, "drink", {"text": "tea", "cups": 3}, ttl=60)
    store.put((*ADA, "files"), "photo", {"text": "golf", "file": noise(2000)})
    store.put(("users", "bob"), "drink", {"text": "rain", "cups": 10})
    return store


def names(result):
    return [f"{item['namespace'][-1]}/{item['key']}" for item in result.json["items"]]


def test_items_are_listed_searched_and_shown_without_a_write(store, wire, clock, cli, monkeypatch):
    monkeypatch.setattr(commands, "ensure_embeddings", lambda _: ensure_embeddings(embed))
    clock.advance(1000)
    wire.take()

    assert cli("store", "namespaces", "*.ada").out.split() == ["users.ada", "users.ada.files"]
    assert names(cli("store", "list", "--json")) == ["ada/drink", "files/photo", "bob/drink"]
    assert "There are more" in cli("store", "list", "users", "-n", 1).out
    assert names(cli("store", "search", "--json", "--filter", 'cups={"$gt":3}')) == ["bob/drink"]
    ranked = cli("store", "search", "--query", "golf", "--embed", "some:model", "-n", 1).out
    assert "photo" in ranked and "score 1.000" in ranked
    assert '"cups": 3' in cli("store", "show", "users.ada", "drink").out
    shown = cli("store", "show", "users.ada.files", "photo", "--json").json
    assert shown["value"]["file"]["size"] == 2000
    assert not WRITES & {call.op for call in wire.take()}


def test_stored_text_cannot_drive_the_terminal(world, cli):
    odd = "\x1b[2J[bold]x"
    fill(world.store(), (odd,), {odd: {odd: odd + "\x9b"}})

    for words in (["namespaces"], ["list"], ["search"], ["show", odd, odd]):
        out = cli("store", *words).out
        assert "[bold]x" in out
        assert not {"\x1b", "\x9b"} & {*out}


def test_deleting_asks_first_and_takes_only_what_was_named(store, cli, types_in):
    before = contents(store)
    assert cli("store", "delete", "users.ada", "--all", "--dry-run", "--json").json["items"] == 2
    assert cli("store", "delete", "users.ada", "--all").code != 0
    assert cli("store", "delete", "users.ada", "drink", "typo", "--yes").code == 1
    assert contents(store) == before

    types_in("y\n")
    assert "Deleted 1 item" in cli("store", "delete", "users.bob", "drink").out
    assert "Deleted 2 items" in cli("store", "delete", "users.ada", "--all", "--yes").out
    assert contents(store) == {}


def test_mistakes_are_named(store, cli):
    cases = {
        ("show", "users.ada", "typo"): (1, "no item 'typo'"),
        ("list", "users..ada"): (2, "empty label"),
        ("search", "--query", "tea"): (2, "needs --embed"),
        ("search", "--filter", 'cups={"$nor":[1]}'): (2, "--filter has the unsupported operator"),
        ("delete", "users"): (2, "keys or --all"),
        ("delete", "", "--all"): (2, "Name a namespace"),
    }
    for words, (code, message) in cases.items():
        result = cli("store", *words)
        assert (result.code, message in " ".join(result.err.split())) == (code, True), result


def test_encrypted_items_are_shown_with_the_key_and_verified_without(world, cli, with_key):
    world.store(serde=encrypted()).put(ADA, "k", {"text": "tea"})
    assert "LANGGRAPH_AES_KEY" in cli("store", "list").err
    assert cli("verify", "--json").json["store"]["encrypted_items"] == 1

    with_key()
    assert "tea" in cli("store", "list").out


def test_a_backup_is_restored(store, cli, tmp_path):
    before = contents(store)
    assert "Backed up 3 items" in cli("store", "backup", tmp_path).out
    store.delete_namespace(ADA)

    said = " ".join(cli("store", "restore", tmp_path).out.split())
    assert "Restored 0 items." in said and "was erased" in said and "--revive" in said
    assert "Restored 2 items. Left alone: 1." in cli("store", "restore", tmp_path, "--revive").out
    assert contents(store) == before


def test_verify_finds_damaged_items_and_removes_leaks(world, store, cli, monkeypatch):
    monkeypatch.setattr(cleanup, "SETTLE_SECONDS", 0)
    assert "No item is damaged" in cli("verify").out
    world.s3.put_object(Bucket=world.bucket, Key=f"{world.objects()[0]['Key']}x", Body=b"unused")
    world.delete_row(next(row for row in world.rows("VECTOR") if "bob" in row["SK"]["S"]))

    result = cli("verify", "--json", "--remove-leaks", "--yes")
    report = result.json["store"]
    assert (result.code, report["items"], report["removed"], len(world.objects())) == (3, 3, 1, 1)
    assert [fault["namespace"] for fault in report["damage"]] == [["users", "bob"]]


def trouble(result):
    return {c["check"]: c["status"] for c in result.json["checks"] if c["status"] != "ok"}


def test_setup_adds_the_stores_lifecycle_rule_that_doctor_misses(world, wire, cli):
    world.saver(s3=True)
    options = "--json", "--item-ttl-minutes", 1440
    assert trouble(cli("doctor", *options)) == {"store lifecycle": "failed"}
    cli("setup", *options)
    assert trouble(cli("doctor", *options)) == {}

    wire.inject(denied, lambda call: "STORE#" in str(call.body), times=None)
    assert trouble(cli("doctor", "--json")) == {"store access": "warning"}


@pytest.mark.ministack  # moto has no vector index
def test_setup_adds_the_vector_index_that_doctor_misses(world, cli):
    world.saver(s3=True)
    options = "--json", "--vector-index", "memories", "--dims"
    assert trouble(cli("doctor", *options, 8)) == {"vector index": "failed"}
    assert cli("setup", *options, 8).json["vector_index"] == "memories"
    assert trouble(cli("doctor", *options, 8)) == {}
    assert trouble(cli("doctor", *options, 9)) == {"vector index": "failed"}
