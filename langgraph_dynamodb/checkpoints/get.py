"""Reads the checkpoint that a config names, or else the latest."""

from __future__ import annotations

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from ..errors import AncestorExpiredError
from ..langgraph_internals import callers
from ..operation.context import Context
from .arguments import configurable, locate
from .parent_walk import child_in_walk, parent_for_walk
from .tuples import read_tuple


async def get_tuple(context: Context, config: RunnableConfig) -> CheckpointTuple | None:
    thread, namespace, checkpoint_id = locate(context, config)
    if checkpoint_id and (child := child_in_walk(context, config)):
        return await parent_for_walk(context, child, checkpoint_id)
    return await read_tuple(context, thread, namespace, checkpoint_id)


def raise_if_history_target_was_pruned(config: RunnableConfig) -> None:
    """For a read that found nothing. It must run in the caller's own thread or task.

    LangGraph's walk for history first reads again the checkpoint that it was asked about, which may
    have been pruned a moment ago. It would take None for an empty channel. That call has a plain
    id, and anyone else who makes it must get None, so only the call stack tells the two apart.
    """
    names = configurable(config)
    if (wanted := names.get("checkpoint_id")) and wanted == callers.history_target():
        raise AncestorExpiredError(str(names["thread_id"]), str(wanted), "gone")
