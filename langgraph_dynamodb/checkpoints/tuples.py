"""Reads one checkpoint, and builds the tuple that LangGraph expects from its rows."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from ..content import blobs, sharing
from ..content.chains import state_of
from ..content.sharing import Content
from ..format import sections, writes
from ..format.codec import Codec
from ..format.keys import Thread
from ..format.payloads import State
from ..format.rows import Meta, Remote, Write
from ..format.writes import Pending
from ..operation.context import Context
from ..operation.retry import retry_on_change
from ..runtime.concurrency import both
from .arguments import config_of, parent_config_of
from .confirmation import current


async def read_tuple(
    context: Context, thread: Thread, namespace: str, checkpoint_id: str | None
) -> CheckpointTuple | None:
    load = partial(state_of, context)

    async def attempt(skip_cache: bool) -> CheckpointTuple | None:
        found = await current(
            context, thread, namespace, checkpoint_id, load, skip_cache=skip_cache
        )
        if found is None:
            return None
        note_read(context, found.meta, found.writes)
        return await assemble(context, found.meta, found.writes, found.loaded)

    return await retry_on_change(attempt)


def note_read(context: Context, meta: Meta, rows: Sequence[Write]) -> None:
    is_new_to_run = context.run is not None and context.known(meta.address).meta is None
    known = context.note_meta(meta)
    known.is_inherited = known.is_inherited or is_new_to_run
    if context.run is None:  # a run's own writes may have landed since these were read
        known.tasks.clear()
    elif context.run.owed:
        context.run.owed.drop_if_used(rows)
    for row in rows:
        if row.task_id not in known.tasks:
            known.note(row)


async def pending_of(
    context: Context, checkpoints: Sequence[Sequence[Write]]
) -> list[list[Pending]]:
    """For each checkpoint's WRITE rows, its writes in order."""
    sealed = iter(await sharing.read_all(context, [row for rows in checkpoints for row in rows]))
    return await asyncio.to_thread(
        lambda: [_pending(context.codec, rows, sealed) for rows in checkpoints]
    )


def _pending(codec: Codec, rows: Sequence[Write], sealed: Iterator[Content]) -> list[Pending]:
    return writes.in_order((row.task_id, writes.unseal(codec, *next(sealed))) for row in rows)


async def assemble(
    context: Context, meta: Meta, rows: Sequence[Write], state: State, metadata: Any = None
) -> CheckpointTuple:
    """Builds new objects every time, since LangGraph mutates what it is given."""
    codec = context.codec
    tasks, own = sharing.read_all(context, rows), [meta] if metadata is None else []
    if isinstance(meta.blob, Remote):
        contents, sealed = await both(tasks, blobs.read_all(context, own))
    else:
        contents, sealed = await tasks, [meta.blob]

    def build() -> CheckpointTuple:
        pending = _pending(codec, rows, iter(contents))
        return CheckpointTuple(
            config=config_of(context, meta.address),
            checkpoint=sections.load_checkpoint(codec, state.sections),
            metadata=sections.load_metadata(codec, sealed[0]) if metadata is None else metadata,
            parent_config=parent_config_of(context, meta),
            pending_writes=[(task, channel, codec.load(value)) for task, channel, value in pending],
        )

    return await asyncio.to_thread(build)
