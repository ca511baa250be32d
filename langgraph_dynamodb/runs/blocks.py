"""The lease that a `with saver.lease(...)` block holds. The runs inside it take turns."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace

from ..aws.client import Traffic
from ..catalog.summaries import describe
from ..checks import checked_seconds, checked_text
from ..errors import DynamoDBSaverError, ThreadChangedError, brief
from ..format.keys import Thread
from ..operation.caller import Caller
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..operation.run import HeldLease
from ..runtime import clock
from ..settings import Settings
from ..thread import fence, heads, lease
from ..thread.heads import changes
from ..thread.state import require_own
from .waiting import Patience

logger = logging.getLogger("langgraph_dynamodb")


def new_block(settings: Settings, thread_id: object, seconds: float, *, is_sync: bool) -> HeldLease:
    thread, caller = Thread.named(settings.key_prefix, thread_id), Caller.current(is_sync=is_sync)
    return HeldLease(thread, checked_seconds("ttl_seconds", seconds, 0.1), caller, is_block=True)


async def acquire_lease(
    context: Context, block: HeldLease, wait_seconds: float, if_version: str | None
) -> None:
    """The caller releases the lease, also if this raises."""
    wanted = None if if_version is None else checked_text("if_version", if_version)
    await require_own(context, [block.thread])
    async with block.turn:  # a release that comes early waits for what is under way
        await _take(context, block, Patience(checked_seconds("wait_seconds", wait_seconds, 0)))
    # Only now, since the thread can change while this waits for it.
    if wanted is not None:
        found = await describe(context, block.thread)
        if found is None or found.summary.version != wanted:
            raise ThreadChangedError(
                f"Thread {brief(block.thread.id)} has changed since that version of it was read. "
                "Read it again with get_thread, and show what it says now."
            )


async def _take(context: Context, block: HeldLease, patience: Patience) -> None:
    while True:
        found = await retry_on_change(lambda _: heads.read(context, block.thread, ""))
        root, now = found.state.root, clock.now()
        if fence.is_ours(replace(context, lease=block), root):
            break  # an attempt whose answer was lost has landed
        if root.is_held(now):
            await patience.until_changed(context, root)
        elif found.is_derived:
            with suppress(Stale):
                await changes.store_derived(context, found)
        else:
            block.table, block.generation = context.table, found.state.generation
            if stored := await lease.try_to_store(context, root, lease.taken(block, found.state)):
                context.table.client.usage.stalls += stored.stalls > root.stalls
                root = stored
                break
    fence.held[block.holder] = block
    lease.note_stored(context, block, root)


async def release_lease(context: Context, block: HeldLease) -> None:
    """A stream that was begun in the block, and is not finished, keeps the lease until it is."""
    async with block.turn:
        pass
    if block.run is None and block.caller.is_in_this_process:
        try:
            await lease.give_back(replace(context, table=context.table.hurried()), block)
        except DynamoDBSaverError as error:
            logger.warning("A lease could not be released, and will lapse instead: %s", error)


async def finish_abandoned(traffic: Traffic) -> None:
    """Waits for a saver's blocks that Ctrl-C kept from asking for a release. They renew no more."""
    for block in [*fence.held.values()]:
        is_ours = block.table and block.table.client.traffic is traffic
        if is_ours and block.has_left and block.run is None and block.renewal:
            await asyncio.wait([block.renewal])
