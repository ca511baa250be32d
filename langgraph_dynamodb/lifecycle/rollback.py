"""Chooses the checkpoints that `delete_for_runs` removes. `removal` and `undo` do the rest.

The caller names no thread, so the threads have to be found. A rollback is nearly always of a recent
run, which the newest entries of the index show. Without an index, or if some run is not among those
entries, the table is scanned.
"""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from ..aws.expressions import starts
from ..aws.table import IndexEntry, decode_as
from ..checkpoints import index
from ..checks import several
from ..content.metadata import metadata_of
from ..errors import THREAD_FAULTS, InvalidInputError
from ..format import expiry
from ..format.items import Item
from ..format.keys import Address, Thread, metas_of, run_digest, ticks
from ..format.rows import Meta, Write
from ..operation.context import Context
from ..operation.retry import retry_on_change
from ..runtime import clock
from ..runtime.concurrency import batches, each_despite
from ..thread import heads
from ..thread.heads.changes import set_previous
from ..thread.state import ThreadState, require_own
from .relink import if_kept
from .removal import Removal
from .undo import note_deleted, require_undoable, undo_runs

logger = logging.getLogger("langgraph_dynamodb")

_RECENT_SECONDS = 3600  # how far back the index is read in search of a run
_GAP_SECONDS = 300  # and how far past the run's earliest checkpoint, for its other threads


async def delete_for_runs(context: Context, run_ids: Sequence[object]) -> None:
    if not (runs := {str(run_id) for run_id in several("run_ids", run_ids)}):
        return

    threads = await _from_index(context, runs) if context.settings.index_name else None
    threads = await _from_scan(context, runs) if threads is None else threads
    # A removal that was cut short is finished too, but not from an owner's view.
    chosen = [thread for thread, has_run in threads.items() if has_run or context.owner is None]
    await require_own(context, chosen)
    digests = {run_digest(run) for run in runs}

    async def roll_back(thread: Thread) -> None:
        try:
            await _roll_back(context, thread, digests)
        except THREAD_FAULTS as error:
            if threads[thread]:
                raise
            logger.warning("An earlier removal could not be finished: %s", error)

    await each_despite((*THREAD_FAULTS, InvalidInputError), roll_back, chosen, width=1)


async def _roll_back(context: Context, thread: Thread, digests: set[str]) -> None:
    loaded = await ThreadState.load(context, thread)
    state, root = ThreadState.without_root(loaded.control), loaded.root
    plan = await _Plan.of(context, state, digests)
    if root.address and (latest := _first_that_stays(root.address, plan.going)):
        await require_undoable(context, root.address.sibling(latest), digests)
    latest_run = {root.earlier.run_id} if root.earlier else set()
    if root.earlier and root.earlier.outcome and latest_run < digests:
        # The status that the latest run found is put back first, since it may be another's doing.
        await (await _Plan.of(context, state, latest_run)).carry_out(is_latest_run=True)
        plan = await _Plan.of(context, state, digests)
    await plan.carry_out(is_latest_run=latest_run == digests)


@dataclass
class _Plan:
    context: Context
    state: ThreadState
    digests: set[str]
    # Newest first, so that the checkpoint which readers are given is among the first to go.
    going: dict[Address, Meta] = field(default_factory=dict)
    staying: dict[Address, str] = field(default_factory=dict)  # each with its predecessor

    @classmethod
    async def of(cls, context: Context, state: ThreadState, digests: set[str]) -> _Plan:
        plan = cls(context, state, digests)
        async for meta in heads.by_descending_id(context, metas_of(state.thread)):
            if not state.has(meta):
                continue
            if await _goes(context, meta, digests):
                plan.going[meta.address] = meta
            elif meta.predecessor:
                plan.staying[meta.address] = meta.predecessor
        return plan

    async def carry_out(self, *, is_latest_run: bool) -> None:
        context, state = self.context, self.state

        async def doomed() -> AsyncIterator[Meta]:
            for meta in self.going.values():
                yield meta

        removal = Removal(context, state)
        namespaces = await removal.mark(doomed())
        for address, predecessor in self.staying.items():
            earlier = _first_that_stays(address.sibling(predecessor), self.going)
            if earlier != predecessor:
                await retry_on_change(partial(_set_predecessor, context, state, address, earlier))
        await undo_runs(context, state, self.digests)
        if not is_latest_run:
            await note_deleted(context, state, self.digests)
        await removal.finish(namespaces)


def _first_that_stays(address: Address, going: Mapping[Address, Meta]) -> str | None:
    for _ in range(len(going) + 1):
        if address not in going:
            return address.id
        if not (earlier := going[address].predecessor):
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
    """As a digest."""
    if meta.pruned or expiry.is_expired(meta, clock.now()):  # its metadata may be gone already
        return None
    run_id = (await metadata_of(context, meta)).get("run_id")
    return None if run_id is None else run_digest(str(run_id))


async def _goes(context: Context, meta: Meta, digests: set[str]) -> bool:
    """A marked row is left from a removal that was cut short, which this one finishes."""
    return meta.pruned is not None or await _run_of(context, meta) in digests


async def _sought(context: Context, item: Item, runs: Mapping[str, str]) -> set[str]:
    """Those of `runs`, which are by their digests, that wrote this row."""
    try:
        if item["SK"].startswith("WRITE#"):
            writers = [note.run_id for note in decode_as(Write, item).undo]
        else:
            writers = [await _run_of(context, decode_as(Meta, item)) or ""]
        return {runs[digest] for digest in writers if digest in runs}
    except (*THREAD_FAULTS, InvalidInputError) as error:  # the last, if it needs a bucket
        logger.warning("A rollback passed over a row that it cannot read: %s", error)
        return set()


def _note(threads: dict[Thread, bool], item: Item, found: set[str]) -> None:
    if found or "pruned" in item:
        thread = Thread.of_partition(item["PK"])
        threads[thread] = threads.get(thread, False) or bool(found)


async def _from_index(context: Context, runs: set[str]) -> dict[Thread, bool] | None:
    """Each thread, and whether it has one of the runs or only the marks of a removal.

    None unless every run was found, by this call or by an earlier one. The Agent Server asks twice
    for each rollback. The second call finds nothing, and would scan.
    """
    threads: dict[Thread, bool] = {}
    earlier = {run: reach for run in runs if (reach := context.cache.rolled_back.get(run))}
    missing, digests = runs - earlier.keys(), {run_digest(run): run for run in runs}
    oldest = min([*earlier.values(), ticks(clock.now() - (_RECENT_SECONDS if missing else 0))])

    async def look_at(page: list[IndexEntry]) -> AsyncIterator[IndexEntry]:
        rows = (await context.table.get_many(entry.key for entry in page)).found
        for entry in (entry for entry in page if entry.key in rows):
            found = await _sought(context, rows[entry.key], digests)
            _note(threads, rows[entry.key], found)
            if found:
                missing.difference_update(found)
                yield entry

    async for page in batches(index.newest_checkpoints(context, first_page=16), 32):
        async for entry in look_at(page):
            past_run = entry.ticks - ticks(_GAP_SECONDS)
            oldest = min(oldest, past_run) if missing or earlier else past_run
        if page[-1].ticks < oldest:
            break
    # A run that only answered a question has stored no checkpoint.
    since = ticks(clock.now() - _RECENT_SECONDS)
    changes = index.newest_first(context, ["WAITING", "CHANGED"], since=since)
    answers = batches((one async for one in changes if one.key.sort.startswith("WRITE#")), 32)
    while missing and (page := await anext(answers, [])):
        async for _ in look_at(page):
            pass
    if missing:
        return None
    for run in runs:
        context.cache.rolled_back.put(run, oldest)
    return threads


async def _from_scan(context: Context, runs: set[str]) -> dict[Thread, bool]:
    threads: dict[Thread, bool] = {}
    digests = {run_digest(run): run for run in runs}
    async for item in context.table.scan(starts("SK", "META#") | starts("undo", "[")):
        if not threads.get(Thread.of_partition(item["PK"])):
            _note(threads, item, await _sought(context, item, digests))
    return threads
