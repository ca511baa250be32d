"""How a HEAD row is written.

Invariant: HEAD names a META row by its id and its `put`, and whatever rewrites that row changes
HEAD in the same transaction. A removal moves HEAD off a marked checkpoint before it deletes
anything, and a deletion removes HEAD first. So an unchanged HEAD proves that the head is still
stored as it was, and the usual put needs no separate check of its parent.

Every write of HEAD is conditional on the row being the one that the writer read.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...aws.expressions import compare, equal, lacks, written_by
from ...aws.failures import ConditionError
from ...aws.table import Action, Check, Put
from ...content.sharing import RowUploads
from ...format import expiry
from ...format.keys import Thread, metas_of
from ...format.labels import Details
from ...format.rows import Head, Meta
from ...operation.context import Context
from ...operation.retry import Stale
from ...runtime import clock
from ...runtime.ids import new_id
from ..commit import commit, is_unchanged
from . import details, format_1, reading
from .reading import Namespace


async def in_place_of(
    context: Context, old: Head, new: Head, changed: Details | None = None
) -> tuple[Head, list[Action]]:
    """The row to store, and the actions that store it if `old` is still there."""
    row, actions = await details.following(context, old, replace(new, put=new_id()), changed)
    return row, [Put(row, written_by(old.put)), *actions]


def outlasting(head: Head, meta: Meta) -> Head:
    """HEAD as it must be once this META row is stored, whether that becomes the head or not."""
    ttl = expiry.later(head.ttl, meta.ttl) if head.greatest_id else meta.ttl
    return replace(head, ttl=ttl, greatest_id=max(head.greatest_id, meta.address.id))


async def store(
    context: Context, old: Head, new: Head, *more: Action, changed: Details | None = None
) -> Head:
    row, actions = await in_place_of(context, old, new, changed)
    await commit(context, None, row, [*actions, *more])
    return context.cache.note_head(row)


async def to_build_on(context: Context, found: Namespace) -> Head:
    """The HEAD row that a write should go by. If that has to be stored first, raises `Stale`."""
    if found.is_derived:
        await store_derived(context, found)
        raise Stale(found.head.thread)
    return found.head


async def store_derived(context: Context, found: Namespace) -> None:
    """Stores the HEAD row that the namespace was given in memory, if it was."""
    if not found.is_derived:
        return
    control, head = found.state.control, await format_1.completed(context, found.state, found.head)
    checks = [Check(control.key, written_by(control.put))]
    if head.address and (named := await context.table.get(Meta, head.address.meta_key)):
        checks.append(is_unchanged(replace(named, put=head.checkpoint_put or "")))
    await store(context, found.head, head, *checks)


def _in_place_of_meta(old: Meta, new: Meta) -> Put:
    """A renewal changes `visible_until` and keeps the `put`, so that is compared too."""
    until = old.visible_until
    same = lacks("visible_until") if until is None else equal("visible_until", until)
    return Put(new, is_unchanged(old).condition & same)


async def set_previous(context: Context, meta: Meta, previous: str) -> None:
    """The row keeps its `put`, so neither HEAD nor its children have to change."""
    try:
        await context.table.transact([_in_place_of_meta(meta, replace(meta, previous=previous))])
    except ConditionError:
        raise Stale(meta.thread) from None


async def replace_meta(
    context: Context, uploads: RowUploads | None, old: Meta, new: Meta, more: Sequence[Put | Check]
) -> None:
    """Stores a META row again, together with the change to HEAD that the invariant asks for."""
    absent = Head(old.thread, old.address.namespace)
    head = (await context.table.get(Head, absent.key) or absent).as_of(clock.now())
    is_head = head.checkpoint_id == old.address.id
    actions: list[Action] = [_in_place_of_meta(old, new), *more]
    if head.generation >= old.generation and old.address.id <= head.greatest_id:
        changed = outlasting(head.naming(new) if is_head else head, new)
        if changed != head:
            row, for_head = await in_place_of(context, head, changed)
            await commit(context, uploads, row, [*actions, *for_head])
            context.cache.note_head(row)
            return
    # A rollback or an upgrade could make this checkpoint the head in the meantime.
    stays_so = lacks("checkpoint") | compare("checkpoint", "<>", old.address.id)
    await commit(
        context,
        uploads,
        new,
        [*actions, Check(head.key, written_by(head.put) if is_head else stays_so)],
    )


async def move_off_marked(context: Context, thread: Thread, namespace: str) -> bool:
    """Points HEAD at the checkpoint that readers take for the latest. True if that changed it.

    HEAD goes if every checkpoint of its namespace is marked, unless it has labels or a lease.
    """
    found = await reading.read(context, thread, namespace)
    head = found.head
    if found.is_derived or not (head.greatest_id or head.labels):
        return False
    latest = await reading.latest(context, found)
    if (
        latest is None
        and not (head.labels or head.lease)
        and not await _has_unmarked(context, found)
    ):
        if not await context.table.delete(head.key, written_by(head.put)):
            raise Stale(thread)
        context.cache.heads.drop((thread, namespace))
    elif latest and latest.address != head.address:
        await store(context, head, head.naming(latest), is_unchanged(latest))
    elif latest is None and head.is_visible(clock.now()):
        await store(context, head, head.naming(None))
    else:
        return False
    return True


async def _has_unmarked(context: Context, found: Namespace) -> bool:
    span = metas_of(found.head.thread, found.head.namespace)
    async for meta in reading.by_descending_id(context, span, 16):
        if found.state.has(meta) and not meta.pruned:
            return True
    return False
