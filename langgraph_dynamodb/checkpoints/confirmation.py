"""Finds a checkpoint's META and WRITE rows, and confirms that they belong together.

Invariant: rows are removed only after the checkpoints that need them have been marked, rewritten
or ended. So if a checkpoint is unchanged after a read, the read saw all of it.

A read of the latest checkpoint saves round trips by guessing which that is, and lets the
confirmation judge the guess. A process that knows the thread guesses that the head has not moved,
and is done in one round trip. Any other guesses the greatest id, and is done in two: it
queries that META row, and then asks for the payloads, the writes and the HEAD and CONTROL rows at
once. If HEAD names another checkpoint, the read starts again from HEAD.

Such a read confirms beside the writes, not after them, if both replies come within a second. If
that very checkpoint is removed between the two, it can come back with fewer writes. Every other
read confirms afterwards.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from ..aws.table import Rows
from ..format import expiry
from ..format.keys import Address, Thread, remembers
from ..format.rows import Control, Meta, Write
from ..operation.context import Context
from ..operation.retry import Stale
from ..runtime import clock
from ..runtime.concurrency import both
from ..thread import heads
from ..thread.commit import tasks_of
from ..thread.heads import format_1
from ..thread.state import ThreadState

T = TypeVar("T")

# A confirmation that is sent beside the read of the writes covers it only if both were this quick.
_BESIDE_SECONDS = 1.0


@dataclass(frozen=True)
class Current(Generic[T]):
    meta: Meta
    writes: list[Write]
    loaded: T


def is_still_stored(meta: Meta, state: ThreadState, rows: Rows) -> bool:
    now = rows.get(Meta, meta.key)
    same = now and (now.put, now.generation, now.pruned) == (meta.put, meta.generation, None)
    return bool(same) and state.has(meta)


async def confirm(context: Context, meta: Meta) -> None:
    """Raises `Stale` unless the checkpoint is stored as it was read, in the current generation."""
    rows = await context.table.get_many([meta.key, *ThreadState.keys(meta.thread)])
    if not is_still_stored(meta, await ThreadState.for_caller(context, meta.thread, rows), rows):
        raise Stale(meta.thread)


async def _confirm_guess(context: Context, greatest: Meta) -> None:
    """Raises `Stale` unless the checkpoint with the greatest id is the latest, and unchanged."""
    thread, namespace = greatest.thread, greatest.address.namespace
    keys = [*heads.keys_of(thread, namespace), *format_1.keys_to_confirm(greatest)]
    rows = await context.table.get_many(keys)
    found = await heads.from_rows(context, thread, namespace, rows, greatest)
    is_vouched_for = not found.is_derived or is_still_stored(greatest, found.state, rows)
    if not (found.head.names(greatest) and is_vouched_for):
        raise Stale(thread)


async def current(
    context: Context,
    thread: Thread,
    namespace: str,
    checkpoint_id: str | None,
    load: Callable[[Meta], Awaitable[T]],
    *,
    skip_cache: bool,
) -> Current[T] | None:
    """One attempt, for `retry_on_change`. `load` runs beside the read of the writes.

    Afterwards the cache holds the thread's CONTROL row as this read found it.
    """
    guess: Meta | None = None
    if checkpoint_id is not None:
        meta = await _named(context, Address(thread, namespace, checkpoint_id), skip_cache)
    elif skip_cache:
        meta = await heads.latest(context, await heads.read(context, thread, namespace))
    elif last := context.cache.latest(thread, namespace):
        meta, writes = await _latest_if_unmoved(context, last)
        if meta and writes is not None:
            return Current(meta, writes, await load(meta))
    else:
        meta = guess = await heads.greatest_of(context, thread, namespace)
        if not (guess and expiry.is_visible(guess, clock.now())):
            rows = await context.table.get_many(heads.keys_of(thread, namespace))
            found = await heads.from_rows(context, thread, namespace, rows, guess)
            meta, guess = await heads.latest(context, found), None
    if meta is None:
        return None
    beside = None
    if checkpoint_id is None and not skip_cache:
        beside = partial(_confirm_guess if guess else confirm, context, meta)
    writes, loaded = await both(_confirmed_writes(context, meta, beside), load(meta))
    return Current(meta, writes, loaded)


async def _named(context: Context, address: Address, skip_cache: bool) -> Meta | None:
    thread = address.thread
    state = ThreadState.without_root(Control(thread))
    if skip_cache:
        state = await ThreadState.load(context, thread)
    meta = await context.table.get(Meta, address.meta_key)
    if meta and state.shows(meta):
        return meta
    if meta and remembers(address.namespace) and state.keeps(meta):
        found = await heads.read(context, thread, address.namespace)
        return meta if found.state.shows(heads.as_shown(found.head, meta)) else None
    if not skip_cache:
        await ThreadState.load(context, thread)
    return None


async def _latest_if_unmoved(
    context: Context, last: Meta
) -> tuple[Meta | None, list[Write] | None]:
    """The latest checkpoint. If that is still `last`, its writes come in the same round trip.

    `last` was stored before this began, so finding it again is the confirmation.
    """
    started = time.monotonic()
    found, writes = await both(
        heads.read(context, last.thread, last.address.namespace),
        tasks_of(context, last.address),
    )
    meta = await heads.latest(context, found)
    same = meta and (meta.key, meta.put, meta.generation) == (last.key, last.put, last.generation)
    return meta, writes if same and time.monotonic() - started < _BESIDE_SECONDS else None


async def _confirmed_writes(
    context: Context, meta: Meta, beside: Callable[[], Awaitable[None]] | None
) -> list[Write]:
    started, rows = time.monotonic(), tasks_of(context, meta.address)
    writes = (await both(rows, beside()))[0] if beside else await rows
    if beside is None or time.monotonic() - started >= _BESIDE_SECONDS:
        await confirm(context, meta)
    return writes
