"""Each policy grants what its role's requests need, and nothing that none of them does."""

import sys
from fnmatch import fnmatchcase

import pytest
from langgraph.types import Command

from langgraph_dynamodb import RunCancelledError, StorageError
from langgraph_dynamodb.cli import main
from tests.archive import runs
from tests.support import contract
from tests.support import wire as faults
from tests.support.graphs import chat, noise, put, said, say, thread


def needs(stack, call):
    """Pairs of an action and a resource."""
    if call.is_s3:
        resource = "arn:aws:s3:::" + call.path.strip("/")
        if call.op == "DeleteObjects":  # the wire does not keep its keys: take the saver's folder
            resource += f"/{stack.options['bucket_prefix']}/{stack.table}/"
    else:
        resource = stack.outputs["table_arn"]
        if "IndexName" in call.body:
            resource += f"/index/{call.body['IndexName']}"
    return {(action, resource) for action in contract.actions_of(call)}


def assert_fit(stack, role):
    calls = stack.world.wire.take()
    contract.check(calls)
    needed = {need for call in calls for need in needs(stack, call)}
    # The services call KMS themselves, so no request shows it.
    grants = {grant for grant in stack.grants(role) if not grant[0].startswith("kms:")}
    met = {(g, n) for g in grants for n in needed if g[0] == n[0] and fnmatchcase(n[1], g[1])}

    assert needed - {need for _, need in met} == set(), "needed, and not granted"
    assert grants - {grant for grant, _ in met} == set(), "granted, and never needed"


def stall_cancel_and_resume(saver):
    config = thread("unfinished")
    with pytest.raises(SystemExit):
        say(runs.answering(saver, sys.exit), "hello", config)
    (found,) = saver.list_threads(status="stalled")
    with saver.lease(found.thread_id, if_version=found.version):
        assert list(saver.list_threads(status="busy"))
        chat(saver).invoke(None, config)
    with pytest.raises(RunCancelledError):
        say(runs.answering(saver, lambda: saver.cancel("unfinished")), "stop", config)
    say(chat(saver), "take over", config)
    saver.delete_thread("unfinished")
    with saver.lease("never stored"):
        pass


def run_application(saver):
    stall_cancel_and_resume(saver)
    app, config = chat(saver), thread("policies")
    with saver.lease("policies"):
        app.invoke({"messages": [("user", "hello")], "document": noise(400_000)}, config)
        say(app, "pay", config)
    assert list(saver.list_threads(interrupted=True))
    app.invoke(Command(resume="yes"), config)
    assert list(saver.list(None, limit=2))
    saver.prune(["policies"])
    saver.copy_thread("policies", "copy")
    saver.update_thread("copy", labels={"title": "Copy"}, owner="ada", ttl_seconds=1000)
    assert list(saver.list_threads(owner="ada"))
    saver.delete_thread("policies")
    assert saver.delete_owner("ada") == 1


def run_cache(cache):
    key = ("node",), "input"
    for value in ("small", noise(320_000), "small"):
        cache.set({key: (value, 400 * 86_400)})
        assert cache.get([key]) == {key: value}
    cache.clear([("node",)])
    cache.clear()


def test_the_application_policy_fits_the_run_time_methods_and_forbids_scans(full):
    full.world.wire.take()
    run_application(full.saver())

    assert_fit(full, "application")


def test_the_application_policy_of_a_table_alone_fits_them_with_scans(bare):
    bare.world.wire.take()
    run_application(saver := bare.saver())
    saver.delete_for_runs(["unknown"])

    assert_fit(bare, "application")


def test_the_operator_policy_fits_those_methods_with_setup_doctor_verify_and_backups(expendable):
    stack, world = expendable, expendable.world
    bucket, archive = stack.options["bucket_name"], f"s3://{stack.options['backup_bucket_name']}/a"
    # From nothing, and in two steps, so that setup has every kind of thing to make.
    world.dynamodb.update_table(TableName=stack.table, DeletionProtectionEnabled=False)
    world.dynamodb.delete_table(TableName=stack.table)
    world.s3.delete_bucket_lifecycle(Bucket=bucket)
    world.saver(stack.table, setup=False).setup()
    (saver := stack.saver()).setup()

    run_application(saver)
    for step in range(2):  # the second backup replaces a part of the first
        put(saver, thread("kept"), {"document": noise(100_000, step)})
        saver.prune(["kept"])
        saver.backup(archive)
    saver.delete_thread("kept")
    saver.restore(archive, revive=True)
    options = f"--table {stack.table} --index recent --bucket {bucket} --s3-prefix apps/agent"
    options += f" --ttl-seconds {20 * 86_400} --endpoint-url {world.url}"
    for command in ("doctor", "verify"):
        assert main([command, *options.split()]) == 0

    assert_fit(stack, "operator")


@pytest.mark.one_transport
@pytest.mark.parametrize("index", [None, "recent"])
@pytest.mark.sampled
def test_a_role_that_only_reads_gets_states_and_listings(world, wire, clock, index):
    world.saver(index_name=index)
    runs.taken_over(world, "idle", clock)
    runs.cancelled(world, "stopped", clock)
    runs.stalled(world, "stalled", clock)
    runs.leased(world, "busy", clock)
    runs.only_leased(world, "unlisted", clock)
    reads = {"GetItem", "BatchGetItem", "Query", *([] if index else ["Scan"])}
    refused = wire.inject(faults.denied, lambda call: call.op not in reads, times=None)
    app = chat(saver := world.saver(index_name=index))

    for status in ("idle", "stopped", "stalled", "busy"):
        assert said(app, thread(status))[0] == "hi"
        assert list(app.get_state_history(thread(status)))
        assert saver.get_thread(status).status == status
        assert [found.thread_id for found in saver.list_threads(status=status)] == [status]
    assert said(app, thread("unlisted")) == []
    assert len(list(saver.list_threads())) == 4 and list(saver.list(None))
    assert refused == []
    with pytest.raises(StorageError):
        say(app, "hi", thread("idle"))


def test_the_key_is_usable_only_through_dynamodb_and_s3(full):
    for role in ("application", "operator"):
        (statement,) = [found for found in full.statements(role) if found["Sid"] == "Key"]

        assert statement["Action"] == ["kms:Decrypt", "kms:GenerateDataKey"]
        assert statement["Resource"] == full.options["kms_key_arn"]
        assert statement["Condition"] == {
            "StringLike": {"kms:ViaService": ["dynamodb.*.amazonaws.com", "s3.*.amazonaws.com"]}
        }
