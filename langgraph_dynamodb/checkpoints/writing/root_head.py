"""What a root put or a pause records about the thread as a whole, in its root HEAD row."""

from __future__ import annotations

from dataclasses import replace

from ...format.keys import Address, ticks
from ...format.labels import Details
from ...format.rows import Head, Meta
from ...operation.context import Context
from ...operation.retry import retry_on_change
from ...runtime import clock
from ...thread import roots
from ...thread.heads import changes, details

# A prune costs more than the checkpoints that it removes did, so `keep_last` lets this many gather.
_LEAST_PUTS_BETWEEN_PRUNES = 100


async def before_put(context: Context, head: Head, has_parent: bool) -> tuple[Head, Details | None]:
    """The row with the owner and the TTL that the put goes by, and the details if they change."""
    changed = None
    if head.has_lapsed(clock.now()) and not has_parent:
        head, changed = await details.begun_anew(context, head)
        changed = changed if head.labels else None
    if head.owner is None and context.owner is not None:
        changed = replace(changed or await details.to_change(context, head), owner=context.owner)
        head = details.owned_by(head, context.owner)
    return head, changed


def after_put(context: Context, head: Head, meta: Meta, *, is_finished: bool) -> Head:
    """An owner's listing is written once for each run, which saves a row at every other step."""
    seen, keep = context.cache.seen, context.settings.keep_last
    if head.owner and not (meta.parent_address and seen(meta.parent_address).is_mid_run):
        head = _active_now(head)
    if head.checkpoint_id == meta.address.id:
        head = replace(head, is_finished=is_finished and not seen(meta.address).halted)
    puts = head.puts + 1 if keep and head.puts + 1 < max(keep, _LEAST_PUTS_BETWEEN_PRUNES) else 0
    return replace(head, created=head.created or meta.created, puts=puts)


async def note_pause(context: Context, address: Address) -> None:
    """For a task that was interrupted or failed, in a run that may have stored no checkpoint."""
    seen = context.cache.seen(address)

    async def attempt(skip_cache: bool) -> None:
        head = None if skip_cache else context.cache.roots.get(address.thread)
        head = head or (await roots.read(context, address.thread))[1]
        if head.address == address:
            noted = _active_now(head) if head.owner and not seen.is_mid_run else head
            if (noted := replace(noted, is_finished=False)) != head:
                await changes.store(context, head, noted)
            seen.is_mid_run = True

    async with seen.turn:
        await retry_on_change(attempt)


def _active_now(head: Head) -> Head:
    return replace(head, active=max(ticks(clock.now()), (head.active or 0) + 1))
