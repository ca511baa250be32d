"""Has moto carry out DynamoDB's operations on rows, without the layers that it has around them.

moto routes, parses and serializes each request by the API's model, which takes most of its time.
These operations are plain JSON apart from their binary values, so they can skip all that. What
a request does, and whether it is valid, is still decided by moto.
"""

from __future__ import annotations

import base64
import copy
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

from moto.core.exceptions import JsonRESTError
from moto.dynamodb.exceptions import (
    ConditionalCheckFailed,
    ResourceNotFoundException,
    TransactionCanceledException,
)
from moto.dynamodb.models.dynamo_type import DynamoType, Item
from moto.dynamodb.models.utilities import dynamo_json_dump
from moto.dynamodb.responses import DynamoHandler
from werkzeug import Response

from .billing import Charge, Index, Json

OPERATIONS = {
    "BatchGetItem": DynamoHandler.batch_get_item,
    "BatchWriteItem": DynamoHandler.batch_write_item,
    "DeleteItem": DynamoHandler.delete_item,
    "GetItem": DynamoHandler.get_item,
    "PutItem": DynamoHandler.put_item,
    "Query": DynamoHandler.query,
    "Scan": DynamoHandler.scan,
    "TransactGetItems": DynamoHandler.transact_get_items,
    "TransactWriteItems": DynamoHandler.transact_write_items,
    "UpdateItem": DynamoHandler.update_item,
}


def carry_out(operation: str, body: bytes, account: str, region: str) -> tuple[Response, float]:
    """The reply to one of `OPERATIONS`, and the capacity units that DynamoDB would bill for it.

    Only one thread may be inside moto at a time.
    """
    handler = DynamoHandler()
    handler.current_account, handler.region = account, region
    handler.body = handler.params = request = json.loads(body, object_hook=_decode_binary)
    backend = handler.dynamodb_backend
    guard = {"Query": _one_partition, "TransactWriteItems": _undone_on_failure}.get(operation)
    charge = Charge(operation, request, _Tables(backend))
    # moto keeps every row that it ever made or copied in this list, for its dashboard.
    tracked: list[Item] = Item.instances_tracked  # type: ignore[attr-defined]
    count = len(tracked)
    try:
        with (
            guard(backend, request) if guard else nullcontext(),
            _examining(backend, operation, request) as examined,
        ):
            result: Any = OPERATIONS[operation](handler).result
    except JsonRESTError as error:
        is_billed = isinstance(error, ConditionalCheckFailed | TransactionCanceledException)
        units = charge.units({}, []) if is_billed else {}
        return reply(error.get_body(), error.code), sum(units.values())
    finally:
        del tracked[count:]
    units = charge.units(result, examined)
    result.pop("ConsumedCapacity", None)  # moto's own figures ignore size
    if request.get("ReturnConsumedCapacity", "NONE") != "NONE":
        consumed = [{"TableName": name, "CapacityUnits": units[name]} for name in units]
        result["ConsumedCapacity"] = consumed[0] if "TableName" in request else consumed
    return reply(dynamo_json_dump(result)), sum(units.values())


def reply(text: str, status: int = 200) -> Response:
    return Response(text, status, content_type="application/x-amz-json-1.0")


def _decode_binary(value: Json) -> Json:
    if isinstance(value.get("B"), str):
        return {"B": base64.b64decode(value["B"])}
    if isinstance(value.get("BS"), list):
        return {"BS": [base64.b64decode(member) for member in value["BS"]]}
    return value


class _Tables:
    """What billing needs to know of moto's tables."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def row(self, table: str, key: Json) -> Json:
        try:
            found = self._backend.get_table(table)
            parts = [DynamoType(key[name]) for name in found.table_key_attrs]
            row = found.items.get(parts[0])
            row = row.get(parts[1]) if row and parts[1:] else row
        except (ResourceNotFoundException, LookupError, TypeError, ValueError, ArithmeticError):
            return {}  # moto is about to refuse this request, in its own words
        return _attributes(row) if row else {}

    def indexes(self, table: str) -> list[Index]:
        return [
            Index(
                index.schema_key_attrs,
                None
                if index.projection["ProjectionType"] == "ALL"
                else [*index.table_key_attrs, *index.projection.get("NonKeyAttributes", ())],
            )
            for index in self._backend.get_table(table).global_indexes
        ]


def _attributes(row: Item) -> Json:
    attributes: Json = row.to_json()["Attributes"]
    return attributes


@contextmanager
def _examining(backend: Any, operation: str, request: Json) -> Iterator[list[Json]]:
    """Collects the page of a query or a scan, as moto passes each row of it to the filter.

    moto has a filter that accepts everything if the request gives none.
    """
    examined: list[Json] = []
    if operation not in ("Query", "Scan"):
        yield examined
        return
    table, method = backend.get_table(request["TableName"]), operation.lower()
    read = getattr(table, method)

    def watched(condition: Any) -> Any:
        def accepts(row: Item) -> Any:
            examined.append(_attributes(row))
            return condition.expr(row)

        return SimpleNamespace(expr=accepts)

    def watching(*arguments: Any, **options: Any) -> Any:
        return read(*(watched(a) if hasattr(a, "expr") else a for a in arguments), **options)

    setattr(table, method, watching)
    try:
        yield examined
    finally:
        delattr(table, method)


@contextmanager
def _one_partition(backend: Any, query: Json) -> Iterator[None]:
    """Shows moto only the rows that the query's values could name, since it sorts all it sees."""
    table = backend.get_table(query["TableName"])
    if "IndexName" in query or "KeyConditions" in query or table.table_key_attrs != ["PK", "SK"]:
        yield
        return
    given = query.get("ExpressionAttributeValues", {})
    whole, named = table.items, [DynamoType(value) for value in given.values() if "S" in value]
    bounds = re.search(r"BETWEEN (:\w+) AND (:\w+)", query.get("KeyConditionExpression", ""))
    low, high = (given[name]["S"] for name in bounds.groups()) if bounds else ("", None)
    table.items = {key: _between(whole[key], low, high) for key in named if key in whole}
    try:
        yield
    finally:
        table.items = whole


def _between(rows: dict[Any, Any], low: str, high: str | None) -> dict[Any, Any]:
    if high is None:
        return rows
    inside = sorted((key.value, row) for key, row in rows.items() if low <= key.value <= high)
    return {row.range_key: row for _, row in inside}


@contextmanager
def _undone_on_failure(backend: Any, transaction: Json) -> Iterator[None]:
    """Keeps a copy of a transaction's rows. moto would copy the whole table for each action."""
    before, tables = [], []
    for action in (action for entry in transaction["TransactItems"] for action in entry.values()):
        table, row = backend.get_table(action["TableName"]), action.get("Item") or action["Key"]
        if row.keys() >= set(table.table_key_attrs):
            *partition, key = (DynamoType(row[name]) for name in table.table_key_attrs)
            rows = table.items[partition[0]] if partition else table.items
            before.append((rows, key, copy.deepcopy(rows.get(key))))
        tables.append(table)
    for table in tables:
        table.__deepcopy__ = lambda memo, table=table: table
    try:
        yield
    except Exception:
        for rows, key, row in before:
            if row is None:
                rows.pop(key, None)
            else:
                rows[key] = row
        raise
    finally:
        for table in tables:
            vars(table).pop("__deepcopy__", None)
