"""AWS's rules for rounding and pricing requests, which the emulator and the benchmarks share.

Rows are in the form that DynamoDB's API gives them. A row that does not exist is an empty one.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

Json = dict[str, Any]

# On-demand list prices in us-east-1, in dollars. S3 charges nothing for a deletion.
WRITE_UNIT, READ_UNIT = 0.625e-6, 0.125e-6
S3_REQUEST = {"S3.PUT": 5e-6, "S3.LIST": 5e-6, "S3.GET": 0.4e-6, "S3.HEAD": 0.4e-6}
TABLE_BYTE_MONTH, BUCKET_BYTE_MONTH = 0.25 / 2**30, 0.023 / 2**30

WRITES = {"PutItem", "UpdateItem", "DeleteItem", "BatchWriteItem", "TransactWriteItems"}


@dataclass(frozen=True)
class Bill:
    """What AWS would charge for some requests. Subtract an earlier bill to price what came since.

    `requests` counts them by name, such as `"Query"` or `"S3.PUT"`.
    """

    write_units: float = 0
    read_units: float = 0
    requests: Counter[str] = field(default_factory=Counter)

    @property
    def dollars(self) -> float:
        """At us-east-1's on-demand prices, with S3's requests and without storage."""
        objects = sum(price * self.requests[name] for name, price in S3_REQUEST.items())
        return self.write_units * WRITE_UNIT + self.read_units * READ_UNIT + objects

    def __sub__(self, earlier: Bill) -> Bill:
        return Bill(
            self.write_units - earlier.write_units,
            self.read_units - earlier.read_units,
            self.requests - earlier.requests,
        )

    def __repr__(self) -> str:
        units = f"write_units={self.write_units:.10g}, read_units={self.read_units:.10g}"
        return f"Bill({units}, dollars={self.dollars:.8f})"


class Tally:
    """Adds up requests as they are served."""

    def __init__(self) -> None:
        self._write_units = self._read_units = 0.0
        self._requests: Counter[str] = Counter()

    def add(self, name: str, units: float = 0) -> None:
        self._requests[name] += 1
        if name in WRITES:
            self._write_units += units
        else:
            self._read_units += units

    def bill(self) -> Bill:
        return Bill(self._write_units, self._read_units, self._requests.copy())


@dataclass(frozen=True)
class Index:
    keys: list[str]
    others: list[str] | None  # what an entry holds beside its keys; None for the whole row

    def entry(self, row: Json) -> Json:
        if not all(key in row for key in self.keys):
            return {}
        names = row if self.others is None else [*self.keys, *self.others]
        return {name: row[name] for name in names if name in row}


class Tables(Protocol):
    def row(self, table: str, key: Json) -> Json:
        """As it is stored now. `key` may be a whole row."""

    def indexes(self, table: str) -> list[Index]:
        """Its global secondary indexes."""


class Charge:
    """The capacity units of one request for rows. Make it before the request is carried out."""

    def __init__(self, operation: str, request: Json, tables: Tables) -> None:
        self._operation, self._request, self._tables = operation, request, tables
        places = rows_written(request) if operation in WRITES else ()
        self._written = [(table, key, tables.row(table, key)) for table, key in places]

    def units(self, reply: Json, examined: Iterable[Json]) -> dict[str, float]:
        """By table. A write whose condition failed is billed too, with an empty `reply`.

        `examined` is the page of a query or a scan, before its filter and its projection.
        """
        units: dict[str, float] = defaultdict(float)
        factor = 2 if self._operation.startswith("Transact") else 1
        for table, key, old in self._written:
            new = self._tables.row(table, key)
            units[table] += factor * _write_units(old, new)
            units[table] += sum(_index_units(one, old, new) for one in self._tables.indexes(table))
        for table, key, options in _fetched(self._operation, self._request):
            if key not in reply.get("UnprocessedKeys", {}).get(table, {}).get("Keys", ()):
                units[table] += factor * _read_units([self._tables.row(table, key)], options)
        if self._operation in ("Query", "Scan"):
            units[self._request["TableName"]] += _read_units(examined, self._request)
        return units


def request_name(environ: Json) -> str:
    """DynamoDB's name for the operation in a WSGI request, or `"S3."` and its kind."""
    if target := environ.get("HTTP_X_AMZ_TARGET"):
        return str(target.rpartition(".")[2])
    is_listing = "list-type" in environ.get("QUERY_STRING", "")
    return "S3.LIST" if is_listing else f"S3.{environ['REQUEST_METHOD']}"


def item_size(item: Json) -> int:
    """A binary value may be bytes or base64."""
    return sum(len(name.encode()) + _value_size(value) for name, value in item.items())


def _value_size(value: Json) -> int:
    ((kind, content),) = value.items()
    match kind:
        case "S":
            return len(content.encode())
        case "B":
            return len(content) if isinstance(content, bytes) else len(content.rstrip("=")) * 3 // 4
        case "N":
            return (len(str(content)) + 1) // 2 + 1
        case "M":
            return 3 + len(content) + item_size(content)
        case "L":
            return 3 + sum(1 + _value_size(member) for member in content)
        case "SS" | "BS" | "NS":
            return sum(_value_size({kind[0]: member}) for member in content)
    return 1


def _write_units(*versions: Json) -> int:
    """A unit for each started KB of the largest version, even if nothing changed."""
    return max(1, math.ceil(max(map(item_size, versions)) / 1024))


def _index_units(index: Index, old: Json, new: Json) -> int:
    """An entry is billed when it comes, goes or changes. One that moves is two writes."""
    was, now = index.entry(old), index.entry(new)
    if was == now:
        return 0
    if all(was.get(key) == now.get(key) for key in index.keys):
        return _write_units(was, now)
    return sum(_write_units(entry) for entry in (was, now) if entry)


def _read_units(items: Iterable[Json], options: Json) -> float:
    """A unit for each started 4 KB of the sum, or half of one if the read may be stale."""
    blocks = max(1, math.ceil(sum(map(item_size, items)) / 4096))
    return blocks if options.get("ConsistentRead") else blocks / 2


def rows_written(request: Json) -> Iterator[tuple[str, Json]]:
    """Each row that a write changes or checks: its table, with its key or the whole row."""
    actions = [action for entry in request.get("TransactItems", ()) for action in entry.values()]
    for name, entries in request.get("RequestItems", {}).items():
        actions += [one | {"TableName": name} for entry in entries for one in entry.values()]
    for action in actions or [request]:
        yield action.get("TableName", ""), action.get("Item") or action.get("Key", {})


def _fetched(operation: str, request: Json) -> list[tuple[str, Json, Json]]:
    """The table, the key and the options of each row that is read by its key."""
    match operation:
        case "GetItem":
            return [(request["TableName"], request["Key"], request)]
        case "BatchGetItem":
            parts = request["RequestItems"].items()
            return [(table, key, part) for table, part in parts for key in part["Keys"]]
        case "TransactGetItems":
            gets = (entry["Get"] for entry in request["TransactItems"])
            return [(get["TableName"], get["Key"], {"ConsistentRead": True}) for get in gets]
    return []
