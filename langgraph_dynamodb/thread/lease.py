"""Takes, renews and releases a lease, which lets one worker at a time write a thread.

Clocks decide only when a lease may be taken over. What stops the earlier holder is the fence: a
condition on the lease row in each of its writes.
"""

from __future__ import annotations

import asyncio
import logging
import math
import time

from ..aws.expressions import ABSENT, Expression, compare
from ..errors import InvalidInputError, StorageError, ThreadBusyError, brief
from ..operation.cache import Cache
from ..operation.context import Context
from ..runtime import clock
from .fence import HeldLease, Holder, open_leases

logger = logging.getLogger("langgraph_dynamodb")

_POLL_SECONDS = 0.25


async def acquire_lease(
    context: Context, holder: Holder, thread_id: object, seconds: float, wait: float
) -> HeldLease:
    for name, value, least in (("ttl_seconds", seconds, 0.1), ("wait_seconds", wait, 0)):
        if type(value) not in (int, float) or not least <= value < math.inf:
            raise InvalidInputError(f"{name} must be a number of {least} or more.")
    taken = HeldLease(context, context.thread(thread_id), seconds, holder)
    deadline = time.monotonic() + wait
    try:
        while not await taken.extend(context.table, _is_free() | taken.fence.condition):
            if (left := deadline - time.monotonic()) <= 0:
                raise ThreadBusyError(
                    f"Another worker holds the lease on thread {brief(taken.thread.id)}. "
                    "Try again later, or pass wait_seconds."
                )
            await asyncio.sleep(min(_POLL_SECONDS, left))
    except asyncio.CancelledError:
        await _give_back(context, taken)
        raise
    taken.renewal = asyncio.create_task(_renew(taken))
    open_leases.append(taken)
    return taken


async def release_lease(context: Context, holder: Holder) -> None:
    """Goes by the holder, since a caller that was cancelled never received its lease."""
    if (taken := next((found for found in open_leases if found.holder is holder), None)) is None:
        return
    renewal, taken.renewal = taken.renewal, None
    open_leases.remove(taken)
    if renewal and renewal is not asyncio.current_task():
        renewal.cancel()
        await asyncio.wait([renewal])
    await _give_back(context, taken)


async def release_abandoned(cache: Cache) -> None:
    """Releases a saver's leases whose blocks have ended, if Ctrl-C kept them from doing it."""
    for taken in [found for found in open_leases if found.context.cache is cache]:
        if taken.holder.has_left:
            await release_lease(taken.context, taken.holder)


def _is_free() -> Expression:
    return ABSENT | compare("until", "<", clock.milliseconds())


async def _give_back(context: Context, taken: HeldLease) -> None:
    try:
        await context.table.hurried().delete(*taken.fence)
    except StorageError as error:
        logger.warning("A lease could not be released, and will lapse instead: %s", error)


async def _renew(taken: HeldLease) -> None:
    pause = taken.seconds / 3
    while True:
        await asyncio.sleep(pause)
        if taken.holder.has_left:
            return await release_lease(taken.context, taken.holder)
        try:
            async with taken.renewing:
                table = taken.context.table.urgent().hurried()
                if not await taken.extend(table, taken.fence.condition):
                    return None
            pause = taken.seconds / 3
        except StorageError:  # the fence holds either way
            pause = taken.seconds / 30
