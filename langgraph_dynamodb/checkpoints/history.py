"""Reads a delta channel's history: the writes of a checkpoint's ancestors, back to a stored value.

The walk follows parents through two range queries, one over META rows and one over WRITE rows.
Where the base class would stop quietly at a hole, it raises.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import DeltaChannelHistory

from ..checks import checked_text, several
from ..content.chains import state_of
from ..errors import AncestorExpiredError, HoleReason
from ..format import expiry, sections
from ..format.codec import Codec
from ..format.keys import Address
from ..format.payloads import State
from ..format.rows import Head, Meta, Write, counted
from ..format.sections import FOLD, TRANSCRIPT, VALUE, ChannelHistory
from ..operation.context import Context
from ..operation.retry import retry_on_change
from ..runtime import clock
from ..runtime.concurrency import both, each
from ..thread import heads
from ..thread.commit import tasks_of
from ..thread.state import ThreadState
from .arguments import locate
from .confirmation import confirm
from .tuples import pending_of

R = TypeVar("R", Meta, Write)

_UNGUIDED_PAGE = 32


def hole(address: Address, reason: HoleReason) -> AncestorExpiredError:
    return AncestorExpiredError(address.thread.id, address.id, reason)


async def get_delta_channel_history(
    context: Context, config: RunnableConfig, channels: Sequence[str]
) -> dict[str, DeltaChannelHistory]:
    thread, namespace, checkpoint_id = locate(context, config)
    if not (names := [checked_text("a channel", name) for name in several("channels", channels)]):
        return {}

    async def attempt(skip_cache: bool) -> dict[str, ChannelHistory]:
        if checkpoint_id is None:
            target = await heads.latest(context, await heads.read(context, thread, namespace))
        else:
            address = Address(thread, namespace, checkpoint_id)
            target = await _find(context, address, skip_cache=skip_cache)
        if target is None:
            return {name: ChannelHistory([]) for name in names}
        return await _confirmed(context, target, names)

    found = await retry_on_change(attempt)
    return await asyncio.to_thread(lambda: {n: _load(context.codec, t) for n, t in found.items()})


async def of_stored(
    context: Context, address: Address, channels: Sequence[str]
) -> dict[str, ChannelHistory]:
    """The history of a checkpoint that the caller has read. It raises if that is gone since."""

    async def attempt(_: bool) -> dict[str, ChannelHistory]:
        if (target := await _find(context, address, skip_cache=True)) is None:
            raise hole(address, "gone")
        return await _confirmed(context, target, channels)

    return await retry_on_change(attempt)


async def _find(context: Context, address: Address, *, skip_cache: bool) -> Meta | None:
    """None if the checkpoint was never stored. If it may have been removed, this raises.

    LangGraph asks for the history of a checkpoint that it has just read. Were that removed in
    between, an empty answer would pass for an empty channel.
    """
    if (known := context.known(address).meta or context.cache.meta(address)) and not skip_cache:
        return known
    thread, head_key = address.thread, Head(address.thread, address.namespace).key
    state, meta = await both(
        ThreadState.load_without_root(context, thread), context.table.get(Meta, address.meta_key)
    )
    if meta and not meta.pruned and state.has(meta):
        return meta
    head = await context.table.get(Head, head_key)
    if known or meta or state.control.put or (head and address.id <= head.greatest_id):
        raise hole(address, "gone")
    return None


async def _confirmed(
    context: Context, target: Meta, channels: Sequence[str]
) -> dict[str, ChannelHistory]:
    if expiry.is_expired(target, clock.now()):
        raise hole(target.address, "expired")
    return await histories(context, target, channels, check=lambda: confirm(context, target))


def _load(codec: Codec, found: ChannelHistory) -> DeltaChannelHistory:
    writes = [(task_id, channel, codec.load(value)) for task_id, channel, value in found.writes]
    if found.seed is None:
        return {"writes": writes}
    return {"writes": writes, "seed": codec.load(found.seed)}


async def histories(
    context: Context,
    first: Meta,
    channels: Collection[str],
    *,
    child: Meta | None = None,
    check: Callable[[], Awaitable[None]] | None = None,
) -> dict[str, ChannelHistory]:
    """The history of `first`, or of a `child` of it that is not stored yet.

    It is whole only if `first` is unchanged afterwards. `check` is the place to confirm that.
    """
    walk = _Walk(context, set(channels))
    await walk.run(first, child)
    if check is None:
        return await walk.load()
    return (await both(walk.load(), check()))[0]


def _check_writers(child: Meta, parent: Address, writes: Sequence[Write]) -> None:
    if sum(row.channels.overlaps(child.needs) for row in writes) < child.parent_writers:
        raise hole(parent, "gone")


class _Backwards(Generic[R]):
    """Hands out the rows of a descending query, one checkpoint at a time."""

    def __init__(self, rows: AsyncIterator[R]) -> None:
        self._rows: AsyncIterator[R] = rows
        self._next: R | None = None

    async def take(self, checkpoint_id: str) -> list[R]:
        taken: list[R] = []
        while row := self._next or await anext(self._rows, None):
            if row.address.id < checkpoint_id:
                self._next = row
                break
            self._next = None
            if row.address.id == checkpoint_id:
                taken.append(row)
        return taken


class _Window:
    """The checkpoints from one back to `oldest`, or with no guess at that, a page at a time."""

    def __init__(self, context: Context, newest: Address, oldest: str) -> None:
        self._oldest, self._newest = oldest, newest.id
        rows, page = context.table.rows, None if oldest else _UNGUIDED_PAGE
        metas, writes = newest.metas_back_to(oldest), newest.writes_back_to(oldest)
        self._metas = _Backwards(rows(Meta, metas, descending=True, first_page=page))
        self._writes = _Backwards(rows(Write, writes, descending=True, first_page=page))

    def reaches(self, checkpoint_id: str) -> bool:
        """A host with a slow clock makes children that sort below their parents."""
        return self._oldest <= checkpoint_id < self._newest

    async def take(self, checkpoint_id: str) -> tuple[list[Meta], list[Write]]:
        self._newest = checkpoint_id
        metas, rows = await both(self._metas.take(checkpoint_id), self._writes.take(checkpoint_id))
        return metas, counted(rows)


@dataclass
class _Walk:
    context: Context
    open: set[str]  # the channels whose start has not been reached
    # Newest first: the WRITE rows of each ancestor, and the channels that they count for.
    steps: list[tuple[list[Write], set[str]]] = field(default_factory=list)
    starts: dict[str, tuple[Meta, str]] = field(default_factory=dict)  # and in which section
    window: _Window | None = None

    def __post_init__(self) -> None:
        self._channels = list(self.open)

    async def run(self, meta: Meta, child: Meta | None) -> None:
        if child:
            writes = await tasks_of(self.context, meta.address)
            _check_writers(child, meta.address, writes)
            self._pass(meta, writes)
        visited = {meta.address.id}
        while await self._must_go_past(meta) and (address := meta.parent_address):
            if address.id in visited:
                raise hole(address, "revisited")
            visited.add(address.id)
            meta, writes = await self._parent(meta, address)
            self._pass(meta, writes)

    def _pass(self, meta: Meta, writes: list[Write]) -> None:
        self.steps.append(([w for w in writes if w.channels.overlaps(self.open)], {*self.open}))
        for channel in [channel for channel in self.open if channel in meta.values]:
            self.open.remove(channel)
            self.starts[channel] = meta, VALUE

    async def _must_go_past(self, meta: Meta) -> bool:
        if meta.base == "start":
            return False
        for channel in [*self.open] if meta.base else []:
            if channel in meta.needs:
                self.open.remove(channel)
                self.starts[channel] = meta, FOLD
            elif not sections.has_version((await state_of(self.context, meta)).sections, channel):
                self.open.remove(channel)  # nothing had been written to it yet
        return bool(self.open)

    async def _parent(self, child: Meta, address: Address) -> tuple[Meta, list[Write]]:
        if not (self.window and self.window.reaches(address.id)):
            oldest = min(child.needs.get(channel, "") for channel in self.open)
            self.window = _Window(self.context, address, min(oldest, address.id))
        metas, writes = await self.window.take(address.id)
        if not metas or metas[0].generation != child.generation:
            raise hole(address, "gone")
        if expiry.is_expired(metas[0], clock.now()):
            raise hole(address, "expired")
        _check_writers(child, address, writes)
        return metas[0], writes

    async def load(self) -> dict[str, ChannelHistory]:
        holders = {meta.put: meta for meta, _ in self.starts.values()}
        pending, loaded = await both(
            pending_of(self.context, [rows for rows, _ in self.steps]),
            each(lambda meta: state_of(self.context, meta), holders.values()),
        )
        states = dict(zip(holders, loaded, strict=True))
        found = {channel: self._start(channel, states) for channel in self._channels}
        for writes, (_, channels) in zip(pending[::-1], self.steps[::-1], strict=True):
            for write in writes:
                if write.channel in channels:
                    found[write.channel].writes.append(write)
        return found

    def _start(self, channel: str, states: dict[str, State]) -> ChannelHistory:
        if channel not in self.starts:
            return ChannelHistory([])
        meta, kind = self.starts[channel]
        held = states[meta.put].sections
        section = sections.need(held, kind + channel)
        found = (
            sections.unpack_fold(channel, section) if kind == FOLD else ChannelHistory([], section)
        )
        if pointer := meta.transcripts.get(channel):
            return replace(found, transcript=(pointer, sections.need(held, TRANSCRIPT + channel)))
        return found
