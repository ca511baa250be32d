"""Tells a thread's status from its root HEAD row and the WRITE rows of its latest checkpoint."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ..checkpoints.tuples import pending_of
from ..content.chains import state_of
from ..errors import CorruptDataError, InvalidInputError
from ..format import frames, sections
from ..format.rows import Head, Meta, Write
from ..format.writes import BREAKPOINT, Pending
from ..langgraph_internals import channels
from ..langgraph_internals.types import ERROR, INTERRUPT, NULL_TASK
from ..operation.context import Context
from ..runtime import clock

Status = Literal["idle", "busy", "interrupted", "error", "stalled", "stopped"]


def open_questions(root: Head, tasks: Sequence[Write]) -> list[Write]:
    """The rows of the tasks that wait for an answer, and of a breakpoint."""
    # A task's row waits until the task has finished, though a later run has stored its answer.
    answered_by = max((row.run for row in tasks if row.task_id == NULL_TASK), default=0)
    # Under durability="exit" a breakpoint's row stays when it is passed, so a failure overrules it.
    failed_at = max((row.indexed_at or 0 for row in tasks if ERROR in row.channels), default=0)
    # A run that raised with no task at fault has refused its answer.
    is_cut_short = root.outcome and (root.outcome != "error" or failed_at)
    return [
        row
        for row in tasks
        if row.waiting
        and not (is_cut_short and row.run < answered_by)
        and (row.task_id != BREAKPOINT or (row.indexed_at or 0) > failed_at)
    ]


async def status_when_free(
    context: Context, root: Head, meta: Meta | None, tasks: Sequence[Write]
) -> Status:
    if waiting := open_questions(root, tasks):
        # A run can be cut short after one task has asked, and before an answered one has ended.
        is_half_done = sum(row.waiting for row in tasks) > len(waiting)
        return (
            root.outcome
            if is_half_done and root.outcome in ("stalled", "stopped")
            else "interrupted"
        )
    if meta is None or root.is_finished:
        return "idle"
    if root.outcome:
        return root.outcome
    if any(ERROR in row.channels for row in tasks):
        return "error"
    # No run has said how it ended: it had no lease, or the thread was edited, copied or is old.
    try:
        held = (await state_of(context, meta)).sections
        checkpoint = await asyncio.to_thread(sections.load_checkpoint, context.codec, held)
    except (CorruptDataError, InvalidInputError):  # a summary needs neither the bucket nor the key
        return "idle"
    return "stopped" if channels.has_work_left(checkpoint) else "idle"


def version_of(root: Head, meta: Meta | None, waiting: Sequence[Write]) -> str:
    """Made of what a prune, a renewal, a rewrite and a lease all leave as it is."""
    questions = sorted((row.task_id, row.indexed_at) for row in waiting)
    parts: list[object] = [meta and meta.address.id, questions]
    if root.outcome and not waiting:  # so that of two workers who found it stalled, one goes on
        parts.append([root.outcome, root.stalls_at(clock.now())])
    return hashlib.sha256(frames.pack(parts)).hexdigest()[:24]


async def interrupts_of(context: Context, waiting: Sequence[Write]) -> tuple[Any, ...]:
    """Each once: an interrupt in a `@task` is written for the task and for its entrypoint."""

    def load(pending: Sequence[Pending]) -> tuple[Any, ...]:
        values = [context.codec.load(one.value) for one in pending if one.channel == INTERRUPT]
        flat = [one for v in values for one in (v if isinstance(v, list | tuple) else [v])]
        return tuple({id_of(one) or place: one for place, one in enumerate(flat)}.values())

    if not waiting:
        return ()
    return await asyncio.to_thread(load, (await pending_of(context, [waiting]))[0])


def id_of(interrupt: object) -> str | None:
    """The command line loads an interrupt as a dictionary."""
    found = (
        interrupt.get("id") if isinstance(interrupt, Mapping) else getattr(interrupt, "id", None)
    )
    return found if isinstance(found, str) else None
