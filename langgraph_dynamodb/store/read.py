"""Reads ITEM rows, and the values and vectors that they name.

A put that replaces a large value removes the old blob, perhaps while it is being read. So what
looks like damage is read again from the item's row, and only then reported. A get raises it. A
search logs it and leaves the item out, so that one item cannot hide all those beside it.
"""

from __future__ import annotations

import asyncio
import heapq
import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from ..aws.table import Rows, decode_as
from ..content import blobs
from ..errors import CorruptDataError, UndecodableError, damaged
from ..format.items import Item
from ..format.keys import Key, Span
from ..format.rows import Remote
from ..format.store import values
from ..format.store.keys import Place, Subtree
from ..format.store.rows import ItemRow, VectorRow
from ..operation.context import Context
from ..operation.retry import retry_on_change
from ..runtime import clock
from ..runtime.concurrency import each, together

logger = logging.getLogger("langgraph_dynamodb")

_ROWS_AT_ONCE, _BYTES_AT_ONCE = 100, 8 * 1024 * 1024


@dataclass(frozen=True)
class Stored:
    """All of one put, as it is stored."""

    row: ItemRow
    sealed: bytes
    vectors: Sequence[VectorRow] = ()


@dataclass(frozen=True)
class Found:
    row: ItemRow
    content: values.Content
    score: float | None = None


@dataclass(frozen=True)
class Unreadable:
    place: Place
    error: CorruptDataError

    def __str__(self) -> str:
        cause = f"{self.error.damage}." if self.error.damage else self.error.problem
        return f"The {self.place} cannot be read: {cause}"


def is_live(expires: object, now: float) -> bool:
    """DynamoDB removes expired rows days late, so every read checks for itself."""
    return not isinstance(expires, int) or expires > now * 1000


def live_rows(items: Iterable[Item]) -> list[ItemRow]:
    now = clock.now()
    return [decode_as(ItemRow, item) for item in items if is_live(item.get("expires"), now)]


@contextmanager
def logging_damage(place: Place, consequence: str = "A search leaves it out.") -> Iterator[None]:
    """A wrong key or serde is still raised, since that is the caller's fault and not the item's."""
    try:
        yield
    except UndecodableError:
        raise
    except CorruptDataError as error:
        remedy = "Put it again, or delete it and restore it from a backup."
        logger.warning("%s %s %s", Unreadable(place, error), consequence, remedy)


def intact_rows(items: Iterable[Item]) -> list[ItemRow]:
    """As `live_rows`, for a search."""
    rows = []
    for item in items:
        try:
            rows += live_rows([item])
        except CorruptDataError:
            with logging_damage(place_of(item)):
                raise
    return rows


def place_of(item: Item) -> Place:
    """The item that a row belongs to, even if the row is damaged."""
    return Place.of(Key(item["PK"], item["SK"]))


async def rows_at(context: Context, places: Iterable[Place]) -> list[ItemRow]:
    """The rows of those that exist."""
    return live_rows((await context.table.get_many(p.item_key for p in places)).found.values())


async def each_readable(
    context: Context, items: Iterable[Item]
) -> AsyncIterator[list[Found | Unreadable]]:
    """As `load`, from undecoded rows, for work that goes on past an item that cannot be read."""

    async def read(row: ItemRow) -> Found | Unreadable | None:
        try:
            stored = await whole(context, row)
            return await asyncio.to_thread(_unsealed, context, stored) if stored else None
        except CorruptDataError as error:
            return Unreadable(row.place, error)

    rows = []
    for item in items:
        try:
            rows += live_rows([item])
        except CorruptDataError as error:
            yield [Unreadable(place_of(item), error)]
    for batch in by_size(rows):
        yield [found for found in await each(read, batch) if found]


def _unsealed(context: Context, stored: Stored) -> Found:
    try:
        return Found(stored.row, values.unseal(context.codec, stored.sealed))
    except CorruptDataError as error:
        error.add_note(f"This happened while reading {stored.row.place}.")
        raise


async def pages(context: Context, span: Span, *names: str) -> AsyncIterator[list[Item]]:
    rest: Span | None = span
    while rest:
        page, rest = await context.table.page(rest, *names)
        yield page


async def in_key_order(context: Context, subtree: Subtree, first_page: int) -> AsyncIterator[Item]:
    """The ITEM rows of a subtree's partitions, merged. Expired and damaged ones come too."""
    spans, limit = subtree.spans("ITEM"), min(first_page, 1000)
    streams = [context.table.items(span, first_page=limit) for span in spans]
    firsts = await together(anext(stream, None) for stream in streams)
    heads = [(item["SK"], number, item) for number, item in enumerate(firsts) if item]
    heapq.heapify(heads)
    while heads:
        _, number, item = heapq.heappop(heads)
        yield item
        if following := await anext(streams[number], None):
            heapq.heappush(heads, (following["SK"], number, following))


async def whole(context: Context, row: ItemRow, *, vectors: bool = False) -> Stored | None:
    """What `row` names, or what has taken its place since. None if the item has gone."""

    async def attempt(afresh: bool) -> Stored | None:
        current = next(iter(await rows_at(context, [row.place])), None) if afresh else row
        if current is None:
            return None
        sealed = await blobs.read(context, current.place, current.blob)
        if not vectors:
            return Stored(current, sealed)
        # Only a transactional read waits for a put whose rows are not all visible yet.
        read = context.table.get_settled if afresh else context.table.get_many
        found = await read(vector_keys(current))
        return Stored(current, sealed, _vectors_in(found, current))

    return await retry_on_change(attempt)


async def with_vectors(
    context: Context, rows: Sequence[ItemRow]
) -> list[Stored | CorruptDataError | None]:
    """`whole` for many rows, in fewer requests. The error of a damaged item takes its place."""
    prefetched = await context.table.get_many(key for row in rows for key in vector_keys(row))

    async def one(row: ItemRow) -> Stored | CorruptDataError | None:
        with suppress(CorruptDataError):
            vectors = _vectors_in(prefetched, row)
            return Stored(row, await blobs.read(context, row.place, row.blob), vectors)
        try:
            return await whole(context, row, vectors=True)
        except CorruptDataError as error:
            return error

    return await each(one, rows)


def vector_keys(row: ItemRow) -> list[Key]:
    return [row.place.vector_key(number) for number in range(row.vectors)]


def _vectors_in(found: Rows, row: ItemRow) -> list[VectorRow]:
    rows = [found.get(VectorRow, key) for key in vector_keys(row)]
    if not all(one and one.put == row.put for one in rows):
        raise damaged(f"embeddings of {row.place} are missing")
    return list(filter(None, rows))


async def load(context: Context, rows: Sequence[ItemRow]) -> AsyncIterator[Found]:
    """Decodes values in order, a few megabytes at a time. Items that have gone are left out."""

    def decode(batch: list[Stored | None]) -> list[Found]:
        return [_unsealed(context, one) for one in batch if one]

    for batch in by_size(rows):
        stored = await each(lambda row: whole(context, row), batch)
        for found in await asyncio.to_thread(decode, stored):
            yield found


async def load_intact(context: Context, rows: Sequence[ItemRow]) -> AsyncIterator[Found]:
    """As `load`, for a search."""

    async def fetch(row: ItemRow) -> Stored | None:
        with logging_damage(row.place):
            return await whole(context, row)
        return None

    def decode(batch: list[Stored | None]) -> list[Found]:
        found = []
        for stored in filter(None, batch):
            with logging_damage(stored.row.place):
                found.append(_unsealed(context, stored))
        return found

    for batch in by_size(rows):
        for found in await asyncio.to_thread(decode, await each(fetch, batch)):
            yield found


def size_of(row: ItemRow) -> int:
    return row.blob.size if isinstance(row.blob, Remote) else len(row.blob)


def by_size(rows: Sequence[ItemRow]) -> Iterator[list[ItemRow]]:
    batch: list[ItemRow] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += size_of(row)
        if len(batch) == _ROWS_AT_ONCE or size >= _BYTES_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
