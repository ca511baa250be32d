"""Removes shared values, so that what was pruned does not live on inside one.

A value holds nothing but content of the checkpoint that it was stored for, its origin. So it may
stay for as long as that checkpoint does, and must go with it.

Invariant: a value is deleted only after every row that used it has been stored again or removed.

1. Mark the value's SHARED row. A write checks that row, so no new row comes to use the value. A
   patch on a checkpoint that uses it still can, and its META row then names the value too.
2. `relink` stores those checkpoints again, and repeats until it finds none. What they still need of
   the value becomes a new one.
3. Store again the WRITE rows that use it.
4. Delete its blob, and then its row. Until then the mark tells the next removal to finish this one.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from ..aws.expressions import equal
from ..content import blobs, sharing
from ..format import expiry
from ..format.keys import Key
from ..format.rows import Meta, Shared, Write
from ..operation.context import Context
from ..operation.retry import retry_on_change
from ..runtime import clock
from ..runtime.concurrency import each
from ..runtime.ids import new_id
from ..thread.commit import store_write_again
from ..thread.state import ThreadState
from .relink import if_kept


async def mark(context: Context, state: ThreadState, *, every: bool = False) -> dict[str, Shared]:
    """Marks the values whose origin is not kept, or `every` one. Gives all marked ones by name."""
    thread, table, name = state.thread, context.table, new_id()
    stored = await table.all(Shared, thread.span("SHARED"))
    rows = [row for row in stored if state.has(row)]
    origins = await table.get_many(Key(thread.partition, row.origin) for row in rows if not every)
    marked = [
        row
        for row in rows
        if row.pruned or not if_kept(state, origins.get(Meta, Key(thread.partition, row.origin)))
    ]
    await each(lambda row: table.set(row.key, "pruned", name, equal("gen", row.generation)), marked)
    for row in marked:
        sharing.retire(context, thread, row.generation, [row.name])
    return {row.name: row for row in marked}


async def delete(context: Context, state: ThreadState, marked: dict[str, Shared]) -> None:
    """Steps 3 and 4."""
    if not marked:
        return
    async for row in context.table.rows(Write, state.thread.span("WRITE"), first_page=200):
        if _uses_any(row, marked):
            await retry_on_change(partial(_store_again, context, row.key, marked))
    await blobs.remove(context, state.thread, [row.blob for row in marked.values()])
    await context.table.delete_many(row.key for row in marked.values())


def _uses_any(row: Write, names: Collection[str]) -> bool:
    return any(use.name in names for use in row.uses) and not expiry.is_expired(row, clock.now())


async def _store_again(context: Context, key: Key, marked: Collection[str], _: bool) -> None:
    if (row := await context.table.get(Write, key)) and _uses_any(row, marked):
        await store_write_again(context, row, row)
