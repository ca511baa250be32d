"""Stores a checkpoint.

Invariant: a checkpoint's META and PAYLOAD rows and its namespace's HEAD row land in one
transaction, and only while the parent that the payload was made from is still stored.

1. Serialize the checkpoint, and find its generation, its parent and HEAD (`put_context`).
2. Decide whether it becomes the head, or conflicts with another run (`conflicts`).
3. Make the payload: a patch on the parent, or a rebase if the parent will expire sooner.
4. Upload any new shared value (`content/sharing.py`), and any blob that is too large for its row.
5. Send the transaction (`thread/commit.py`). Each of its conditions closes a race:
   - HEAD is as it was read. This fails if another run has moved the head. It also fails if a prune
     has rewritten the head or a deletion has removed HEAD, so a child of the head needs no more.
   - Any other parent is unchanged and unmarked, so no patch outlives what it is a patch on.
   - The run still has the lease: the root HEAD row holds it (`thread/fence.py`).
   - With no parent, CONTROL still has the run's generation, so a deleted thread stays deleted.
   - The META row is as it was read, so two puts of one id cannot mix their rows.
6. If a condition fails, read the table and go back to step 2.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    get_checkpoint_metadata,
)

from ...aws.expressions import ABSENT, equal
from ...aws.table import Put
from ...content import blobs, lineage
from ...content.chains import state_of
from ...content.lineage import Prepared
from ...content.sharing import RowUploads
from ...errors import CorruptDataError, InvalidInputError
from ...format import expiry, payloads, sections
from ...format.keys import Address, checked_id, ticks, ticks_in_id
from ...format.payloads import Sections, State
from ...format.rows import Meta
from ...format.sections import Draft
from ...format.writes import BREAKPOINT
from ...operation.context import Context
from ...operation.retry import retry_on_change
from ...operation.run import HeldLease, noting_failure
from ...runtime import clock
from ...thread import fence, lease
from ...thread.commit import commit
from ...thread.heads.changes import in_place_of, outlasting
from ...thread.state import with_recalled_ttl, with_thread_ttl
from .. import history, transcripts
from ..arguments import calling_root, config_of, locate
from . import conflicts, put_context, root_head
from .put_context import Placement, PutContext
from .put_writes import close_question, note_breakpoint
from .renewal import catch_up_writes, renew, renew_remembering

_MOST_TRANSCRIPTS_BESIDE_VALUES = 80


async def put(
    context: Context,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: ChannelVersions,
    may_stop: bool = False,
) -> RunnableConfig:
    """`may_stop` says that the graph may stop at a static breakpoint after this checkpoint."""
    thread, namespace, parent_id = locate(context, config)
    context = fence.under_lease(context, thread)
    if not (isinstance(checkpoint, Mapping) and checkpoint.get("id")):
        raise InvalidInputError("checkpoint must be a dictionary with an id.")
    if not isinstance(metadata, Mapping):
        raise InvalidInputError("metadata must be a dictionary.")
    address = Address(thread, namespace, checked_id("checkpoint's id", checkpoint["id"]))
    if context.run:
        context.run.begin_write()
    with noting_failure(context.run, namespace):
        await _store(
            context, config, address, parent_id, checkpoint, metadata, new_versions, may_stop
        )
    return config_of(context, address)


async def _store(
    context: Context,
    config: RunnableConfig,
    address: Address,
    parent_id: str | None,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: ChannelVersions,
    may_stop: bool,
) -> None:
    thread, namespace = address.thread, address.namespace
    merged: Any = get_checkpoint_metadata(config, metadata)
    # LangGraph leaves out a UUID and the context, and a migration finds the owner here.
    merged = dict.fromkeys(context.owner_entry, context.owner) | merged
    draft = await asyncio.to_thread(sections.draft, context.codec, checkpoint, merged)
    if context.run and not namespace:
        context.run.is_ending = draft.is_finished
    if namespace:
        await close_question(context)
    if parent_id == address.id:
        parent_id = await _parent_kept(context, address)
    parent = address.sibling(parent_id) if parent_id and parent_id != address.id else None
    wanted, caller = Placement.of(context, address, parent), calling_root(address, merged)
    # A graph that is edited at a breakpoint still waits there.
    is_edit = merged.get("source") == "update" and not (namespace or draft.is_finished)
    passed = context.known(parent).tasks.get(BREAKPOINT) if parent and is_edit else None
    if may_stop or (passed and passed.waiting):
        # First, or a worker that died in between would be resumed past the breakpoint.
        # But a subgraph's finished tasks come before that, or it would seem to wait too early.
        if caller and context.run and (others := context.run.writing - {asyncio.current_task()}):
            await asyncio.wait(others)
        await note_breakpoint(context, caller or address)

    async def attempt(skip_cache: bool) -> None:
        found = None if skip_cache else put_context.from_cache(context, wanted)
        found = found or await put_context.read_and_make_ready(context, wanted)
        effect = conflicts.effect_of(context, wanted, found, config, metadata)
        change = await root_head.before_put(context, found)
        own = with_thread_ttl(context, found.state.root if namespace else change.head)
        await _Put(own, address, parent_id, draft, new_versions, found, effect).run(change)

    await retry_on_change(attempt)
    if caller:
        await renew(await with_recalled_ttl(context, thread), caller)


async def _parent_kept(context: Context, address: Address) -> str | None:
    """A checkpoint that is put back under its own config keeps its place in the history."""
    stored = await context.table.get(Meta, address.meta_key)
    return stored.parent if stored and expiry.is_intact(stored, clock.now()) else address.id


@dataclass(frozen=True)
class _Put:
    context: Context
    address: Address
    parent_id: str | None
    draft: Draft
    new_versions: ChannelVersions
    found: PutContext
    effect: conflicts.Effect

    async def run(self, change: root_head.Change) -> None:
        context, thread, found = self.context, self.address.thread, self.found
        meta = self._describe()
        entries, ends = await transcripts.resolve(
            context, meta, self.draft, self.new_versions, found
        )
        if found.parent and not self.address.namespace:
            await renew_remembering(
                context, found.state, found.parent, meta.visible_until, meta.ttl
            )
        if self._writes_may_lag(meta):
            await catch_up_writes(context, self.address, meta.generation, meta.ttl)
        if found.parent and self._parents_writes_lag(found.parent):
            await catch_up_writes(context, found.parent.address, meta.generation, found.parent.ttl)
        async with RowUploads(context, self.address, meta.generation, meta.ttl) as uploads:
            # Each shared value takes one of a transaction's 100 actions, as each transcript does.
            sharer = uploads if len(ends) <= _MOST_TRANSCRIPTS_BESIDE_VALUES else None
            prepared = await self._prepare(sharer, meta, {**self.draft.sections, **entries})
            meta, payload = prepared.rows(await uploads.place_row(prepared.encoded.sealed))
            meta = replace(meta, blob=await uploads.place(self.draft.metadata))
            old = found.existing
            as_read = equal(old.put_attribute, old.put) if old else ABSENT
            rows = Put(meta, as_read), Put(payload), *ends
            await self._commit(uploads, meta, rows, change)
        self._remember(meta, prepared.encoded.state)
        if self.effect.is_conflict:
            conflicts.warn(self.address)
        if found.existing:
            await blobs.tidy(context, thread, [found.existing.blob])

    async def _commit(
        self, uploads: RowUploads, meta: Meta, rows: Sequence[Put], change: root_head.Change
    ) -> None:
        """Sends the rows in one transaction with HEAD, and with the checks."""
        context, found, run = self.context, self.found, self.context.run
        head = outlasting(change.head, meta)
        head = head.naming(meta) if self.effect.moves_head else head
        held = context.lease if fence.is_ours(context, found.state.root) else None
        fenced = None
        if not head.namespace:
            # Under durability="exit", a first run may put an empty checkpoint to hang writes on.
            is_stub = run is not None and not (self.draft.blank or self.draft.values.marks)
            is_finished = self.draft.is_finished or is_stub
            head = root_head.after_put(context, head, meta, is_finished=is_finished)
        elif held and not (run and head.run == run.number):
            fenced, head = (
                fence.is_still_ours(context, held),
                replace(head, run=found.state.root.run),
            )
        at_root = held if fenced or not head.namespace else None
        async with fence.turn_at_root(at_root, only_checks=fenced is not None):
            old = found.head
            if held and not head.namespace:
                old, head = lease.after_renewals(context, old), lease.extended(held, head)
                if self._is_last_of_run(meta, held):
                    head = replace(head, lease=None, outcome=None, stalls=0, is_finished=True)
            head, for_head = await in_place_of(context, old, head, change.details)
            checks = found.checks(fenced)
            await commit(context, uploads, meta, [*rows, *for_head, *checks])
            context.cache.note_head(head)
            if run and not head.namespace:
                run.outcome = head.outcome
        if held and not head.namespace:
            lease.note_stored(context, held, head)

    def _is_last_of_run(self, meta: Meta, held: HeldLease) -> bool:
        """Whether this put can give the lease back, which saves the run's end a round trip.

        The last step's pending writes may land after it. Only a delta channel is read from those.
        """
        if (
            (run := self.context.run) is None
            or run.loop is None
            or run.is_unmarked
            or held.is_block
        ):
            return False
        is_settled = not (meta.needs or run.has_failed_call or run.unfenced or run.breakpoint)
        return is_settled and self.effect.moves_head and run.loop.is_done_at(self.address.id)

    def _describe(self) -> Meta:
        context, draft, found, now = self.context, self.draft, self.found, clock.now()
        parent = found.parent
        needs = draft.needs(parent)
        if found.hole and needs:
            raise history.hole(self.address.sibling(self.parent_id or ""), found.hole)
        tasks = context.known(parent.address).tasks.values() if parent and needs else ()
        ttl = expiry.row_ttl(self.address.thread, context.settings.ttl_seconds, now)
        return Meta(
            address=self.address,
            generation=found.generation,
            put="",
            blob=b"",
            created=ticks_in_id(self.address.id) or ticks(now),
            chain=lineage.UNPLACED,
            values=draft.values,
            snapshots=draft.snapshots,
            parent=self.parent_id,
            base="start" if found.hole else None,
            needs=dict.fromkeys(needs, ""),
            parent_writers=sum(task.channels.overlaps(needs) for task in tasks),
            transcripts={channel: append.pointer for channel, append in draft.appends.items()},
            visible_until=expiry.visible_until(context.settings.ttl_seconds, now),
            # The children of a replaced checkpoint count on it to live as long as it was going to.
            ttl=expiry.later(ttl, found.replaced.ttl) if found.replaced else ttl,
            previous=self.effect.previous,
        )

    async def _prepare(self, uploads: RowUploads | None, meta: Meta, content: Sections) -> Prepared:
        context, parent = self.context, self.found.parent
        if parent and expiry.outlives(meta.ttl, parent.ttl):
            needs = meta.needs
            histories = await history.histories(context, parent, needs, child=meta) if needs else {}
            prepared = await lineage.rebase(context, uploads, meta, content, histories)
        else:
            prepared = await lineage.build_on(
                context, uploads, meta, content, parent, await self._before(content)
            )
        size = prepared.encoded.sealed.added + len(self.draft.metadata)
        if context.bucket is None and size > blobs.TABLE_LIMIT:
            # The limit is on what the caller adds. Keyframes and folds are our own choice.
            before = await self._before(content) or State({})
            added = await asyncio.to_thread(payloads.added_bytes, context.codec, content, before)
            blobs.check_fits(context, "This checkpoint", added + len(self.draft.metadata))
        return prepared

    async def _before(self, content: Sections) -> State | None:
        """The parent's state, to patch. Reading it costs a fortieth of writing a keyframe."""
        if (parent := self.found.parent) is None:
            return None
        if payloads.size_of(content) <= payloads.SMALL_STATE:
            return self.context.cache.states.get((parent.thread, parent.put))
        try:
            return await state_of(self.context, parent)
        except CorruptDataError:
            return None  # a keyframe needs nothing of it

    def _writes_may_lag(self, meta: Meta) -> bool:
        """Whether WRITE rows that came first could expire, or be swept, before this checkpoint."""
        known = self.context.known(self.address).tasks.values()
        is_rebased = self.found.parent and expiry.outlives(meta.ttl, self.found.parent.ttl)
        return bool(is_rebased or self.found.existing) or any(
            task.generation < meta.generation or expiry.outlives(meta.ttl, task.ttl)
            for task in known
        )

    def _parents_writes_lag(self, parent: Meta) -> bool:
        """They can if the thread was given a longer TTL while the parent's tasks were running."""
        known = self.context.known(parent.address).tasks.values()
        return any(expiry.outlives(parent.ttl, task.ttl) for task in known)

    def _remember(self, meta: Meta, state: State) -> None:
        context, cache, parent = self.context, self.context.cache, self.found.parent
        if (known := context.known(self.address)).meta and not self.found.replaced:
            known.tasks.clear()  # they went with an earlier use of this id
        context.note_meta(meta)
        if run := context.run:
            run.has_advanced = True
            run.is_listed = run.is_listed or not self.address.namespace
            if parent and parent.parent_address:
                run.known.pop(parent.parent_address, None)
        if parent:
            cache.states.drop((parent.thread, parent.put))
        cache.note_state(meta, state)
