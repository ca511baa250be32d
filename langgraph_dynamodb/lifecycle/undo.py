"""Takes back what runs wrote to a checkpoint that they did not store, such as an answer.

Only the latest checkpoint of each namespace is changed back. The writes of an earlier one are part
of the history of the checkpoints that stay.

Several runs can write to one row, when a step asks several questions. They are taken back from the
latest on, as far as the first that stays. So a step that is not over loses only its last runs.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from itertools import takewhile

from ..aws.expressions import written_by
from ..content import blobs
from ..errors import InvalidInputError, brief
from ..format import expiry, writes
from ..format.keys import Address, Key, Thread
from ..format.rows import DELETED_RUN, UNDO_DEPTH, Undo, Write
from ..langgraph_internals.types import ERROR
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..runtime import clock
from ..runtime.concurrency import each
from ..runtime.ids import new_id
from ..thread import generations, heads
from ..thread.commit import commit_write, entries_of, store_write_again, tasks_of
from ..thread.heads import changes
from ..thread.state import ThreadState


async def require_undoable(context: Context, root: Address, run_ids: Collection[str]) -> None:
    """Refuses a rollback after which an answer could count for the wrong question.

    `root` is the checkpoint that will be the latest once the runs' own have gone.
    """
    name = brief(root.thread.id)
    for row in await tasks_of(context, root):
        notes = _to_undo(row, run_ids)
        if any(note.existed is None for note in notes):
            raise InvalidInputError(
                f"Only the last {UNDO_DEPTH} runs at one step of thread {name} can be taken back. "
                "Nothing of it was deleted.",
                remedy="To run the step again from its first question, fork from its checkpoint.",
            )
        if any(_goes(note, run_ids) for note in row.undo[len(notes) :]):
            raise InvalidInputError(
                f"Thread {name} would be left in the middle of a step, with a run that built on a "
                "deleted one. Nothing of it was deleted.",
                remedy="Delete that step's later runs too, or let the step finish first.",
            )


def _goes(note: Undo, run_ids: Collection[str]) -> bool:
    return note.run_id in run_ids or note.run_id == DELETED_RUN


def _to_undo(row: Write, run_ids: Collection[str]) -> list[Undo]:
    return list(takewhile(lambda note: _goes(note, run_ids), row.undo))


async def note_deleted(context: Context, state: ThreadState, run_ids: Collection[str]) -> None:
    """Marks what `undo_runs` had to leave, so that a rollback to its step takes it back too."""

    async def attempt(key: Key, _: bool) -> None:
        if row := await context.table.get(Write, key):
            notes = (
                note._replace(run_id=DELETED_RUN) if note.run_id in run_ids else note
                for note in row.undo
            )
            await store_write_again(context, row, replace(row, undo=tuple(notes)))

    keys = [
        row.key
        async for row in context.table.rows(Write, state.thread.span("WRITE"))
        if state.has(row) and not expiry.is_expired(row, clock.now())
        if any(note.run_id in run_ids for note in row.undo)
    ]
    await each(lambda key: retry_on_change(partial(attempt, key)), keys)
    if keys:
        await generations.amend(context, state.thread, generations.touched)


async def undo_runs(context: Context, state: ThreadState, run_ids: Collection[str]) -> None:
    """`run_ids` are digests. Call it once those runs' checkpoints have been marked."""
    keys: list[Key] = []
    async for listed, _ in heads.each_namespace(context, state):
        if latest := (await heads.latest_patiently(context, listed))[1]:
            rows = await tasks_of(context, latest.address)
            keys += [row.key for row in rows if _to_undo(row, run_ids)]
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
    notes = [note for note in _to_undo(row, run_ids) if note.existed is not None] if row else []
    if not (row and notes):
        return
    if not (undo := notes[-1]).existed:
        if not await context.table.delete(key, written_by(row.put)):
            raise Stale(row.thread)
        await blobs.tidy(context, row.thread, [row.blob])
        return
    stored = await entries_of(context, row)
    for _note in notes:
        stored = writes.taken_back(stored)
    entries = writes.in_force(stored)
    failure = [entry for entry in entries if entry.channel == ERROR and undo.failed]
    as_it_stood = replace(
        row,
        put=new_id(),
        channels=writes.channels_of(entries, failure),
        waiting=undo.waiting,
        indexed_at=undo.indexed_at,
        run=undo.run,
        adopted=row.number,
        undo=row.undo[len(notes) :],
    )
    await commit_write(context, row, as_it_stood, stored)
