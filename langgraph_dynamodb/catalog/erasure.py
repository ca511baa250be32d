"""Deletes every thread of one owner.

Invariant: a thread's MEMBER row is written in the transaction that gives the thread its owner, and
removed only after the thread's other rows. So a strongly consistent query finds every thread of
which anything is left, even after a crash.

1. Store an ERASURE row, which never expires. It keeps out of a restore or a migration what the
   owner had before, and tells the next backup to erase their threads that left no tombstone.
2. For each MEMBER row, end the thread's generation, on condition that its HEAD row still names this
   owner. So a thread that has just been handed to another is left alone.
3. Sweep the thread, as a deletion does, and then remove the MEMBER row.
4. Begin again, until no MEMBER row is left.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ..aws.expressions import ended_before, equal, written_by
from ..aws.failures import ConditionError
from ..aws.table import Check, Delete, Put
from ..errors import THREAD_FAULTS, CorruptDataError, ThreadOwnerError
from ..format.keys import Thread, owner_digest
from ..format.owners import checked_owner
from ..format.rows import Control, Erasure, Member
from ..format.rows.owners import members_of
from ..lifecycle import deletion
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..runtime import clock
from ..runtime.concurrency import each_despite
from ..thread import generations

_AT_ONCE = 4


async def members(context: Context, digest: str) -> list[Member]:
    return await context.table.all(Member, members_of(context.settings.key_prefix, digest))


async def threads_of(context: Context, digest: str) -> list[Thread]:
    """The threads that the owner has now, by a strongly consistent read."""
    listed = [member.thread for member in await members(context, digest)]
    rows = await context.table.get_many(thread.root_key for thread in listed)
    # Undecoded, so that a damaged thread is among them and stops no other.
    heads = {thread: rows.found.get(thread.root_key, {}) for thread in listed}
    return [one for one, head in heads.items() if head.get("owner") == digest and _is_listed(head)]


async def delete_owner(context: Context, owner: object) -> int:
    name, erased = checked_owner("owner", owner), set[Thread]()
    require_same_owner(context, name)
    digest, context = owner_digest(name), replace(context, owner=None)

    async def erase(member: Member) -> None:
        await retry_on_change(partial(_erase, context, member, erased))

    while True:
        prefix, key = context.settings.key_prefix, context.settings.owner_key
        await context.table.put(Erasure(prefix, digest, clock.milliseconds(), key))
        if not (found := await members(context, digest)):
            return len(erased)
        await each_despite(THREAD_FAULTS, erase, found, _AT_ONCE)


def require_same_owner(context: Context, name: str) -> None:
    if context.owner not in (None, name):
        raise ThreadOwnerError(
            "names another owner than the one that this view is for.", option="owner"
        )


def chosen_owner(context: Context, given: object) -> str | None:
    """The digest of the owner whom a method's `owner` or the view names. None is everyone."""
    name = context.owner if given is ... else checked_owner("owner", given)
    if name is None:
        return None
    require_same_owner(context, name)
    return owner_digest(name)


async def _erase(context: Context, member: Member, erased: set[Thread], _: bool) -> None:
    """Reads HEAD undecoded, so that a damaged thread is erased too."""
    thread, table = member.thread, context.table
    rows = await table.get_many([thread.control_key, thread.root_key, member.key])
    if (listed := rows.get(Member, member.key)) is None:
        return
    head = rows.found.get(thread.root_key, {})
    try:
        control = generations.from_rows(context, thread, rows)
    except CorruptDataError:
        if head.get("owner", member.owner) != member.owner:
            raise
        await deletion.delete(context, thread)  # which replaces a damaged CONTROL row
        erased.add(thread)
        raise Stale(thread) from None
    # With no current HEAD row, the thread has expired or is half deleted, and MEMBER has to tell.
    if head and head.get("gen", 0) >= control.generation:
        is_theirs, still = head.get("owner") == member.owner, equal("owner", member.owner)
    else:
        is_theirs, still = listed.generation >= control.generation, ended_before(control.generation)
    try:
        if is_theirs:
            ending = generations.redrawn(deletion.ended(context, control))
            is_unchanged = written_by(control.put)
            await table.transact([Put(ending, is_unchanged), Check(thread.root_key, still)])
            if _is_listed(head):
                erased.add(thread)
            await deletion.finish(context, ending)
            await table.delete(member.key, ended_before(ending.generation))
        else:
            await _finish_deletion(context, control)
            as_read = Check(thread.root_key, written_by(head.get("put")))
            await table.transact([Delete(member.key), as_read])
    except ConditionError:
        raise Stale(thread) from None


def _is_listed(head: dict[str, object]) -> bool:
    until = head.get("visible_until")
    is_shown = "checkpoint" in head or "created" in head
    return is_shown and not (isinstance(until, int) and until <= clock.milliseconds())


async def _finish_deletion(context: Context, control: Control) -> None:
    if control.generation and control.claim is None:
        await deletion.finish(context, control)
