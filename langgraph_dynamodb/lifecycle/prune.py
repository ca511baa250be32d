"""Chooses the checkpoints that `prune` and `keep_last` remove. `removal` does the rest."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Sequence

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata

from ..checkpoints import arguments
from ..checkpoints.writing import put as writing
from ..checks import checked_count
from ..errors import DynamoDBSaverError, InvalidInputError, brief
from ..format import expiry
from ..format.rows import Control, Meta
from ..operation.context import Context
from ..runtime import clock
from ..runtime.concurrency import batches
from ..thread import heads, roots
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
    for thread in arguments.threads(context, thread_ids):
        if keep == 0:
            await deletion.delete(context, thread)
            continue
        control, root = await roots.read(context, thread)
        calls = [subgraph_calls.finished(context, control)] if drop_subgraphs else []
        older = all_but_newest(context, control, keep)
        await removal.remove(roots.under_ttl(context, root), control, older, *calls)


async def put(
    context: Context,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: ChannelVersions,
) -> RunnableConfig:
    """Stores a checkpoint, and prunes its thread if `keep_last` says that enough have gathered."""
    stored = await writing.put(context, config, checkpoint, metadata, new_versions)
    if keep := context.settings.keep_last:
        thread, namespace, _ = arguments.locate(context, stored)
        if not namespace and (root := context.cache.roots.get(thread)) and root.puts == 0:
            try:
                await prune(context, [thread.id], keep, drop_subgraphs=True)
            except DynamoDBSaverError as error:
                logger.warning("keep_last could not prune thread %s: %s", brief(thread.id), error)
    return stored


async def all_but_newest(context: Context, control: Control, keep: int) -> AsyncIterator[Meta]:
    """The checkpoints of each namespace but the `keep` that were its latest most recently.

    Where that order is not recorded, as in format 1, the greatest ids fill the room that is left.

    The head is looked up after the rows were listed. A listed row that is not the head by then will
    not become it, so a run on a host with a slow clock cannot have its newest checkpoint pruned.
    """
    async for listed, metas in heads.each_namespace(context, control):
        room, head, recent = None, None, set[str]()
        async for page in batches((m async for m in metas if control.admits(m.generation)), _PAGE):
            now = clock.now()
            if (
                room is None
                and len(page) == 1
                and listed.head.names(page[0])
                and expiry.is_intact(page[0], now)
            ):
                continue  # it has nothing but its head
            found = await heads.read(context, control.thread, listed.head.namespace)
            found, head = await heads.latest_patiently(context, found)
            if room is None:
                recent = await _most_recent(context, control, head, page, keep)
                room = keep - len(recent) if head or not found.head_decides else 0
            for meta in page:
                is_head = meta.address == (head.address if head else found.head.address)
                if (is_head or meta.address.id in recent) and expiry.is_intact(meta, now):
                    continue
                if room and expiry.is_intact(meta, now):
                    room -= expiry.is_visible(meta, now)
                else:
                    yield meta


async def _most_recent(
    context: Context, control: Control, head: Meta | None, listed: list[Meta], count: int
) -> set[str]:
    """The ids of the head and its predecessors, less those that were stored after the listing."""
    known, ids, meta = {meta.address.id: meta for meta in listed}, set[str](), head
    seen = set[str]()
    while meta and control.admits(meta.generation) and expiry.is_visible(meta, clock.now()):
        seen.add(meta.address.id)
        if meta.address.id <= listed[0].address.id:
            ids.add(meta.address.id)
        earlier = meta.predecessor
        if len(ids) == count or not earlier or earlier in seen or meta.format == 1:
            break
        if earlier not in known:
            span = meta.address.sibling(earlier).metas_back_to()
            pages = batches(heads.by_descending_id(context, span, _PAGE), _PAGE)
            known = {meta.address.id: meta for meta in await anext(pages, [])}
        meta = known.get(earlier)
    return ids
