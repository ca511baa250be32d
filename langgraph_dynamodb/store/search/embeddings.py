"""Gets every embedding under a prefix for an exact search: from the table, or from the cache.

Invariant: a cached embedding is used only if its item's ITEM row, as this search has read it, has
the same `put`. Every write draws a new one, also a refresh, a restore and `reindex`. So no write
has to tell any cache, and a search is as consistent with the cache as without it.

1. The first search of a prefix reads its VECTOR rows, and keeps them if they all fit in the cache.
2. A later one reads its ITEM rows instead, and then gets the VECTOR rows of the items that changed.
   What has gone or expired is dropped from the cache.

Step 2 pays only while the values are smaller than their embeddings, and few have changed. So it
gives up, and step 1 follows, once it would read more than step 1 did. If the values prove to be the
larger, nothing is kept of that prefix until its embeddings have grown to twice their size.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence

from ...aws.table import decode_as
from ...format.codec import Codec
from ...format.items import Item
from ...format.keys import Span
from ...format.store.keys import Place
from ...format.store.rows import ItemRow, VectorRow
from ...operation.cache import KnownEmbeddings, KnownVectors
from ...operation.context import Context
from ...runtime import clock
from ...runtime.concurrency import each
from ..changes import Vectors
from ..read import intact_rows, logging_damage, pages, place_of, vector_keys
from ..requests import Search

Visitor = Callable[[Sequence[KnownVectors]], Awaitable[None]]

_READ = ("put", "dims", "data", "VPK", "ttl")  # all but the index's own copy of the vector
_ROW_BYTES = 1024  # about what a row's keys and Python's objects add to its data
_GET_BYTES = 4096  # a get is billed for at least this much


async def visit_all(
    context: Context, search: Search, dims: int, visit: Visitor
) -> dict[Place, ItemRow]:
    """Calls `visit` with some rows at a time. Gives the ITEM rows, if it has read them.

    A row of other dimensions than `dims` comes with no floats.
    """
    known = context.cache.embeddings.get(search.subtree) or KnownEmbeddings([], 0, 0)
    budget, spent = _cost_of_reading(search, known.rows), 0
    if known.rows:
        items, spent = await _item_rows(context, search, budget)
        if spent <= budget and (rows := await _updated(context, dims, known, items, budget)):
            _keep(context, search, rows, 0)
            await visit(rows)
            return items
    rows = await _read_all(context, search, dims, visit)
    are_values_larger = rows and spent > _cost_of_reading(search, rows)
    _keep(context, search, rows, 2 * spent if are_values_larger else known.least_size)
    return {}


def _size(rows: Iterable[KnownVectors]) -> int:
    return sum(_ROW_BYTES + len(row.floats) for row in rows)


def _cost_of_reading(search: Search, rows: Sequence[KnownVectors]) -> int:
    """About the bytes that a search without the cache pays for: these, and then the best items."""
    return _size(rows) + _GET_BYTES * min(search.end, len(rows))


def _keep(context: Context, search: Search, rows: list[KnownVectors], least_size: int) -> None:
    if (size := _size(rows)) < least_size:
        rows, size = [], 0
    context.cache.embeddings.put(search.subtree, KnownEmbeddings(rows, size, least_size))


async def _read_all(
    context: Context, search: Search, dims: int, visit: Visitor
) -> list[KnownVectors]:
    """Gives no rows if they are too many to keep, and then holds only a page of each partition."""
    kept: list[KnownVectors] = []
    room = context.settings.cache_bytes

    async def read(span: Span) -> None:
        nonlocal room
        async for page in pages(context, span, *_READ):
            rows = await asyncio.to_thread(_decoded, context.codec, dims, page)
            kept.extend(rows)
            if (room := room - _size(rows)) < 0:
                kept.clear()
            await visit(rows)

    await each(read, search.subtree.spans("VECTOR"))
    return kept


async def _item_rows(
    context: Context, search: Search, budget: int
) -> tuple[dict[Place, ItemRow], int]:
    """The live items that have embeddings, and the size of all rows read. Stops past `budget`."""
    found: dict[Place, ItemRow] = {}
    size = 0

    async def read(span: Span) -> None:
        nonlocal size
        async for page in pages(context, span):
            size += sum(_ROW_BYTES + _length(item.get("data")) for item in page)
            if size > budget:
                return
            found.update((row.place, row) for row in intact_rows(page) if row.vectors)

    await each(read, search.subtree.spans("ITEM"))
    return found, size


def _length(data: object) -> int:
    return len(data) if isinstance(data, bytes) else 0


async def _updated(
    context: Context,
    dims: int,
    known: KnownEmbeddings,
    items: dict[Place, ItemRow],
    budget: int,
) -> list[KnownVectors] | None:
    """The embeddings of these items. None if to get those that changed would pass `budget`."""
    by_put = defaultdict[tuple[Place, str], list[KnownVectors]](list)
    for row in known.rows:
        by_put[row.place, row.put].append(row)
    rows, keys = [], []
    for item in items.values():
        if len(confirmed := by_put[item.place, item.put]) == item.vectors:
            rows += confirmed
        else:
            keys += vector_keys(item)
    if len(keys) * max(_GET_BYTES, known.size // len(known.rows)) > budget:
        return None
    fetched = (await context.table.get_many(keys)).found.values()
    return rows + await asyncio.to_thread(_decoded, context.codec, dims, fetched)


def _decoded(codec: Codec, dims: int, items: Iterable[Item]) -> list[KnownVectors]:
    rows, now = [], clock.now()
    for item in items:
        with logging_damage(place_of(item)):
            row = decode_as(VectorRow, item)
            if row.ttl is None or row.ttl > now:
                floats = Vectors.of(row).floats(codec) if row.dims == dims else b""
                rows.append(KnownVectors(row.place, row.put, floats))
    return rows
