"""After a point-in-time restore: a new table with no TTL setting, and halves of transactions."""

import itertools

import pytest

from langgraph_dynamodb import CorruptDataError
from langgraph_dynamodb.admin import verify
from tests.support.graphs import chat, dialogue, id_of, noise, put, said, say, thread, values
from tests.support.items import INDEX, keys
from tests.support.wire import before

pytestmark = pytest.mark.one_transport


@pytest.fixture(autouse=True)
def _no_second_look(monkeypatch):
    """Nothing is running, so to wait and read again would change nothing."""
    monkeypatch.setattr(verify, "_PAUSES", ())


def by_key(rows):
    return {(row["PK"]["S"], row["SK"]["S"]): row for row in rows}


def around_transaction(world, number, action):
    """The rows before this transaction of `action`, and those that it changed."""
    seen = []

    def record(call, forward):
        seen.append(by_key(world.rows()))
        response = forward()
        written = [one["Put"]["Item"] for one in call.body["TransactItems"] if "Put" in one]
        seen.append({k: row for k, row in by_key(world.rows()).items() if k in by_key(written)})
        return response

    world.wire.inject(
        record,
        lambda call: call.op == "TransactWriteItems" and call.touches("PAYLOAD"),
        skip=number,
    )
    action()
    return seen


def reset(world, rows):
    for key, row in by_key(world.rows()).items():
        if key not in rows:
            world.delete_row(row)
    for row in rows.values():
        world.put_row(row)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("kind", "earlier", "number"),
    [("plain", "", 0), ("plain", "a", 0), ("delta", "a", 2), ("transcript", "a", 2)],
)
def test_every_half_of_a_put_is_repaired_and_the_thread_goes_on(world, cli, kind, earlier, number):
    app = chat(world.saver(s3=True), kind)
    for text in earlier:
        say(app, text)
    stored, changed = around_transaction(world, number, lambda: say(app, "b", durability="sync"))
    halves = [h for n in range(1, len(changed)) for h in itertools.combinations(changed, n)]
    assert len(halves) >= 6

    damaged = 0
    for half in halves:
        reset(world, stored | {key: changed[key] for key in half})
        result = cli("verify", "--repair", "--yes", "--json")
        assert (result.code, result.json["damage"]) == (0, []), half
        damaged += len(result.json["repaired"])
        app = chat(world.saver(s3=True), kind)
        whole = dialogue(*earlier, "b")
        assert said(app) in [whole[:n] for n in range(2 * len(earlier) + bool(number), 5)]
        say(app, "c")
        app = chat(world.saver(s3=True), kind)
        assert said(app)[: 2 * len(earlier)] + said(app)[-2:] == dialogue(*earlier, "c")
        assert len([*app.get_state_history(thread())]) >= 3
    assert damaged >= 4


@pytest.mark.moto  # which can restore a table
def test_doctor_and_verify_lead_through_the_recovery(world, cli):
    options = {"s3": 10_000, "ttl_seconds": 86_400, "index_name": "recent"}
    saver, big = world.saver(owner_key="user", **options), {"big": noise(20_000)}
    for name in ("torn", "whole"):
        first = put(saver, thread(name, user="ada"), big | {"step": 1})
        put(saver, first, big | {"step": 2})
    original, world.table = world.table, f"{world.table}-restored"
    world.dynamodb.restore_table_to_point_in_time(
        SourceTableName=original, TargetTableName=world.table, UseLatestRestorableTime=True
    )
    world.delete_row([row for row in world.rows("PAYLOAD") if "torn" in row["PK"]["S"]][-1])
    world.delete_row(world.rows("MEMBER")[0])
    with pytest.raises(CorruptDataError):
        values(world.saver(setup=False, **options), thread("torn"))

    def run(*words):
        return cli(*words, "--table", world.table, "--index", "recent", "--ttl-seconds", 86_400)

    found = run("doctor")
    assert found.code == 3 and "off, so expired rows" in found.out and "--repair" in found.out
    assert (run("setup").code, run("doctor").code) == (0, 0)
    assert (found := run("verify")).code == 3 and "try --repair" in found.out
    assert (run("verify", "--repair").code, run("verify", "--repair", "--dry-run").code) == (2, 3)
    found = run("verify", "--repair", "--yes")
    assert found.code == 0 and "Repaired: torn" in found.out and "`rewrite` copies" in found.out
    assert run("rewrite", "--yes").code == 0

    for entry in world.objects():
        if entry["Key"].startswith(f"langgraph/{original}/"):
            world.s3.delete_object(Bucket=world.bucket, Key=entry["Key"])
    assert (found := run("verify", "--json").json)["ok"] and found["borrowing"] == []
    saver = world.saver(owner_key="user", **options).scoped(trusted=True)
    assert values(saver, thread("torn")) == big | {"step": 1}
    assert values(saver, thread("whole")) == big | {"step": 2}
    assert len([*saver.list_threads(owner="ada")]) == 2


def test_a_repair_goes_back_to_the_last_step_whatever_the_ids_say(world, saver, cli):
    config = thread()
    for name in "bac":
        config = put(saver, config, {"step": name}, id=name)
    world.delete_row(world.rows(f"META##{id_of(config)}")[0])
    assert cli("verify", "--repair", "--yes").code == 0
    assert values(world.saver(), thread()) == {"step": "a"}


def test_a_repair_leaves_other_damage_as_it_is(world, cli):
    saver = world.saver(s3=10_000)
    for name in ("lost patch", "pruned", "wrong bucket"):
        config = thread(name)
        for step in range(3):
            config = put(saver, config, {"a": noise(20_000), "step": step})
    saver.prune(["pruned"])
    payloads = world.rows("PAYLOAD")
    world.delete_row(payloads[1])
    world.delete_row(payloads[3])
    stored = world.rows()
    result = cli("verify", "--repair", "--yes", "--json", "--bucket", world.new_bucket())
    assert (result.code, result.json["repaired"], world.rows()) == (3, [], stored)


def test_a_put_that_is_still_landing_is_not_undone(world, wire, saver, cli):
    put(saver, put(saver, thread(), {"step": 1}, id="a"), {"step": 2}, id="b")
    world.delete_row(late := world.rows("META##b")[0])
    hit = wire.inject(before(lambda: world.put_row(late)), "TransactGetItems")
    assert cli("verify", "--repair", "--yes").code == 0 and hit
    assert values(world.saver(), thread()) == {"step": 2}


def test_an_item_with_half_of_its_vectors_is_reported_and_reindex_mends_it(world, cli):
    store = world.store(s3=True, index=INDEX | {"fields": ["a", "b", "c"]})
    store.put(("ada",), "likes", value := {"a": "word1", "b": "word2", "c": "word3"})
    world.delete_row(world.rows("VECTOR")[-1])
    assert (cli("verify").code, store.get(("ada",), "likes").value) == (3, value)
    assert (store.reindex(), cli("verify").code) == (1, 0)
    assert keys(store.search(("ada",), query="word3")) == ["likes"]
