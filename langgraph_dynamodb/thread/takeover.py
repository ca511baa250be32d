"""Shuts out the runs that did not give their lease back, before a new run reads the thread.

Such a run may only have been frozen, or cancelled, and can still send pending writes and the
checkpoints of its subgraphs. In the root namespace, and in each that those runs have written to:

1. Put the new run's number in the subgraph's HEAD row. A put of the earlier run now fails.
2. Adopt the WRITE rows of the head, by putting that number in each. They are its finished tasks,
   which must not run again, and the earlier run can no longer change them.
3. Store a TAKEOVER row beside them. Readers then ignore any row that has a lower number.

The root HEAD row says `unfenced` until this is done, so the next run finishes one that was killed.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ..aws.expressions import written_by
from ..aws.failures import ConditionError
from ..format import expiry
from ..format.rows import TAKEOVER, Channels, Head, Write, counted
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..runtime.concurrency import each
from ..runtime.ids import new_id
from . import heads
from .commit import commit_write
from .heads import changes
from .state import ThreadState


async def take_over(context: Context, state: ThreadState) -> None:
    """`state` has the root HEAD row with the new run's lease."""
    root = state.root
    stored = context.table.rows(Head, state.thread.span("HEAD"))
    written = [h.namespace async for h in stored if state.has(h) and h.run >= root.unfenced]
    await each(lambda name: retry_on_change(partial(_fence, context, root, name)), {"", *written})


async def _fence(context: Context, root: Head, namespace: str, _: bool) -> None:
    found = await heads.read(context, root.thread, namespace)
    if namespace and found.head.put and found.head.run < root.run:
        await changes.store(context, found.head, replace(found.head, run=root.run))
    if (latest := await heads.latest(context, found)) is None:
        return
    rows = await context.table.all(Write, latest.address.writes)
    await each(partial(_adopt, context, root.run), counted(rows))
    mark = next((row for row in rows if row.task_id == TAKEOVER), None)
    if mark is None or mark.adopted < root.run:
        ttl = expiry.later(latest.ttl, mark.ttl) if mark else latest.ttl
        row = Write(latest.address, TAKEOVER, latest.generation, new_id(), b"", Channels(), ttl=ttl)
        await commit_write(context, mark, replace(row, adopted=root.run), [])


async def _adopt(context: Context, number: int, row: Write) -> None:
    if row.number < number:
        try:
            await context.table.put(replace(row, adopted=number, put=new_id()), written_by(row.put))
        except ConditionError:
            raise Stale(row.thread) from None
