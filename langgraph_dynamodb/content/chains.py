"""Fetches chains of payloads and replays them into states."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ..errors import CorruptDataError, damaged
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
    cache = context.cache.states
    if state := cache.get((meta.thread, meta.put)):
        return state
    if (
        meta.chain.depth
        and meta.parent_put
        and (before := cache.get((meta.thread, meta.parent_put)))
    ):
        row = await context.table.get(Payload, meta.payload_key)
        if row is None:
            await context.table.wait_for(meta.payload_key)
            raise damaged(f"the payload of {meta.address} is missing")
        content = await sharing.read(context, row)
        state = await asyncio.to_thread(
            lambda: payloads.replay([payloads.decode(context.codec, *content)], before)
        )
    else:
        chains = Chains(context)
        await chains.fetch([meta])
        state = await chains.state(meta)
    return cache.put((meta.thread, meta.put), state)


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
        await both(rows, each(lambda where: self._prefetch(*where), early))

    async def state(self, meta: Meta) -> State:
        if self._decoding != chain_of(meta):
            self._decoding, self._decoded = chain_of(meta), {}
        if meta.put not in self._rows[chain_of(meta)]:
            await self._context.table.wait_for(meta.payload_key)
        lineage = self._path_to(meta)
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

    def _path_to(self, meta: Meta) -> list[Payload]:
        rows, lineage = self._rows[chain_of(meta)], list[Payload]()
        put: str | None = meta.put
        for depth in range(meta.chain.depth, -1, -1):
            if (row := rows.get(put or "")) is None or row.depth != depth:
                raise damaged(f"a payload of {meta.address} is missing")
            lineage.append(row)
            put = row.patches
        return lineage[::-1]

    async def _get(self, metas: Sequence[Meta]) -> None:
        found = await self._context.table.get_many(meta.payload_key for meta in metas)
        for meta in metas:
            if row := found.get(Payload, meta.payload_key):
                self._rows[chain_of(meta)][row.put] = row

    async def _query(self, meta: Meta) -> None:
        for row in await self._context.table.all(Payload, meta.chain_span):
            self._rows[chain_of(meta)][row.put] = row

    def _blobs_of(self, meta: Meta) -> list[Remote]:
        """Those that its META row names, so that they can be fetched beside its chain."""
        if self._decoding == chain_of(meta) and meta.chain.id in self._decoded:
            return []
        return [*filter(None, [meta.remote_keyframe]), *sharing.uncached(self._context, meta)]

    async def _prefetch(self, thread: Thread, blob: Remote) -> None:
        with suppress(CorruptDataError):  # raised later, for the checkpoint that it concerns
            self._early[blob] = await blobs.read(self._context, thread, blob)

    def _with_early_blob(self, row: Payload) -> Payload:
        if isinstance(row.blob, Remote) and row.blob in self._early:
            return replace(row, blob=self._early.pop(row.blob))
        return row
