"""Takes back what runs wrote to a checkpoint that they did not store, such as an answer.

Only the latest checkpoint of each namespace is changed back. The writes of an earlier one are part
of the history of the checkpoints that stay.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from ..aws.expressions import written_by
from ..content import blobs
from ..format import writes
from ..format.keys import Key, Thread
from ..format.rows import Write
from ..langgraph_internals.types import ERROR
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..runtime import clock
from ..runtime.concurrency import each
from ..runtime.ids import new_id
from ..thread import generations, heads
from ..thread.commit import commit_write, entries_of, tasks_of
from ..thread.heads import changes
from ..thread.state import ThreadState


async def undo_runs(context: Context, state: ThreadState, run_ids: Collection[str]) -> None:
    """`run_ids` are digests. Call it once those runs' checkpoints have been marked."""
    keys: list[Key] = []
    async for listed, _ in heads.each_namespace(context, state):
        if latest := (await heads.latest_patiently(context, listed))[1]:
            rows = await tasks_of(context, latest.address)
            keys += [row.key for row in rows if row.undo and row.undo.run_id in run_ids]
    # Before the rows, since a run that stored no checkpoint is found again only by them.
    await retry_on_change(partial(_restore_head, context, state.thread, run_ids))
    if keys:
        await generations.amend(context, state.thread, generations.touched)  # for the next backup
    await each(lambda key: retry_on_change(partial(_restore_row, context, key, run_ids)), keys)


async def _restore_head(
    context: Context, thread: Thread, run_ids: Collection[str], _: bool
) -> None:
    root = (await ThreadState.load(context, thread)).root
    if not (root.earlier and root.earlier.run_id in run_ids):
        return
    if await changes.move_off_marked(context, thread, ""):
        raise Stale(thread)
    earlier, now = root.earlier, clock.now()
    new = replace(
        root if root.is_held(now) else root.freed(now),
        outcome=earlier.outcome if root.checkpoint_id else None,
        stalls=earlier.stalls,
        active=(earlier.active or root.active) if root.owner else None,
        is_finished=False,
        earlier=None,
    )
    await changes.store(context, root, new)


async def _restore_row(context: Context, key: Key, run_ids: Collection[str], _: bool) -> None:
    row = await context.table.get(Write, key)
    if not (row and (undo := row.undo) and undo.run_id in run_ids):
        return
    if not undo.existed:
        if not await context.table.delete(key, written_by(row.put)):
            raise Stale(row.thread)
        await blobs.tidy(context, row.thread, [row.blob])
        return
    entries = writes.taken_back(await entries_of(context, row))
    failure = [entry for entry in entries if entry.channel == ERROR and undo.failed]
    as_it_stood = replace(
        row,
        put=new_id(),
        channels=writes.channels_of(entries, failure),
        waiting=undo.waiting,
        indexed_at=undo.indexed_at,
        run=undo.run,
        adopted=row.number,
        undo=None,
    )
    await commit_write(context, row, as_it_stood, entries)
