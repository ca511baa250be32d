"""Deploys either template on the emulator. Options go by the Terraform module's names."""

import json
import os
import subprocess
import warnings
from dataclasses import dataclass
from pathlib import Path

import pytest

from langgraph_dynamodb import S3Offload
from langgraph_dynamodb.local import emulator
from tests.support.contract import TEMPLATE
from tests.support.items import INDEX
from tests.support.world import World

MODULE = TEMPLATE.parent / "terraform"


@dataclass
class Stack:
    world: World
    options: dict
    outputs: dict
    bucket_policy: dict | None = None

    def saver(self, **options):
        """A saver with the options that the stack was made for. It has not run `setup`."""
        if bucket := self.options.get("bucket_name"):
            prefix = self.options["bucket_prefix"]
            options["s3"] = S3Offload(bucket, prefix=prefix, endpoint_url=self.world.url)
        if self.options.get("object_lifetime_days"):
            options["ttl_seconds"] = self.options["object_lifetime_days"] * 86_400 * 2 // 3
        options["index_name"] = self.options.get("index_name", "recent") or None
        return self.world.saver(self.table, setup=False, **options)

    def store(self):
        """Likewise a store, which can search by a query."""
        options = {"index": INDEX}
        if bucket := self.options.get("bucket_name"):
            prefix = self.options["bucket_prefix"]
            options["s3"] = S3Offload(bucket, prefix=prefix, endpoint_url=self.world.url)
            options["ttl"] = {"default_ttl": self.options["item_object_lifetime_days"] * 960}
        return self.world.store(self.table, setup=False, **options)

    def cache(self):
        s3 = None
        if bucket := self.options.get("bucket_name"):
            s3 = S3Offload(
                bucket, prefix=self.options["bucket_prefix"], endpoint_url=self.world.url
            )
        return self.world.cache(self.table, setup=False, s3=s3)

    @property
    def table(self):
        return self.options.get("table_name", "checkpoints")

    def statements(self, role):
        iam, arn = self.world.client("iam"), self.outputs[f"{role}_policy_arn"]
        version = iam.get_policy_version(PolicyArn=arn, VersionId="v1")
        return version["PolicyVersion"]["Document"]["Statement"]

    def grants(self, role):
        """Pairs of an action and a resource."""
        return {
            (action, resource)
            for statement in self.statements(role)
            for action in as_list(statement["Action"])
            for resource in as_list(statement["Resource"])
        }


def as_list(value):
    return value if isinstance(value, list) else [value]


def camel(name):
    return name.title().replace("_", "")


def as_parameter(value):
    return value if isinstance(value, str) else json.dumps(value)


def cloudformation(world, options, _):
    from moto.cloudformation import models, parsing

    def clean_json(node, resources, original=parsing.clean_json):
        """moto leaves `AWS::NoValue` in a list, where CloudFormation removes it."""
        value = original(node, resources)
        return [entry for entry in value if entry is not None] if type(value) is list else value

    parameters = [
        {"ParameterKey": camel(name), "ParameterValue": as_parameter(value)}
        for name, value in options.items()
    ]
    client = world.client("cloudformation")
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Tried to parse AWS::(S3::BucketPolicy|CloudWatch)")
        patch.setattr(parsing, "clean_json", clean_json)
        stack_id = client.create_stack(
            StackName="agent",
            TemplateBody=TEMPLATE.read_text(),
            Parameters=parameters,
            Capabilities=["CAPABILITY_IAM"],
        )["StackId"]
        region, account = stack_id.split(":")[3:5]
        stack = models.cloudformation_backends[account][region].stacks[stack_id]

        def properties(name):
            declared = stack.template_dict["Resources"][name]["Properties"]
            return clean_json(declared, stack.resource_map)

        _finish_table(world.dynamodb, properties("Table"))
        # moto looks for this flag under its name in DynamoDB's API.
        if encryption := stack.resource_map["Table"].sse_specification:
            encryption["Enabled"] = encryption.pop("SSEEnabled")
        if options.get("bucket_name"):
            _finish_bucket(world.s3, properties("Bucket"), properties("BucketPolicy"))
        for name, resource in stack.template_dict["Resources"].items():
            is_alarm = resource["Type"] == "AWS::CloudWatch::Alarm"
            if is_alarm and stack.resource_map.lazy_condition_map[resource["Condition"]]:
                world.client("cloudwatch").put_metric_alarm(**properties(name))
    outputs = client.describe_stacks(StackName=stack_id)["Stacks"][0]["Outputs"]
    values = {output["OutputKey"]: output["OutputValue"] for output in outputs}
    names = ("table_arn", "application_policy_arn", "operator_policy_arn")
    return {name: values[camel(name)] for name in names}


def _finish_table(dynamodb, table):
    """Applies the properties that moto's CloudFormation passes over, or leaves as text."""
    name = {"TableName": table["TableName"]}
    dynamodb.update_time_to_live(**name, TimeToLiveSpecification=table["TimeToLiveSpecification"])
    recovery = {k: v == "true" for k, v in table["PointInTimeRecoverySpecification"].items()}
    dynamodb.update_continuous_backups(**name, PointInTimeRecoverySpecification=recovery)
    protected = table["DeletionProtectionEnabled"] == "true"
    dynamodb.update_table(**name, DeletionProtectionEnabled=protected)


def _finish_bucket(s3, bucket, policy):
    name = {"Bucket": bucket["BucketName"]}
    block = bucket["PublicAccessBlockConfiguration"]
    s3.put_public_access_block(**name, PublicAccessBlockConfiguration=block)
    s3.put_bucket_policy(Bucket=policy["Bucket"], Policy=json.dumps(policy["PolicyDocument"]))
    rules = [
        {
            "ID": rule["Id"],
            "Status": rule["Status"],
            "Filter": {"And": {"Prefix": rule["Prefix"], "Tags": rule["TagFilters"]}},
            "Expiration": {"Days": int(rule["ExpirationInDays"])},
        }
        for rule in bucket.get("LifecycleConfiguration", {}).get("Rules", [])
    ]
    if rules:
        s3.put_bucket_lifecycle_configuration(**name, LifecycleConfiguration={"Rules": rules})


def _with_least_size(call, forward):
    """The provider adds this to each rule and waits to read it back, but moto does not keep it."""
    response, least = forward(), b"<ObjectSizeGreaterThan>0</ObjectSizeGreaterThan>"
    response.set_data(response.get_data().replace(b"<And>", b"<And>" + least))
    return response


def _as_request(planned):
    """A planned alarm, or a part of one, in the words of CloudWatch's API."""
    request = {camel(k): v for k, v in planned.items() if v not in (None, "", [], {})}
    if dimensions := request.get("Dimensions"):
        request["Dimensions"] = [{"Name": k, "Value": v} for k, v in dimensions.items()]
    if queries := request.pop("MetricQuery", None):
        request["Metrics"] = [*map(_as_request, queries)]
    for metric in map(_as_request, request.pop("Metric", [])):
        statistic = {name: metric.pop(name) for name in ("Stat", "Period")}
        request["MetricStat"] = statistic | {"Metric": metric}
    request.pop("Region", None)
    return {name.replace("Ok", "OK"): value for name, value in request.items()}


def terraform(world, options, folder: Path):
    """Needs `tofu` on the PATH, and the AWS provider in the folder that TOFU_PLUGINS names."""
    services = ("cloudwatch", "dynamodb", "iam", "kms", "s3", "s3control", "sts")
    provider = {
        "region": emulator.REGION,
        "access_key": "local",
        "secret_key": "local",
        "skip_credentials_validation": True,
        "skip_metadata_api_check": True,
        "skip_requesting_account_id": True,
        "s3_use_path_style": True,
        "max_retries": 1,
        "endpoints": dict.fromkeys(services, world.url),
    }

    def configure(options):
        root = {
            "provider": {"aws": provider},
            "module": {"saver": {"source": os.path.relpath(MODULE, folder), **options}},
            "output": {"all": {"value": "${module.saver}"}},
        }
        (folder / "main.tf.json").write_text(json.dumps(root))

    environment = os.environ | {"AWS_ENDPOINT_URL": world.url}

    def tofu(*arguments):
        command = ["tofu", arguments[0], "-no-color", *arguments[1:]]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    world.wire.inject(_with_least_size, "GetBucketLifecycleConfiguration", times=None)
    configure(options | {"alarm_topic_arn": ""})
    tofu("init", f"-plugin-dir={os.environ['TOFU_PLUGINS']}")
    tofu("apply", "-auto-approve")
    # moto does not speak the provider's protocol for CloudWatch, so alarms are made from the plan.
    configure(options)
    tofu("plan", "-refresh=false", "-out=plan")
    for change in json.loads(tofu("show", "-json", "plan"))["resource_changes"]:
        if change["type"] == "aws_cloudwatch_metric_alarm":
            world.client("cloudwatch").put_metric_alarm(**_as_request(change["change"]["after"]))
    world.wire.take()
    return json.loads(tofu("output", "-json"))["all"]["value"]
