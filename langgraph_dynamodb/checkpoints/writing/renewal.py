"""Keeps a thread alive while a run pauses and resumes inside one step.

A conversation can go on inside one node or subgraph and store no new root checkpoint. So when a
run resumes, a task pauses or fails, or a subgraph takes a step, the root's head is *renewed*: it
gets the life that a put would give it now.

Invariant: the subgraphs that the step has called live at least as long as the root checkpoint. If
one expired first, LangGraph would silently start it again.

1. Check that the checkpoint is still the head. Renewing any other would be wasted.
2. Renew the head of each subgraph that the step has called. If the process dies here, the root has
   its old life, which the subgraphs outlast.
3. Renew the root checkpoint.

Within a window only `visible_until` changes. In a later window the checkpoint's WRITE rows are
rewritten first, and then it is rebased, so that it depends on no row which expires sooner.

A subgraph with `checkpointer=True` must last as long as the root even if no step calls it. So
before the root moves to a later window, by a put or a renewal, such a subgraph's head moves there
too. Within the window, `thread/heads/reading.py` shows it for as long as the root's head.
"""

from __future__ import annotations

import logging
import math
from dataclasses import replace
from functools import partial

from ...content.metadata import metadata_of
from ...errors import AncestorExpiredError, CorruptDataError, brief
from ...format import expiry
from ...format.keys import Address, remembers
from ...format.rows import Head, Meta, Write
from ...operation.context import Context
from ...operation.retry import retry_on_change
from ...runtime import clock
from ...runtime.concurrency import each
from ...thread import heads
from ...thread.commit import store_write_again
from ...thread.heads.changes import replace_meta, store_derived
from ...thread.state import ThreadState, with_recalled_ttl
from ..arguments import calling_root
from .replacement import store_again

logger = logging.getLogger("langgraph_dynamodb")


async def renew(context: Context, root: Address) -> None:
    async with context.known(root).turn:
        # If a run does not know the checkpoint, its put is under way and gives it a whole life.
        known = context.known(root).meta
        if known is None and context.run is None:
            known = await context.table.get(Meta, root.meta_key)
        latest = await with_recalled_ttl(context, root.thread)
        if known and latest.settings.ttl_seconds != context.settings.ttl_seconds:
            await retry_on_change(partial(_follow_new_ttl, context := latest, root))
        if known and expiry.is_due(known, context.settings.ttl_seconds, clock.now()):
            await retry_on_change(partial(_renew, context, known))


async def _follow_new_ttl(context: Context, address: Address, _: bool) -> None:
    """The thread was given another TTL during this step, whose rows went by the old one."""
    found = await heads.read(context, address.thread, "")
    if (root := await heads.latest(context, found)) and root.address == address:
        await _renew_subgraphs(context, found.state, root, root.visible_until, root.ttl)
        await catch_up_writes(context, address, root.generation, root.ttl)


async def _renew(context: Context, known: Meta, _: bool) -> None:
    seconds, now = context.settings.ttl_seconds, clock.now()
    until, ttl = expiry.visible_until(seconds, now), expiry.row_ttl(known.thread, seconds, now)
    # A run that read the checkpoint at its last visible moment may still renew it.
    then = min(now, (known.visible_until or 0) / 1000 - 0.001)
    found = await heads.read(context, known.thread, "")
    root = await heads.latest(context, found, at=then)
    if root is None or (root.address, root.generation) != (known.address, known.generation):
        return
    if expiry.is_due(root, seconds, now):
        await _renew_subgraphs(context, found.state, root, until, ttl)
        await renew_remembering(context, found.state, root, until, ttl)
        root = await _extend(context, root, until, ttl)
    context.note_meta(root)


async def _renew_subgraphs(
    context: Context, state: ThreadState, root: Meta, until: int | None, ttl: int | None
) -> None:
    then = min(clock.now(), (root.visible_until or 0) / 1000 - 0.001)
    async for found, _ in heads.each_namespace(context, state, first_page=1):
        if not found.head.namespace:
            return
        meta = await heads.latest(context, found, at=then)
        if meta is None or not expiry.is_intact(meta, clock.now()):
            continue
        if expiry.outlives(until, meta.visible_until) and await _is_called_by(context, meta, root):
            context.note_meta(await _extend(context, meta, until, ttl))


async def renew_remembering(
    context: Context, state: ThreadState, root: Meta, until: int | None, ttl: int | None
) -> None:
    """Call it before `root`, or a child of it, is given this life. It looks once in a window."""
    then = min(clock.now(), (root.visible_until or math.inf) / 1000 - 0.001)

    def is_out_of_step(meta: Meta) -> bool:
        """One that would outlast its thread would be there for the next conversation to find."""
        return meta.ttl != ttl and meta.visible_until != until

    async def renew_one(namespace: str, _: bool) -> None:
        found = await heads.read(context, root.thread, namespace)
        is_overdue = found.head.has_lapsed(clock.now())
        if (
            is_overdue
            and (named := found.head.address)
            and not await context.table.get(Meta, named.meta_key)
        ):
            return  # it has expired and gone, which is no damage
        meta = await heads.latest(context, found, at=then)
        if meta and found.state.keeps(meta) and is_out_of_step(meta):
            context.note_meta(await _extend(context, meta, until, ttl))

    if root.format == 1 and (root.ttl or ttl):  # the look below would miss those with no HEAD
        async for found, _ in heads.each_namespace(context, state, first_page=1):
            if remembers(found.head.namespace):
                await store_derived(context, found)
    if ttl == root.ttl:
        return
    async for head in context.table.rows(Head, root.thread.span("HEAD")):
        if remembers(head.namespace) and not expiry.is_expired(head, clock.now()):
            try:
                await retry_on_change(partial(renew_one, head.namespace))
            except (
                AncestorExpiredError,
                CorruptDataError,
            ) as error:  # the rest of the thread is fine
                logger.warning("Could not renew subgraph %s: %s", brief(head.namespace), error)


async def _is_called_by(context: Context, meta: Meta, root: Meta) -> bool:
    """A greater id is enough. A host with a slow clock makes smaller ones, so metadata is asked."""
    if meta.address.id > root.address.id:
        return True
    return calling_root(meta.address, await metadata_of(context, meta)) == root.address


async def _extend(context: Context, old: Meta, until: int | None, ttl: int | None) -> Meta:
    ttl = expiry.later(ttl, old.ttl)
    meta = replace(old, visible_until=until, ttl=ttl)
    if until is not None and ttl == old.ttl:
        await replace_meta(context, None, old, meta, [])
        return meta
    await catch_up_writes(context, old.address, old.generation, ttl)
    return await store_again(context, old, meta, None)


async def catch_up_writes(
    context: Context, address: Address, generation: int, ttl: int | None
) -> None:
    """Makes a checkpoint's WRITE rows last as long as it will."""

    async def rewrite(old: Write) -> None:
        row = replace(old, generation=generation, ttl=expiry.later(ttl, old.ttl))
        await store_write_again(context, old, row)

    rows, now = await context.table.all(Write, address.writes), clock.now()
    lagging = (row for row in rows if row.generation < generation or expiry.outlives(ttl, row.ttl))
    await each(rewrite, [row for row in lagging if not expiry.is_expired(row, now)])
