"""Stores a task's pending writes, as one WRITE row that later calls merge into.

The row is written with a plain put, since a transaction would double the price of every task. So
nothing stops a write from landing after its thread was deleted. It is stamped with its run's
generation instead, and the run's next put notices the deletion and sweeps it away. An interrupt or
an error is followed by no put, so such a write looks at CONTROL itself. So does one that may have
landed after the run's last put.

With `on_conflict="raise"`, two kinds of write do check that their checkpoint is still the head. A
write to a delta channel would otherwise become part of the history of the run that won. An
interrupt would otherwise return a question that the thread no longer asks.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig

from ...aws.expressions import ABSENT, equal, written_by
from ...aws.table import Check
from ...checks import checked_text, several
from ...errors import InvalidInputError
from ...format import expiry, writes
from ...format.keys import Address, checked_id, ticks, ticks_in_id
from ...format.langgraph_types import ERROR, INTERRUPT
from ...format.rows import Head, Meta, Write
from ...format.writes import Entry
from ...operation.context import Context
from ...operation.retry import retry_on_change
from ...runtime import clock
from ...runtime.ids import new_id
from ...thread import heads, roots
from ...thread.commit import commit_write, entries_of
from ...thread.sweep import sweep_for_error
from ..arguments import is_deliberate, locate
from . import conflicts, root_head, runs
from .renewal import renew

_SLOW_SECONDS = 1.0


@dataclass(frozen=True)
class _Stamp:
    """What a WRITE row takes from its checkpoint."""

    generation: int
    ttl: int | None
    created: int  # ticks


async def put_writes(
    context: Context,
    config: RunnableConfig,
    pairs: Sequence[tuple[str, Any]],
    task_id: str,
    task_path: str,
) -> None:
    thread, namespace, checkpoint_id = locate(context, config)
    if checkpoint_id is None:
        raise InvalidInputError("checkpoint_id is missing from the config of put_writes.")
    address, task = Address(thread, namespace, checkpoint_id), checked_id("task_id", task_id)
    path, listed = checked_text("task_path", task_path), several("writes", pairs)
    if not listed:
        return

    entries = await asyncio.to_thread(writes.serialize, context.codec, listed, path)
    is_strict = context.settings.on_conflict == "raise" and not namespace
    await _store(context, address, task, entries, is_strict and not is_deliberate(config, {}))


async def note_breakpoint(context: Context, address: Address) -> None:
    """Stores a waiting row with no entries. LangGraph itself stores nothing at a breakpoint."""
    await _store(context, address, writes.BREAKPOINT, [], is_strict=False)


async def _store(
    context: Context,
    address: Address,
    task: str,
    entries: list[Entry],
    is_strict: bool,
) -> None:
    thread, namespace = address.thread, address.namespace
    context = await roots.for_run(context, thread)
    pauses = not entries or any(entry.channel in (INTERRUPT, ERROR) for entry in entries)
    halts = pauses or any(entry.position < 0 for entry in entries)
    stamp = await _stamp(context, address, needs_meta=halts or is_strict)
    seen = context.cache.seen(address)
    seen.halted = seen.halted or halts
    to_delta = _to_delta_channels(seen.meta, entries) if is_strict else []
    asks = is_strict and seen.meta is not None and any(e.channel == INTERRUPT for e in entries)

    async def attempt(skip_cache: bool) -> None:
        key, now = address.write_key(task), clock.now()
        checks = [await _is_head(context, address, stamp, skip_cache)] if to_delta or asks else []
        old = await context.table.get(Write, key) if skip_cache or task in seen.tasks else None
        merged = entries
        if old and not expiry.is_expired(old, now):
            merged = writes.merge(await entries_of(context, old), entries)
            if any(entry not in merged for entry in to_delta):  # another run's result came first
                raise conflicts.changed(thread)
        waiting = not entries or writes.is_waiting(merged, entries, bool(old and old.waiting))
        # A thread's version has this time in it, so it must differ for each question.
        written = max(ticks(now), (old.indexed_at or 0) + 1 if old else 0)
        is_covered = expiry.is_prompt(stamp.created, now) and not (waiting or pauses)
        row = Write(
            address=address,
            task_id=task,
            generation=max(stamp.generation, old.generation if old else 0),
            put=new_id(),
            blob=b"",
            channels=writes.channels_of(merged, entries),
            waiting=waiting,
            indexed_at=None if is_covered else written,
            ttl=expiry.later(stamp.ttl, old.ttl) if old else stamp.ttl,
        )
        async with seen.turn if checks else nullcontext():
            await commit_write(context, old, row, merged, *checks, added=entries)

    if pauses:
        context.cache.note_ending(thread, True)
    started = time.monotonic()
    await retry_on_change(attempt)
    is_last = seen.halted or _may_follow_last_put(context, address, time.monotonic() - started)
    await _stop_if_deleted(context, address, stamp.generation, is_last=is_last)
    if halts and not namespace:  # a subgraph's interrupt or error is written to the root too
        await renew(context, address)
        if pauses:
            await root_head.note_pause(context, address)


def _to_delta_channels(meta: Meta | None, entries: Sequence[Entry]) -> list[Entry]:
    """Empty if the checkpoint is not stored yet, since no other run can have read it."""
    return [e for e in entries if meta and (e.channel in meta.needs or e.channel in meta.snapshots)]


async def _is_head(context: Context, address: Address, stamp: _Stamp, skip_cache: bool) -> Check:
    if not skip_cache:
        key = Head(address.thread, address.namespace).key
        return Check(key, ABSENT | equal("checkpoint", address.id))
    found = await heads.read(context, address.thread, address.namespace)
    if stamp.generation < found.control.generation:
        raise await sweep_for_error(context, found.control)
    if (latest := await heads.latest(context, found)) and latest.address != address:
        raise conflicts.changed(address.thread)
    return Check(found.head.key, written_by(found.head.put))


async def _stamp(context: Context, address: Address, *, needs_meta: bool) -> _Stamp:
    """A write lives one window longer than other rows of its time, in case its checkpoint is put
    or renewed just after it, in the next window."""
    thread, cache = address.thread, context.cache
    meta, run = cache.meta(address), cache.runs.get(thread)
    generation = run.generation if run else 0
    ttl = expiry.row_ttl(thread, context.settings.ttl_seconds, clock.now(), ahead=1)
    if meta is None and (run is None or not _is_surely_new(context, address, ttl, needs_meta)):
        rows = await context.table.get_many([address.meta_key, *roots.keys_of(thread)])
        (control, _), stored = roots.among(context, thread, rows), rows.get(Meta, address.meta_key)
        generation = run.generation if run else control.generation
        if stored and control.admits(stored.generation):
            meta = cache.note_meta(stored).meta
        elif await runs.went_with_thread(context, control, address):
            raise await sweep_for_error(context, control)
    if meta and expiry.is_intact(meta, clock.now()):
        return _Stamp(meta.generation, expiry.later(ttl, meta.ttl), meta.created)
    return _Stamp(meta.generation if meta else generation, ttl, ticks_in_id(address.id) or 0)


def _is_surely_new(context: Context, address: Address, ttl: int | None, needs_meta: bool) -> bool:
    """Whether the META row of a checkpoint that is not cached can go unread.

    It is usually not stored yet, since LangGraph starts a step's tasks without waiting for its put.
    But the cache may also have forgotten it.
    """
    thread, cache = address.thread, context.cache
    head = cache.heads.get((thread, address.namespace))
    may_live_longer = ttl is not None and (
        head is None or (bool(head.greatest_id) and expiry.outlives(head.ttl, ttl))
    )
    if may_live_longer or runs.may_be_deleted(context, address):
        return False
    return not needs_meta or cache.is_putting(thread, address.namespace)


def _may_follow_last_put(context: Context, address: Address, seconds: float) -> bool:
    """Whether a whole deletion may have come between the run's last put and this write.

    That takes a slow write. An owner's erasure must leave nothing, so theirs are always checked.
    """
    run, root = context.cache.runs.get(address.thread), context.cache.roots.get(address.thread)
    is_owned = root is not None and root.owner is not None
    return run is not None and run.is_ending and (is_owned or seconds > _SLOW_SECONDS)


async def _stop_if_deleted(
    context: Context, address: Address, generation: int, *, is_last: bool
) -> None:
    cache, thread = context.cache, address.thread
    run, control = cache.runs.get(thread), cache.controls.get(thread)
    if meta := cache.meta(address):
        suspect = is_last or (control is not None and generation < control.generation)
        generation = meta.generation
    else:
        suspect = run is not None and run.ended
        suspect = suspect or (
            is_last
            and not cache.is_putting(thread, address.namespace)
            and runs.may_be_deleted(context, address)
        )
    if suspect and generation < (current := (await roots.read(context, thread))[0]).generation:
        raise await sweep_for_error(context, current)
