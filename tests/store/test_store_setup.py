"""Making and reaching the vector index. The wire plays that index, so any emulator will do."""

import json

import pytest
from botocore.session import get_session

from langgraph_dynamodb import DynamoDBStore, InvalidInputError, StorageError
from langgraph_dynamodb.cli import main
from tests.support import wire as faults
from tests.support.items import DIMS, INDEX, fill, keys
from tests.support.world import new_world

ADA = ("users", "ada")
INDEXED = {"index": INDEX, "vector_index": "memories", "setup": False}
needs_new_sdk = pytest.mark.skipif(
    "SearchVectors" not in get_session().get_service_model("dynamodb").operation_names,
    reason="needs boto3 1.43.64, as in `make test-ministack`",
)


def described_with(indexes):
    return faults.edit_reply(lambda reply: reply.get("Table", {}).update(VectorIndexes=indexes))


def play_the_index_of_a_new_table(wire):
    """Gives the list that will hold the vector indexes which CreateTable asked for."""
    made = []

    def create(call, forward):
        body = dict(call.body)
        made.extend(index | {"IndexStatus": "ACTIVE"} for index in body.pop("VectorIndexes"))
        names = body["AttributeDefinitions"]
        return forward(body | {"AttributeDefinitions": [n for n in names if "V" not in str(n)]})

    wire.inject(create, "CreateTable")
    wire.inject(described_with(made), "DescribeTable", times=None)
    return made


@needs_new_sdk
def test_a_new_table_is_made_with_its_vector_index(world, wire):
    made = play_the_index_of_a_new_table(wire)
    world.store(**INDEXED).setup()

    (creation,) = [call for call in wire.take() if call.op in ("CreateTable", "UpdateTable")]
    assert [(index["IndexName"], index["Dimensions"]) for index in made] == [("memories", DIMS)]
    defined = [one["AttributeName"] for one in creation.body["AttributeDefinitions"]]
    assert defined == ["PK", "SK", "VPK", "VN1", "VN2", "VN3", "VN4"]


@needs_new_sdk
@pytest.mark.one_transport
def test_the_command_makes_a_new_table_with_both_indexes(world, wire):
    made = play_the_index_of_a_new_table(wire)
    where = ["--table", world.table, "--endpoint-url", world.url]
    indexes = ["--index", "recent", "--vector-index", "memories", "--dims", "8"]

    assert main(["setup", *where, *indexes]) == 0
    (creation,) = [call for call in wire.take() if call.op in ("CreateTable", "UpdateTable")]
    assert (len(made), len(creation.body["GlobalSecondaryIndexes"])) == (1, 1)


@pytest.mark.parametrize(
    "state", [{"IndexStatus": "CREATING"}, {"IndexStatus": "ACTIVE", "Backfilling": True}]
)
def test_a_savers_setup_waits_for_a_vector_index_that_builds(world, wire, state):
    world.store()
    wire.inject(described_with([{"IndexName": "memories"} | state]), "DescribeTable", times=2)
    world.saver(index_name="recent", setup=False).setup()

    ops = [call.op for call in wire.take() if call.op.endswith("Table")]
    assert ops[:4] == ["DescribeTable", "DescribeTable", "DescribeTable", "UpdateTable"]


@needs_new_sdk
def test_a_search_is_exact_while_the_index_is_refused_but_not_when_it_is_denied(
    world, wire, caplog
):
    world.saver()
    fill(store := world.store(**INDEXED), ADA, {text: {"text": text} for text in ("tea", "golf")})
    wire.inject(faults.refuse("ValidationException"), "SearchVectors", times=2)
    wire.inject(faults.denied, "SearchVectors")

    for _ in range(2):
        assert keys(store.search(ADA, query="tea")) == ["tea", "golf"]
    assert "Searched exactly" in caplog.text
    with pytest.raises(StorageError, match="Permission was denied"):
        store.search(ADA, query="tea")


@needs_new_sdk
def test_searches_of_the_index_and_nothing_else_go_to_their_own_endpoint(world, wire):
    world.store().put(ADA, "other", {})
    with new_world() as search_host:
        store = world.store(**INDEXED, vector_endpoint_url=search_host.url)
        store.put(ADA, "k", {"text": "tea"})
        hit = {"Item": {name: world.rows("VECTOR")[0][name] for name in ("PK", "SK")}, "Score": 0}
        search_host.wire.inject(lambda *_: faults.Response(json.dumps({"SearchResults": [hit]})))
        wire.take()

        assert keys(store.search(ADA, query="tea", limit=1)) == ["k"]
        assert [call.op for call in search_host.wire.take()] == ["SearchVectors"]
        assert {call.op for call in wire.take()} == {"BatchGetItem"}


@pytest.mark.parametrize(
    "host",
    [
        "dynamodb.eu-west-1.amazonaws.com",
        "dynamodb-fips.us-east-1.api.aws",
        "vpce-1a2b-3c4d.dynamodb.us-east-1.vpce.amazonaws.com",
    ],
)
def test_an_endpoint_that_cannot_serve_searches_is_refused_before_any_request(host):
    with pytest.raises(InvalidInputError, match=r"^endpoint_url.*vector_endpoint_url"):
        DynamoDBStore("table", index=INDEX, vector_index="memories", endpoint_url=f"https://{host}")
