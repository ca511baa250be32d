"""What becomes of the old saver's copy of a thread that has moved.

Invariant: that copy is removed only if it holds nothing that did not come here.

A move records, as the `origin` in CONTROL, a mark of how far the thread had got in the old saver.
If the mark has changed since, a worker went on with the thread there, and it has *diverged*. The
mark stays true when the thread is continued, pruned or left to expire here.

The old saver's deletion is not atomic, and half a thread would look like one that had diverged. So
`origin` says that a removal is under way until it has finished.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from ..format.keys import Address, Thread
from ..format.rows import Control, Meta
from ..operation.context import Context
from ..thread import generations
from .belongings import Belongings
from .source import SourceSaver

_MARKED = "migration:"  # the first release wrote "migration", with no mark
_REMOVING = _MARKED + "removing"
_REMOVED = _MARKED + "removed"


async def origin_of(
    source: SourceSaver, thread_id: Any, checkpoints: Sequence[tuple[str, str]]
) -> str:
    """Covers the root's latest checkpoint, and the newest of all, which may be a subgraph's."""
    latest = await source.get(thread_id)
    namespace, newest_id = max(checkpoints, key=lambda names: names[1], default=("", ""))
    newest = await source.get(thread_id, namespace, newest_id) if namespace else None
    belongings = await source.belongings(thread_id)
    text = repr([_outline(latest), _outline(newest), *[belongings] * (belongings != Belongings())])
    return _MARKED + hashlib.sha256(text.encode()).hexdigest()[:32]


def _outline(found: CheckpointTuple | None) -> object:
    """Has no value in it, since the command line and a program load values differently."""

    def answers(channel: str, value: object) -> int:
        return len(value) if channel == "__resume__" and isinstance(value, list) else 0

    writes = found.pending_writes or () if found else ()
    return found and (found.checkpoint["id"], sorted((t, c, answers(c, v)) for t, c, v in writes))


async def has_diverged(
    context: Context, source: SourceSaver, control: Control, thread_id: Any
) -> bool:
    """For a thread that is here, or was. True if the old saver has something that never came."""
    if control.origin == _REMOVING or (control.deleted and control.permanent):
        return False
    if not (checkpoints := await source.checkpoints(thread_id)):
        return False
    if (control.origin or "").startswith(_MARKED):
        return control.origin != await origin_of(source, thread_id, checkpoints)
    address = Address(control.thread, *max(checkpoints, key=lambda names: names[1]))
    meta = await context.table.get(Meta, address.meta_key)
    return meta is None or not control.admits(meta.generation)


async def remove(context: Context, source: SourceSaver, thread: Thread, thread_id: Any) -> bool:
    """Call it only if the thread has not diverged. False if there was nothing to remove."""

    async def note(origin: str) -> None:
        await generations.amend(context, thread, lambda now: replace(now, origin=origin))

    control = await generations.read(context, thread)
    # Only a move, or a deletion beside a fallback, makes CONTROL permanent. Without one, the two
    # savers may merely have used the same id.
    if not control.permanent or control.claim:
        return False
    if control.origin != _REMOVING:
        if not await source.checkpoints(thread_id):
            return False
        await note(_REMOVING)
    await source.delete(thread_id)
    await note(_REMOVED)
    return True
