"""Chooses the checkpoints that `delete_for_runs` removes. `removal` and `undo` do the rest.

The caller names no thread, so the threads have to be found. A rollback is nearly always of a recent
run, which the newest entries of the index show. Without an index, or if some run is not among those
entries, the table is scanned.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial

from ..aws.expressions import starts
from ..aws.table import decode_as
from ..checkpoints import index
from ..checkpoints.tuples import metadata_of
from ..checks import several
from ..format import expiry
from ..format.keys import Address, Thread, metas_of, run_digest, ticks
from ..format.rows import Meta, Write
from ..operation.context import Context
from ..operation.retry import retry_on_change
from ..runtime import clock
from ..runtime.concurrency import batches
from ..thread import heads
from ..thread.heads.changes import set_previous
from ..thread.state import ThreadState
from .relink import if_kept
from .removal import Removal
from .undo import undo_runs

_RECENT_SECONDS = 3600  # how far back the index is read in search of a run
_GAP_SECONDS = 300  # and how far past the run's earliest checkpoint, for its other threads


async def delete_for_runs(context: Context, run_ids: Sequence[object]) -> None:
    if not (runs := {str(run_id) for run_id in several("run_ids", run_ids)}):
        return

    threads = await _from_index(context, runs) if context.settings.index_name else None
    for thread in await _from_scan(context, runs) if threads is None else threads:
        await _roll_back(context, await ThreadState.load_without_root(context, thread), runs)


async def _roll_back(context: Context, state: ThreadState, runs: set[str]) -> None:
    # Each checkpoint's predecessor, for those that go and for those that stay.
    going: dict[Address, str | None] = {}
    staying: dict[Address, str] = {}

    async def doomed() -> AsyncIterator[Meta]:
        # Newest first, so that the checkpoint which readers are given is among the first to go.
        async for meta in heads.by_descending_id(context, metas_of(state.thread)):
            if not state.has(meta):
                continue
            if await _goes(context, meta, runs):
                going[meta.address] = meta.predecessor
                yield meta
            elif meta.predecessor:
                staying[meta.address] = meta.predecessor

    removal = Removal(context, state)
    namespaces = await removal.mark(doomed())
    for address, predecessor in staying.items():
        if (earlier := _first_that_stays(address.sibling(predecessor), going)) != predecessor:
            await retry_on_change(partial(_set_predecessor, context, state, address, earlier))
    await undo_runs(context, state, {run_digest(run) for run in runs})
    await removal.finish(namespaces)


def _first_that_stays(address: Address, going: Mapping[Address, str | None]) -> str | None:
    for _ in range(len(going) + 1):
        if address not in going:
            return address.id
        if not (earlier := going[address]):
            return earlier
        address = address.sibling(earlier)
    return None  # the checkpoints form a circle


async def _set_predecessor(
    context: Context, state: ThreadState, address: Address, earlier: str | None, _: bool
) -> None:
    """A later rollback then finds its way past the gap, whatever the order of the ids."""
    meta = if_kept(state, await context.table.get(Meta, address.meta_key))
    if meta and earlier is not None:
        await set_previous(context, meta, earlier)


async def _run_of(context: Context, meta: Meta) -> str | None:
    if meta.pruned or expiry.is_expired(meta, clock.now()):  # its metadata may be gone already
        return None
    run_id = (await metadata_of(context, meta)).get("run_id")
    return None if run_id is None else str(run_id)


async def _goes(context: Context, meta: Meta, runs: set[str]) -> bool:
    """A marked row is left from a removal that was cut short, which this one finishes."""
    return meta.pruned is not None or await _run_of(context, meta) in runs


async def _from_index(context: Context, runs: set[str]) -> dict[Thread, None] | None:
    """None unless every run was found, by this call or by an earlier one.

    The Agent Server asks twice for each rollback. The second call finds nothing, and would scan.
    """
    threads: dict[Thread, None] = {}
    earlier = {run: reach for run in runs if (reach := context.cache.rolled_back.get(run))}
    missing = runs - earlier.keys()
    oldest = min([*earlier.values(), ticks(clock.now() - (_RECENT_SECONDS if missing else 0))])
    entries = index.newest_checkpoints(context, first_page=16)
    async for page in batches(entries, 32):
        rows = await context.table.get_many(entry.key for entry in page)
        for meta in filter(None, (rows.get(Meta, entry.key) for entry in page)):
            if (run := await _run_of(context, meta)) in runs:
                missing.discard(run)
                past_run = meta.created - ticks(_GAP_SECONDS)
                oldest = min(oldest, past_run) if missing or earlier else past_run
            if run in runs or meta.pruned:
                threads[meta.thread] = None
        if page[-1].ticks < oldest:
            break
    # A run that only answered a question has stored no checkpoint.
    answers = index.newest_first(
        context, ["WAITING", "CHANGED"], since=ticks(clock.now() - _RECENT_SECONDS)
    )
    keys = (entry.key async for entry in answers if entry.key.sort.startswith("WRITE#"))
    by_digest, pages = {run_digest(run): run for run in runs}, batches(keys, 32)
    while missing and (wanted := await anext(pages, None)):
        rows = await context.table.get_many(wanted)
        for row in filter(None, (rows.get(Write, key) for key in wanted)):
            if row.undo and row.undo.run_id in by_digest:
                missing.discard(by_digest[row.undo.run_id])
                threads[row.thread] = None
    if missing:
        return None
    for run in runs:
        context.cache.rolled_back.put(run, oldest)
    return threads


async def _from_scan(context: Context, runs: set[str]) -> dict[Thread, None]:
    threads: dict[Thread, None] = {}
    digests = {run_digest(run) for run in runs}
    async for item in context.table.scan(starts("SK", "META#") | starts("undo", "[")):
        if item["SK"].startswith("WRITE#"):
            if (row := decode_as(Write, item)).undo and row.undo.run_id in digests:
                threads[row.thread] = None
            continue
        meta = decode_as(Meta, item)
        if meta.thread not in threads and await _goes(context, meta, runs):
            threads[meta.thread] = None
    return threads
