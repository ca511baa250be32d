"""Finds the subgraph calls that no kept checkpoint can resume, for a prune to remove.

A call's namespace ends in the id of the task that made it, and a task belongs to one checkpoint of
the calling graph: its *caller*. Once the caller is pruned, nothing leads to that namespace again.
A subgraph with `checkpointer=True` has no task id at the end of its namespace, and always stays.

A caller that is not stored may have been pruned earlier, or may be on its way, since LangGraph does
not wait for a put. It counts as pruned only if it is older than a checkpoint that a prune has cut
off from its parent, and is still missing after a pause.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Mapping

from ..content.metadata import metadata_of
from ..format import expiry
from ..format.keys import Address, is_one_call, metas_of
from ..format.rows import Meta
from ..operation.context import Context
from ..runtime import clock
from ..thread import heads
from ..thread.state import ThreadState

_PAUSE_SECONDS = 0.5


async def finished(context: Context, state: ThreadState) -> AsyncIterator[Meta]:
    """Call it once the checkpoints that the prune removes have been marked."""
    calls: dict[str, list[Address]] = {}
    async for found, metas in heads.each_namespace(context, state):
        if is_one_call(name := found.head.namespace):
            async for meta in metas:
                if state.keeps(meta):
                    calls[name] = callers_of(meta, await metadata_of(context, meta))
                    break
    judge = _Judge(context, state)
    for name in sorted(calls, key=len):  # a caller's namespace is shorter than those that it calls
        if await judge.is_unreachable(calls[name]):
            judge.dropped.add(name)
            async for meta in heads.by_descending_id(context, metas_of(state.thread, name)):
                if state.has(meta):
                    yield meta


def callers_of(meta: Meta, metadata: Mapping[str, object]) -> list[Address]:
    """The checkpoint of each graph above this one, nearest first."""
    parents = metadata.get("parents")
    pairs = parents.items() if isinstance(parents, Mapping) else ()
    found = [Address(meta.thread, str(namespace), str(id_)) for namespace, id_ in pairs]
    return sorted(found, key=lambda caller: len(caller.namespace), reverse=True)


class _Judge:
    def __init__(self, context: Context, state: ThreadState) -> None:
        self._context, self._state = context, state
        self._oldest: dict[str, Meta | None] = {}
        self._has_paused = False
        self.dropped: set[str] = set()

    async def is_unreachable(self, callers: list[Address]) -> bool:
        for caller in callers:
            if caller.namespace in self.dropped:
                return True
            # If the caller's whole namespace is absent, the graph above it has to tell.
            if oldest := await self._oldest_in(caller.namespace):
                return await self._was_removed(caller, oldest)
        return False

    async def _was_removed(self, caller: Address, oldest: Meta) -> bool:
        meta = await self._context.table.get(Meta, caller.meta_key)
        if meta and self._state.has(meta):
            return not expiry.is_intact(meta, clock.now())
        if oldest.parent is None or caller.id > oldest.address.id:
            return False
        if self._has_paused:
            return True
        await asyncio.sleep(_PAUSE_SECONDS)
        self._has_paused = True
        return await self._was_removed(caller, oldest)

    async def _oldest_in(self, namespace: str) -> Meta | None:
        if namespace not in self._oldest:
            span = metas_of(self._state.thread, namespace)
            metas = self._context.table.rows(Meta, span, first_page=1)
            current = (meta async for meta in metas if self._state.has(meta))
            self._oldest[namespace] = await anext(current, None)
        return self._oldest[namespace]
