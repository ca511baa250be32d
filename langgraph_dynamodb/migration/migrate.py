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
from dataclasses import replace
from typing import Any, Literal

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from ..aws import client
from ..checkpoints import arguments
from ..errors import THREAD_FAULTS, InvalidInputError, ThreadOwnerError, brief
from ..format.keys import TICKS_PER_SECOND, Thread, owner_digest, ticks_in_id
from ..format.rows import Control
from ..lifecycle import deletion
from ..lifecycle.staging import OvertakenError, OwnerErased, TargetNotEmpty, require_welcome, staged
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..runtime.concurrency import each_despite
from ..runtime.progress import Progress, ProgressCallback
from ..settings import Settings
from ..thread import generations
from ..thread.heads import is_in_use
from ..thread.state import ThreadState, not_theirs, require_own
from . import leftovers
from .belongings import Belongings
from .report import MigrationReport
from .source import SourceSaver
from .transfer import Transfer

Outcome = Literal["moved", "present", "gone", "missing"]

logger = logging.getLogger("langgraph_dynamodb")

# Another saver raises errors of its own for a value that it cannot load.
_OF_ONE_THREAD = (*THREAD_FAULTS, ValueError, TypeError, LookupError, ImportError)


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
    for theirs in await source.leads_to() if remove_source else ():
        _require_elsewhere(context, theirs.settings)
    named = arguments.threads(
        context, await source.thread_ids() if thread_ids is None else thread_ids
    )
    counts, diverged, ownerless = Counter[str](), [], []

    async def migrate(thread: Thread) -> None:
        if context.owner and not await _is_callers(context, source, thread, named[thread]):
            if thread_ids is None:
                return
            raise not_theirs(thread)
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
        if outcome in ("moved", "present") and context.settings.owner_key:
            root = (await ThreadState.load(context, thread)).root
            if not (root.owner or root.is_disowned):
                ownerless.append(thread.id)
        await progress.report(thread.id)

    async def migrate_or_name(thread: Thread) -> None:
        try:
            await migrate(thread)
        except Exception as error:
            error.add_note(f"This happened while migrating thread {brief(thread.id)}.")
            if isinstance(error, _OF_ONE_THREAD):
                logger.warning("Thread %s could not be moved.", brief(thread.id))
            raise

    await each_despite(_OF_ONE_THREAD, migrate_or_name, named, width=4)
    if ownerless:
        logger.warning(
            "Threads with no owner: %d, such as %s. Give each one with update_thread, or no user "
            "whom its metadata does not name can open it.",
            *(len(ownerless), brief(min(ownerless))),
        )
    return replace(finish_report(counts, diverged, "Threads"), ownerless=tuple(sorted(ownerless)))


async def _is_callers(
    context: Context, source: SourceSaver, thread: Thread, thread_id: Any
) -> bool:
    try:
        await require_own(context, [thread])
        checkpoints = await source.checkpoints(thread_id)
        belongings = await _belongings(context, source, thread_id, checkpoints)
    except ThreadOwnerError:
        return False
    return belongings.details.owner == context.owner


async def _belongings(
    context: Context, source: SourceSaver, thread_id: Any, checkpoints: Sequence[tuple[str, str]]
) -> Belongings:
    found = await source.belongings(thread_id)
    if found.details.owner or found.is_disowned:
        return found
    owner = await source.owner_in_metadata(thread_id, checkpoints, context.settings.owner_key)
    return replace(found, details=replace(found.details, owner=owner))


def check_removal(context: Context, other: object, remove_source: object) -> None:
    """`other` may be one of ours, on these very rows. Its copy is then the only one."""
    if not isinstance(remove_source, bool):
        raise InvalidInputError("must be True or False.", option="remove_source")
    if remove_source and (theirs := getattr(getattr(other, "_runner", None), "own_settings", None)):
        _require_elsewhere(context, theirs)


def _require_elsewhere(context: Context, theirs: Settings) -> None:
    ours = context.settings
    if (theirs.bare_table_name, theirs.key_prefix) == (ours.bare_table_name, ours.key_prefix):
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
    return MigrationReport(**counts, diverged=tuple(sorted(diverged)), ownerless=())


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
        checkpoints = await source.checkpoints(thread_id)
        belongings = await _belongings(context, source, thread_id, checkpoints)
        if not (checkpoints or belongings.created):
            return "missing"
        origin = await leftovers.origin_of(source, thread_id, checkpoints)
        times = [belongings.created, *(ticks_in_id(name) for _, name in checkpoints)]
        began = min(filter(None, times), default=0) * 1000 // TICKS_PER_SECOND
        owner = belongings.details.owner
        try:
            await require_welcome(context, thread, owner and owner_digest(owner), began)
            async with staged(
                context, thread, origin, permanent=True, theirs_at=began, accepts=_may_fall_back
            ) as staging:
                await Transfer(context, source, thread_id, staging, belongings).run(checkpoints)
                if _position(await source.get(thread_id)) != _position(newest):
                    raise Stale(thread)
        except OwnerErased:
            await _never_move(context, thread)
            return "gone"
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


async def _never_move(context: Context, thread: Thread) -> None:
    """Leaves the tombstone that a deletion beside a fallback leaves."""

    def barred(control: Control) -> Control:
        ended = replace(deletion.ended(context, control), permanent=True)
        return ended if _may_fall_back(control) else control

    await generations.amend(context, thread, barred)


def _position(found: CheckpointTuple | None) -> object:
    return found and (found.checkpoint["id"], len(found.pending_writes or ()))


async def _wait_for_other_worker(context: Context, thread: Thread, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (await generations.read(context, thread)).claim and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
