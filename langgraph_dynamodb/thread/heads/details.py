"""Keeps a thread's LABELS and MEMBER rows in step with its root HEAD row.

Invariant: those two rows are written only in a transaction that writes HEAD. So HEAD's condition
guards all three, an owned thread is always listed under its owner, and both rows live as long as
the thread does.
"""

from __future__ import annotations

import asyncio
from dataclasses import replace

from ...aws.table import Action, Delete, Put
from ...errors import brief, damaged
from ...format import expiry, labels
from ...format.keys import check_can_be_owned, owner_digest, ticks
from ...format.labels import Details
from ...format.rows import Head, Labels, Member
from ...operation.context import Context
from ...operation.retry import Stale
from ...runtime import clock
from ...runtime.ids import new_id


async def unsealed(context: Context, root: Head, row: Labels | None) -> Details:
    """What `row` holds, if it is the one that HEAD names. Call it under `retry_on_change`."""
    if root.labels is None:
        return Details()
    if row is None or row.put != root.labels:
        raise damaged(f"the labels of thread {brief(root.thread.id)} are missing")
    return await asyncio.to_thread(labels.unseal, context.codec, row.sealed)


async def to_change(context: Context, root: Head) -> Details:
    """The thread's details, for a caller that will store them again. That mends a lost row."""
    row = await _stored(context, root)
    return await unsealed(context, root, row) if row else Details()


async def _stored(context: Context, root: Head) -> Labels | None:
    row = await context.table.get(Labels, root.thread.labels_key) if root.labels else None
    if row and row.put != root.labels:
        current = await context.table.get(Head, root.key)
        if current is None or current.put != root.put:
            raise Stale(root.thread)
        return None
    return row


async def begun_anew(context: Context, root: Head) -> tuple[Head, Details]:
    """For a thread that has expired and is used again. Only its owner is kept.

    Its old rows may still be stored, and are that owner's to erase.
    """
    owner = (await to_change(context, root)).owner
    return replace(root, lifetime=None, created=None), Details(owner)


def owned_by(root: Head, owner: str | None) -> Head:
    if owner is None:
        return replace(root, owner=None, active=None, is_disowned=root.checkpoint_id is not None)
    check_can_be_owned(root.thread)
    active = root.active or ticks(clock.now())
    return replace(root, owner=owner_digest(owner), active=active, is_disowned=False)


async def claimed(context: Context, root: Head) -> tuple[Head, Details | None]:
    """The row as a run leaves it when it begins, and the details if they change.

    The thread becomes its owner's before the run stores anything. So no other owner gets in
    meanwhile, and `delete_owner` finds it.
    """
    if context.owner is None:
        return root, None
    if not root.is_listed(clock.now()):  # the row must last as long as what a subgraph stores
        ttl = expiry.row_ttl(root.thread, context.settings.ttl_seconds, clock.now())
        is_new = not (root.greatest_id or root.labels)
        root = replace(root, ttl=ttl if is_new else expiry.later(ttl, root.ttl))
    if root.owner:
        return root, None
    return owned_by(root, context.owner), replace(
        await to_change(context, root), owner=context.owner
    )


async def following(
    context: Context, old: Head, new: Head, details: Details | None
) -> tuple[Head, list[Action]]:
    """The actions that must go with this change of HEAD, and the HEAD row that names their rows."""
    actions: list[Action] = []
    if details is not None:
        sealed = await asyncio.to_thread(labels.seal, context.codec, details)
        row = Labels(new.thread, new.generation, new_id(), sealed, ticks(clock.now()), new.ttl)
        new = replace(new, labels=row.put)
        actions.append(Put(row))
    elif (new.ttl, new.generation) != (old.ttl, old.generation) and (
        kept := await _stored(context, old)
    ):
        actions.append(Put(replace(kept, generation=new.generation, ttl=new.ttl)))
    before, after = Member.of(old), Member.of(new)
    if before and old.owner != new.owner:
        actions.append(Delete(before.key))
    # Storing the details mends a lost row.
    if after and (details is not None or not (before and before.stands_for(after))):
        actions.append(Put(after))
    return new, actions
