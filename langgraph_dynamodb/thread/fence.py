"""Keeps a writer that does not hold the lease, or has lost it, from changing the thread.

The lease lies in the root HEAD row, and each run that takes it is given a greater number than the
last. Clocks decide only when a lease may be taken over. What stops the earlier run is this:

- A root put is conditional on the HEAD row, which a takeover has changed.
- Its first write in a subgraph checks the lease, and puts its number in the subgraph's HEAD row.
  Its later puts there are conditional on that row, which `takeover` changes too.
- A pending write carries its number. It cannot replace a row that has a greater one, and `takeover`
  makes readers ignore it.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from datetime import UTC, datetime
from weakref import WeakValueDictionary

from ..aws.expressions import equal, starts
from ..aws.table import Check, Table
from ..errors import (
    DynamoDBSaverError,
    RunCancelledError,
    ThreadBusyError,
    ThreadChangedError,
    brief,
)
from ..format.keys import Thread
from ..format.rows import Head
from ..operation.context import Context
from ..operation.run import HeldLease
from ..runtime import clock
from .state import ThreadState
from .sweep import require_alive

held: WeakValueDictionary[str, HeldLease] = WeakValueDictionary()  # by this process, by holder
_blocks: ContextVar[tuple[HeldLease, ...]] = ContextVar("lease blocks", default=())


def _disown_inherited() -> None:
    """A forked child's writes inside a block stay fenced. Only the parent can release."""
    for inherited in held.values():
        inherited.turn, inherited.checking = asyncio.Lock(), asyncio.Lock()
    held.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_inherited)


@contextmanager
def inside(block: HeldLease) -> Iterator[None]:
    # Ctrl-C may have kept an earlier block from removing its own.
    _blocks.set((block, *(other for other in _blocks.get() if not other.has_left)))
    try:
        yield
    finally:
        # Not `reset`: frameworks enter and leave a dependency in different contexts.
        _blocks.set(tuple(other for other in _blocks.get() if other is not block))


def enclosing_block(context: Context, thread: Thread) -> HeldLease | None:
    """The `lease` block that the caller is in."""
    own = (block for block in _blocks.get() if block.thread == thread and not block.has_left)
    return next((b for b in own if b.table and _is_same_table(b.table, context.table)), None)


def held_by_saver(context: Context, thread: Thread) -> Iterator[HeldLease]:
    traffic = context.table.client.traffic
    live = (one for one in [*held.values()] if one.thread == thread and not one.lost)
    return (one for one in live if one.table and one.table.client.traffic is traffic)


def block_on(context: Context, thread: Thread) -> HeldLease | None:
    """The caller's own block, else one of its saver: a worker thread may have no such context."""
    others = (one for one in held_by_saver(context, thread) if one.is_block and not one.has_left)
    return enclosing_block(context, thread) or next(others, None)


def under_lease(context: Context, thread: Thread) -> Context:
    """The context of a write to this thread."""
    runs = () if context.run else (one.run for one in held_by_saver(context, thread))
    run = context.run or next((run for run in runs if run and run.is_unmarked), None)
    return replace(context, run=run, lease=run.lease if run else block_on(context, thread))


def _is_same_table(one: Table, other: Table) -> bool:
    """A saver reads before it first writes, so it knows its endpoint. If not, it is fenced."""
    urls = {side.client.transport.endpoints.get("dynamodb") for side in (one, other)}
    return len({url.rstrip("/") for url in urls if url}) <= 1 and one.name == other.name


def is_ours(context: Context, root: Head) -> bool:
    lease, run = context.lease, context.run
    is_same_holder = lease and root.lease and root.lease.holder == lease.holder
    return bool(is_same_holder) and (run is None or run.number == root.run)


def may_write(context: Context, state: ThreadState) -> bool:
    """If `state` came from the cache, False only means that it must be read again."""
    lease = context.lease
    # A deletion ends a block's lease, and the block may go on to begin the thread again.
    if lease and (context.run or not state.has_ended(lease.generation)):
        return lease.is_given_back or is_ours(context, state.root)
    if (run := context.run) and run.number:  # it has ended, and a wrapper had held this write back
        return state.root.run in (0, run.number)
    heeds = context.run is None and context.settings.on_conflict != "fork"
    return not (heeds and state.root.is_held(clock.now()))


async def require_turn(context: Context, state: ThreadState) -> None:
    """Raises unless the caller may write. `state` must have been read during this call."""
    if may_write(context, state):
        return
    if context.run:
        await require_alive(context, state, context.run.generation)
    if context.lease is None and context.run:
        raise changed(state.thread)
    if context.lease is None or state.has_ended(context.lease.generation):
        raise busy(state.root, "Try again when its run has ended, or cancel that run.")
    error = note_loss(context.lease, state.root)
    if context.run:
        context.run.stop(error)
    raise error


def busy(root: Head, remedy: str, kind: type[ThreadBusyError] = ThreadBusyError) -> ThreadBusyError:
    since = datetime.fromtimestamp((root.lease.since if root.lease else root.run) / 1000, UTC)
    return kind(
        f"Thread {brief(root.thread.id)} has been held by a run or a lease since "
        f"{since:%Y-%m-%d %H:%M:%S} UTC. Nothing was stored.",
        remedy=remedy,
    )


def changed(thread: Thread) -> ThreadChangedError:
    return ThreadChangedError(
        f"Another run changed thread {brief(thread.id)} after this one read it, so this step was "
        "not stored. Read the thread again, and repeat the turn if it is still wanted."
    )


def note_loss(lease: HeldLease, root: Head) -> DynamoDBSaverError:
    """Stops the lease's run, unless the holder still has it, and gives the error to raise."""
    name = brief(lease.thread.id)
    error: DynamoDBSaverError
    if root.cancelled == lease.holder:
        error = RunCancelledError(f"The run on thread {name} was cancelled. It stores no more.")
    else:
        error = ThreadChangedError(
            f"The lease on thread {name} lapsed and another run took the thread, so this step was "
            "not stored. Read the thread again, and repeat the turn if it is still wanted."
        )
    if root.lease is None or root.lease.holder != lease.holder:
        lease.lost = error = lease.lost or error
        if lease.run:
            lease.run.stop(error)
    return error


def is_still_ours(context: Context, lease: HeldLease) -> Check:
    """For a transaction that does not write the root HEAD row itself."""
    same = starts("lease", f'["{lease.holder}",')
    return Check(
        lease.thread.root_key, same & equal("run", context.run.number) if context.run else same
    )


@asynccontextmanager
async def turn_at_root(lease: HeldLease | None, *, only_checks: bool) -> AsyncIterator[None]:
    queue = lease.checking if lease and only_checks else nullcontext()
    async with queue, lease.turn if lease else nullcontext():
        yield
