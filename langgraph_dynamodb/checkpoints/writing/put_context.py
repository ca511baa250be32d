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
from ...errors import HoleReason, ThreadBusyError, brief
from ...format import expiry
from ...format.keys import Address
from ...format.rows import Control, Head, Meta, Write
from ...operation.context import Context
from ...operation.retry import Stale
from ...runtime import clock
from ...runtime.concurrency import each
from ...thread import generations, heads, roots
from ...thread.commit import is_unchanged
from ...thread.heads import changes
from ...thread.sweep import sweep_for_error
from . import runs


@dataclass(frozen=True)
class Placement:
    """Where the caller asks for a checkpoint to go."""

    address: Address
    parent: Address | None
    caller: Address | None  # in a subgraph, the root checkpoint in whose step it runs
    generation: int | None  # of the run, if the cache showed it when the put began


@dataclass(frozen=True)
class PutContext:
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

    @property
    def checks(self) -> list[Check]:
        """What the transaction must check, beyond its condition on HEAD."""
        if self.parent is None:
            return [Check(self.head.thread.control_key, generations.is_open(self.generation))]
        return [] if self.head.names(self.parent) else [is_unchanged(self.parent)]


def from_cache(context: Context, wanted: Placement) -> PutContext | None:
    thread, bound, now = wanted.address.thread, wanted.generation, clock.now()
    control = context.cache.controls.get(thread)
    head = context.cache.heads.get((thread, wanted.address.namespace))
    if head is None or (control and bound is not None and not control.admits(bound)):
        return None
    if head.as_of(now) != head or not roots.admits(context, head):
        return None
    if wanted.parent:
        known = context.cache.meta(wanted.parent)
        if (
            known
            and known.generation == bound
            and head.names(known)
            and expiry.is_intact(known, now)
        ):
            return PutContext(known.generation, head, known)
        return None
    is_unsure = bound is None and wanted.caller and runs.may_be_deleted(context, wanted.caller)
    if (
        control is None
        or is_unsure
        or head.is_visible(now)
        or (head.put and not control.admits(head.generation))
    ):
        return None
    return PutContext(max(control.generation if bound is None else bound, head.generation), head)


async def from_table(context: Context, wanted: Placement) -> PutContext:
    address, parent, bound = wanted.address, wanted.parent, wanted.generation
    # The checkpoint that shows which generation the run belongs to.
    witness = parent or (wanted.caller if bound is None else None)
    keys = [address.meta_key, *([witness.meta_key] if witness else [])]
    found, rows = await heads.read_with(context, address.thread, address.namespace, keys)
    control, existing = found.control, rows.get(Meta, address.meta_key)
    if bound is not None and bound < control.generation:
        raise await sweep_for_error(context, control)
    stored = rows.get(Meta, witness.meta_key) if witness else None
    if stored and not control.admits(stored.generation):
        stored = None
    if witness and stored is None and bound is None:
        await _stop_if_deleted(context, control, witness, is_parent=parent is not None)
    usable = stored if parent and stored and expiry.is_intact(stored, clock.now()) else None
    if control.claim and usable is None:
        raise ThreadBusyError(
            f"Thread {brief(address.thread.id)} is being copied, restored or migrated. If that was "
            "cut short, run it again or delete the thread."
        )
    head = await changes.ready_for_put(context, found)
    if head.address and not (usable and head.address == usable.address):
        await _finish_rollback(context, found, head.address)
    if usable:
        await _note_tasks(context, usable)
        return PutContext(usable.generation, head, usable, None, existing, is_from_table=True)
    hole: HoleReason = "expired" if stored and not stored.pruned else "gone"
    # A thread keeps its generation after the CONTROL row that began it has expired.
    generation = max(control.generation, head.generation, bound or 0)
    return PutContext(
        generation, head, None, hole if parent else None, existing, is_from_table=True
    )


async def _stop_if_deleted(
    context: Context, control: Control, missing: Address, *, is_parent: bool
) -> None:
    """For a run that the cache has forgotten, and whose checkpoint is not in the table."""
    if not is_parent:
        if await runs.went_with_thread(context, control, missing):
            raise await sweep_for_error(context, control)
    elif control.deleted and not runs.was_made_by_this_run(context, control, missing):
        # LangGraph waits for a parent's put, so this one is not merely late. Its writes may have
        # been stamped with the current generation, and then the sweep would leave them.
        rows = await context.table.all(Write, missing.writes)
        await each(lambda row: context.table.delete(row.key, written_by(row.put)), rows)
        await blobs.tidy(context, missing.thread, [row.blob for row in rows])
        raise await sweep_for_error(context, control)


async def _finish_rollback(context: Context, found: heads.Namespace, head: Address) -> None:
    """If a removal was killed after it marked the head, its next step is taken here."""
    meta = found.greatest
    if meta is None or meta.address != head:
        meta = await context.table.get(Meta, head.meta_key)
    if meta and meta.pruned and await changes.move_off_marked(context, head.thread, head.namespace):
        raise Stale(head.thread)


async def _note_tasks(context: Context, parent: Meta) -> None:
    """A child records how many tasks wrote to its delta channels, so that a lost one is noticed."""
    if context.cache.meta(parent.address) is None and (parent.needs or parent.snapshots.marks):
        for row in await context.table.all(Write, parent.address.writes):
            context.cache.seen(parent.address).note(row)
