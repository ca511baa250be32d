"""Begins a run, with the read that LangGraph makes for its first checkpoint."""

from __future__ import annotations

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from ..checkpoints.arguments import locate
from ..checkpoints.tuples import read_tuple
from ..checkpoints.writing.root_head import erased_at
from ..operation.context import Context
from ..operation.run import Run
from ..thread.state import ThreadState


async def start_run(context: Context, run: Run, config: RunnableConfig) -> CheckpointTuple | None:
    found = await read_tuple(context, *locate(context, config))
    state = await ThreadState.recall(context, run.thread)
    read = [known.meta.generation for known in run.known.values() if known.meta]
    run.generation = max(read, default=state.generation)
    if context.owner and not (found and state.root.owner):
        run.erased_at = await erased_at(context, context.owner)
    return found
