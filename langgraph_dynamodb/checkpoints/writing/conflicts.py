"""Whether a put becomes the head, and what happens when two runs write one thread at once.

A root put *conflicts* when the head is not its parent: another writer has stored a checkpoint since
this one read the thread. The lease prevents that between runs, so it takes a writer that has none.
A graph's put is then refused. With `on_conflict="fork"`, and for a program's own put unless it is
`"raise"`, both branches are kept: the greater id is the latest, and a warning names the thread.

A fork that the caller asked for is no conflict, and neither is anything in a subgraph, where
LangGraph goes back to earlier checkpoints by itself. These become the head whatever their ids.
But a fork from a checkpoint that is no longer stored is always refused: LangGraph starts it with an
empty state, which would take the place of the whole conversation.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig

from ...errors import ThreadChangedError, brief
from ...format.keys import Address, Thread
from ...langgraph_internals import configs
from ...operation.context import Context
from ...runtime import clock
from ...thread import fence
from .. import arguments
from .put_context import Placement, PutContext

logger = logging.getLogger("langgraph_dynamodb")


@dataclass(frozen=True)
class Effect:
    """What a put does to the head."""

    moves_head: bool
    previous: str | None = None  # for the META row, so that a rollback can move the head back
    is_conflict: bool = False


def effect_of(
    context: Context,
    wanted: Placement,
    found: PutContext,
    config: RunnableConfig,
    metadata: Mapping[str, Any],
) -> Effect:
    address, head, mode = wanted.address, found.head, context.settings.on_conflict
    is_deliberate = arguments.is_deliberate(config, metadata)
    if found.replaced:
        return Effect(head.checkpoint_id == address.id, found.replaced.previous)
    if wanted.parent and wanted.parent == head.address:
        return Effect(moves_head=True)
    if not head.is_visible(clock.now()):
        return Effect(moves_head=True, previous="" if head.greatest_id else None)
    is_copy = metadata.get("source") == "fork"  # of a stored checkpoint, whatever its parent is
    if is_deliberate and not (found.parent or is_copy or address.namespace):
        raise no_such_checkpoint(address.thread)
    is_conflict = not (is_deliberate or address.namespace)
    is_of_graph = context.run is not None or configs.is_from_graph(config)
    if found.hole and (context.run is None or context.run.end):
        is_of_graph = False  # a wrapper held the run's checkpoints back, and stores only the last
    if is_conflict and (mode == "raise" or (mode == "wait" and is_of_graph)):
        raise fence.changed(address.thread)
    is_wanted_fork = is_deliberate or (found.parent is not None and not is_conflict)
    moves = is_wanted_fork or address.id >= (head.checkpoint_id or "")
    return Effect(moves, head.checkpoint_id if moves and wanted.parent else None, is_conflict)


def no_such_checkpoint(thread: Thread) -> ThreadChangedError:
    return ThreadChangedError(
        f"Thread {brief(thread.id)} does not have the checkpoint that this run was to start from, "
        "so nothing was stored. It may have been pruned. Read the thread's history again."
    )


def warn(address: Address) -> None:
    logger.warning(
        "Thread %s has forked: it had changed by the time that checkpoint %s was stored. Both "
        "branches are kept, but only one is the latest. To prevent this, leave on_conflict at "
        "its default, and write through a graph.",
        brief(address.thread.id),
        brief(address.id),
    )
