"""Stores one thread again under the present format, TTL and serializer, beside a running graph.

Invariant: after each write the thread reads as it did before, and its head depends on no row that
expires sooner. So a rewrite can be killed at any request, and running it again finishes it.

1. Give each namespace its HEAD row if it has none, and the thread its owner. Seal its labels again.
   Remove the checkpoints that are hidden already, which would stay under the old key or TTL.
2. Rewrite the WRITE and TRANSCRIPT rows whose life does not get shorter. A checkpoint needs them,
   so they gain time before it does.
3. Rebase each head. A running graph builds on the head, so its next steps need no old row.
4. Rewrite the other checkpoints, oldest first, each on its rewritten parent. Then relink, which
   catches the children that a run stored before step 3.
5. Shorten the lives of the remaining WRITE and TRANSCRIPT rows, and then those of the HEAD rows.
6. Delete the payloads that no checkpoint reaches any more, and the old shared values, which
   were marked before step 2 so that no rewritten row uses them.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce

from ..aws.expressions import equal
from ..aws.failures import ConditionError
from ..checkpoints.tuples import read_tuple
from ..checkpoints.writing.replacement import store_again
from ..format import expiry, writes
from ..format.keys import Address, Key, Thread, metas_of
from ..format.rows import Head, Meta, TranscriptEnd, Write
from ..langgraph_internals import channels
from ..operation.cache import Cache
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..runtime import clock
from ..runtime.concurrency import batches, each
from ..runtime.ids import new_id
from ..thread import heads
from ..thread.commit import commit_write, entries_of
from ..thread.heads import changes, details
from ..thread.state import ThreadState, with_thread_ttl
from . import shared_values
from .relink import if_kept, relink
from .removal import Removal

_PAGE, _TASKS_AT_ONCE = 200, 4
# A checkpoint and its parent, with their shared values, each as it was and as it is rewritten.
_CACHE_BYTES, _CACHED_STATES = 2 * 1024**2, 6


async def rewrite_thread(
    context: Context, thread: Thread, *, adopts_owner: bool = True, applies_ttl: bool = True
) -> bool:
    """False if the thread has neither checkpoints nor labels.

    Without `applies_ttl`, each row expires when it was going to.
    """
    state = await ThreadState.load(context, thread)
    context = with_thread_ttl(context, state.root)
    state.require_unclaimed()
    # With the saver's cache, a pass over all threads would evict those that graphs are using.
    context = replace(context, cache=Cache(_CACHE_BYTES, _CACHED_STATES), run=None)
    return await _Rewrite(context, state, adopts_owner, applies_ttl).run()


class _Rewrite:
    def __init__(
        self, context: Context, state: ThreadState, adopts_owner: bool, applies_ttl: bool
    ) -> None:
        self._context, self._state, self._thread = context, state, state.thread
        self._adopts_owner = adopts_owner
        self._applies_ttl = applies_ttl
        seconds, now = context.settings.ttl_seconds, clock.now()
        self._ttl = expiry.row_ttl(state.thread, seconds, now)
        self._writes_ttl = expiry.row_ttl(state.thread, seconds, now, ahead=1)
        self._visible_until = expiry.visible_until(seconds, now)
        self._rewritten_heads: set[str] = set()  # by their new `put`

    async def run(self) -> bool:
        context, state = self._context, self._state
        listed = heads.each_namespace(context, state, first_page=1)
        names = [found.head.namespace async for found, _ in listed if found.has_checkpoints]
        await self._for_each(self._store_head, names)
        is_labelled = await retry_on_change(self._rewrite_details)
        if not names:
            return is_labelled
        await Removal(context, state).run(self._hidden())
        values = await shared_values.mark(context, state, every=True)
        await self._rewrite_side_rows(shorten=False)
        await self._for_each(self._rewrite_head, names)
        async for meta in context.table.rows(Meta, metas_of(self._thread), first_page=_PAGE):
            if if_kept(state, meta) and meta.put not in self._rewritten_heads:
                await retry_on_change(partial(self._rewrite_other, meta.address))
        await relink(context, state, (), values)
        if self._applies_ttl:
            await self._rewrite_side_rows(shorten=True)
            await self._for_each(self._shorten_head, names)
        await Removal(context, state).delete_unreached_payloads()
        await shared_values.delete(context, state, values)
        return True

    async def _for_each(self, step: Callable[[str], Awaitable[None]], names: list[str]) -> None:
        """One at a time, and the root last: it must not outlive the subgraphs that it calls."""

        async def attempt(name: str, _: bool) -> None:
            await step(name)

        for name in names:
            await retry_on_change(partial(attempt, name))

    async def _store_head(self, namespace: str) -> None:
        found = await heads.read(self._context, self._thread, namespace)
        await changes.store_derived(self._context, found)

    async def _rewrite_details(self, _: bool) -> bool:
        """Seals the labels again, and adopts the metadata's owner. True if it wrote."""
        context = self._context
        old = (state := await ThreadState.load(context, self._thread)).root
        if old.has_lapsed(clock.now()) or not (old.address or old.labels):
            return False
        new, changed = old, await details.to_change(context, old)
        if old.owner is None and old.address and (owner := await self._owner_in_metadata(state)):
            changed = replace(changed, owner=owner)
            new = details.owned_by(await self._as_listed(old), owner)
        elif not old.labels:
            return False
        if self._applies_ttl and not old.greatest_id:
            new = replace(new, visible_until=self._visible_until, ttl=self._ttl)
        await changes.store(context, old, new, changed=changed)
        return True

    async def _owner_in_metadata(self, state: ThreadState) -> str | None:
        named = await state.owner_in_metadata(self._context) if self._adopts_owner else None
        return named.owner if named and not named.is_erased else None

    async def _as_listed(self, head: Head) -> Head:
        """With what the thread's last run would have recorded, had it known the owner."""
        found = await read_tuple(self._context, self._thread, "", head.checkpoint_id)
        meta = self._context.cache.meta(head.address) if head.address else None
        if not (found and meta):
            raise Stale(self._thread)
        is_finished = channels.is_finished(found.checkpoint) and not found.pending_writes
        return replace(head, active=meta.created, is_finished=is_finished)

    async def _hidden(self) -> AsyncIterator[Meta]:
        """A head that has expired is left to go by itself, so that no older one takes its place."""
        async for found, metas in heads.each_namespace(self._context, self._state):
            async for meta in metas:
                if not self._state.has(meta):
                    continue
                if meta.address == found.head.address and not meta.pruned:
                    continue
                is_visible = expiry.is_visible(meta, clock.now())
                if not is_visible or heads.hides(found.head, meta):
                    yield meta

    async def _rewrite_head(self, namespace: str) -> None:
        found = await heads.read(self._context, self._thread, namespace)
        if old := if_kept(self._state, await heads.latest(self._context, found)):
            self._rewritten_heads.add((await self._store(old, None, is_head=True)).put)

    async def _rewrite_other(self, address: Address, _: bool) -> None:
        if old := if_kept(self._state, await self._context.table.get(Meta, address.meta_key)):
            parent = None
            if old.parent_address and old.base is None:
                parent = await self._context.table.get(Meta, old.parent_address.meta_key)
            await self._store(old, if_kept(self._state, parent))

    async def _store(self, old: Meta, parent: Meta | None, *, is_head: bool = False) -> Meta:
        new = old
        if self._applies_ttl and (is_head or expiry.is_visible(old, clock.now())):
            new = replace(new, ttl=self._ttl, visible_until=self._visible_until)
        return await store_again(self._context, old, new, parent)

    async def _rewrite_side_rows(self, *, shorten: bool) -> None:
        table, thread = self._context.table, self._thread
        tasks = table.rows(Write, thread.span("WRITE"), first_page=_PAGE)
        due = (row.key async for row in tasks if self._would_shorten(row.ttl) == shorten)
        async for page in batches(due, _TASKS_AT_ONCE):
            await each(lambda key: retry_on_change(partial(self._rewrite_task, key)), page)
        async for end in table.rows(TranscriptEnd, thread.span("TRANSCRIPT")):
            if self._applies_ttl and self._would_shorten(end.ttl) == shorten:
                unchanged = equal("last", end.last) & equal("gen", end.generation)
                with suppress(ConditionError):  # a run has written it again, under its own settings
                    await table.put(replace(end, ttl=self._writes_ttl), unchanged)

    def _would_shorten(self, ttl: int | None) -> bool:
        return self._applies_ttl and expiry.outlives(ttl, self._writes_ttl)

    async def _rewrite_task(self, key: Key, _: bool) -> None:
        context, ttl = self._context, self._writes_ttl
        old = await context.table.get(Write, key)
        if old is None or expiry.is_expired(old, clock.now()):
            return
        if not self._applies_ttl:
            ttl = old.ttl
        elif self._would_shorten(old.ttl):
            # A checkpoint that is not stored yet may be on its way, with the longer life.
            meta = await context.table.get(Meta, old.address.meta_key)
            ttl = expiry.later(ttl, meta.ttl) if meta else old.ttl
        entries = await entries_of(context, old)
        converted = await asyncio.to_thread(writes.converted, context.codec, entries)
        await commit_write(context, old, replace(old, put=new_id(), ttl=ttl), converted)

    async def _shorten_head(self, namespace: str) -> None:
        found = await heads.read(self._context, self._thread, namespace)
        if found.head.greatest_id and expiry.outlives(found.head.ttl, self._ttl):
            metas = heads.by_descending_id(self._context, metas_of(self._thread, namespace))
            ttl = reduce(expiry.later, {meta.ttl async for meta in metas}, self._ttl)
            await changes.store(self._context, found.head, replace(found.head, ttl=ttl))
