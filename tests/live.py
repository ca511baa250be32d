"""Runs a short benchmark and the live subset of the tests, in a table and a bucket of its own.

    python -m tests.live aws    in the account and region of your AWS credentials
    python -m tests.live URL    at an endpoint that serves DynamoDB and S3

Both are removed at the end. Arguments after `--` go to pytest.
"""

import argparse
import os
import secrets
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from benchmarks.live import measure
from langgraph_dynamodb import DynamoDBSaver, DynamoDBSaverError, S3Offload

SUBSET = (
    "tests/test_conformance.py",
    "tests/checkpoints",
    "tests/content/test_shared_values.py",
    "tests/lifecycle",
    "tests/operation",
    "tests/thread",
    "tests/store/test_store_graphs.py",
    "tests/store/test_store_items.py",
    "tests/store/search/test_store_search.py",
)


def main(arguments):
    cut = [*arguments, "--"].index("--")
    own, rest = arguments[:cut], arguments[cut + 1 :]
    parser = argparse.ArgumentParser(
        prog="python -m tests.live",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("on", metavar="aws|URL")
    parser.add_argument("--turns", type=int, default=30, help="of the benchmark's conversation")
    parser.add_argument("--yes", action="store_true", help="do not ask first")
    options = parser.parse_args(own)
    if options.on != "aws" and not options.on.startswith(("http://", "https://")):
        parser.error("Name `aws`, or an endpoint's URL.")
    if options.turns < 1:
        parser.error("--turns must be 1 or more.")
    try:
        return run(options, rest)
    except (BotoCoreError, ClientError, DynamoDBSaverError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def run(options, pytest_arguments):
    url, name = None if options.on == "aws" else options.on, new_name()
    session = boto3.Session(region_name=os.environ.get("AWS_REGION"))
    dynamodb, s3 = (session.client(one, endpoint_url=url) for one in ("dynamodb", "s3"))
    where = f"{dynamodb.meta.endpoint_url}, with the profile {session.profile_name}"
    print(f"This makes a table and a bucket named {name} at {where}.", flush=True)
    if not (options.yes or (sys.stdin.isatty() and input("AWS bills them. Go on? [y/N] ") == "y")):
        print("Nothing was made. Answer y, or pass --yes.", file=sys.stderr)
        return 2

    with ExitStack() as stack:
        handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, handler)
        # Each removal is set up first, since a request may take effect and still seem to fail.
        stack.callback(remove_bucket, s3, name)
        region = dynamodb.meta.region_name
        place = {"CreateBucketConfiguration": {"LocationConstraint": region}}
        s3.create_bucket(Bucket=name, **({} if region == "us-east-1" else place))
        stack.callback(remove_table, dynamodb, name)
        offload = S3Offload(name, endpoint_url=url)
        settings = {"session": session, "endpoint_url": url, "s3": offload}
        with DynamoDBSaver(name, index_name="recent", **settings) as saver:
            saver.setup()
        measure(name, settings, options.turns)
        empty(dynamodb, s3, name)
        command = [sys.executable, "-m", "pytest", "-q", "-k", "not aioboto3"]
        environment = {"TEST_ON": options.on, "TEST_IN": name, "AWS_DEFAULT_REGION": region}
        return subprocess.call(
            [*command, *(pytest_arguments or SUBSET)],
            cwd=Path(__file__).parents[1],
            env=os.environ | environment,
        )


def new_name():
    return f"langgraph-dynamodb-live-{secrets.token_hex(8)}"


def empty(dynamodb, s3, name):
    pages = dynamodb.get_paginator("scan").paginate(
        TableName=name, ProjectionExpression="PK, SK", ConsistentRead=True
    )
    for key in pages.search("Items"):
        dynamodb.delete_item(TableName=name, Key=key)
    empty_bucket(s3, name)


def empty_bucket(s3, name):
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket=name):
        for entry in page.get("Contents", []):
            s3.delete_object(Bucket=name, Key=entry["Key"])


def remove_bucket(s3, name):
    with suppress(s3.exceptions.NoSuchBucket):
        empty_bucket(s3, name)
        s3.delete_bucket(Bucket=name)
        print(f"Removed the bucket {name}.")


def remove_table(dynamodb, name):
    with suppress(dynamodb.exceptions.ResourceNotFoundException):
        if dynamodb.describe_table(TableName=name)["Table"]["TableStatus"] != "ACTIVE":
            # DynamoDB refuses to delete a table that it is still creating.
            dynamodb.get_waiter("table_exists").wait(TableName=name)
        dynamodb.delete_table(TableName=name)
        print(f"Removed the table {name}.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
