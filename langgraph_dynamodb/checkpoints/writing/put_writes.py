"""Stores a task's pending writes, as one WRITE row that later calls merge into.

The row is written with a plain put, since a transaction would double the price of every task. So
nothing stops a write from landing after its thread was deleted. It is stamped with its run's
generation instead, and the run's next put notices the deletion and sweeps it away. An interrupt or
an error is followed by no put, so such a write looks at CONTROL itself. So does one that may have
landed after the run's last put.

The row carries its run's number too, so that it counts for nothing if the run has lost its lease
(`thread/fence.py`). And if the run did not store the checkpoint, the row keeps how it stood before,
so that a rollback can take an answer back.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig

from ...checks import checked_text, several
from ...errors import InvalidInputError
from ...format import expiry, writes
from ...format.keys import Address, checked_id, ticks, ticks_in_id
from ...format.rows import TAKEOVER, UNDO_DEPTH, Meta, Undo, Write, counted
from ...format.writes import Entry
from ...langgraph_internals.types import ERROR, INTERRUPT, NULL_TASK, RESUME, is_refused_answer
from ...operation.context import Context
from ...operation.retry import retry_on_change
from ...operation.run import HeldLease, Run, noting_failure
from ...runtime import clock
from ...runtime.ids import new_id
from ...thread import fence, heads
from ...thread.commit import commit_write, entries_of
from ...thread.heads import changes
from ...thread.state import ThreadState, with_thread_ttl
from ...thread.sweep import require_alive, sweep_for_error
from ..arguments import locate
from . import root_head
from .renewal import renew

_SLOW_SECONDS = 1.0


@dataclass(frozen=True)
class _Stamp:
    """What a WRITE row takes from its checkpoint and its run."""

    generation: int
    ttl: int | None
    created: int  # ticks
    run: int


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

    context = fence.under_lease(context, thread)
    if run := context.run:
        run.begin_write()
        run.sent_tasks.add(task)
        if call := asyncio.current_task():
            run.writing.add(call)
            call.add_done_callback(run.writing.discard)
    # So that `close_question` waits for LangGraph's own write of the answer, and sends no other.
    async with run.answering if run and task == NULL_TASK and not namespace else nullcontext():
        with noting_failure(run, namespace):
            entries = await asyncio.to_thread(writes.serialize, context.codec, listed, path)
            asks = any(entry.channel == INTERRUPT for entry in entries)
            if run and asks:
                run.begin_question(namespace)
            pauses = asks or any(entry.channel == ERROR for entry in entries)
            await _store(context, address, task, entries, pauses=pauses)
    if any(channel == ERROR and is_refused_answer(value) for channel, value in listed):
        await ask_again(context, address, task)


async def note_answers(context: Context, address: Address, answers: dict[str, object]) -> None:
    """LangGraph itself stores an answer by id only when the node that asked has finished."""
    entry = await asyncio.to_thread(writes.answers_entry, context.codec, answers)
    await _store(context, address, NULL_TASK, [entry], pauses=False)


async def close_question(context: Context) -> None:
    """Call it before a task or a subgraph stores anything. The answer has usually landed."""
    if not ((run := context.run) and (loop := run.loop) and (root := run.answers_at)):
        return
    if loop.checkpoint_id not in (root.id, None):
        return  # the step that asked is over
    async with run.answering:
        row = context.known(root).tasks.get(NULL_TASK)
        if row and row.run == run.number:
            return
        if loop.changes_state and not loop.stores_each_step:
            await note_answers(context, root, {})  # its update is not stored, so it is asked again
        elif answers := loop.answers_by_id:
            await note_answers(context, root, answers)
        else:
            pairs = [(RESUME, loop.answer)]  # as LangGraph's own write has it
            entries = await asyncio.to_thread(writes.serialize, context.codec, pairs, "")
            await _store(context, root, NULL_TASK, entries, pauses=False)


async def ask_again(context: Context, address: Address, task: str) -> None:
    """Makes the task's question wait from now, which gives its thread a new version."""
    await _store(context, address, task, [], pauses=True)


async def note_breakpoint(context: Context, address: Address, *, waits: bool = True) -> None:
    """Stores a row with no entries. LangGraph itself stores nothing at a breakpoint."""
    await _store(context, address, writes.BREAKPOINT, [], pauses=waits)
    if context.run:
        context.run.breakpoint = address if waits else None


async def _store(
    context: Context, address: Address, task: str, entries: list[Entry], *, pauses: bool
) -> None:
    thread, run, known = address.thread, context.run, context.known(address)
    if address.namespace or task != NULL_TASK:
        await close_question(context)
    state = await ThreadState.recall(context, thread)
    context = with_thread_ttl(context, state.root)
    stamp = await _stamp(context, address)
    halts = pauses or any(entry.position < 0 for entry in entries)
    known.halted = known.halted or halts
    if run:
        run.is_ending = run.is_ending or pauses
        if run.lease and address.namespace and known.is_inherited:
            await _enter_subgraph(context, run, run.lease, address)
    started = time.monotonic()
    await retry_on_change(partial(_merge, context, address, task, entries, stamp, pauses))
    # It takes a slow write to be overtaken by a whole deletion. An erasure must leave nothing.
    is_suspect = state.root.owner or known.halted or time.monotonic() - started > _SLOW_SECONDS
    if pauses or (run and (run.error or (run.is_ending and is_suspect))):
        state = await ThreadState.load(context, thread)
        await require_alive(context, state, stamp.generation)
        if run and pauses:  # or the run would return a question that the thread does not ask
            await fence.require_turn(context, state)
    if halts and not address.namespace:  # a subgraph's interrupt or error is written there too
        await renew(context, address)
        if pauses and not (run and run.lease and run.loop):  # which says it as it ends
            await root_head.note_pause(context, address)


async def _merge(
    context: Context,
    address: Address,
    task: str,
    entries: list[Entry],
    stamp: _Stamp,
    pauses: bool,
    skip_cache: bool,
) -> None:
    known, now, stored, old = context.known(address), clock.now(), None, None
    if skip_cache or task in known.tasks:
        keys = address.write_key(task), address.write_key(TAKEOVER)
        found = await context.table.get_many(keys)
        stored, mark = (found.get(Write, key) for key in keys)
        if stored and 0 < stamp.run < stored.number:
            await fence.require_turn(context, await ThreadState.load(context, address.thread))
        if stored and stored in counted([stored, mark] if mark else [stored]):
            old = None if expiry.is_expired(stored, now) else stored
    before = await entries_of(context, old) if old else []
    merged = writes.merge(writes.in_force(before), entries)
    waiting = writes.is_waiting(merged, entries, bool(old and old.waiting)) if entries else pauses
    undo, aside = _undo(context.run if known.is_inherited else None, old, before)
    # A thread's version has this time in it, so it must differ for each question.
    written = max(ticks(now), (stored.indexed_at or 0) + 1 if stored else 0)
    # A rollback finds a run that stored no checkpoint by the index entry of its answer.
    is_sought = waiting or pauses or (undo and (known.halted or undo[0].existed))
    row = Write(
        address=address,
        task_id=task,
        generation=max(stamp.generation, stored.generation if stored else 0),
        put=new_id(),
        blob=b"",
        channels=writes.channels_of(merged, entries),
        waiting=waiting,
        indexed_at=written if is_sought or not expiry.is_prompt(stamp.created, now) else None,
        ttl=expiry.later(stamp.ttl, stored.ttl) if stored else stamp.ttl,
        run=stamp.run,
        undo=undo,
    )
    await commit_write(context, stored, row, [*writes.set_aside(aside), *merged], added=entries)


def _undo(
    run: Run | None, old: Write | None, stored: list[Entry]
) -> tuple[tuple[Undo, ...], list[Entry]]:
    """What rollbacks need, to put the row back as it stood: the notes, and the entries."""
    # A change with no run id is never taken back, but its note shows that it built on the others.
    run_id = (run and run.run_id) or ""
    if not (run_id or (old and old.undo)):
        return (), []
    if old is None:
        return (Undo(run_id),), []
    if old.undo and old.undo[0].run_id == run_id:
        return old.undo, writes.taken_back(stored)
    note = Undo(run_id, True, old.waiting, ERROR in old.channels, old.indexed_at, old.run)
    notes = note, *old.undo
    too_old = [Undo(one.run_id, existed=None) for one in notes[UNDO_DEPTH:]]
    return (*notes[:UNDO_DEPTH], *too_old[:1]), stored


async def _enter_subgraph(context: Context, run: Run, lease: HeldLease, address: Address) -> None:
    """Puts the run's number in the subgraph's HEAD row, by which a takeover finds its writes."""

    async def attempt(skip_cache: bool) -> None:
        head = None if skip_cache else context.cache.heads.get((address.thread, address.namespace))
        if head is None:
            found = await heads.read(context, address.thread, address.namespace)
            await fence.require_turn(context, found.state)
            head = await changes.to_build_on(context, found)
        if head.greatest_id and head.run != run.number:
            async with fence.turn_at_root(lease, only_checks=True):
                check = fence.is_still_ours(context, lease)
                await changes.store(context, head, replace(head, run=run.number), check)

    async with context.known(address).turn:
        await retry_on_change(attempt)


async def _stamp(context: Context, address: Address) -> _Stamp:
    """A write lives one window longer than other rows of its time, in case its checkpoint is put
    or renewed just after it, in the next window."""
    thread, run = address.thread, context.run
    ttl = expiry.row_ttl(thread, context.settings.ttl_seconds, clock.now(), ahead=1)
    # A run has read the checkpoint, or else has made it. LangGraph does not wait for its put.
    meta = context.known(address).meta
    if run:
        generation, number = run.generation, run.number
    else:
        rows = await context.table.get_many([address.meta_key, *ThreadState.keys(thread)])
        state, stored = (
            await ThreadState.for_caller(context, thread, rows),
            rows.get(Meta, address.meta_key),
        )
        await fence.require_turn(context, state)
        generation, number = state.generation, state.root.run if context.lease else 0
        if stored and state.has(stored):
            meta = context.note_meta(stored).meta
        elif meta:
            await require_alive(context, state, meta.generation)
        elif (ticks_in_id(address.id) or math.inf) < ticks(state.control.deleted / 1000):
            raise await sweep_for_error(context, state.control)
    if meta and expiry.is_intact(meta, clock.now()):
        return _Stamp(meta.generation, expiry.later(ttl, meta.ttl), meta.created, number)
    generation = meta.generation if meta else generation
    return _Stamp(generation, ttl, ticks_in_id(address.id) or 0, number)
