"""Takes the lease for a run, and reads the thread's latest checkpoint in the same round trips.

A process that knows the thread takes the lease in the HEAD row that it remembers, beside its read
of the pending writes. Any other first reads HEAD, CONTROL and the greatest META row. It then takes
the lease beside its reads of the state and the pending writes.

The lease is taken on condition that HEAD is unchanged, which confirms what was read beside it. That
holds only if the last run gave its lease back, since then all of its writes had landed. Otherwise
the new run takes over first (`thread/takeover.py`), and reads afterwards.
"""

from __future__ import annotations

from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from langgraph.checkpoint.base import CheckpointTuple

from ..checkpoints.confirmation import Current
from ..checkpoints.tuples import assemble
from ..content.chains import state_of
from ..format.rows import Earlier, Head, Meta, Write
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..operation.run import HeldLease, Run
from ..runtime import clock
from ..runtime.concurrency import both
from ..thread import fence, heads, lease
from ..thread.commit import tasks_of
from ..thread.heads import changes, details
from ..thread.state import ThreadState
from ..thread.sweep import require_alive
from ..thread.takeover import take_over
from . import waiting
from .end import end_run
from .questions import FirstSight

T = TypeVar("T")
Latest = list[Current[CheckpointTuple]]  # empty if the thread has no checkpoint


class Taking:
    def __init__(self, context: Context, run: Run, *, reads_latest: bool) -> None:
        self._context, self._run, self._reads_latest = context, run, reads_latest
        self._patience = waiting.Patience(run.settings.wait_seconds)
        seconds = 0 if run.kind == "hidden" else lease.RUN_SECONDS
        self._own = run.lease or HeldLease(run.thread, seconds, run.caller, run=run)
        self._edited: Head | None = None  # the row as an edit read it, before it came to write
        if run.kind == "edit" and run.found:
            self._edited = replace(run.found, generation=run.generation)
        self.first_sight: FirstSight | None = None
        self.latest: Current[CheckpointTuple] | None = None  # if it could be read beside the lease
        self.has_read = False

    async def take(self) -> None:
        """It leaves `run.lease` None only if `on_conflict` is "fork" and no block is open."""
        context, run = self._context, self._run
        found = await self._at_once() if self._reads_latest else await self._look()
        while found:
            root = found.state.root
            if run.number and fence.is_ours(replace(context, lease=run.lease), root):
                await self._begin(found.state)  # an attempt whose answer was lost has landed
                return
            self._forget_attempt()
            holder, block = waiting.holder_here(root), self._usable_block(found.state)
            if not block and run.settings.on_conflict == "fork":
                return
            is_held = block.run is not None if block else root.is_held(clock.now())
            if stream := waiting.own_stream(run, block or holder):
                await end_run(replace(context, run=stream), stream, "stopped", by=run)
            elif is_held:
                await self._wait(root, block or holder)
            elif await self._try(found, block or self._own):
                return
            found = await self._look()

    async def _look(self) -> heads.Namespace:
        return await retry_on_change(lambda _: heads.read(self._context, self._run.thread, ""))

    async def _at_once(self) -> heads.Namespace | None:
        """Tries the row that is cached. If that was stale, gives the one that is stored."""
        context, run = self._context, self._run
        state, last = ThreadState.cached(context, run.thread), context.cache.latest(run.thread, "")
        is_usual = run.settings.on_conflict != "fork" and not fence.block_on(context, run.thread)
        if not (state and last and is_usual and state.shows(last) and _is_clean(state.root)):
            return await self._look()
        if not state.root.names(last):
            return await self._look()
        stored, (found, latest) = await both(self._store(state, self._own), self._reread(last))
        if stored is None:  # a row that was read before the put landed would hide our own lease
            return found if found.state.root.put != state.root.put else await self._look()
        if not found.state.has(stored):
            return await self._look()
        await self._begin(replace(found.state, root=stored), latest)
        return None

    async def _reread(self, last: Meta) -> tuple[heads.Namespace, Latest | None]:
        """The stored row, and the checkpoint `last` if that is still the latest."""
        found, tasks = await both(self._look(), tasks_of(self._context, last.address))
        if found.is_derived or not found.head.names(last):
            return found, None
        return found, await _or_none(self._read(found, tasks)) or None

    def _usable_block(self, state: ThreadState) -> HeldLease | None:
        context, root = self._context, state.root
        block = fence.block_on(context, state.thread)
        if block is None or state.has_ended(block.generation):
            return None
        if root.lease and root.lease.holder == block.holder:
            return block
        error = fence.note_loss(block, root)
        if block is fence.enclosing_block(context, state.thread):
            raise error
        return None

    async def _wait(self, root: Head, holder: HeldLease | None) -> None:
        context, run = self._context, self._run
        waiting.refuse_hopeless_wait(run, root, holder)
        run.has_waited = True
        with waiting.among_waiters(run, root):
            if self.first_sight is None:
                self.first_sight = await FirstSight.of(
                    context, root, is_held=True, began=run.began / 1000
                )
            if holder and holder.is_block:  # its runs take turns, and the row stays held
                await self._patience.pause(context, root)
            else:
                await self._patience.until_changed(context, root)

    async def _try(self, found: heads.Namespace, held: HeldLease) -> bool:
        context, state = self._context, found.state
        self.first_sight = self.first_sight or FirstSight(state.root.run + 1)
        if not found.head.is_visible(clock.now()):
            state.require_unclaimed()
        if self._edited:
            await require_alive(context, state, self._edited.generation)
            if self._edited.run != state.root.run:
                raise fence.changed(state.thread)
        if found.is_derived:
            with suppress(Stale):
                await changes.store_derived(context, found)
            return False
        is_clean = _is_clean(replace(state.root, lease=None) if held.is_block else state.root)
        if is_clean and self._reads_latest:
            latest, stored = await both(_or_none(self._read(found)), self._store(state, held))
        else:
            stored, latest = await self._store(state, held), None
        if stored:
            await self._begin(replace(state, root=stored), latest)
        return stored is not None

    async def _store(self, state: ThreadState, held: HeldLease) -> Head | None:
        context, run, now = self._context, self._run, clock.now()
        if held.is_block and held.run:
            return None  # another run of the block came first
        root, run.lease = lease.taken(held, state), held
        run.found = replace(root, run=state.root.run)
        run.number, run.generation, run.unfenced = root.run, root.generation, root.unfenced
        if not held.is_block:
            held.table, held.generation = context.table, root.generation
            fence.held[held.holder] = held
        if run.kind != "hidden" or not held.is_block:  # a hidden one would never leave the block
            held.run = run
        loop, earlier = run.loop, root.earlier
        may_store = loop and loop.resumes and (loop.stores_each_step or loop.answer is not None)
        if may_store and root.checkpoint_id:
            root = replace(root, outcome="stalled", is_finished=False)
        if not (earlier and earlier.run_id == run.run_id):
            before = run.found.outcome, root.stalls, root.active
            root = replace(root, earlier=Earlier(run.run_id, *before) if run.run_id else None)
        run.outcome = root.outcome
        try:
            root, changed = await details.claimed(context, root)
        except Stale:
            return None
        root, run.has_claimed = lease.extended(held, root), changed is not None
        async with held.turn:
            stored = await lease.try_to_store(context, state.root, root, changed)
        context.table.client.usage.stalls += (
            bool(stored) and state.root.stalls_at(now) > state.root.stalls
        )
        return stored

    def _forget_attempt(self) -> None:
        run = self._run
        if run.lease and run.lease.is_block and run.lease.run is run:
            run.lease.run = None
        fence.held.pop(self._own.holder, None)
        run.lease, run.number, self._own.table = None, 0, None

    async def _read(self, found: heads.Namespace, tasks: list[Write] | None = None) -> Latest:
        """It deserializes too, so that this work is done while the lease's write is under way."""
        context = self._context
        if (meta := await heads.latest(context, found)) is None:
            return []
        if tasks is None or not found.head.names(meta):
            tasks, state = await both(tasks_of(context, meta.address), state_of(context, meta))
        else:
            state = await state_of(context, meta)
        return [Current(meta, tasks, await assemble(context, meta, tasks, state))]

    async def _begin(self, state: ThreadState, latest: Latest | None = None) -> None:
        context, run = self._context, self._run
        context.cache.note_head(state.root)  # a read beside the put may have cached the old row
        if run.lease:
            lease.note_stored(context, run.lease, state.root)
        if state.root.unfenced:
            await take_over(context, state)
        run.unfenced = run.number if run.kind == "hidden" else 0
        self.has_read, self.latest = latest is not None, next(iter(latest or ()), None)


def _is_clean(root: Head) -> bool:
    return not (root.lease or root.unfenced)


async def _or_none(reading: Awaitable[T]) -> T | None:
    """A failure may be a race, and must not cut the lease's write short.

    The read is made again once the lease is held, and raises then if it still fails.
    """
    try:
        return await reading
    except Exception:
        return None
