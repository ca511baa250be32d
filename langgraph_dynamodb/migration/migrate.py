"""Moves threads here from another saver.

Invariant: a thread appears whole or not at all, and is moved at most once.

1. Stop if the thread is here, was deleted here, or was moved before. Otherwise the old saver's copy
   would bring back a thread that was deleted or has expired.
2. Copy it through staging, which repeats those checks when it claims the thread, and keeps the rows
   hidden. Of two workers that move a thread at once, the later takes over the claim.
3. Read the source's latest checkpoint again, and start over if it changed. This catches a worker
   that was still running the thread on the old saver during the copy.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from ..aws import client
from ..checkpoints import arguments
from ..errors import InvalidInputError, brief
from ..format.keys import Thread
from ..format.rows import Control
from ..lifecycle.staging import OvertakenError, TargetNotEmpty, staged
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..runtime.concurrency import each
from ..runtime.progress import Progress, ProgressCallback
from ..thread import generations
from ..thread.heads import is_in_use
from . import leftovers
from .source import SourceSaver
from .transfer import Transfer

Outcome = Literal["moved", "present", "gone", "missing"]

logger = logging.getLogger("langgraph_dynamodb")


@dataclass(frozen=True)
class MigrationReport:
    """How many threads, or items of a store, had each outcome."""

    moved: int = 0
    present: int = 0  # already here, and left as they are
    gone: int = 0  # deleted here, or moved once and since expired
    missing: int = 0  # the other saver has no checkpoint of them
    removed: int = 0  # of those above, deleted from the other saver because that was asked for
    # The names of those that differ in the source, as when it was used after the move.
    # Both copies are kept.
    diverged: tuple[str, ...] = ()


def checked_source(field: str, saver: object) -> BaseCheckpointSaver[Any]:
    if not isinstance(saver, BaseCheckpointSaver):
        raise InvalidInputError(f"{field} must be a checkpoint saver, not {type(saver).__name__}.")
    return saver


async def migrate_from(
    context: Context,
    other: BaseCheckpointSaver[Any],
    thread_ids: Sequence[Any] | None,
    on_progress: ProgressCallback | None,
    remove_source: bool,
) -> MigrationReport:
    source, progress = SourceSaver(checked_source("other", other)), Progress(on_progress)
    check_removal(context, other, remove_source)
    if thread_ids is None:
        thread_ids = await source.thread_ids()
    named = arguments.threads(context, thread_ids)

    counts, diverged = Counter[str](), []

    async def migrate(thread: Thread) -> None:
        try:
            outcome = await move_thread(context, source, thread, thread_id := named[thread])
            if outcome in ("present", "gone") or (outcome == "moved" and remove_source):
                control = await generations.read(context, thread)
                is_diverged = await leftovers.has_diverged(context, source, control, thread_id)
            else:
                is_diverged = False
            if is_diverged:
                diverged.append(thread.id)
            else:
                counts[outcome] += 1
                if remove_source and await leftovers.remove(context, source, thread, thread_id):
                    counts["removed"] += 1
        except Exception as error:
            error.add_note(f"This happened while migrating thread {brief(thread.id)}.")
            raise
        await progress.report(thread.id)

    await each(migrate, named, width=4)
    return finish_report(counts, diverged, "Threads")


def check_removal(context: Context, other: object, remove_source: object) -> None:
    """`other` may be one of ours, on these very rows. Its copy is then the only one."""
    if not isinstance(remove_source, bool):
        raise InvalidInputError("must be True or False.", option="remove_source")
    ours = context.settings
    try:
        theirs = attrgetter(
            "_runner.connections.settings.bare_table_name",
            "_runner.connections.settings.key_prefix",
        )(other)
    except AttributeError:
        return
    if remove_source and theirs == (ours.bare_table_name, ours.key_prefix):
        raise InvalidInputError(
            "cannot be used with a source that has this table's name and key_prefix.",
            option="remove_source",
        )


def finish_report(counts: Counter[str], diverged: Sequence[str], noun: str) -> MigrationReport:
    if diverged:
        logger.warning(
            "%s that differ in the source: %d, such as %s. Both copies were kept.",
            *(noun, len(diverged), brief(min(diverged))),
        )
    return MigrationReport(**counts, diverged=tuple(sorted(diverged)))


def _may_fall_back(control: Control) -> bool:
    return not (control.deleted or control.permanent)


async def move_thread(
    context: Context, source: SourceSaver, thread: Thread, thread_id: Any
) -> Outcome:
    """Moves one thread if it should be moved. If another worker takes over, it waits for that."""

    async def attempt(_: bool) -> Outcome:
        control = await generations.read(context, thread)
        if control.claim is None and await is_in_use(context, control):
            return "present"
        if not _may_fall_back(control):
            return "gone"
        newest = await source.get(thread_id)
        if not (checkpoints := await source.checkpoints(thread_id)):
            return "missing"
        origin = await leftovers.origin_of(source, thread_id, checkpoints)
        try:
            async with staged(
                context, thread, origin, permanent=True, accepts=_may_fall_back
            ) as staging:
                await Transfer(context, source, thread_id, staging).run(checkpoints)
                if _position(await source.get(thread_id)) != _position(newest):
                    raise Stale(thread)
        except TargetNotEmpty:
            raise Stale(thread) from None
        return "moved"

    wait_seconds = client.BUDGET_SECONDS
    while True:
        try:
            return await retry_on_change(attempt)
        except OvertakenError:
            await _wait_for_other_worker(context, thread, wait_seconds)
            wait_seconds *= 2  # so that two workers cannot overtake each other for ever


def _position(found: CheckpointTuple | None) -> object:
    return found and (found.checkpoint["id"], len(found.pending_writes or ()))


async def _wait_for_other_worker(context: Context, thread: Thread, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (await generations.read(context, thread)).claim and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
