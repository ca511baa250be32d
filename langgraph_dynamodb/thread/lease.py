"""Takes, renews and gives back the lease in a thread's root HEAD row.

Each of these is one put of that row, on condition that it is as it was read. Each can be repeated
if no answer comes, since the row then shows whether it names this holder. `fence` has what stops a
holder that has lost the lease.

A root put renews the lease for nothing. Between puts it is renewed only while a node or a call is
under way. A run that is idle has a stream that nobody reads, so it lets others in, and records that
it was stopped and did not die. It can still go on if nobody has come.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..aws.expressions import written_by
from ..aws.failures import ConditionError
from ..aws.table import Delete
from ..errors import DynamoDBSaverError
from ..format.expiry import DAY
from ..format.labels import Details
from ..format.rows import Head, Lease, Member
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..operation.run import HeldLease
from ..runtime import clock
from . import fence
from .heads import changes
from .state import ThreadState

RUN_SECONDS = 30
_LONGEST_PAUSE = 1.0  # between two looks at whether a renewal is due, which cost no request


async def try_to_store(
    context: Context, old: Head, new: Head, changed: Details | None = None
) -> Head | None:
    """None if the row is no longer `old`, which may be the work of an earlier attempt at this."""
    try:
        row, actions = await changes.in_place_of(context, old, new, changed)
        if len(actions) == 1:
            await context.table.put(row, written_by(old.put), settle=True)
        else:
            await context.table.transact(actions, settle=True)
    except (ConditionError, Stale):
        return None
    return context.cache.note_head(row)


def taken(lease: HeldLease, state: ThreadState) -> Head:
    """The root HEAD row with this lease in it, and the number for a new run."""
    root, now = state.root, clock.milliseconds()
    if not (root.lease and root.lease.holder == lease.holder):
        root = replace(root.freed(clock.now()), lease=Lease(lease.holder, now, 0))
    # From the clock, so that numbers keep rising after a HEAD row has expired or was removed.
    return extended(lease, replace(root, generation=state.generation, run=max(now, root.run + 1)))


def extended(lease: HeldLease, root: Head) -> Head:
    """The row with a whole life for the lease, which DynamoDB's TTL must not cut short."""
    until = int((clock.now() + lease.seconds) * 1000) if lease.seconds else 0
    ttl = root.ttl and max(root.ttl, until // 1000 + 1)
    if not (root.greatest_id or root.labels or root.owner):
        ttl = int(clock.now() + lease.seconds) + DAY
    return replace(root, ttl=ttl, lease=root.lease and root.lease._replace(until=until))


def renewed(lease: HeldLease, root: Head) -> Head:
    """The row as each write of its holder leaves it."""
    root = extended(lease, root)
    if (run := lease.run) is None or run.number != root.run:
        return root
    stalls = 0 if run.has_advanced else root.stalls
    return replace(root, outcome=run.outcome, stalls=stalls, unfenced=run.unfenced)


def after_renewals(context: Context, head: Head) -> Head:
    """The row that a put goes by. Were it to start again after a renewal, a slow one never ends."""
    latest = context.cache.heads.get((head.thread, "")) or head
    times = replace(head, put=latest.put, lease=latest.lease, ttl=latest.ttl)
    rest = replace(times, outcome=latest.outcome, stalls=latest.stalls, unfenced=latest.unfenced)
    return latest if rest == latest and fence.is_ours(context, latest) else head


def note_stored(context: Context, lease: HeldLease, root: Head) -> None:
    lease.until, lease.stored_at = root.lease.until if root.lease else 0, time.monotonic()
    if root.lease is None:  # the run's last put has given it back
        fence.held.pop(lease.holder, None)
        lease.is_given_back = True
        if lease.renewal:
            lease.renewal.cancel()
    keep_renewing(context, lease)


def keep_renewing(context: Context, lease: HeldLease) -> None:
    is_renewing = lease.renewal is not None and not lease.renewal.done()
    if lease.seconds and fence.held.get(lease.holder) and not (is_renewing or lease.lost):
        context = replace(context, run=None, lease=lease)
        lease.renewal = asyncio.create_task(_renew(context, lease))


async def change_if_ours(
    context: Context, lease: HeldLease, change: Callable[[Head], Head]
) -> ThreadState | None:
    """Stores the change. If the lease is gone, returns the state that shows it."""
    context = replace(context, owner=None, lease=lease)

    async def attempt(skip_cache: bool) -> ThreadState | None:
        state = None if skip_cache else ThreadState.cached(context, lease.thread)
        if not (state and fence.is_ours(context, state.root)):
            state = await ThreadState.load(context, lease.thread)
        if not fence.is_ours(context, state.root):
            return state
        new = change(state.root)
        if not (new.lease or new.greatest_id or new.labels or new.unfenced):
            await _remove(context, state.root)
        elif (stored := await try_to_store(context, state.root, new)) is None:
            raise Stale(lease.thread)
        else:
            lease.until, lease.stored_at = (
                stored.lease.until if stored.lease else 0,
                time.monotonic(),
            )
        return None

    async with lease.turn:
        return await retry_on_change(attempt)


async def _remove(context: Context, root: Head) -> None:
    """Removes a row that holds only a lease, and the owner whom its run had given the thread."""
    as_read = written_by(root.put)
    if (member := Member.of(root)) is None:
        is_done = await context.table.delete(root.key, as_read)
    else:
        rows = Delete(root.key, as_read), Delete(root.thread.labels_key), Delete(member.key)
        try:
            await context.table.transact(rows)
            is_done = True
        except ConditionError:
            is_done = False
    if not is_done:
        raise Stale(root.thread)
    context.cache.note_head(Head(root.thread, ""))


async def give_back(
    context: Context, lease: HeldLease, change: Callable[[Head], Head] = lambda root: root
) -> ThreadState | None:
    """Returns as `change_if_ours` does. If it raises, the lease lapses instead."""
    try:
        if (renewal := lease.renewal) is not asyncio.current_task():  # for which `close` waits
            fence.held.pop(lease.holder, None)
            if renewal:
                renewal.cancel()
                await asyncio.wait([renewal])
        if lease.table is None or lease.is_given_back:
            return None
        return await change_if_ours(context, lease, lambda root: replace(change(root), lease=None))
    finally:
        fence.held.pop(lease.holder, None)


async def _renew(context: Context, lease: HeldLease) -> None:
    context, third = replace(context, table=context.table.urgent().hurried()), lease.seconds / 3
    while not lease.lost:
        by_clock = clock.now() + lease.seconds - lease.until / 1000
        age, lost_in = max(by_clock, time.monotonic() - lease.stored_at), None
        with suppress(DynamoDBSaverError):  # it is tried again, and the fence holds either way
            if lease.has_left and lease.run is None:
                await give_back(context, lease)
                return
            if _is_in_use(lease) and age >= third:
                lost_in = await change_if_ours(context, lease, partial(renewed, lease))
            elif not _is_in_use(lease) and age >= 2 * third:
                lost_in = await change_if_ours(context, lease, _idle)
                if not (lost_in or _is_in_use(lease)):
                    return
        if lost_in:
            if not lost_in.has_ended(lease.generation):  # a deletion is for the next put to find
                fence.note_loss(lease, lost_in.root)
            return
        await asyncio.sleep(min(_LONGEST_PAUSE, third / 4))


def _is_in_use(lease: HeldLease) -> bool:
    return (lease.is_block and not lease.has_left) or bool(lease.run and lease.run.is_active)


def _idle(root: Head) -> Head:
    outcome = "stopped" if root.outcome == "stalled" else root.outcome
    return replace(root, lease=root.lease and root.lease._replace(until=0), outcome=outcome)
