"""Changes a thread's labels, owner or TTL.

The change is one transaction on the root HEAD row, on condition that the row is as it was read. So
two updates at once both land, one after the other, and a run in flight meets a new owner or TTL at
its next root put. A new TTL is then applied to the stored rows by a rewrite of the thread.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from types import EllipsisType
from typing import Any, Literal

from ..errors import ThreadBusyError, ThreadDeletedError, ThreadOwnerError, brief
from ..format import expiry
from ..format.keys import ticks
from ..format.labels import checked_labels, merged
from ..format.owners import checked_owner
from ..operation.context import Context
from ..operation.retry import retry_on_change
from ..runtime import clock
from ..settings import check_ttl
from ..thread import fence, heads
from ..thread.heads import changes, details
from ..thread.state import require_own, with_thread_ttl
from ..thread.sweep import require_alive
from .summaries import ThreadSummary, get_thread

OwnerChange = str | int | EllipsisType | None
TtlChange = int | Literal["default"] | EllipsisType | None


async def update_thread(
    context: Context,
    thread_id: object,
    labels: Mapping[str, Any] | None,
    owner: OwnerChange,
    ttl_seconds: TtlChange,
) -> ThreadSummary:
    thread, given = context.thread(thread_id), {} if labels is None else checked_labels(labels)
    named = None if owner in (None, ...) else checked_owner("owner", owner)
    if ttl_seconds not in (..., "default"):
        check_ttl(ttl_seconds)
    if context.owner is not None:
        if owner is not ... and named != context.owner:
            raise ThreadOwnerError("cannot be changed through an owner's view.", option="owner")
        await require_own(context, [thread])

    async def attempt(_: bool) -> None:
        found = await heads.read(context, thread, "")
        state = found.state
        state.require_unclaimed()
        if block := fence.enclosing_block(context, thread):
            await fence.require_turn(replace(context, run=None, lease=block), state)
        if context.run:  # a node that gives its thread a title must not bring it back
            await require_alive(context, state, context.run.generation)
        old, now = await changes.to_build_on(context, found), clock.now()
        is_gone = state.control.deleted and not old.is_listed(now)
        if is_gone and owner is ... and context.run is None:
            raise ThreadDeletedError(
                f"Thread {brief(thread.id)} was deleted, so it was not changed. To begin a new "
                "thread with this id, pass `owner` too: None if it has none."
            )
        if old.has_lapsed(now):
            new, said = await details.begun_anew(context, old)
            new = new.naming(None)
        else:
            new, said = old, await details.to_change(context, old)
        said = replace(said, labels=merged(said.labels, given))
        if owner is not ... or context.owner:
            given_to = named or context.owner
            new, said = details.owned_by(new, given_to), replace(said, owner=given_to)
        if ttl_seconds is not ...:
            new = replace(new, lifetime=None if isinstance(ttl_seconds, str) else ttl_seconds or 0)
        seconds = with_thread_ttl(context, new).settings.ttl_seconds
        # Whether a thread expires at all changes only when the caller asks for that.
        would_switch = old.is_listed(now) and (seconds is None) != (old.visible_until is None)
        # The labels have a life of their own, until the first run.
        if new.checkpoint_id is None and not (would_switch and ttl_seconds is ...):
            ttl = expiry.row_ttl(thread, seconds, now)
            new = replace(
                new,
                generation=max(new.generation, state.generation),
                created=new.created or ticks(now),
                visible_until=expiry.visible_until(seconds, now),
                ttl=expiry.later(ttl, new.ttl) if new.greatest_id else ttl,
            )
        is_open = state.is_still_open(new.generation)
        await changes.store(context, old, new, is_open, changed=said)

    await retry_on_change(attempt)
    if ttl_seconds is not ...:
        from ..lifecycle.rewrite import rewrite_thread  # slow to import, and seldom needed

        await rewrite_thread(context, thread, adopts_owner=False)
    if (summary := await get_thread(context, thread.id)) is None:
        raise ThreadBusyError(f"Thread {brief(thread.id)} was deleted or expired during this call.")
    return summary
