"""Ends whichever lease a thread has, from any process."""

from __future__ import annotations

from dataclasses import replace

from ..format.rows import Head
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..runtime import clock
from ..runtime.ids import new_id
from ..thread import fence, lease
from ..thread.state import ThreadState, require_own
from .waiting import holder_here


async def cancel(context: Context, thread_id: object) -> bool:
    """A stalled thread counts too: it becomes a stopped one, which no worker resumes."""
    thread = context.thread(thread_id)
    sent: Head | None = None
    await require_own(context, [thread])

    async def attempt(_: bool) -> bool:
        nonlocal sent
        root, now = (await ThreadState.load(context, thread)).root, clock.now()
        if sent and root.cancelled == sent.cancelled:
            return True  # an attempt whose answer was lost has landed
        is_at_work = root.is_held(now) or (root.lease and not root.is_finished)
        if not (is_at_work or root.outcome == "stalled"):
            return False
        sent = replace(
            root.freed(now),
            cancelled=root.lease.holder if root.lease else new_id(),
            outcome="stopped" if root.outcome == "stalled" else root.outcome,
            stalls=0,
        )
        if await lease.try_to_store(context, root, sent) is None:
            raise Stale(thread)
        if holder := holder_here(root):
            fence.note_loss(holder, sent)
        return True

    has_ended = await retry_on_change(attempt)
    context.table.client.usage.cancellations += has_ended
    return has_ended
