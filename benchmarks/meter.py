"""Delays an emulator's requests, counts round trips, and bills by the package's rules."""

from __future__ import annotations

import io
import json
import math
import re
import threading
import time
from collections.abc import Iterable
from typing import Any

from moto.dynamodb.models import dynamodb_backends
from moto.s3.models import s3_backends
from werkzeug import Request, Response

from langgraph_dynamodb.local import billing, rows
from langgraph_dynamodb.local.billing import Json

from .report import Bill, Stored

_NARROWING = {"ProjectionExpression", "FilterExpression", "Select"}
_READS = rows.OPERATIONS.keys() - billing.WRITES | {"S3.GET"}


class Meter:
    """WSGI middleware. It finds tables and buckets by name, so names must be unique."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._lock = threading.Lock()  # what is billed during a request must be that request's
        self._delay, self._billing = 0.0, True
        self._tally, self._spans = billing.Tally(), list[tuple[float, float]]()
        self._replies: dict[tuple[str, str, bytes], Response] = {}
        self._is_rehearsing, self._unrehearsed = False, 0

    def configure(self, delay: float, billing: bool) -> None:
        """Each request waits `delay` seconds: a transaction twice that, and S3 five times."""
        self._delay, self._billing, self._replies = delay, billing, {}

    def rehearse(self) -> None:
        """Records the replies to reads, until `replay`. Billing must be off."""
        self._replies, self._is_rehearsing = {}, True

    def replay(self) -> None:
        """Each recorded reply answers the same read once, until a transaction is sent.

        Other writes keep the replies, since a run takes its lease while it reads.
        """
        self._is_rehearsing, self._unrehearsed = False, 0

    def unrehearsed(self) -> int:
        """How many reads have reached the emulator since `replay`."""
        return self._unrehearsed

    def take(self) -> Bill:
        """The bill since the last one."""
        with self._lock:
            bill, spans = self._tally.bill(), self._spans
            self._tally, self._spans = billing.Tally(), []
        trips = round_trips(spans)
        return Bill(bill.write_units, bill.read_units, bill.dollars, bill.requests, trips)

    def stored(self, name: str) -> Stored:
        """The bytes in the table and in the bucket of this name."""
        with self._lock:
            items = (row.to_json()["Attributes"] for row in _table(name).all_items())
            buckets = (account["aws"].buckets.get(name) for account in s3_backends.values())
            objects = (key for bucket in buckets if bucket for key in bucket.keys.values())
            table, bucket = sum(map(billing.item_size, items)), sum(key.size for key in objects)
        dollars = table * billing.TABLE_BYTE_MONTH + bucket * billing.BUCKET_BYTE_MONTH
        return Stored(table, bucket, dollars)

    def count(self, name: str, kind: str) -> int:
        """The rows of the table of this name whose sort key begins with `kind`."""
        with self._lock:
            return sum(row.range_key.value.startswith(kind) for row in _table(name).all_items())

    def __call__(self, environ: Json, start_response: Any) -> Iterable[bytes]:
        start, raw = time.monotonic(), Request(environ).get_data()
        name = billing.request_name(environ)
        slowness = 5 if name.startswith("S3.") else 2 if name.startswith("Transact") else 1
        time.sleep(self._delay * slowness)
        with self._lock:
            if self._billing and name in rows.OPERATIONS:
                reply, units = self._billed(environ, raw, name)
            else:
                reply, units = self._replayed(environ, raw, name), 0.0
            self._tally.add(name, units)
            self._spans.append((start, time.monotonic()))
        return reply(environ, start_response)

    def _forward(self, environ: Json, raw: bytes) -> Response:
        request = {**environ, "wsgi.input": io.BytesIO(raw), "CONTENT_LENGTH": str(len(raw))}
        return Response.from_app(self._app, request, buffered=True)

    def _billed(self, environ: Json, raw: bytes, name: str) -> tuple[Response, float]:
        self._app.clear_bill()
        reply, bill = self._forward(environ, raw), self._app.bill()
        return reply, bill.write_units + bill.read_units

    def _replayed(self, environ: Json, raw: bytes, name: str) -> Response:
        key = name, environ["RAW_URI"], raw
        if name == "TransactWriteItems":
            self._replies.clear()
        if name not in _READS:
            return self._forward(environ, raw)
        if self._is_rehearsing:
            self._replies[key] = self._forward(environ, raw)
            return self._replies[key]
        self._unrehearsed += key not in self._replies
        return self._replies.pop(key, None) or self._forward(environ, raw)


class MiniStackMeter(Meter):
    """Bills an emulator that cannot be looked into, by asking it for the rows."""

    client: Any  # reaches the emulator without passing the meter

    def row(self, table: str, key: Json) -> Json:
        key = {name: key[name] for name in ("PK", "SK")}
        return self.client.get_item(TableName=table, Key=key).get("Item", {})

    def indexes(self, table: str) -> list[billing.Index]:
        return []

    def _billed(self, environ: Json, raw: bytes, name: str) -> tuple[Response, float]:
        charge = billing.Charge(name, request := json.loads(raw), self)
        reply = page = self._forward(environ, raw)
        if name in ("Query", "Scan") and _NARROWING & request.keys():
            page = self._forward(environ, json.dumps(_widened(request)).encode())
        answer = json.loads(page.data)
        return reply, sum(charge.units(answer, answer.get("Items", [])).values())


def round_trips(spans: Iterable[tuple[float, float]]) -> int:
    """The longest sequence of requests, given by start and end, of which no two overlap."""
    count, busy_until = 0, -math.inf
    for start, end in sorted(spans, key=lambda span: span[1]):
        if start >= busy_until:
            count, busy_until = count + 1, end
    return count


def _table(name: str) -> Any:
    tables = (account["us-east-1"].tables for account in dynamodb_backends.values())
    return next(found[name] for found in tables if name in found)


def _widened(request: Json) -> Json:
    """The same page without its filter and its projection, which do not lower the bill."""
    whole = {name: value for name, value in request.items() if name not in _NARROWING}
    used = re.findall(r"[#:]\w+", whole.get("KeyConditionExpression", ""))
    for part in ("ExpressionAttributeNames", "ExpressionAttributeValues"):
        if kept := {name: value for name, value in whole.pop(part, {}).items() if name in used}:
            whole[part] = kept
    return whole
