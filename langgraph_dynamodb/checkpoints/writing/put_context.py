"""What a put has to know before it writes: its generation, its parent and the HEAD row.

The first attempt takes these from the cache if the put is the usual one, a child of the head or a
namespace's first. The transaction's conditions fail if the cache was stale. Any other put, and
every retry, reads them from the table.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...aws.expressions import written_by
from ...aws.table import Check
from ...content import blobs
from ...errors import HoleReason
from ...format import expiry
from ...format.keys import Address
from ...format.rows import Head, Meta, Write
from ...operation.context import Context
from ...operation.retry import Stale
from ...runtime import clock
from ...runtime.concurrency import each
from ...thread import fence, heads
from ...thread.commit import is_unchanged, tasks_of
from ...thread.heads import changes
from ...thread.state import ThreadState
from ...thread.sweep import require_alive, sweep_for_error


@dataclass(frozen=True)
class Placement:
    """Where the caller asks for a checkpoint to go."""

    address: Address
    parent: Address | None
    generation: int | None  # in which the caller read the thread, if that is known

    @classmethod
    def of(cls, context: Context, address: Address, parent: Address | None) -> Placement:
        if context.run:
            return cls(address, parent, context.run.generation)
        # A restore can bring a checkpoint back under its old id. If a caller reads it and puts it
        # again, it belongs to the restored thread, though its cached parent is of the deleted one.
        known, own = parent and context.cache.meta(parent), context.cache.meta(address)
        generation = max(known.generation, own.generation if own else 0) if known else None
        return cls(address, parent, generation)


@dataclass(frozen=True)
class PutContext:
    state: ThreadState
    generation: int
    head: Head
    parent: Meta | None = None
    hole: HoleReason | None = None  # why the parent that was named cannot be built on
    existing: Meta | None = None  # the row under this put's own key
    is_from_table: bool = False

    @property
    def replaced(self) -> Meta | None:
        """The checkpoint that is being put again, if this is not the first put of its id."""
        found = self.existing
        intact = found and expiry.is_intact(found, clock.now())
        return found if found and intact and found.generation == self.generation else None

    def checks(self, lease: Check | None) -> list[Check]:
        """What the transaction must check, beyond its condition on HEAD."""
        if self.parent is None:  # a deletion ends the lease too, so a check of that will do
            return [lease or self.state.is_still_open(self.generation)]
        parent = [] if self.head.names(self.parent) else [is_unchanged(self.parent)]
        return [*parent, lease] if lease else parent


def from_cache(context: Context, wanted: Placement) -> PutContext | None:
    thread, bound, now = wanted.address.thread, wanted.generation, clock.now()
    state = ThreadState.cached(context, thread)
    head = context.cache.heads.get((thread, wanted.address.namespace))
    if state is None or head is None or head.as_of(now) != head:
        return None
    if not fence.may_write(context, state) or (not head.namespace and head != state.root):
        return None
    if bound is not None and not state.control.admits(bound):
        return None
    if wanted.parent:
        known = context.cache.meta(wanted.parent)
        is_head = known and head.names(known) and state.keeps(known)
        return PutContext(state, known.generation, head, known) if known and is_head else None
    if head.is_visible(now) or (head.greatest_id and not state.has(head)):
        return None
    return PutContext(state, max(state.generation, head.generation, bound or 0), head)


async def read_and_make_ready(context: Context, wanted: Placement) -> PutContext:
    """Reads the table. If HEAD is not ready to be built on, mends it and raises `Stale`."""
    address, parent, bound = wanted.address, wanted.parent, wanted.generation
    keys = [address.meta_key, *([parent.meta_key] if parent else [])]
    found, rows = await heads.read_with(context, address.thread, address.namespace, keys)
    state, existing = found.state, rows.get(Meta, address.meta_key)
    stored = rows.get(Meta, parent.meta_key) if parent else None
    stored = stored if stored and state.has(stored) else None
    if bound is not None:
        await require_alive(context, state, bound)
    elif parent and stored is None and state.control.deleted:
        await _remove_writes(context, parent)
        raise await sweep_for_error(context, state.control)
    await fence.require_turn(context, state)
    usable = stored if stored and state.keeps(stored) else None
    if usable is None:
        state.require_unclaimed()
    head = await changes.to_build_on(context, found)
    if head.address and not (usable and head.address == usable.address):
        await _finish_rollback(context, found, head.address)
    if usable:
        await _note_tasks(context, usable)
        return PutContext(state, usable.generation, head, usable, None, existing, True)
    hole: HoleReason = "expired" if stored and not stored.pruned else "gone"
    generation = max(state.generation, head.generation, bound or 0)
    return PutContext(state, generation, head, None, hole if parent else None, existing, True)


async def _remove_writes(context: Context, missing: Address) -> None:
    """Outside a run they were stamped with the current generation, so a sweep would leave them."""
    rows = await context.table.all(Write, missing.writes)
    await each(lambda row: context.table.delete(row.key, written_by(row.put)), rows)
    await blobs.tidy(context, missing.thread, [row.blob for row in rows])


async def _finish_rollback(context: Context, found: heads.Namespace, head: Address) -> None:
    """If a removal was killed after it marked the head, its next step is taken here."""
    meta = found.greatest
    if meta is None or meta.address != head:
        meta = await context.table.get(Meta, head.meta_key)
    if meta and meta.pruned and await changes.move_off_marked(context, head.thread, head.namespace):
        raise Stale(head.thread)


async def _note_tasks(context: Context, parent: Meta) -> None:
    """A child records how many tasks wrote to its delta channels, so that a lost one is noticed."""
    known = context.known(parent.address)
    if known.meta is None and (parent.needs or parent.snapshots.marks):
        for row in await tasks_of(context, parent.address):
            known.note(row)
