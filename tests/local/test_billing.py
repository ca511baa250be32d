"""The emulator bills requests by AWS's rounding rules, in its replies and in `local.bill`."""

from collections import Counter
from contextlib import suppress

import pytest
from botocore.exceptions import ClientError

from langgraph_dynamodb import DynamoDBSaver, InvalidInputError
from langgraph_dynamodb.local import Bill, bill, local_cache, local_saver, local_store
from tests.support.graphs import noise, put, thread
from tests.support.world import session

pytestmark = pytest.mark.moto
once = pytest.mark.one_transport


def key(sort):
    return {"PK": {"S": "p"}, "SK": {"S": sort}}


def item(sort, size):
    """Of exactly `size` bytes, names included."""
    return {**key(sort), "v": {"B": bytes(size - len(f"PKpSK{sort}v"))}}


@pytest.fixture
def units(world):
    """Sends a request, and gives its write units and read units. A reply must say the same."""
    saver = world.saver(index_name="recent")

    def units(operation, **request):
        if not operation.startswith(("batch", "transact")):
            request.setdefault("TableName", world.table)
        before, reply = bill(saver), None
        with suppress(ClientError):
            reply = getattr(world.dynamodb, operation)(**request, ReturnConsumedCapacity="TOTAL")
        spent = bill(saver) - before
        if reply:
            total = spent.write_units + spent.read_units
            said = {"TableName": world.table, "CapacityUnits": total}
            assert reply["ConsumedCapacity"] == (said if "TableName" in request else [said])
        return spent.write_units, spent.read_units

    return units


@once
def test_a_write_costs_a_unit_for_each_started_kilobyte_of_its_larger_version(units):
    assert units("put_item", Item=item("a", 1024)) == (1, 0)
    assert units("put_item", Item=item("a", 1025)) == (2, 0)
    assert units("delete_item", Key=key("a")) == (2, 0)
    assert units("delete_item", Key=key("a")) == (1, 0)
    assert units("put_item", Item=item("a", 3000)) == (3, 0)
    assert units("update_item", Key=key("a"), UpdateExpression="REMOVE v") == (3, 0)


@once
def test_a_transaction_costs_double_and_so_do_its_checks(world, units):
    put = {"TableName": world.table, "Item": item("b", 2049)}
    absent = {"ConditionExpression": "attribute_not_exists(PK)"}
    check = {"TableName": world.table, "Key": key("c"), **absent}
    actions = [{"Put": put}, {"ConditionCheck": check}]
    assert units("transact_write_items", TransactItems=actions) == (2 * 3 + 2, 0)
    get = {"Get": {"TableName": world.table, "Key": key("b")}}
    assert units("transact_get_items", TransactItems=[get]) == (0, 2)


@once
def test_a_failed_condition_is_billed_and_an_invalid_request_is_not(world, units):
    again = {"Item": item("a", 2048), "ConditionExpression": "attribute_not_exists(PK)"}
    assert units("put_item", **again) == units("put_item", **again) == (2, 0)
    action = {"Put": {"TableName": world.table, **again}}
    assert units("transact_write_items", TransactItems=[action]) == (4, 0)
    assert units("put_item", Item={"PK": {"S": "p"}}) == (0, 0)
    assert units("put_item", Item=key("a"), TableName="absent") == (0, 0)


@once
def test_an_index_entry_costs_a_unit_to_add_and_two_to_move(units):
    def put(position):
        entry = {"IPK": {"S": "i"}, "ISK": {"S": position}}
        return units("put_item", Item=item("d", 9000) | entry)

    assert [put("1"), put("1"), put("2")] == [(9 + 1, 0), (9, 0), (9 + 2, 0)]
    assert units("scan", IndexName="recent") == (0, 0.5)
    assert units("delete_item", Key=key("d")) == (9 + 1, 0)


@once
def test_a_query_rounds_the_sum_and_a_batch_each_item_whatever_is_left_out(world, units):
    puts = [{"PutRequest": {"Item": item(f"e{number}", 2048)}} for number in range(4)]
    assert units("batch_write_item", RequestItems={world.table: puts}) == (8, 0)
    batch = {"Keys": [key(f"e{number}") for number in range(4)], "ConsistentRead": True}
    assert units("batch_get_item", RequestItems={world.table: batch}) == (0, 4)
    query = {
        "KeyConditionExpression": "PK = :p AND begins_with(SK, :e)",
        "ExpressionAttributeValues": {":p": {"S": "p"}, ":e": {"S": "e"}},
    }
    assert units("query", **query, ConsistentRead=True) == (0, 2)
    assert units("query", **query, ConsistentRead=True, Limit=2) == (0, 1)
    assert units("query", **query, ConsistentRead=True, ProjectionExpression="SK") == (0, 2)
    assert units("query", **query, FilterExpression="attribute_not_exists(v)") == (0, 1)
    assert units("scan", Select="COUNT", ConsistentRead=True) == (0, 2)
    assert units("get_item", Key=key("absent")) == (0, 0.5)


def test_dollars_add_up_units_and_s3_requests():
    requests = Counter({"S3.PUT": 10**6, "S3.GET": 10**6, "S3.DELETE": 10**6})
    assert Bill(8e6, 8e6, requests).dollars == pytest.approx(5 + 1 + 5 + 0.4)


def test_a_savers_bill_follows_what_it_wrote_to_the_table_and_the_bucket(transport):
    with local_saver(session=session(transport)) as saver, local_saver(s3=None) as other:
        assert bill(saver) == Bill()
        put(saver, thread("table"), {"file": noise(50 * 1024)})
        first = bill(saver)
        assert 50 < first.write_units < 50 + 15
        put(saver, thread("bucket"), {"file": noise(200 * 1024)})
        second = bill(saver.scoped(key_prefix="any view")) - first
        assert second.write_units < 15
        units = second.write_units * 0.625 + second.read_units * 0.125
        assert second.dollars * 1e6 == pytest.approx(units + 5 + 0.4)  # an upload, read back
        assert bill(other).dollars == 0


def test_a_store_has_a_bill_too(transport):
    with local_store(session=session(transport)) as store:
        store.put(("ada",), "likes", {"tea": True})
        written = bill(store)
        store.get(("ada",), "likes")
        read = bill(store) - written
        assert (written.write_units, read.write_units, read.read_units) == (2, 0, 1)


def test_and_so_has_a_cache(transport):
    with local_cache(session=session(transport)) as cache:
        cache.set({(("node",), "input"): (noise(10 * 1024), None)})
        assert bill(cache).write_units > 10


def test_only_what_is_on_a_running_emulator_has_a_bill():
    with local_saver(s3=None) as closed:
        pass
    for wrong in (closed, DynamoDBSaver("checkpoints"), None):
        with pytest.raises(InvalidInputError, match="local_saver"):
            bill(wrong)
