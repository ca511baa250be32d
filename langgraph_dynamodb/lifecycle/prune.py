"""Chooses the checkpoints that `prune` and `keep_last` remove. `removal` does the rest."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Sequence

from langchain_core.runnables import RunnableConfig

from ..checkpoints import arguments
from ..checks import checked_count
from ..errors import THREAD_FAULTS, DynamoDBSaverError, InvalidInputError, brief
from ..format import expiry
from ..format.keys import Thread
from ..format.rows import Meta
from ..operation.context import Context
from ..runtime import clock
from ..runtime.concurrency import batches, each_despite
from ..thread import heads
from ..thread.state import ThreadState, require_own, with_thread_ttl
from . import deletion, removal, subgraph_calls

logger = logging.getLogger("langgraph_dynamodb")

_PAGE = 200


def checked_keep(strategy: object, keep_last: int | None) -> int:
    """How many checkpoints of each namespace stay."""
    if strategy == "keep_latest":
        return 1 if keep_last is None else checked_count("keep_last", keep_last, 1)
    if strategy not in ("delete", "delete_all"):  # the Agent Server uses the second name
        raise InvalidInputError(
            f"strategy must be 'keep_latest' or 'delete', not {strategy!r:.40}."
        )
    if keep_last is not None:
        raise InvalidInputError("keep_last cannot be combined with strategy='delete'.")
    return 0


async def prune(
    context: Context, thread_ids: Sequence[object], keep: int, drop_subgraphs: bool
) -> None:
    if not isinstance(drop_subgraphs, bool):
        raise InvalidInputError("must be True or False.", option="drop_subgraphs")
    await require_own(context, threads := arguments.threads(context, thread_ids))

    async def prune_one(thread: Thread) -> None:
        if keep == 0:
            await deletion.delete_thread(context, thread.id)
            return
        state = await ThreadState.load(context, thread)
        calls = [subgraph_calls.finished(context, state)] if drop_subgraphs else []
        older = all_but_newest(context, state, keep)
        await removal.remove(with_thread_ttl(context, state.root), state, older, *calls)

    await each_despite(THREAD_FAULTS, prune_one, threads, width=1)


async def prune_if_due(context: Context, stored: RunnableConfig) -> None:
    """After a put: prunes its thread if `keep_last` says that enough checkpoints have gathered."""
    thread, namespace, _ = arguments.locate(context, stored)
    root, keep = context.cache.roots.get(thread), context.settings.keep_last
    if keep and not namespace and root and root.puts == 0:
        try:
            await prune(context, [thread.id], keep, drop_subgraphs=True)
        except DynamoDBSaverError as error:
            logger.warning("keep_last could not prune thread %s: %s", brief(thread.id), error)


async def all_but_newest(context: Context, state: ThreadState, keep: int) -> AsyncIterator[Meta]:
    """The checkpoints of each namespace but the `keep` that were its latest most recently.

    Where that order is not recorded, the greatest ids fill the room that is left.

    The head is looked up after the rows were listed. A listed row that is not the head by then will
    not become it, so a run on a host with a slow clock cannot have its newest checkpoint pruned.
    """
    async for listed, metas in heads.each_namespace(context, state):
        room, head, recent = None, None, set[str]()
        async for page in batches((m async for m in metas if state.has(m)), _PAGE):
            now = clock.now()
            if (
                room is None
                and len(page) == 1
                and listed.head.names(page[0])
                and expiry.is_intact(page[0], now)
            ):
                continue  # it has nothing but its head
            found = await heads.read(context, state.thread, listed.head.namespace)
            found, head = await heads.latest_patiently(context, found)
            if room is None:
                recent = await _most_recent(context, state, head, page, keep)
                room = keep - len(recent) if head else 0
            for meta in page:
                is_head = meta.address == (head.address if head else found.head.address)
                if (is_head or meta.address.id in recent) and expiry.is_intact(meta, now):
                    continue
                if room and expiry.is_intact(meta, now):
                    room -= expiry.is_visible(meta, now)
                else:
                    yield meta


async def _most_recent(
    context: Context, state: ThreadState, head: Meta | None, listed: list[Meta], count: int
) -> set[str]:
    """The ids of the head and its predecessors, less those that were stored after the listing."""
    known, ids, meta = {meta.address.id: meta for meta in listed}, set[str](), head
    seen = set[str]()
    while meta and state.shows(meta):
        seen.add(meta.address.id)
        if meta.address.id <= listed[0].address.id:
            ids.add(meta.address.id)
        earlier = meta.predecessor
        if len(ids) == count or not earlier or earlier in seen:
            break
        if earlier not in known:
            span = meta.address.sibling(earlier).metas_back_to()
            pages = batches(heads.by_descending_id(context, span, _PAGE), _PAGE)
            known = {meta.address.id: meta for meta in await anext(pages, [])}
        meta = known.get(earlier)
    return ids
