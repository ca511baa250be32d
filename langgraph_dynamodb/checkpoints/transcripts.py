"""Checks a put against LangGraph's rules for transcripts, and reads their entries back.

Entries lie in the state of each checkpoint that points at them. A TRANSCRIPT row only records how
far one has been written, so that the second of two rival appends is refused.
"""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from dataclasses import dataclass

from langchain_core.runnables import RunnableConfig

from ..aws.expressions import compare, ended_before
from ..aws.table import Put
from ..content.chains import state_of
from ..errors import CorruptDataError, InvalidInputError, brief
from ..format import expiry, sections, transcripts
from ..format.codec import Typed
from ..format.keys import Address, checked_id, metas_of
from ..format.rows import Meta, Pointer, TranscriptEnd, transcript_end_key
from ..format.sections import TRANSCRIPT, Draft
from ..format.transcripts import Append
from ..langgraph_internals.types import Transcript, TranscriptRef
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..runtime import clock
from ..thread.state import ThreadState
from .arguments import locate
from .history import hole
from .writing.put_context import PutContext


async def get_transcript(
    context: Context, config: RunnableConfig, ref: TranscriptRef
) -> Transcript:
    thread, namespace, checkpoint_id = locate(context, config)
    wanted = Pointer(checked_id("transcript_id", ref.transcript_id), ref.head)
    near = Address(thread, namespace, checkpoint_id or "")
    tip_at = transcript_end_key(thread, namespace, wanted.transcript_id)

    async def attempt(_: bool) -> Transcript:
        rows = await context.table.get_many([near.meta_key, tip_at, *ThreadState.keys(thread)])
        state = await ThreadState.for_caller(context, thread, rows)
        end = rows.get(TranscriptEnd, tip_at)
        has_later = bool(end and state.has(end) and end.last > wanted.head)
        if wanted.head == 0:
            return Transcript(wanted.transcript_id, [], has_later)
        section = await _find(context, state, namespace, rows.get(Meta, near.meta_key), wanted)
        if section is None:
            raise InvalidInputError(
                f"ref asks for {wanted.head} entries of transcript {brief(wanted.transcript_id)}, "
                f"and no checkpoint of thread {brief(thread.id)} holds that many."
            )
        entries = await asyncio.to_thread(transcripts.load, context.codec, section, wanted.head)
        return Transcript(wanted.transcript_id, entries, has_later)

    return await retry_on_change(attempt)


async def _find(
    context: Context, state: ThreadState, namespace: str, likely: Meta | None, wanted: Pointer
) -> Typed | None:
    """The entries from `likely` if it has them, else from the newest checkpoint that does."""

    async def held_by(meta: Meta) -> Typed | None:
        usable = state.has(meta) and not expiry.is_expired(meta, clock.now())
        try:
            return await _entries(context, meta, wanted) if usable else None
        except CorruptDataError:
            if meta.pruned:  # the last mark of a removal outlasts its payload
                return None
            raise

    if likely and (section := await held_by(likely)):
        return section
    span = metas_of(state.thread, namespace)
    async for meta in context.table.rows(Meta, span, descending=True, first_page=8):
        if section := await held_by(meta):
            return section
    return None


def _head(meta: Meta | None, transcript_id: str) -> int | None:
    pointers = meta.transcripts.values() if meta else ()
    return next((head for name, head in pointers if name == transcript_id), None)


async def _entries(context: Context, meta: Meta | None, wanted: Pointer) -> Typed | None:
    """The transcript through `wanted.head`, if this checkpoint holds that much of it."""
    for channel, (name, head) in meta.transcripts.items() if meta else ():
        if meta and name == wanted.transcript_id and head >= wanted.head >= 0:
            section = sections.need((await state_of(context, meta)).sections, TRANSCRIPT + channel)
            if head == wanted.head:
                return section
            return await asyncio.to_thread(transcripts.first, section, wanted.head)
    return None


async def resolve(
    context: Context, meta: Meta, draft: Draft, versioned: Collection[str], found: PutContext
) -> tuple[dict[str, Typed], list[Put]]:
    """The transcript sections of a new checkpoint, and the rows that claim its new entries."""
    resolver = _Resolver(context, meta, found)
    entries, claims = {}, []
    for channel, append in draft.appends.items():
        try:
            if found.replaced:
                section = await resolver.replayed(channel, append)
            elif channel not in versioned:
                section = await resolver.carried(append)
            else:
                section, claim = await resolver.written(append)
                claims += [claim] if claim else []
        except InvalidInputError:
            if found.is_from_table:
                raise
            # A put that is sent again has other rules, and memory cannot tell that it is one.
            raise Stale(meta.thread) from None
        entries[TRANSCRIPT + channel] = section
    return entries, claims


@dataclass(frozen=True)
class _Resolver:
    context: Context
    meta: Meta
    found: PutContext

    async def replayed(self, channel: str, append: Append) -> Typed:
        earlier = self.found.replaced
        same = earlier and earlier.transcripts.get(channel) == append.pointer
        if not same or (section := await _entries(self.context, earlier, append.pointer)) is None:
            raise append.invalid("a checkpoint that is put again must keep its pointer")
        await asyncio.to_thread(transcripts.check_replay, append, section)
        return section

    async def carried(self, append: Append) -> Typed:
        if append.entries:
            raise append.invalid("only a channel in new_versions may carry entries")
        found, namespace = self.found, self.meta.address.namespace
        section = await _find(self.context, found.state, namespace, found.parent, append.pointer)
        if section is None:
            raise self._unless_parent_went(append, "a carried pointer must name stored entries")
        return self._same_fork(append, section)

    async def written(self, append: Append) -> tuple[Typed, Put | None]:
        parent, (name, head) = self.found.parent, append.pointer
        meta = self.meta
        end = TranscriptEnd(
            meta.thread, meta.address.namespace, name, meta.generation, head, meta.ttl
        )
        vacant = ended_before(meta.generation)
        if _head(parent, name) is None:
            section = await self._created(append)
            if await self._last(end) is not None:
                raise self._unless_parent_went(append, "the parent checkpoint must point at it")
            return section, Put(end, vacant)
        if _head(parent, name) != append.base:
            raise append.invalid("base must be the head that the parent checkpoint points at")
        before = await _entries(self.context, parent, Pointer(name, append.base))
        tag, entries = self._same_fork(append, before or ("", b""))
        if not append.entries:
            return (tag, entries), None
        if (await self._last(end) or 0) > append.base:
            raise append.conflict()
        return (tag, entries + append.entries), Put(
            end, vacant | compare("last", "<=", append.base)
        )

    async def _created(self, append: Append) -> Typed:
        if append.base != (append.fork.head if append.fork else 0):
            raise self._unless_parent_went(append, "a new one starts at its fork_seq, or at 0")
        if append.fork is None:
            return "", append.entries
        if (shared := await _entries(self.context, self.found.parent, append.fork)) is None:
            rule = "the parent checkpoint must point at the forked one, through fork_seq"
            raise self._unless_parent_went(append, rule)
        return append.tag, shared[1] + append.entries

    async def _last(self, end: TranscriptEnd) -> int | None:
        """Read only once a condition has failed: usually the claim simply holds."""
        if not self.found.is_from_table:
            return None
        rows = await self.context.table.get_many([end.key, self.meta.key])
        own, seen = rows.get(Meta, self.meta.key), self.found.existing
        if (own and own.put) != (seen and seen.put):
            raise Stale(end.thread)  # the entries may be those of an earlier attempt at this put
        stored = rows.get(TranscriptEnd, end.key)
        return stored.last if stored and stored.generation >= end.generation else None

    def _same_fork(self, append: Append, section: Typed) -> Typed:
        if append.fork and section[0] not in (append.tag, transcripts.UNKNOWN_FORK):
            raise append.invalid("it names another fork point than the one it was created with")
        return section

    def _unless_parent_went(self, append: Append, rule: str) -> Exception:
        if self.found.hole and self.meta.parent_address:
            return hole(self.meta.parent_address, self.found.hole)
        return append.invalid(rule)
