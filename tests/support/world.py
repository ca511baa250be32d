"""One test's table and bucket, with the means to make savers on them and to look behind them."""

import itertools
import os
import secrets
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from urllib.parse import urlsplit

import boto3
import pytest
from botocore.config import Config

from langgraph_dynamodb import DynamoDBCache, DynamoDBSaver, DynamoDBStore, S3Offload, StorageError
from langgraph_dynamodb.local import emulator
from langgraph_dynamodb.local.server import serving
from tests.support import ministack
from tests.support.wire import HARNESS, Wire

# An emulator, "aws" for the account of the environment's credentials, or the URL of an endpoint.
TEST_ON = os.environ.get("TEST_ON") or "moto"
ELSEWHERE = TEST_ON not in ("moto", "ministack")
# A table and a bucket of this name, which `tests.live` made. Each test uses them, and empties them.
SHARED = os.environ.get("TEST_IN") if ELSEWHERE else None

_wires_to_moto = {}  # by host and port


@cache
def session(transport="boto3"):
    credentials = {} if ELSEWHERE else emulator.CREDENTIALS
    if transport == "aioboto3":
        return pytest.importorskip("aioboto3").Session(**credentials)
    shared = boto3.Session(**credentials)
    shared.events.register_last("before-send", _answer_directly)
    if SHARED:
        shared.events.register("before-parameter-build", _stay_in_shared)
    return shared


def _stay_in_shared(params, **_):
    """The account may have tables and buckets that matter, under any name that a test uses."""
    actions = [
        params,
        *(one for entry in params.get("TransactItems", ()) for one in entry.values()),
    ]
    names = {one[key] for one in actions for key in ("TableName", "Bucket") if key in one}
    assert names.union(params.get("RequestItems", ())) <= {SHARED}


def _answer_directly(request, **_):
    wire = _wires_to_moto.get(urlsplit(request.url).netloc)
    return wire and wire.answer_directly(request)


class World:
    def __init__(self, stack, url, wire, transport):
        self.url, self.transport, self._wire, self._stack = url, transport, wire, stack
        self.table = SHARED or f"test-{secrets.token_hex(8)}"
        self._ready = set()

    def __setattr__(self, name, value):
        if SHARED and name in ("table", "bucket") and value != SHARED:
            pytest.skip(f"needs a {name} of its own")
        super().__setattr__(name, value)

    @property
    def wire(self):
        if self._wire is None:
            pytest.skip("needs an emulator")
        return self._wire

    def client(self, service):
        """A client whose requests the wire neither records nor breaks."""
        config = Config(user_agent_extra=HARNESS)
        return session().client(service, endpoint_url=self.url, config=config)

    @cached_property
    def dynamodb(self):
        return self.client("dynamodb")

    @cached_property
    def s3(self):
        return self.client("s3")

    @cached_property
    def bucket(self):
        return SHARED or self.new_bucket()

    def new_bucket(self):
        if SHARED:
            pytest.skip("needs a bucket of its own")
        name, region = f"test-{secrets.token_hex(8)}", self.s3.meta.region_name
        where = {"CreateBucketConfiguration": {"LocationConstraint": region}}
        self.s3.create_bucket(Bucket=name, **({} if region == "us-east-1" else where))
        if ELSEWHERE:
            self._stack.callback(self.delete_bucket, name)
        return name

    def delete_bucket(self, name):
        for entry in self.objects(name):
            self.s3.delete_object(Bucket=name, Key=entry["Key"])
        self.s3.delete_bucket(Bucket=name)

    def empty(self):
        keys = [{name: row[name] for name in ("PK", "SK")} for row in self.rows()]
        self._write_rows([{"DeleteRequest": {"Key": key}} for key in keys])
        for entry in self.objects():
            self.s3.delete_object(Bucket=self.bucket, Key=entry["Key"])

    def offload(self, bucket=None, **options):
        return S3Offload(bucket or self.bucket, endpoint_url=self.url, **options)

    def saver(self, table=None, *, s3=None, setup=True, **options):
        """A saver with nothing cached, as another process would have.

        `s3` may be an `S3Offload`, True, or a threshold in bytes.
        """
        return self._open(DynamoDBSaver, table, s3, setup, options)

    def store(self, table=None, *, s3=None, setup=True, **options):
        """A store, on the savers' table unless another is named."""
        return self._open(DynamoDBStore, table, s3, setup, options)

    def cache(self, table=None, *, s3=None, setup=True, **options):
        """A cache, likewise."""
        return self._open(DynamoDBCache, table, s3, setup, options)

    def _open(self, kind, table, s3, setup, options):
        if isinstance(s3, int):
            s3 = self.offload(**({} if s3 is True else {"threshold_bytes": s3}))
        defaults = {"session": session(self.transport), "boto_config": emulator.CONFIG}
        table = table or self.table
        if SHARED and (table != SHARED or options.get("index_name") or options.get("vector_index")):
            pytest.skip("needs a table of its own, or an index that never lags")
        saver = kind(table, s3=s3, **{"endpoint_url": self.url} | defaults | options)
        self._stack.enter_context(saver)
        needs = (table, s3, options.get("index_name"), options.get("ttl_seconds"))
        needs += (options.get("vector_index"), (options.get("ttl") or {}).get("default_ttl"))
        needs += (kind is DynamoDBCache,)  # it has a lifecycle rule of its own
        if setup and needs not in self._ready:
            calls = self._wire and self._wire.take()
            saver.setup()
            if ELSEWHERE and not SHARED and all(table != ready[0] for ready in self._ready):
                self._stack.callback(self.dynamodb.delete_table, TableName=table)
            self._ready.add(needs)
            if self._wire:
                self._wire.calls = calls
        return saver

    def lose_table(self):
        """A backup knows a table by its creation time, which MiniStack gives in seconds."""
        self.dynamodb.delete_table(TableName=self.table)
        time.sleep(1)

    def rows(self, kind="", table=None):
        pages = self.dynamodb.get_paginator("scan").paginate(
            TableName=table or self.table, ConsistentRead=True
        )
        rows = [row for page in pages for row in page["Items"] if row["SK"]["S"].startswith(kind)]
        return sorted(rows, key=lambda row: (row["PK"]["S"], row["SK"]["S"]))

    def put_row(self, row):
        self.dynamodb.put_item(TableName=self.table, Item=row)

    def _write_rows(self, changes):
        for start in range(0, len(changes), 25):
            left = {self.table: changes[start : start + 25]}
            while left:
                left = self.dynamodb.batch_write_item(RequestItems=left).get("UnprocessedItems")

    def delete_row(self, row):
        self.dynamodb.delete_item(TableName=self.table, Key={"PK": row["PK"], "SK": row["SK"]})

    def objects(self, bucket=None):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=bucket or self.bucket)
        return [entry for page in pages for entry in page.get("Contents", [])]

    def read_object(self, key):
        return self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def stored_bytes(self):
        def size(value):
            (content,) = value.values()
            return len(content)

        in_table = sum(len(name) + size(v) for row in self.rows() for name, v in row.items())
        return in_table + sum(entry["Size"] for entry in self.objects())

    def holds(self, needle):
        """Whether these bytes lie anywhere in the table or the bucket, as they are."""
        values = [v.get("B") or str(v).encode() for row in self.rows() for v in row.values()]
        values += [self.read_object(entry["Key"]) for entry in self.objects()]
        return any(needle in value for value in values)

    @contextmanager
    def stale_index(self):
        """Until the block ends, the index answers from the rows that were there when it began."""
        self.wire.limits.indexed_rows = [row for row in self.rows() if "IPK" in row]
        try:
            yield
        finally:
            self.wire.limits.indexed_rows = None

    def freeze(self):
        """Returns a function that puts the table and the bucket back as they are now."""
        rows = self.rows()
        etags = {entry["Key"]: entry["ETag"] for entry in self.objects()}
        objects = {key: self.read_object(key) for key in etags}

        def thaw():
            current, keys = self.rows(), [(row["PK"], row["SK"]) for row in rows]
            added = [
                {k: r[k] for k in ("PK", "SK")} for r in current if (r["PK"], r["SK"]) not in keys
            ]
            changes = [{"DeleteRequest": {"Key": key}} for key in added]
            changes += [{"PutRequest": {"Item": row}} for row in rows if row not in current]
            self._write_rows(changes)
            present = {entry["Key"]: entry["ETag"] for entry in self.objects()}
            for key in present.keys() - objects.keys():
                self.s3.delete_object(Bucket=self.bucket, Key=key)
            for key, _ in etags.items() - present.items():
                self.s3.put_object(Bucket=self.bucket, Key=key, Body=objects[key])

        return thaw

    def killed_at_each_write(self, operation):
        """Runs `operation` from the present state again and again, and yields after killing it at
        its first request that changes something, at its second, and so on. A kill at a read
        leaves what one of those does."""
        thaw = self.freeze()
        for count in itertools.count():
            with self.wire.dead_after_writes(count) as refused, suppress(StorageError):
                operation()
            if not refused:
                assert count > 1
                return
            yield
            thaw()

    def sweep_rows(self):
        """Does what DynamoDB's TTL does, at the earliest moment that it may."""
        pages = self.dynamodb.get_paginator("scan").paginate(
            TableName=self.table,
            ConsistentRead=True,
            ProjectionExpression="PK, SK",
            FilterExpression="#ttl <= :now",
            ExpressionAttributeNames={"#ttl": "ttl"},
            ExpressionAttributeValues={":now": {"N": str(int(time.time()))}},
        )
        self._write_rows([{"DeleteRequest": {"Key": key}} for key in pages.search("Items")])


@contextmanager
def new_world(transport="boto3"):
    with ExitStack() as stack:
        if ELSEWHERE:
            world = World(stack, None if TEST_ON == "aws" else TEST_ON, None, transport)
            if SHARED:
                stack.callback(world.empty)
            yield world
            return
        wire = Wire()
        if TEST_ON == "ministack":
            url = stack.enter_context(serving(wire.around(ministack.new_account())))
        else:
            url = stack.enter_context(emulator.running(wire.around)).url
            _wires_to_moto[urlsplit(url).netloc] = wire
            stack.callback(_wires_to_moto.pop, urlsplit(url).netloc)
        yield World(stack, url, wire, transport)
