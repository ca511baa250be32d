"""Embeds stored items again. Each is replaced only if no put or delete has come since it was read.

An item that was put meanwhile has the vectors of the store that put it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from ...errors import InvalidInputError
from ...format.store.keys import Subtree
from ...format.store.rows import ItemRow
from ...operation.context import Context
from ...runtime.concurrency import batches
from ..changes import Change, change_of
from ..embedding import Caller, embed_for
from ..options import Index
from ..read import Found, by_size, in_key_order, live_rows, load, rows_at
from ..requests import Write, texts_of
from ..write import write


async def reindex(context: Context, index: Index | None, subtree: Subtree, caller: Caller) -> int:
    if index is None:
        raise InvalidInputError("is not set, so there is nothing to embed with.", option="index")
    count = 0
    async for items in batches(in_key_order(context, subtree, 100), 100):
        for rows in by_size(live_rows(items)):
            count += await _reindex_rows(context, index, rows, caller)
    return count


async def _reindex_rows(
    context: Context, index: Index, rows: Sequence[ItemRow], caller: Caller
) -> int:
    found = [one async for one in load(context, rows)]
    changes = await _embedded_again(context, index, found, caller)
    if (applied := await write(context, changes)) < len(changes):
        # A refresh also writes an item anew, but with its old vectors and its old `updated`.
        # This call's own writes look the same, and to repeat those does no harm.
        times = {one.row.place: one.row.updated for one in found}
        current = await rows_at(context, times)
        same = [row for row in current if row.updated == times[row.place]]
        return await _reindex_rows(context, index, same, caller)
    return applied


async def _embedded_again(
    context: Context, index: Index, items: Sequence[Found], caller: Caller
) -> list[Change]:
    writes = {
        found.row: Write(found.row.place, found.content, texts, found.row.lifetime)
        for found in items
        if (texts := texts_of(index, found.row.place, found.content)) or found.row.vectors
    }
    embedded = await embed_for(caller, index, [*writes.values()])

    def change(row: ItemRow) -> Change:
        made = change_of(context, index, writes[row], embedded)
        return replace(made, replaces=row, times=(row.created, row.updated), expires=row.expires)

    return await asyncio.to_thread(lambda: [change(row) for row in writes])
