"""Tables of one name, in two regions or accounts, keep their objects in one bucket."""

import json

import pytest

from langgraph_dynamodb.cli import main
from tests.support import previous_release
from tests.support.graphs import noise, put, thread, values
from tests.support.wire import edit_reply
from tests.support.world import session

pytestmark = pytest.mark.moto  # which keeps a table for each region

BIG = {"big": noise(20_000)}
TEXT = {"text": noise(20_000).hex()}


def twins(world, opener):
    here = opener(s3=1000)
    there = opener(s3=1000, region_name="eu-west-1", setup=False)
    there.setup()
    return here, there


def keys(world):
    return {entry["Key"] for entry in world.objects()}


def test_a_deletion_leaves_the_other_regions_thread_whole(world):
    here, there = twins(world, world.saver)
    put(there, thread(), BIG)
    theirs = keys(world)
    put(here, thread(), BIG)
    here.delete_thread("t")

    assert keys(world) == theirs
    assert values(world.saver(s3=1000, region_name="eu-west-1"), thread()) == BIG
    there.delete_thread("t")
    assert not keys(world)


def test_the_store_leaves_the_other_regions_items_whole(world):
    here, there = twins(world, world.store)
    for store in (here, there):
        store.put(("users", "ada"), "notes", TEXT)
    here.sweep_ttl()
    here.delete_namespace(("users",))

    assert there.get(("users", "ada"), "notes").value == TEXT
    assert len(keys(world)) == 1


@pytest.mark.one_transport
def test_verify_takes_no_other_tables_object_for_a_leak(world, clock, capsys):
    here, there = twins(world, world.saver)
    for saver, name in [(here, "t"), (there, "t"), (there, "only there")]:
        put(saver, thread(name), BIG)
    stored = keys(world)
    clock.advance(10 * 86_400)
    where = ["--table", world.table, "--bucket", world.bucket, "--endpoint-url", world.url]

    assert main(["verify", "--remove-leaks", "--yes", "--ttl-seconds", "60", "--json", *where]) == 0
    assert json.loads(capsys.readouterr().out)["leaks"] == []
    assert keys(world) == stored


def test_an_old_releases_objects_go_with_the_rows_that_name_them_and_no_others(world):
    here, there = twins(world, world.saver)
    put(previous_release.saver(world, s3=1000, region_name="eu-west-1"), thread(), BIG)
    theirs = keys(world)
    config = put(previous_release.saver(world, s3=1000), thread(), BIG)
    put(here, config, {"big": noise(20_000, seed=1)})
    here.prune(["t"])
    assert len(keys(world) - theirs) == 1
    put(previous_release.saver(world, s3=1000), thread("other"), BIG)

    for name in ("t", "other"):
        here.delete_thread(name)
    assert keys(world) == theirs and values(there, thread()) == BIG
    there.delete_thread("t")
    assert not keys(world)


@pytest.mark.one_transport
@pytest.mark.exhaustive
def test_a_deletion_that_was_killed_still_finds_an_old_releases_objects(world):
    saver = world.saver(s3=1000)
    put(previous_release.saver(world, s3=1000), thread(), BIG)
    for _ in world.killed_at_each_write(lambda: world.saver(s3=1000).delete_thread("t")):
        saver.delete_thread("t")
        assert not keys(world)


def test_a_table_is_the_same_by_its_arn_and_by_its_name(world):
    by_name = world.saver(s3=1000)
    arn = world.dynamodb.describe_table(TableName=world.table)["Table"]["TableArn"]
    by_arn = world.saver(arn, s3=1000, setup=False)
    for writer, eraser in [(by_arn, by_name), (by_name, by_arn)]:
        put(writer, thread(), BIG)
        assert (arn.split(":")[4] in keys(world).pop()) == (writer is by_arn)
        eraser.delete_thread("t")
        assert not keys(world)


@pytest.mark.one_transport
@pytest.mark.parametrize("is_replica", [True, False])
def test_rows_from_another_region_take_their_objects_along_only_in_a_replica(world, is_replica):
    here, there = twins(world, world.saver)
    put(there, thread(), BIG)
    abroad = session().client(
        "dynamodb", "eu-west-1", endpoint_url=world.url, config=world.dynamodb.meta.config
    )
    for row in abroad.scan(TableName=world.table)["Items"]:
        world.put_row(row)
    if is_replica:
        replicas = {"Replicas": [{"RegionName": "eu-west-1"}]}  # the emulator keeps none
        describe = edit_reply(lambda reply: reply["Table"].update(replicas))
        world.wire.inject(describe, "DescribeTable", times=10)

    assert values(here, thread()) == BIG
    here.delete_thread("t")
    assert len(keys(world)) == (0 if is_replica else 1)
