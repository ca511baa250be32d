"""Makes `get_tuple` safe for the walk that LangGraph falls back on behind a wrapper.

A wrapper that forwards only the basic methods hides our `get_delta_channel_history`. The base class
then rebuilds a delta channel by calling `get_tuple` along `parent_config`, and stops without a word
when it gets None. After a prune or an expiry it would return a short value.

So a checkpoint that needs its history hands out its parent's id as a `ParentId`. When the walk
asks for such an id:

- a parent that is still visible is served, after a check that none of its writes is lost;
- a hidden parent is replaced by a stand-in, which holds the history of the child's channels and has
  no parent, so that the walk ends there with the whole value;
- if that history cannot be had, the read raises.

Anyone else who asks for it is answered as for a plain id.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint

from ..format.keys import Address
from ..format.rows import Meta
from ..format.sections import ChannelHistory
from ..operation.context import Context
from ..operation.retry import retry_on_change
from . import history
from .arguments import ParentId, config_of, configurable, locate
from .tuples import read_tuple


def child_in_walk(context: Context, config: RunnableConfig) -> Meta | None:
    """The checkpoint whose `parent_config` this is, if that needs its parent's history."""
    thread, namespace, _ = locate(context, config)
    given = configurable(config).get("checkpoint_id")
    if not isinstance(given, ParentId):
        return None
    child = given.child
    return child if (child.thread, child.address.namespace) == (thread, namespace) else None


async def parent_for_walk(
    context: Context, child: Meta, checkpoint_id: str, is_walk: Callable[[], Awaitable[bool]]
) -> CheckpointTuple | None:
    parent = child.address.sibling(checkpoint_id)
    thread, namespace = parent.thread, parent.namespace

    async def attempt(_: bool) -> CheckpointTuple | None:
        if found := await read_tuple(context, thread, namespace, checkpoint_id):
            writers = {
                task for task, channel, _ in found.pending_writes or () if channel in child.needs
            }
            if len(writers) < child.parent_writers and await is_walk():
                raise history.hole(parent, "gone")
        return found

    if (found := await retry_on_change(attempt)) or not await is_walk():
        return found
    histories = await history.of_stored(context, child.address, [*child.needs])
    return await asyncio.to_thread(_stand_in, context, parent, histories)


def _stand_in(
    context: Context, parent: Address, histories: Mapping[str, ChannelHistory]
) -> CheckpointTuple:
    codec, checkpoint = context.codec, empty_checkpoint()
    checkpoint["id"] = parent.id
    checkpoint["channel_values"] = {
        channel: codec.load(found.seed) for channel, found in histories.items() if found.seed
    }
    writes = [
        (task_id, channel, codec.load(value))
        for found in histories.values()
        for task_id, channel, value in found.writes
    ]
    return CheckpointTuple(
        config_of(context, parent), checkpoint, {"source": "loop", "step": -1}, None, writes
    )
