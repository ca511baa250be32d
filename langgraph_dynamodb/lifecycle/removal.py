"""Removes some of a thread's checkpoints and keeps the others whole, beside a running graph.

Invariant: a row is deleted only after every checkpoint that needs it has been marked or rewritten.

1. Mark the checkpoints that go. A marked one is hidden, but its children can still read through it.
   A fork from it now fails its parent check, so no new checkpoint comes to depend on it.
2. Move HEAD off any marked checkpoint. A child of the head checks only HEAD, so from here on no put
   at all can build on a marked one.
3. Rewrite each kept checkpoint that builds on a marked or rewritten one (`relink`). This repeats
   until a whole listing needs no change, which catches children that landed before steps 1 and 2.
4. Delete the marked checkpoints' rows, and then every payload that no kept checkpoint reaches. The
   shared values that were stored for the marked checkpoints go too (`shared_values`).

The marks are the list of work, and the last one is deleted last. So a removal can be killed at any
request, and the next one finishes it.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

from ..aws.expressions import Expression, equal, written_by
from ..content import blobs
from ..format import expiry
from ..format.keys import Key, metas_of
from ..format.rows import Meta, Payload, Remote, TranscriptEnd, Write, transcript_end_key
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..runtime import clock
from ..runtime.concurrency import batches, each, each_to_its_end
from ..runtime.ids import new_id
from ..thread import generations
from ..thread.heads.changes import move_off_marked
from ..thread.state import ThreadState
from . import shared_values
from .relink import if_kept, relink

_PAGE = 200
_PAYLOAD_PAGE = 2000


async def remove(context: Context, state: ThreadState, *doomed: AsyncIterator[Meta]) -> None:
    """Each stream of checkpoints is marked whole before the next one is begun."""
    await Removal(context, state).run(*doomed)


class Removal:
    def __init__(self, context: Context, state: ThreadState) -> None:
        self._context, self._state, self._thread = context, state, state.thread
        self._table, self._mark = context.table, new_id()

    async def run(self, *doomed: AsyncIterator[Meta]) -> None:
        await self.finish({name for metas in doomed for name in await self.mark(metas)})

    async def finish(self, namespaces: set[str]) -> None:
        """Steps 2 to 4, for the namespaces in which something was marked."""
        if not namespaces:
            return
        await each(self._move_head, namespaces)
        values = await shared_values.mark(self._context, self._state)
        await relink(self._context, self._state, (), values)
        last = await self._delete_marked()
        await self.delete_unreached_payloads()
        await shared_values.delete(self._context, self._state, values)
        await self._delete_unused_transcripts()
        await generations.amend(self._context, self._thread, generations.touched)
        await each(self._delete_meta, last)
        self._context.cache.states.drop_where(lambda key: key[0] == self._thread)

    async def _move_head(self, namespace: str) -> None:
        await retry_on_change(lambda _: move_off_marked(self._context, self._thread, namespace))

    async def mark(self, doomed: AsyncIterator[Meta]) -> set[str]:
        """Step 1. Gives the namespaces in which it marked something."""

        async def mark_one(meta: Meta) -> bool:
            return await self._table.set(
                meta.key, "pruned", self._mark, equal("gen", meta.generation)
            )

        found: set[str] = set()
        async for page in batches(doomed, _PAGE):
            if not found:
                await self._check_key(page)
            found |= {meta.address.namespace for meta in page}
            await each_to_its_end(mark_one, page)  # so that none lands after this has raised
        return found

    async def _check_key(self, page: list[Meta]) -> None:
        """Rewriting needs the cipher, so find out that it is missing before anything is marked."""
        for meta in [meta for meta in page if expiry.is_intact(meta, clock.now())][:1]:
            sealed = await blobs.read(self._context, self._thread, meta.blob)
            await asyncio.to_thread(self._context.codec.unseal, sealed)

    async def _delete_marked(self) -> list[Meta]:
        """Deletes the writes of every marked checkpoint, and all but one of their META rows."""
        held: list[Meta] = []
        metas = self._table.rows(Meta, metas_of(self._thread), first_page=_PAGE)
        async for page in batches(
            (meta async for meta in metas if meta.pruned == self._mark), _PAGE
        ):
            await each(self._delete_writes, page)
            *ready, last = *held, *page
            await each(self._delete_meta, ready)
            held = [last]
        return held

    async def _delete_writes(self, meta: Meta) -> None:
        async for page in batches(self._table.rows(Write, meta.address.writes), _PAGE):
            rows = [row for row in page if row.generation <= meta.generation]
            await blobs.remove(self._context, self._thread, [row.blob for row in rows])
            await each(lambda row: self._table.delete(row.key, _same(row)), rows)

    async def _delete_meta(self, meta: Meta) -> None:
        await blobs.remove(self._context, self._thread, [meta.blob])
        await self._table.delete(meta.key, equal("pruned", self._mark))

    async def delete_unreached_payloads(self) -> None:
        """Payloads are listed before checkpoints, so one that lands meanwhile is not among them."""

        async def candidates() -> AsyncIterator[Payload]:
            async for row in self._table.rows(Payload, self._thread.span("PAYLOAD")):
                if self._state.has(row):
                    yield row if isinstance(row.blob, Remote) else replace(row, blob=b"")

        async for page in batches(candidates(), _PAYLOAD_PAGE):
            unreached = {row.key: row for row in page}
            await retry_on_change(partial(self._sift, unreached))
            # A newer generation's checkpoints may have been hidden from that listing.
            later = await ThreadState.load_without_root(self._context, self._thread)
            if later.has_ended(self._state.control.generation):
                return
            await blobs.remove(
                self._context, self._thread, [row.blob for row in unreached.values()]
            )
            await self._table.delete_many(unreached)

    async def _sift(self, unreached: dict[Key, Payload], _: bool) -> None:
        """A listing can show a put's payload without its META row, so ask for each owner."""
        for key in await relink(self._context, self._state, unreached.keys()):
            del unreached[key]
        keys = {
            row.put: Key(self._thread.partition, row.meta_sort_key) for row in unreached.values()
        }
        owners = await self._table.get_settled(keys.values())
        for put, key in keys.items():
            if (owner := if_kept(self._state, owners.get(Meta, key))) and owner.put == put:
                raise Stale(self._thread)

    async def _delete_unused_transcripts(self) -> None:
        thread = self._thread
        async for page in batches(
            self._table.rows(TranscriptEnd, thread.span("TRANSCRIPT")), _PAYLOAD_PAGE
        ):
            unnamed = {end.key: end for end in page}
            async for meta in self._table.rows(Meta, metas_of(thread)):
                for name, _ in () if meta.pruned else meta.transcripts.values():
                    unnamed.pop(transcript_end_key(thread, meta.address.namespace, name), None)
            await each(
                lambda end: self._table.delete(end.key, equal("last", end.last)), unnamed.values()
            )


def _same(row: Write) -> Expression:
    return written_by(row.put) & equal("gen", row.generation)
