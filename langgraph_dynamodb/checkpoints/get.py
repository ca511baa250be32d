"""Reads the checkpoint that a config names, or else the latest."""

from __future__ import annotations

import asyncio

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from ..errors import AncestorExpiredError
from ..format.keys import Address
from ..langgraph_internals import callers
from ..operation.context import Context
from .arguments import configurable, locate
from .parent_walk import child_in_walk, parent_for_walk
from .tuples import read_tuple


async def get_tuple(
    context: Context, config: RunnableConfig, walk_target: object = None
) -> CheckpointTuple | None:
    """`walk_target` is what `callers.history_target` gave in the caller's own thread or task."""
    thread, namespace, checkpoint_id = locate(context, config)
    if checkpoint_id is None:
        return await read_tuple(context, thread, namespace, None)
    given = configurable(config)["checkpoint_id"]

    async def is_walk() -> bool:
        # By identity, since another caller may ask for an equal id while a walk is under way.
        return walk_target is not None or await asyncio.to_thread(
            any, (held is given for held in callers.ids_in_walks())
        )

    if child := child_in_walk(context, config):
        return await parent_for_walk(context, child, checkpoint_id, is_walk)
    # A walk first reads again the checkpoint that it was asked about, which may have been pruned
    # since LangGraph read it. It would take None for an empty channel.
    known = context.cache.meta(Address(thread, namespace, checkpoint_id))
    found = await read_tuple(context, thread, namespace, checkpoint_id)
    may_be_target = given == walk_target or (walk_target is None and known and known.needs)
    if found is None and may_be_target and await is_walk():
        raise AncestorExpiredError(thread.id, checkpoint_id, "gone")
    return found
