"""Ends a run, just before its `invoke` or `stream` returns or raises.

1. Let the writes that have begun land, and refuse any later one, such as that of a node which
   outlives the run. Only if none has come at all may a wrapper be holding them back. Those are
   stored later, unless another run has come since.
2. Note a static breakpoint, for which LangGraph itself stores nothing.
3. Give the lease back, and record in the same row how the run ended. The last put of a run that
   finished has usually done both.

It never raises: LangChain would swallow the error, or let it hide the run's own. It can be asked
for twice, when a stream that was taken over is closed at last, and then does nothing more.
"""

from __future__ import annotations

import asyncio
import logging
import time
from dataclasses import replace
from functools import partial

from ..checkpoints.writing.put_writes import note_breakpoint
from ..checkpoints.writing.root_head import listed_first
from ..errors import DynamoDBSaverError, RunCancelledError, ThreadDeletedError, brief
from ..format.keys import Address
from ..format.rows import Head, Outcome
from ..langgraph_internals.loops import Ending
from ..operation.context import Context
from ..operation.run import HeldLease, Run
from ..thread import lease
from ..thread.sweep import require_alive

logger = logging.getLogger("langgraph_dynamodb")

_QUEUE_SECONDS = 5.0  # for LangGraph to hand over the writes that it has queued
_LOOK_SECONDS = 0.01


async def end_run(context: Context, run: Run, ending: Ending, by: Run | None = None) -> None:
    """`by` is the run of the same caller that takes its place."""
    run.end = run.end or asyncio.create_task(
        _end(replace(context, lease=run.lease), run, ending, by)
    )
    await asyncio.shield(run.end)


async def _end(context: Context, run: Run, ending: Ending, by: Run | None) -> None:
    await _let_writes_land(run, ending, by)
    if (held := run.lease) is not context.lease:  # its start was still under way
        context = replace(context, lease=held)
    if run.has_failed_call:
        context = replace(context, table=context.table.hurried())
    at = run.loop.checkpoint_id if run.loop else None
    address = Address(run.thread, "", at or "")
    is_held_back = ending != "stopped" and not run.has_written
    if run.loop and run.loop.has_run_nodes and run.loop.stores_each_step:
        run.has_written = True  # a node that was cut short counts as work on the thread
    was_stopped, run.loop = run.error is not None, None
    if not is_held_back:
        run.error = run.error or RunCancelledError(
            f"This run on thread {brief(run.thread.id)} has ended, or its caller has begun "
            "another. It stores no more."
        )
    while calls := run.calls - {asyncio.current_task()}:
        await asyncio.wait(calls)
    try:
        try:
            if not was_stopped:
                await _settle_breakpoint(context, run, ending, address)
        finally:
            await _give_back(context, run, held, ending, at)
    except ThreadDeletedError:
        pass
    except DynamoDBSaverError as error:
        logger.warning("A run on thread %s did not end cleanly: %s", brief(run.thread.id), error)
    finally:
        run.lease = None
        run.known.clear()


async def _let_writes_land(run: Run, ending: Ending, by: Run | None) -> None:
    """A run that was stopped may not have waited for its own writes."""
    if (
        run.loop is None
        or ending != "stopped"
        or (by and by.caller.blocks(run.caller) and not run.caller.is_sync)
    ):
        return
    deadline = time.monotonic() + _QUEUE_SECONDS
    if by:
        await asyncio.sleep(_LOOK_SECONDS)  # a stream that was dropped is closed in the meantime
    while run.loop.has_unsent(run.sent_tasks if by else None) and not run.caller.has_stopped:
        if run.calls:
            deadline = time.monotonic() + _QUEUE_SECONDS
        elif time.monotonic() > deadline:
            return
        await asyncio.sleep(_LOOK_SECONDS)


async def _settle_breakpoint(context: Context, run: Run, ending: Ending, address: Address) -> None:
    if ending == "paused" and not run.asked_in and run.breakpoint != address:
        await note_breakpoint(context, address)
    elif ending == "done" and run.breakpoint == address:
        await note_breakpoint(context, address, waits=False)


async def _give_back(
    context: Context, run: Run, held: HeldLease | None, ending: Ending, at: str | None
) -> None:
    if held is None:
        return
    change = partial(_as_ended, context, run, ending, at)
    try:
        if held.is_block and not held.has_left:
            lost_in = await lease.change_if_ours(context, held, change)
        else:
            lost_in = await lease.give_back(context, held, change)
    finally:
        held.run = None if held.run is run else held.run
    context.table.client.usage.stalls += ending == "stalled"
    if lost_in and run.has_written:
        await require_alive(context, lost_in, run.generation)


def _as_ended(context: Context, run: Run, ending: Ending, at: str | None, root: Head) -> Head:
    """`at` is the id of the checkpoint at which the run's loop stood."""
    unfenced = run.unfenced or (run.number if run.has_failed_call else 0)
    root, found = replace(root, unfenced=unfenced), run.found or root
    stalls = 0 if run.has_advanced else root.stalls
    is_at_head = at == root.checkpoint_id
    if ending == "done" and is_at_head and not run.has_failed_call:
        return replace(root, outcome=None, stalls=0, is_finished=root.checkpoint_id is not None)
    if ending == "paused" and is_at_head:
        return replace(listed_first(context, root), outcome=None, stalls=0, is_finished=False)
    is_unused = not (run.has_written or root.greatest_id or root.created or unfenced)
    if run.has_claimed and is_unused and ending in ("error", "stopped"):
        return replace(root, owner=None, labels=None)
    has_moved = root.checkpoint_id != found.checkpoint_id
    # With no task at fault, "error" would say that the answer was refused, and ask for it again.
    has_unstored_work = run.failed_writes and (run.answers_at or run.owed)
    if not (has_moved or has_unstored_work or (is_at_head and run.has_written)):
        # The thread stays as it was.
        earlier = root.earlier if run.has_written else found.earlier
        return replace(root, outcome=found.outcome, is_finished=found.is_finished, earlier=earlier)
    if run.kind == "edit" or (has_moved and root.is_finished) or root.checkpoint_id is None:
        return root
    if ending == "stalled" or (ending == "error" and has_unstored_work):
        return replace(root, outcome="stalled", stalls=stalls + 1, is_finished=False)
    outcome: Outcome = "error" if ending == "error" else "stopped"
    return replace(listed_first(context, root), outcome=outcome, stalls=0, is_finished=False)
