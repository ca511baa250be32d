"""What a root put or a pause records about the thread as a whole, in its root HEAD row."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ...format.keys import Address, ticks
from ...format.labels import Details
from ...format.rows import Head, Meta
from ...operation.context import Context
from ...operation.retry import retry_on_change
from ...runtime import clock
from ...thread.heads import changes, details
from ...thread.state import ThreadState
from .put_context import PutContext

# A prune costs more than the checkpoints that it removes did, so `keep_last` lets this many gather.
_LEAST_PUTS_BETWEEN_PRUNES = 100


class Change(NamedTuple):
    head: Head  # the row that was found, with any owner and TTL that the put gives it
    details: Details | None = None  # if they change


async def before_put(context: Context, found: PutContext) -> Change:
    head, changed = found.head, None
    if head.namespace:
        return Change(head)
    if head.has_lapsed(clock.now()) and not found.parent:
        head, changed = await details.begun_anew(context, head)
        changed = changed if head.labels else None
    if head.owner is not None or context.owner is None:
        return Change(head, changed)
    changed = replace(changed or await details.to_change(context, head), owner=context.owner)
    return Change(details.owned_by(head, context.owner), changed)


def after_put(context: Context, head: Head, meta: Meta, *, is_finished: bool) -> Head:
    keep = context.settings.keep_last
    head = listed_first(context, head)
    if head.checkpoint_id == meta.address.id:
        head = replace(head, is_finished=is_finished and not context.known(meta.address).halted)
    if (run := context.run) and run.lease:
        is_watched = run.kind == "graph" and not head.is_finished
        head = replace(head, outcome="stalled" if is_watched else None, unfenced=run.unfenced)
    elif context.lease is None and context.settings.on_conflict != "fork":
        head = replace(head.freed(clock.now()), stalls=0)
    puts = head.puts + 1 if keep and head.puts + 1 < max(keep, _LEAST_PUTS_BETWEEN_PRUNES) else 0
    return replace(head, created=head.created or meta.created, puts=puts)


async def note_pause(context: Context, address: Address) -> None:
    """For a task that was interrupted or failed, in a run that may have stored no checkpoint."""

    async def attempt(skip_cache: bool) -> None:
        load = ThreadState.load if skip_cache else ThreadState.recall
        head = (await load(context, address.thread)).root
        if head.address == address:
            if (noted := replace(listed_first(context, head), is_finished=False)) != head:
                await changes.store(context, head, noted)
            if context.run:
                context.run.is_listed = True

    async with context.known(address).turn:
        await retry_on_change(attempt)


def listed_first(context: Context, head: Head) -> Head:
    """An owner's listing is written once for each run, which saves a row at every other step."""
    if head.owner is None or (context.run and context.run.is_listed):
        return head
    return replace(head, active=max(ticks(clock.now()), (head.active or 0) + 1))
