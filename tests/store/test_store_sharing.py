"""One table and one bucket for the store, savers and tenants."""

import json
import re

import boto3
import pytest

from langgraph_dynamodb.cli import main
from langgraph_dynamodb.local import emulator
from tests.support.graphs import chat, dialogue, noise, said, say, thread
from tests.support.items import INDEX, contents

pytestmark = pytest.mark.one_transport

ADA = ("users", "ada")


def stock(world, **options):
    """Stores every kind of row and an object, under names that a thread's could be taken for."""
    store = world.store(index=INDEX, s3=1000, **options)
    store.put(("t",), "META", {"text": "tea", "file": noise(2000)})
    world.store(**options).put(("THREAD",), "t", {"file": noise(310_000)})
    world.s3.put_object(Bucket=world.bucket, Key=f"{world.objects()[0]['Key']}x", Body=b"unused")
    store.sweep_ttl()
    return store


def test_a_savers_scans_verify_and_backups_pass_over_the_stores_rows(
    world, clock, tmp_path, capsys, caplog
):
    store = stock(world)
    assert {row["SK"]["S"].split("#")[0] for row in world.rows()} == {
        "ITEM",
        "VECTOR",
        "PART",
        "FENCE",
    }
    before = contents(store)
    store.backup(tmp_path)
    saver = world.saver(s3=1000)
    say(chat(saver), "hi")
    clock.advance(3 * 86_400)  # `verify` takes only an object that is over a day old for a leak

    assert [found.thread_id for found in saver.list_threads()] == ["t"]
    assert {found.config["configurable"]["thread_id"] for found in saver.list(None)} == {"t"}
    saver.delete_for_runs(["no such run"])
    where = ["--table", world.table, "--bucket", world.bucket, "--endpoint-url", world.url]
    assert main(["verify", "--json", "--remove-leaks", "--yes", *where]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["threads"], report["leaks"], report["other_objects"]) == (1, [], 0)
    assert saver.backup(tmp_path, verify=True).copied == 1
    saver.delete_thread("t")

    assert (contents(store), caplog.records) == (before, [])
    assert saver.restore(tmp_path, revive=True).copied == 1
    assert world.store(key_prefix="restored").restore(tmp_path).copied == 2


def test_the_stores_sweeps_and_erasures_pass_over_threads(world):
    app = chat(world.saver(s3=0))
    say(app, "hi", thread("store"))
    store = world.store(s3=0)

    assert (store.sweep_ttl(), store.delete_namespace(("store",)), contents(store)) == (0, 0, {})
    assert said(chat(world.saver(s3=0)), thread("store")) == dialogue("hi")


def test_every_request_stays_within_the_keys_that_a_tenants_policy_allows(world, wire, tmp_path):
    """The patterns are those in docs/store-format.md."""
    session, to_s3 = boto3.Session(**emulator.CREDENTIALS), []
    session.events.register("provide-client-params.s3", lambda params, **_: to_s3.append(params))
    world.store(s3=1000)
    store = stock(world, key_prefix="acme", session=session)
    store.put(ADA, "k", {"text": "tea"}, ttl=60)
    assert store.search((), query="tea") and store.list_namespaces() and store.reindex()
    assert store.backup(tmp_path).copied == 3
    assert store.delete_namespace(("t",)) == store.restore(tmp_path, revive=True).copied == 1

    assert {call.op for call in wire.calls if call.is_s3} >= {"DeleteObjects", "ListObjectsV2"}
    for request in to_s3:
        for named in request.get("Delete", {}).get("Objects", [request]):
            name = named.get("Key") or named["Prefix"]
            assert name.startswith(f"langgraph/{world.table}/us-east-1/store/prefix=acme/")
    for call in (call for call in wire.calls if not call.is_s3 and call.op != "DescribeTable"):
        leading = re.findall(r'"PK": {"S": "(.*?)"', json.dumps(call.body))
        if call.op == "Query":
            leading = [call.body["ExpressionAttributeValues"][":v0"]["S"]]
        assert leading and all(key.startswith("STORE#acme#") for key in leading), call
