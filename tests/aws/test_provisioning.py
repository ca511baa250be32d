from concurrent.futures import ThreadPoolExecutor

import pytest

from langgraph_dynamodb import InvalidInputError, StorageError
from tests.support import wire as faults
from tests.support.graphs import put, thread, values

DAY = 86_400


def rules(world):
    return world.s3.get_bucket_lifecycle_configuration(Bucket=world.bucket)["Rules"]


def test_many_processes_can_set_up_at_once_and_a_later_one_changes_nothing(world, wire):
    options = {"s3": True, "ttl_seconds": DAY, "index_name": "recent", "setup": False}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda saver: saver.setup(), [world.saver(**options) for _ in range(3)]))
    wire.take()

    world.saver(**options).setup()

    assert all(call.op.startswith(("Describe", "Get", "List")) for call in wire.take())
    ttl = world.dynamodb.describe_time_to_live(TableName=world.table)["TimeToLiveDescription"]
    assert ttl == {"TimeToLiveStatus": "ENABLED", "AttributeName": "ttl"}
    assert len(rules(world)) == 1


def test_it_waits_until_the_table_is_active(world, wire):
    world.saver()
    creating = faults.edit_reply(lambda reply: reply["Table"].update(TableStatus="CREATING"))
    wire.inject(creating, "DescribeTable", times=2)
    world.saver().setup()
    assert [call.op for call in wire.take()].count("DescribeTable") == 3


@pytest.mark.moto  # MiniStack drops the prefix of a rule in the older form
def test_each_app_and_lifetime_gets_a_rule_of_its_own_and_older_rules_stay(world):
    old = {"ID": "logs", "Status": "Enabled", "Expiration": {"Days": 9}}
    world.s3.put_bucket_lifecycle_configuration(
        Bucket=world.bucket, LifecycleConfiguration={"Rules": [old | {"Prefix": "logs/"}]}
    )
    for prefix, days in [("a", 2), ("b", 2), ("a", 20)]:
        world.saver(s3=world.offload(prefix=prefix), ttl_seconds=days * DAY)

    first, *ours = rules(world)
    assert first == old | {"Filter": {"Prefix": "logs/"}}
    assert [(rule["Filter"]["And"]["Prefix"], rule["Expiration"]["Days"]) for rule in ours] == [
        (f"a/{world.table}/", 3),
        (f"b/{world.table}/", 3),
        (f"a/{world.table}/", 30),
    ]


def test_objects_with_no_ttl_match_no_rule(world):
    put(world.saver(s3=0), thread())
    tags = [world.s3.get_object_tagging(Bucket=world.bucket, Key=o["Key"]) for o in world.objects()]
    assert [found["TagSet"] for found in tags] == [[], []]


def test_a_table_that_expires_by_another_attribute_is_refused_a_ttl(world):
    world.saver()
    other = {"Enabled": True, "AttributeName": "expires"}
    world.wire.inject(
        faults.edit_reply(lambda reply: reply["TimeToLiveDescription"].update(other)),
        "DescribeTimeToLive",
    )
    with pytest.raises(InvalidInputError, match="expires"):
        world.saver(ttl_seconds=DAY)


def test_a_table_restored_under_a_new_name_reads_the_old_ones_objects_and_leaves_them(world):
    put(world.saver(s3=0), thread(), {"n": 1})
    restored = world.saver(name := f"{world.table}-restored", s3=0)
    for row in world.rows():
        world.dynamodb.put_item(TableName=name, Item=row)

    assert values(restored, thread()) == {"n": 1}
    restored.delete_thread("t")
    assert values(world.saver(s3=0), thread()) == {"n": 1}


def test_a_refused_change_of_the_ttl_does_not_blame_the_tables_keys(world, wire):
    wire.inject(faults.refuse("ValidationException"), "UpdateTimeToLive", times=None)
    with pytest.raises(StorageError, match="UpdateTimeToLive") as raised:
        world.saver(ttl_seconds=DAY)
    assert "keys" not in str(raised.value)


def lifecycle_reply(*names):
    rule = "<Rule><ID>{}</ID><Filter/><Status>Enabled</Status><Expiration><Days>9</Days>"
    rules = "".join(rule.format(name) + "</Expiration></Rule>" for name in names)
    if not names:
        return faults.refuse("NoSuchLifecycleConfiguration", 404)
    return lambda *_: faults.Response(f"<LifecycleConfiguration>{rules}</LifecycleConfiguration>")


@pytest.mark.one_transport
@pytest.mark.parametrize("shown", [(), ("old",)], ids=["no rules", "fewer rules"])
@pytest.mark.parametrize(("skip", "times"), [(0, 3), (1, 9), (4, 9)])
def test_a_stale_read_of_the_lifecycle_rules_erases_none(world, wire, shown, skip, times):
    rule = {"Status": "Enabled", "Filter": {"Prefix": "logs/"}, "Expiration": {"Days": 9}}
    world.s3.put_bucket_lifecycle_configuration(
        Bucket=world.bucket,
        LifecycleConfiguration={"Rules": [rule | {"ID": "old"}, rule | {"ID": "recent"}]},
    )
    wire.inject(lifecycle_reply(*shown), "GetBucketLifecycleConfiguration", skip=skip, times=times)

    world.saver(s3=True, ttl_seconds=DAY)

    assert [rule["ID"] for rule in rules(world)][:-1] == ["old", "recent"]


@pytest.mark.one_transport
@pytest.mark.parametrize(
    "code", ["ValidationException", "LimitExceededException", "ResourceInUseException"]
)
def test_a_rival_may_add_the_index_first(world, wire, impatient, code):
    def overtake(call, forward):
        if len(attempts) == 1:
            forward()
        return faults.refuse(code)(call, forward)

    put(world.saver(), thread())
    attempts = wire.inject(overtake, "UpdateTable", times=None)
    assert [found.thread_id for found in world.saver(index_name="recent").list_threads()] == ["t"]


def index_is(**state):
    def change(reply):
        for index in reply.get("Table", {}).get("GlobalSecondaryIndexes", []):
            index.update(state)

    return faults.edit_reply(change)


@pytest.mark.one_transport
@pytest.mark.parametrize("status", ["CREATING", "UPDATING"])
@pytest.mark.sampled
def test_during_a_long_backfill_all_else_is_set_up_and_the_error_says_so(
    world, wire, monkeypatch, status
):
    monkeypatch.setattr("langgraph_dynamodb.aws.provisioning._WAIT_SECONDS", 0.5)
    wire.inject(index_is(IndexStatus=status, Backfilling=True), "DescribeTable", times=None)
    saver = world.saver(index_name="recent", s3=True, ttl_seconds=DAY, setup=False)

    with pytest.raises(StorageError, match=r"not built yet.*is usable meanwhile"):
        saver.setup()

    assert len(rules(world)) == 1 and "UpdateTimeToLive" in [call.op for call in wire.take()]
    assert values(saver, put(saver, thread(), {"n": 1})) == {"n": 1}


@pytest.mark.one_transport
def test_changes_wait_for_a_table_that_is_being_updated(world, wire):
    wire.inject(faults.refuse("ResourceInUseException"), "UpdateTimeToLive")
    world.saver()
    updating = faults.edit_reply(lambda reply: reply["Table"].update(TableStatus="UPDATING"))
    wire.inject(updating, "DescribeTable", times=2)

    world.saver(index_name="recent", setup=False).setup()

    assert [call.op for call in wire.take()][:5] == [
        "DescribeTable",
        "DescribeTimeToLive",
        "DescribeTable",
        "DescribeTable",
        "UpdateTable",
    ]
