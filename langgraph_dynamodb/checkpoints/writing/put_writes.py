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
import math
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
from ...format.rows import Head, Meta, Write
from ...format.writes import Entry
from ...langgraph_internals.types import ERROR, INTERRUPT
from ...operation.context import Context
from ...operation.retry import retry_on_change
from ...runtime import clock
from ...runtime.ids import new_id
from ...thread import heads
from ...thread.commit import commit_write, entries_of
from ...thread.state import ThreadState, with_thread_ttl
from ...thread.sweep import require_alive, sweep_for_error
from ..arguments import is_deliberate, locate
from . import conflicts, root_head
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
    if context.run and context.run.error:
        raise context.run.error
    state = await ThreadState.recall(context, thread)
    context = with_thread_ttl(context, state.root)
    pauses = not entries or any(entry.channel in (INTERRUPT, ERROR) for entry in entries)
    halts = pauses or any(entry.position < 0 for entry in entries)
    stamp = await _stamp(context, address)
    seen = context.known(address)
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

    if run := context.run:
        run.has_asked = run.has_asked or any(entry.channel == INTERRUPT for entry in entries)
        run.is_ending = run.is_ending or pauses
    started = time.monotonic()
    await retry_on_change(attempt)
    # It takes a slow write to be overtaken by a whole deletion. An erasure must leave nothing.
    is_suspect = state.root.owner or seen.halted or time.monotonic() - started > _SLOW_SECONDS
    if pauses or (run and (run.error or (run.is_ending and is_suspect))):
        await require_alive(context, await ThreadState.load(context, thread), stamp.generation)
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
    await require_alive(context, found.state, stamp.generation)
    if (latest := await heads.latest(context, found)) and latest.address != address:
        raise conflicts.changed(address.thread)
    return Check(found.head.key, written_by(found.head.put))


async def _stamp(context: Context, address: Address) -> _Stamp:
    """A write lives one window longer than other rows of its time, in case its checkpoint is put
    or renewed just after it, in the next window."""
    thread, run = address.thread, context.run
    ttl = expiry.row_ttl(thread, context.settings.ttl_seconds, clock.now(), ahead=1)
    # A run has read the checkpoint, or else has made it. LangGraph does not wait for its put.
    meta, generation = context.known(address).meta, run.generation if run else 0
    if meta is None and run is None:
        rows = await context.table.get_many([address.meta_key, *ThreadState.keys(thread)])
        state, stored = (
            ThreadState.for_caller(context, thread, rows),
            rows.get(Meta, address.meta_key),
        )
        generation = state.generation
        if stored and state.has(stored):
            meta = context.note_meta(stored).meta
        elif (ticks_in_id(address.id) or math.inf) < ticks(state.control.deleted / 1000):
            raise await sweep_for_error(context, state.control)
    if meta and expiry.is_intact(meta, clock.now()):
        return _Stamp(meta.generation, expiry.later(ttl, meta.ttl), meta.created)
    return _Stamp(meta.generation if meta else generation, ttl, ticks_in_id(address.id) or 0)
