"""Reads every item of another store, through its blocking methods.

`BaseStore` can only be paged by offset, and promises no order. Postgres, for one, orders a batch's
items differently from page to page. A page that repeats an item shows that another was passed
over, so all are then read in one call.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from functools import partial
from itertools import count
from typing import Any, Literal, TypeVar, cast

from boto3.dynamodb.types import Binary, TypeDeserializer
from langgraph.store.base import BaseStore, Item, SearchOp
from langgraph.store.base.batch import AsyncBatchedBaseStore

from ...errors import InvalidInputError, brief
from ...format.store.keys import Namespace, Subtree
from ...format.store.values import Fields
from ...operation.context import Context
from ...runner import Runner
from ...runtime import clock
from ...runtime.concurrency import batches
from ..read import Found, each_readable, in_key_order
from ..times import Version

T = TypeVar("T")

PAGE = 1000
_MOST_FAILURES_IN_A_ROW = 20


@dataclass(frozen=True)
class Entry:
    """An item of the other store, with all that this store can learn about it."""

    namespace: Namespace  # by which the other store finds it
    key: str
    value: dict[str, Any]
    times: tuple[int, int]  # created and updated, in microseconds
    put_at: int  # the latest time at which it is known to have been put
    ttl: float | Literal["unknown"] | None = "unknown"  # in minutes
    expires: int | None = None  # in milliseconds
    fields: Fields = None
    is_guessed: bool = False  # the other store does not say where one label ends

    @classmethod
    def of(cls, item: Item) -> Entry:
        created, updated = Version.of(item)
        times = min(created, updated), updated
        return cls(tuple(item.namespace), item.key, item.value, times, updated)


def runner_of(other: BaseStore) -> Runner | None:
    """None unless the other store is one of ours."""
    return runner if isinstance(runner := getattr(other, "_run", None), Runner) else None


def source_items(other: object, prefix: Namespace, *, blocks: bool) -> Iterator[Entry | str]:
    """Gives a sentence in the place of an item that cannot be read.

    Reads nothing until it is iterated. `blocks` says that the calling thread will wait.
    """
    if not isinstance(other, BaseStore):
        raise InvalidInputError(f"must be a BaseStore, not {type(other).__name__}.", option="other")
    if blocks and isinstance(other, AsyncBatchedBaseStore):
        with suppress(RuntimeError):  # no event loop is running here
            asyncio.get_running_loop()
            raise InvalidInputError(
                "needs the event loop that this call would block.",
                option="other",
                remedy="Await amigrate_from instead.",
            )
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(other).__mro__}
    if ("langgraph_checkpoint_aws", "DynamoDBStore") in kinds:
        return _aws_items(other, prefix)
    if runner := runner_of(other):
        return (entry for some in runner.iterate(store_export, prefix) for entry in some)
    return _items(other, prefix)


async def store_export(context: Context, prefix: Namespace) -> AsyncIterator[list[Entry | str]]:
    """Runs in a store of ours that is the source."""

    def entry(found: Found) -> Entry:
        row, (value, fields) = found.row, found.content
        times, put_at = (row.created, row.updated), max(row.updated, row.revived or 0)
        ttl = row.lifetime and row.lifetime / 60_000
        return Entry(
            row.place.namespace, row.place.id, value, times, put_at, ttl, row.expires, fields
        )

    subtree = Subtree(context.settings.key_prefix, prefix)
    async for items in batches(in_key_order(context, subtree, PAGE), PAGE):
        async for some in each_readable(context, items):
            yield [entry(one) if isinstance(one, Found) else str(one) for one in some]


def _items(store: BaseStore, prefix: Namespace) -> Iterator[Entry | str]:
    for namespace in _every_page(partial(store.list_namespaces, prefix=prefix or None), tuple):
        if namespace[: len(prefix)] != prefix:
            continue
        seen = set()
        for item in _namespace_items(store, namespace):
            if isinstance(item, str):
                yield item
            elif item.namespace == namespace and item.key not in seen:
                seen.add(item.key)
                yield Entry.of(item)


def _namespace_items(store: BaseStore, namespace: Namespace) -> Iterator[Item | str]:
    """One unreadable item fails its whole page, so the items are then asked for one by one."""
    search = partial(_search, store, namespace)
    with suppress(Exception):  # each store has errors of its own
        yield from _every_page(search, lambda item: (item.namespace, item.key))
        return
    failures = 0
    for offset in count():
        try:
            page, failures = search(limit=1, offset=offset), 0
        except Exception as error:
            what = f"under {namespace!r:.80} cannot be read: {error!r:.200}"
            if (failures := failures + 1) == _MOST_FAILURES_IN_A_ROW:
                yield f"The other items {what}"
                return
            yield f"Item number {offset + 1:,} {what}"
            continue
        if not page:
            return
        yield from page


def _search(store: BaseStore, namespace: Namespace, limit: int, offset: int) -> list[Item]:
    """Through `batch`, because `search` refuses some namespaces that a store can hold."""
    wanted = SearchOp(namespace, limit=limit, offset=offset, refresh_ttl=False)
    return cast("list[Item]", store.batch([wanted])[0])


def _every_page(read: Callable[..., Sequence[T]], identity: Callable[[T], Hashable]) -> Iterator[T]:
    seen: set[Hashable] = set()
    while page := read(limit=PAGE, offset=len(seen)):
        if not seen.isdisjoint(names := {*map(identity, page)}) or len(names) < len(page):
            limit = 2 * (len(seen) + PAGE)
            while len(page := read(limit=limit, offset=0)) == limit:
                limit *= 2
            yield from (one for one in page if identity(one) not in seen)
            return
        seen |= names
        yield from page


def _aws_items(store: Any, prefix: Namespace) -> Iterator[Entry | str]:
    """AWS's store returns only the first megabyte of a namespace, so its table is scanned."""
    pages = store.client.get_paginator("scan").paginate(
        TableName=store.table_name, ConsistentRead=True
    )
    start = "".join(f"{label}:" for label in prefix)
    for stored in pages.search("Items[?value && created_at && updated_at]"):
        row = _plain(TypeDeserializer().deserialize({"M": stored}))
        if not f"{row['PK']}:".startswith(start):
            continue
        try:
            if row.get("expires_at", float("inf")) > clock.now():
                yield _aws_entry(row)
        except (TypeError, ValueError) as error:
            yield f"Item {brief(row['SK'])} of {brief(row['PK'])} cannot be read: {error!r:.200}"


def _aws_entry(row: dict[str, Any]) -> Entry:
    """It joins labels with a colon, which a label may hold too."""
    item = Item(
        namespace=tuple(row["PK"].split(":")),
        key=row["SK"],
        value=row["value"],
        created_at=datetime.fromisoformat(row["created_at"]),
        updated_at=datetime.fromisoformat(row["updated_at"]),
    )
    entry = replace(Entry.of(item), is_guessed=":" in row["PK"])
    if "expires_at" not in row:
        return entry
    # A read that renews the item sets `updated_at` too, so that is no sign of a put.
    (created, updated), expires = entry.times, int(row["expires_at"] * 1000)
    seconds = max(1, math.ceil(expires / 1000 - updated / 1e6))
    return replace(entry, put_at=created, ttl=seconds / 60, expires=expires)


def _plain(value: Any) -> Any:
    """Undoes what boto3 does to integers and bytes."""
    match value:
        case Decimal() if value == value.to_integral_value():
            return int(value)
        case Binary():
            return value.value
        case dict():
            return {name: _plain(inner) for name, inner in value.items()}
        case list() | set():
            return type(value)(map(_plain, value))
    return value
