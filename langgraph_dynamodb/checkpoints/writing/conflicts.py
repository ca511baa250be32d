"""Whether a put becomes the head, and what happens when two runs write one thread at once.

A root put *conflicts* when the head is not its parent: another run has stored a checkpoint since
this one read the thread. With `on_conflict="raise"` the put is refused. Otherwise both branches are
kept, the one with the greater id is the latest, and a warning names the thread.

A fork that the caller asked for is no conflict, and neither is anything in a subgraph, where
LangGraph goes back to earlier checkpoints by itself. These become the head whatever their ids.
But a fork from a checkpoint that is no longer stored does conflict: LangGraph starts it with an
empty state, which would take the place of the whole conversation.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass

from ...errors import ThreadChangedError, brief
from ...format.keys import Address, Thread
from ...operation.context import Context
from ...runtime import clock
from .put_context import Placement, PutContext

logger = logging.getLogger("langgraph_dynamodb")


@dataclass(frozen=True)
class Effect:
    """What a put does to the head."""

    moves_head: bool
    previous: str | None = None  # for the META row, so that a rollback can move the head back
    is_conflict: bool = False


def effect_of(
    context: Context, wanted: Placement, found: PutContext, *, is_deliberate: bool, is_copy: bool
) -> Effect:
    """`is_copy` says that the state is that of a stored checkpoint, whatever its parent is."""
    address, head = wanted.address, found.head
    if found.replaced:
        return Effect(head.checkpoint_id == address.id, found.replaced.previous)
    if wanted.parent and wanted.parent == head.address:
        return Effect(moves_head=True)
    if not head.is_visible(clock.now()):
        return Effect(moves_head=True, previous="" if head.greatest_id else None)
    is_stale_fork = is_deliberate and not (found.parent or is_copy or address.namespace)
    is_conflict = is_stale_fork or not (is_deliberate or address.namespace)
    if is_conflict and context.settings.on_conflict == "raise":
        raise _no_such_fork(address.thread) if is_stale_fork else changed(address.thread)
    is_wanted_fork = is_deliberate or (found.parent is not None and not is_conflict)
    moves = is_wanted_fork or address.id >= (head.checkpoint_id or "")
    return Effect(moves, head.checkpoint_id if moves and wanted.parent else None, is_conflict)


def changed(thread: Thread) -> ThreadChangedError:
    return ThreadChangedError(
        f"Another run changed thread {brief(thread.id)} after this one read it, so this step was "
        "not stored. Read the thread again, and repeat the turn if it is still wanted."
    )


def _no_such_fork(thread: Thread) -> ThreadChangedError:
    return ThreadChangedError(
        f"Thread {brief(thread.id)} does not have the checkpoint that this run was to start from, "
        "so this step was not stored. It may have been pruned. Read the thread's history again."
    )


def warn(address: Address) -> None:
    logger.warning(
        "Thread %s has forked: it had changed by the time that checkpoint %s was stored. Both "
        "branches are kept, but only one is the latest. To prevent this, hold saver.lease() "
        'around each run, or pass on_conflict="raise".',
        brief(address.thread.id),
        brief(address.id),
    )
