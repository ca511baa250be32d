"""Waits for a thread that another holds, unless that would be waiting for oneself.

Waiters only read, since a write to the HEAD row would cancel the holder's transactions. They are
served in no fixed order.
"""

from __future__ import annotations

import asyncio
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import ThreadBusyError, ThreadChangedError, brief
from ..format.keys import Thread
from ..format.rows import Head
from ..operation.context import Context
from ..operation.run import HeldLease, Run
from ..runtime import clock
from ..thread import fence

# Each takes a thread of a web server's pool, which the holder may need in order to go on.
MOST_SYNC_WAITERS = 4
_FIRST_PAUSE, _LONGEST_PAUSE = 0.03, 0.5

_sync_waiters: Counter[tuple[int, str, Thread]] = Counter()
_jitter = random.SystemRandom()


class Patience:
    """How long one caller may still wait, however often the thread changes hands."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self._deadline, self._pause = seconds, time.monotonic() + seconds, 0.0

    async def pause(self, context: Context, root: Head) -> None:
        context.table.client.usage.waits += not self._pause
        if (left := self._deadline - time.monotonic()) <= 0:
            raise fence.busy(root, "Try again later, raise wait_seconds, or cancel that run.")
        self._pause = min(max(_FIRST_PAUSE, 1.5 * self._pause), _LONGEST_PAUSE)
        await asyncio.sleep(min(left, self._pause * _jitter.uniform(0.5, 1)))

    async def until_changed(self, context: Context, root: Head) -> None:
        """Returns once the thread is free, or has another holder."""
        while True:
            await self.pause(context, root)
            now = await context.table.get(Head, root.key)
            if not (now and now.is_held(clock.now()) and now.run == root.run):
                return


def holder_here(root: Head) -> HeldLease | None:
    """The lease in this row, if this process holds it."""
    return fence.held.get(root.lease.holder) if root.lease else None


def is_inside(run: Run, other: Run) -> bool:
    return any(outer is other or is_inside(outer, other) for outer in run.outer)


def own_stream(run: Run, holder: HeldLease | None) -> Run | None:
    """The holder's run, if it is a stream that the caller of `run` has left unfinished."""
    other = holder.run if holder else None
    is_own = other and other is not run and other.loop and other.caller.is_same(run.caller)
    return other if other and is_own and not is_inside(run, other) else None


def refuse_hopeless_wait(run: Run, root: Head, holder: HeldLease | None) -> None:
    name = brief(run.thread.id)
    if holder and holder.run and is_inside(run, holder.run):
        raise ThreadBusyError(
            f"A node cannot run or edit thread {name}, which its own run holds.",
            remedy='Call the graph as a subgraph, with no thread_id, or pass on_conflict="fork".',
        )
    if run.kind == "edit":
        raise fence.busy(root, "Edit it when its run has ended, or cancel that run.")
    if run.settings.on_conflict == "raise":
        raise fence.busy(root, "Try again when its run has ended.", ThreadChangedError)
    if holder and run.caller.blocks((holder.run or holder).caller):
        raise fence.busy(root, "Its holder needs this event loop, so call ainvoke or astream.")


@contextmanager
def among_waiters(run: Run, root: Head) -> Iterator[None]:
    key = run.caller.process, run.settings.table_name, run.thread
    if run.caller.is_sync and _sync_waiters[key] >= MOST_SYNC_WAITERS:
        remedy = (
            f"{MOST_SYNC_WAITERS} sync runs of this process wait for it already. Try again later."
        )
        raise fence.busy(root, remedy)
    _sync_waiters[key] += run.caller.is_sync
    try:
        yield
    finally:
        _sync_waiters[key] -= run.caller.is_sync
        if not _sync_waiters[key]:
            del _sync_waiters[key]
