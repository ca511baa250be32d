"""Reads every item of another store, through its blocking methods.

`BaseStore` can only be paged by offset, and promises no order. Postgres, for one, orders a batch's
items differently from page to page. A page that repeats an item shows that another was passed
over, so all are then read in one call.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, TypeVar, cast

from boto3.dynamodb.types import Binary, TypeDeserializer
from langgraph.store.base import BaseStore, Item, SearchOp
from langgraph.store.base.batch import AsyncBatchedBaseStore

from ...errors import InvalidInputError
from ...format.store.keys import Namespace
from ...runtime import clock

T = TypeVar("T")

PAGE = 1000


def source_items(other: object, prefix: Namespace, *, blocks: bool) -> Iterator[Item]:
    """Reads nothing until it is iterated. `blocks` says that the calling thread will wait."""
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
    is_aws = ("langgraph_checkpoint_aws", "DynamoDBStore") in kinds
    items = _aws_items(other) if is_aws else _items(other, prefix)
    return (item for item in items if item.namespace[: len(prefix)] == prefix)


def _items(store: BaseStore, prefix: Namespace) -> Iterator[Item]:
    for namespace in _every_page(partial(store.list_namespaces, prefix=prefix or None), tuple):
        for item in _every_page(
            partial(_search, store, namespace), lambda item: (item.namespace, item.key)
        ):
            if item.namespace == namespace:
                yield item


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


def _aws_items(store: Any) -> Iterator[Item]:
    """AWS's store returns only the first megabyte of a namespace, so its table is scanned."""
    pages = store.client.get_paginator("scan").paginate(
        TableName=store.table_name, ConsistentRead=True
    )
    for stored in pages.search("Items[?value && created_at && updated_at]"):
        row = _plain(TypeDeserializer().deserialize({"M": stored}))
        if row.get("expires_at", float("inf")) > clock.now():
            yield Item(
                namespace=tuple(row["PK"].split(":")),
                key=row["SK"],
                value=row["value"],
                created_at=datetime.fromisoformat(row["created_at"]),
                updated_at=datetime.fromisoformat(row["updated_at"]),
            )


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
