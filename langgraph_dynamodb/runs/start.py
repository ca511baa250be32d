"""Begins a run, with the read that LangGraph makes for its first checkpoint."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from ..checkpoints.arguments import locate
from ..checkpoints.tuples import note_read, read_tuple
from ..checkpoints.writing import conflicts
from ..checkpoints.writing.put_writes import note_breakpoint
from ..checkpoints.writing.renewal import renew
from ..errors import ThreadChangedError, ThreadDeletedError, brief
from ..format.keys import Address, Thread, owner_digest
from ..format.writes import BREAKPOINT
from ..operation.context import Context
from ..operation.retry import retry_on_change
from ..operation.run import Run
from ..runtime import clock, loop
from ..thread import fence, heads, lease
from ..thread.commit import tasks_of
from ..thread.heads import changes, details
from ..thread.state import ThreadState, was_erased
from . import waiting
from .answers import with_answers_settled
from .end import end_run
from .taking import Taking


async def start_run(context: Context, run: Run, config: RunnableConfig) -> CheckpointTuple | None:
    thread, namespace, named = locate(context, config)
    await _require_not_erased(context, run)
    found = await _read(context, run, namespace, named)
    await _require_not_erased(context, run)  # an erasure after this one finds the thread
    if found is None and not named and run.loop and run.loop.answer is not None:
        raise ThreadChangedError(
            f"Thread {brief(thread.id)} has no question to answer: it has expired, was deleted or "
            "has never run. Nothing was run or stored."
        )
    if named and found is None and run.kind != "nested":
        raise conflicts.no_such_checkpoint(thread)
    if found and run.loop and run.loop.resumes and not namespace:
        # Its step may take longer than the checkpoint, and the subgraphs under it, have left.
        address = Address(thread, "", found.checkpoint["id"])
        await renew(replace(context, lease=run.lease), address)
    if run.loop and run.loop.resumes and run.loop.stores_each_step and not named:
        await _pass_breakpoint(replace(context, lease=run.lease), run)
    if found and run.loop and run.loop.resumes and run.lease and not namespace:
        leased = replace(context, lease=run.lease)
        found = await with_answers_settled(leased, run, run.loop, found, is_latest=not named)
    if run.loop and (held := run.lease):

        async def wake() -> None:
            lease.keep_renewing(context, held)

        # A lease that was let go while nobody read the stream is taken up again.
        run.loop.at_each_node(lambda: None if held.until else loop.start(wake()))
    run.has_begun = True
    return found


async def _require_not_erased(context: Context, run: Run) -> None:
    """`delete_owner` finds no run that waits, nor one that a node has yet to start."""
    if context.owner and (run.outer or run.has_waited):
        began = min(one.began for one in (run, *run.outer))
        if await was_erased(context, owner_digest(context.owner), began):
            raise ThreadDeletedError(
                f"The owner of thread {brief(run.thread.id)} was erased after this run, or the "
                "one that calls it, had begun. Nothing was run or stored."
            )


async def _read(
    context: Context, run: Run, namespace: str, named: str | None
) -> CheckpointTuple | None:
    thread, is_fork = run.thread, run.settings.on_conflict == "fork"
    if run.kind == "edit":
        await _end_own_stream(context, run)
    if run.kind in ("edit", "nested") or (is_fork and not fence.block_on(context, thread)):
        return await _read_with_no_lease(context, run, namespace, named)
    await (taking := Taking(context, run, reads_latest=not named)).take()
    if run.lease is None:
        return await _read_with_no_lease(context, run, namespace, named)
    if (root := run.found) and (sight := taking.first_sight) and root.run >= sight.later_runs:
        tasks = taking.latest.writes if taking.latest else []
        if root.address and not taking.latest:
            tasks = await tasks_of(context, root.address)
        await sight.require_no_new_question(context, run, root, tasks, is_fork=bool(named))
    if latest := taking.latest:
        note_read(context, latest.meta, latest.writes)
        return latest.loaded
    if taking.has_read:
        return None
    return await read_tuple(context, thread, namespace, named)


async def _read_with_no_lease(
    context: Context, run: Run, namespace: str, named: str | None
) -> CheckpointTuple | None:
    if context.owner and run.kind != "edit":
        await retry_on_change(partial(_claim, context, run.thread))
    found = await read_tuple(context, run.thread, namespace, named)
    state = await ThreadState.recall(context, run.thread)
    read = [known.meta.generation for known in run.known.values() if known.meta]
    run.found, run.generation = state.root, max(read, default=state.generation)
    return found


async def _claim(context: Context, thread: Thread, skip_cache: bool) -> None:
    cached = None if skip_cache else ThreadState.cached(context, thread)
    if cached and cached.root.is_visible(clock.now()):
        return
    found = await heads.read(context, thread, "")
    root, changed = await details.claimed(context, found.head)
    if root != found.head:
        found.state.require_unclaimed()
        old, generation = await changes.to_build_on(context, found), found.state.generation
        is_open = found.state.is_still_open(generation)
        await changes.store(
            context, old, replace(root, generation=generation), is_open, changed=changed
        )


async def _end_own_stream(context: Context, run: Run) -> None:
    """An edit takes the lease only when it writes, but must read what the stream has stored."""
    for holder in [*fence.held.values()]:
        stream = waiting.own_stream(run, holder)
        if stream and stream.is_on(run.settings, run.thread.id):
            await end_run(replace(context, run=stream), stream, "stopped", by=run)


async def _pass_breakpoint(context: Context, run: Run) -> None:
    """LangGraph stores nothing for it, so a run that died afterwards would seem to wait there."""
    for address, known in [*run.known.items()]:
        if (row := known.tasks.get(BREAKPOINT)) and row.waiting and not address.namespace:
            await note_breakpoint(context, address, waits=False)
