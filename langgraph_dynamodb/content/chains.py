"""Fetches chains of payloads and replays them into states."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ..errors import damaged
from ..format import payloads
from ..format.keys import Thread
from ..format.payloads import Patch, State
from ..format.rows import Meta, Payload, Remote
from ..operation.context import Context
from ..runtime.concurrency import both, each
from . import blobs, sharing

ChainName = tuple[Thread, str]


def chain_of(meta: Meta) -> ChainName:
    return meta.thread, meta.chain.id


async def state_of(context: Context, meta: Meta) -> State:
    """A process that has an earlier state of the chain fetches only the patches since."""
    cache = context.cache
    if state := cache.states.get((meta.thread, meta.put)):
        return state
    if (state := await _caught_up(context, meta)) is None:
        chains = Chains(context)
        await chains.fetch([meta])
        state = await chains.state(meta)
    return cache.note_state(meta, state)


async def _caught_up(context: Context, meta: Meta) -> State | None:
    """None if no earlier state is cached, or if the checkpoint does not descend from it."""
    depth, put = meta.chain.depth - 1, meta.parent_put or ""
    if depth < 0:
        return None
    if (before := context.cache.states.get((meta.thread, put))) is None:
        depth, put = context.cache.chain_ends.get(chain_of(meta)) or (depth, put)
        before = context.cache.states.get((meta.thread, put))
    if before is None or depth >= meta.chain.depth:
        return None
    path = _path_to(meta, await _rows_of(context, meta, depth + 1), depth + 1)
    if not path or path[0].patches != put:
        return None
    contents = await sharing.read_all(context, path)
    patches = (payloads.decode(context.codec, *content) for content in contents)
    state = await asyncio.to_thread(payloads.replay, patches, before)
    if put != meta.parent_put:  # a parent may be wanted again, by a sibling or a rewrite
        context.cache.states.drop((meta.thread, put))
    return state


async def _rows_of(context: Context, meta: Meta, from_depth: int = 0) -> dict[str, Payload]:
    pages = await each(partial(context.table.all, Payload), meta.chain_spans(from_depth))
    return {row.put: row for page in pages for row in page}


def _path_to(meta: Meta, rows: Mapping[str, Payload], from_depth: int = 0) -> list[Payload]:
    """The payloads that lead to the checkpoint, in order. Empty if one is missing."""
    path = list[Payload]()
    put: str | None = meta.put
    for depth in range(meta.chain.depth, from_depth - 1, -1):
        if (row := rows.get(put or "")) is None or row.depth != depth:
            return []
        path.append(row)
        put = row.patches
    return path[::-1]


class Chains:
    """The payloads of a page of checkpoints, held as stored. One chain at a time is decoded."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._rows: dict[ChainName, dict[str, Payload]] = {}
        self._early: dict[Remote, bytes] = {}
        self._decoded: dict[str, Patch] = {}
        self._decoding: ChainName | None = None

    async def fetch(self, metas: Sequence[Meta]) -> None:
        """One round trip. Chains that an earlier page brought are kept if this one needs them."""
        self._rows = {chain_of(meta): self._rows.get(chain_of(meta), {}) for meta in metas}
        missing = [meta for meta in metas if meta.put not in self._rows[chain_of(meta)]]
        deepest = {chain_of(m): m for m in sorted(missing, key=lambda meta: meta.payload_key)}
        self._early = {}
        lone = [meta for meta in deepest.values() if meta.chain.depth == 0]
        patched = [meta for meta in deepest.values() if meta.chain.depth]
        rows = both(self._get(lone), each(self._query, patched))
        early = {(m.thread, blob) for m in deepest.values() for blob in self._blobs_of(m)}
        # A damaged blob raises later, for the checkpoint that it concerns.
        _, self._early = await both(rows, blobs.read_intact(self._context, early))

    async def state(self, meta: Meta) -> State:
        if self._decoding != chain_of(meta):
            self._decoding, self._decoded = chain_of(meta), {}
        if meta.put not in self._rows[chain_of(meta)]:
            await self._context.table.wait_for(meta.payload_key)
        if not (lineage := _path_to(meta, self._rows[chain_of(meta)])):
            raise damaged(f"a payload of {meta.address} is missing")
        wanted = [row for row in lineage if row.put not in self._decoded]
        rows = [self._with_early_blob(row) for row in wanted]
        contents = await sharing.read_all(self._context, rows, self._early)
        for use in meta.uses:
            self._early.pop(use.remote(meta.generation), None)
        del rows

        def rebuild() -> State:
            for row in reversed(wanted):
                self._decoded[row.put] = payloads.decode(self._context.codec, *contents.pop())
            return payloads.replay(self._decoded[row.put] for row in lineage)

        return await asyncio.to_thread(rebuild)

    async def _get(self, metas: Sequence[Meta]) -> None:
        found = await self._context.table.get_many(meta.payload_key for meta in metas)
        for meta in metas:
            if row := found.get(Payload, meta.payload_key):
                self._rows[chain_of(meta)][row.put] = row

    async def _query(self, meta: Meta) -> None:
        rows = await _rows_of(self._context, meta)
        self._rows[chain_of(meta)] |= rows

    def _blobs_of(self, meta: Meta) -> list[Remote]:
        """Those that its META row names, so that they can be fetched beside its chain."""
        if self._decoding == chain_of(meta) and meta.chain.id in self._decoded:
            return []
        return [*filter(None, [meta.remote_keyframe]), *sharing.uncached(self._context, meta)]

    def _with_early_blob(self, row: Payload) -> Payload:
        if isinstance(row.blob, Remote) and row.blob in self._early:
            return replace(row, blob=self._early.pop(row.blob))
        return row
