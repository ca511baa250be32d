"""Takes a lease only on a thread that is still as the caller last saw it."""

from __future__ import annotations

from ..checks import checked_text
from ..errors import ThreadChangedError, brief
from ..operation.context import Context
from ..thread import lease
from ..thread.fence import HeldLease, Holder
from .summaries import describe


async def acquire_lease(
    context: Context,
    holder: Holder,
    thread_id: object,
    seconds: float,
    wait: float,
    if_version: str | None,
) -> HeldLease:
    """Compares once the lease is held, since the thread can change while this waits for it.

    The caller releases the lease, also if this raises.
    """
    wanted = None if if_version is None else checked_text("if_version", if_version)
    taken = await lease.acquire_lease(context, holder, thread_id, seconds, wait)
    if wanted is not None:
        found = await describe(context, taken.thread)
        if found is None or found.summary.version != wanted:
            raise ThreadChangedError(
                f"Thread {brief(taken.thread.id)} has changed since that version of it was read. "
                "Read it again with get_thread, and show what it says now."
            )
    return taken
