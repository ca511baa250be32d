import re

import pytest
import yaml
from langgraph.types import Command

from langgraph_dynamodb import S3Offload
from tests.infra.stacks import MODULE, as_parameter, camel
from tests.support.contract import TEMPLATE, actions_named
from tests.support.graphs import chat, noise, said, say, thread
from tests.support.world import new_world

both_stacks = pytest.mark.parametrize("stack", ["full", "bare"], indirect=True)


def described(stack):
    return stack.world.dynamodb.describe_table(TableName=stack.table)["Table"]


def shape(world, name):
    """All about a table that `setup` decides."""
    table = world.dynamodb.describe_table(TableName=name)["Table"]
    return {
        "keys": table["KeySchema"],
        "attributes": sorted(map(str, table["AttributeDefinitions"])),
        "billing": table["BillingModeSummary"]["BillingMode"],
        "indexes": [
            (index["IndexName"], index["KeySchema"], index["Projection"])
            for index in table.get("GlobalSecondaryIndexes", [])
        ],
        "ttl": world.dynamodb.describe_time_to_live(TableName=name)["TimeToLiveDescription"],
    }


def rules(world, bucket):
    found = world.s3.get_bucket_lifecycle_configuration(Bucket=bucket)["Rules"]
    found.sort(key=lambda rule: rule["Expiration"]["Days"])
    return [(rule["Status"], rule["Filter"], rule["Expiration"]["Days"]) for rule in found]


@both_stacks
def test_a_graph_pauses_and_resumes_on_the_stack_without_setup(stack):
    config, document = thread("resumed"), noise(400_000)
    app = chat(stack.saver())
    app.invoke({"messages": [("user", "hello")], "document": document}, config)
    say(app, "pay", config)

    saver = stack.saver()
    assert "resumed" in [found.thread_id for found in saver.list_threads(interrupted=True)]
    assert chat(saver).invoke(Command(resume="yes"), config)["document"] == document
    assert "approved: yes" in said(chat(saver), config)


def test_the_table_and_the_lifecycle_rule_are_those_that_setup_makes(full):
    with new_world() as world:
        s3 = S3Offload(world.bucket, prefix="apps/agent", endpoint_url=world.url)
        world.saver("agents", s3=s3, index_name="recent", ttl_seconds=20 * 86_400)
        world.cache("agents", s3=s3)
        world.store("agents", s3=s3, ttl={"default_ttl": 60 * 1440})

        assert shape(full.world, "agents") == shape(world, "agents")
        assert rules(full.world, full.options["bucket_name"]) == rules(world, world.bucket)


def test_a_table_without_the_index_is_the_one_that_setup_makes(bare):
    with new_world() as world:
        world.saver("checkpoints")

        assert shape(bare.world, "checkpoints") == shape(world, "checkpoints")


@both_stacks
def test_setup_finds_nothing_to_change(stack):
    stack.world.wire.take()
    stack.saver().setup()
    stack.cache().setup()

    sent = {call.op for call in stack.world.wire.take()}
    assert "DescribeTable" in sent
    assert {op for op in sent if not op.startswith(("Describe", "Get", "List"))} == set()


@pytest.mark.parametrize(("stack", "is_on"), [("full", True), ("bare", False)], indirect=["stack"])
def test_recovery_and_deletion_protection_are_on_unless_turned_off(stack, is_on):
    backups = stack.world.dynamodb.describe_continuous_backups(TableName=stack.table)
    recovery = backups["ContinuousBackupsDescription"]["PointInTimeRecoveryDescription"]

    assert (recovery["PointInTimeRecoveryStatus"] == "ENABLED") is is_on
    assert described(stack)["DeletionProtectionEnabled"] is is_on


def test_the_key_encrypts_the_table_and_the_bucket(full):
    key = full.options["kms_key_arn"]
    encryption = full.world.s3.get_bucket_encryption(Bucket=full.options["bucket_name"])
    (rule,) = encryption["ServerSideEncryptionConfiguration"]["Rules"]

    assert described(full)["SSEDescription"]["KMSMasterKeyArn"] == key
    assert rule["ApplyServerSideEncryptionByDefault"]["KMSMasterKeyID"] == key


def test_the_bucket_is_private_and_demands_tls(full):
    name = full.options["bucket_name"]
    block = full.world.s3.get_public_access_block(Bucket=name)["PublicAccessBlockConfiguration"]

    assert list(block.values()) == [True] * 4
    assert full.bucket_policy["Statement"] == [
        {
            "Sid": "TlsOnly",
            "Effect": "Deny",
            "Principal": "*",
            "Action": "s3:*",
            "Resource": [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"],
            "Condition": {"Bool": {"aws:SecureTransport": "false"}},
        }
    ]


def test_there_is_no_bucket_unless_one_is_named(bare):
    assert bare.world.s3.list_buckets()["Buckets"] == []


def alarms(stack):
    return stack.world.client("cloudwatch").describe_alarms()["MetricAlarms"]


def test_alarms_watch_the_table_and_the_index_if_a_topic_is_named(full, bare):
    def watched(alarm):
        queries = [one["MetricStat"] for one in alarm.get("Metrics") or [] if "MetricStat" in one]
        return {
            (metric["MetricName"], *sorted(one["Value"] for one in metric["Dimensions"]))
            for metric in [query["Metric"] for query in queries] or [alarm]
        }

    found, topic = {one["AlarmName"]: one for one in alarms(full)}, full.options["alarm_topic_arn"]
    operations = "BatchGetItem BatchWriteItem DeleteItem GetItem PutItem Query UpdateItem"
    assert {name: watched(alarm) for name, alarm in found.items()} == {
        "agents-read-throttles": {("ReadThrottleEvents", "agents")},
        "agents-write-throttles": {("WriteThrottleEvents", "agents")},
        "agents-index-throttles": {("WriteThrottleEvents", "agents", "recent")},
        "agents-system-errors": {
            ("SystemErrors", one, "agents") for one in [*operations.split(), "TransactWriteItems"]
        },
    }
    rule = ("AlarmActions", "Threshold", "DatapointsToAlarm", "EvaluationPeriods")
    assert all([alarm[name] for name in rule] == [[topic], 0, 3, 5] for alarm in found.values())
    assert {alarm["TreatMissingData"] for alarm in found.values()} == {"notBreaching"}
    assert alarms(bare) == []


def test_both_templates_have_the_same_options_with_the_same_defaults_and_rules():
    parameters = yaml.load(TEMPLATE.read_text(), yaml.BaseLoader)["Parameters"]
    del parameters["VectorDimensions"]  # Terraform's provider cannot make a vector index
    variables = {}
    for block in (MODULE / "variables.tf").read_text().split('variable "')[1:]:
        fields = dict(re.findall(r"(?m)^  (\w+) += (.*)$", block))
        pattern = re.search(r'regex\("\^(.*)\$"', block)
        variables[camel(block.partition('"')[0])] = (
            yaml.safe_load(fields["description"]),
            as_parameter(yaml.safe_load(fields["default"])),
            pattern and pattern[1],
        )

    assert variables == {
        name: (parameter["Description"], parameter["Default"], parameter.get("AllowedPattern"))
        for name, parameter in parameters.items()
    }


def test_both_templates_and_the_docs_name_the_same_actions():
    docs = TEMPLATE.parents[1] / "docs/infrastructure.md"
    table_rows = "\n".join(re.findall(r"(?m)^\| `.*?\|", docs.read_text()))
    granted = actions_named(TEMPLATE.read_text())

    assert actions_named((MODULE / "policies.tf").read_text()) == granted
    assert actions_named(table_rows) == granted
