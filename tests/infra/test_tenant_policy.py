"""Holds every key that a tenant's saver, store and cache send to `infra/tenant-policy.json`."""

import json
import re
from fnmatch import fnmatchcase

import pytest

from tests.infra.stacks import as_list
from tests.infra.test_policies import run_application, run_cache
from tests.support import contract
from tests.support.graphs import chat, noise, say, thread

pytestmark = pytest.mark.one_transport


def statements(world, tenant):
    text = (contract.TEMPLATE.parent / "tenant-policy.json").read_text()
    text = text.replace("${aws:PrincipalTag/tenant}", tenant)
    return json.loads(text.replace("TABLE", world.table).replace("BUCKET", world.bucket))[
        "Statement"
    ]


def partition_keys(body):
    """What IAM compares with `dynamodb:LeadingKeys`. On an index, that is the index's key."""
    if "KeyConditionExpression" in body:
        label = re.search(r"= (:\w+)", body["KeyConditionExpression"])[1]
        return [body["ExpressionAttributeValues"][label]["S"]]
    return [
        json.loads(key) for key in re.findall(r'"PK": {"S": ("(?:[^"\\]|\\.)*")', json.dumps(body))
    ]


def requests(world, call):
    """Each as its resource, and the values of the condition keys."""
    if not call.is_s3:
        index = f"/index/{call.body['IndexName']}" if "IndexName" in call.body else ""
        keys = {"dynamodb:LeadingKeys": partition_keys(call.body)}
        return [(f"arn:aws:dynamodb:r:a:table/{world.table}{index}", keys)]
    paths = [f"{world.bucket}/{key}" for key in call.object_keys] or [call.path.strip("/")]
    return [
        (f"arn:aws:s3:::{path}", {"s3:prefix": [call.query.get("prefix", "")]}) for path in paths
    ]


def is_allowed(world, tenant, call):
    def matches(value, patterns):
        return any(fnmatchcase(value, pattern) for pattern in as_list(patterns))

    def allows(statement, action, resource, values):
        conditions = [
            pair for test in statement.get("Condition", {}).values() for pair in test.items()
        ]
        return (
            action in as_list(statement["Action"])
            and matches(resource, statement["Resource"])
            and all(values[name] for name, _ in conditions)
            and all(matches(v, patterns) for name, patterns in conditions for v in values[name])
        )

    return all(
        any(allows(statement, action, *request) for statement in statements(world, tenant))
        for action in contract.actions_of(call)
        for request in requests(world, call)
    )


def test_it_allows_a_tenants_requests_and_none_of_anothers(world, wire):
    s3 = world.offload(prefix="tenants/acme")
    saver = world.saver(s3=s3, index_name="recent", owner_key="user_id").scoped(
        key_prefix="acme", trusted=True
    )
    store = world.store(s3=s3, key_prefix="acme")
    cache = world.cache(s3=s3, key_prefix="acme")
    wire.take()

    run_application(saver)
    run_cache(cache)
    say(chat(saver), "hi", thread(user_id="ada") | {"metadata": {"run_id": "run"}})
    assert list(saver.list_threads())
    saver.delete_for_runs(["run"])
    store.put(("users", "ada"), "file", {"content": noise(400_000)})
    assert store.search(("users",)) and store.list_namespaces()
    store.delete_namespace(("users", "ada"))

    calls = [call for call in wire.take() if call.op != "GetBucketLifecycleConfiguration"]
    assert [call.op for call in calls if not is_allowed(world, "acme", call)] == []
    assert any("RUNNING#acme#" in str(call.body) for call in calls if "IndexName" in call.body)
    for other in ("acm", "acme2"):
        assert [call.op for call in calls if is_allowed(world, other, call)] == []


def test_it_rules_out_what_scans_or_describes_the_table(world, wire, tmp_path):
    saver = world.saver(key_prefix="acme")
    for operation in (
        saver.setup,
        saver.rewrite,
        lambda: saver.backup(tmp_path),
        lambda: list(saver.list_threads()),
        lambda: saver.delete_for_runs(["unknown"]),
    ):
        say(chat(saver), "hi")
        wire.take()
        operation()
        assert not all(is_allowed(world, "acme", call) for call in wire.take())


def test_a_tenant_can_restore_its_own_archive(world, wire, tmp_path):
    saver = world.saver(key_prefix="acme")
    say(chat(saver), "hi")
    saver.backup(tmp_path)
    saver.delete_thread("t")
    wire.take()

    saver.restore(tmp_path, revive=True)

    assert [call.op for call in wire.take() if not is_allowed(world, "acme", call)] == []
    assert saver.get_tuple(thread())


def test_it_grants_the_key_as_the_applications_policy_does(world, full):
    (ours,) = [one for one in statements(world, "acme") if one["Sid"] == "Key"]
    (theirs,) = [one for one in full.statements("application") if one["Sid"] == "Key"]
    arn = full.options["kms_key_arn"]

    assert fnmatchcase(arn, ours["Resource"].replace("KEY_ID", arn.rpartition("/")[2]))
    assert ours | {"Resource": arn} == theirs
