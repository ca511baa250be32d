"""Restarts the lifetime of items that were read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ..aws.expressions import compare, equal
from ..format.store.rows import ItemRow
from ..operation.context import Context
from ..runtime import clock
from ..runtime.concurrency import each
from .changes import Change, Vectors
from .read import logging_damage, whole
from .write import write


async def refresh(context: Context, rows: Iterable[ItemRow]) -> None:
    async def one(row: ItemRow) -> None:
        with logging_damage(row.place, "Its lifetime was not renewed."):
            await _refresh(context, row)

    await each(one, {row.place: row for row in rows}.values())


async def _refresh(context: Context, row: ItemRow) -> None:
    if row.lifetime is None or row.expires is None or row.ttl is None:
        return
    expires = clock.milliseconds() + row.lifetime
    if expires - row.expires <= row.lifetime / 100:  # not worth a write
        return
    if expires <= row.ttl * 1000:
        unchanged = equal("put", row.put) & compare("expires", "<", expires)
        await context.table.set(row.key, "expires", expires, unchanged)
    # Its other rows and its object would go before it, so all are written again.
    elif (stored := await whole(context, row, vectors=True)) and stored.row.put == row.put:
        vectors, times = [*map(Vectors.of, stored.vectors)], (row.created, row.updated)
        again = Change(row.place, stored.sealed, vectors, row.lifetime, row, times)
        await write(context, [replace(again, revived=row.revived)])
