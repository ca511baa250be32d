"""Tells a run that began before its thread was deleted from one that began afterwards.

LangGraph gives a saver nothing that names the run, so the checkpoint which a call builds on has to
tell. Usually that is cached or stored, and carries its generation. The hard case is a checkpoint
that is neither: it may have gone with the thread, or its put may simply not have landed yet, since
LangGraph does not wait for it. The time in its id then says which is likelier, and the table has
the last word.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import Any

from ...format.keys import TICKS_PER_SECOND, Address, ticks_in_id
from ...format.rows import Control, Meta
from ...operation.context import Context

_LOOKS, _PAUSE_SECONDS = 5, 0.1


def calling_root(address: Address, metadata: Mapping[str, Any]) -> Address | None:
    """For a subgraph's checkpoint, the root checkpoint in whose step the subgraph runs."""
    callers = metadata.get("parents")
    if address.namespace and isinstance(callers, Mapping) and callers:
        return Address(address.thread, "", str(callers.get("")))
    return None


def cached_generation(
    context: Context, address: Address, parent: Address | None, caller: Address | None
) -> int | None:
    """The generation that a put's run belongs to, if the cache shows it."""
    cache = context.cache
    if parent:
        # A restore can bring a checkpoint back under its old id. If a caller reads it and puts it
        # again, it belongs to the restored thread, though its cached parent is of the deleted one.
        known, own = cache.meta(parent), cache.meta(address)
        return max(known.generation, own.generation if own else 0) if known else None
    run = cache.runs.get(address.thread)
    if caller is None:
        # A first run may store nothing until it ends. It must not bring an erased owner back then.
        return run.generation if run and context.owner and not address.namespace else None
    if known := cache.meta(caller):
        return known.generation
    return run.generation if run and run.rooted and not may_be_deleted(context, caller) else None


def was_made_by_this_run(context: Context, control: Control, address: Address) -> bool:
    """Whether the id was made after this process began to work in the current generation."""
    run, made = context.cache.runs.get(address.thread), _made(address)
    return bool(run and made and run.generation >= control.generation and made >= run.began)


def may_be_deleted(context: Context, address: Address) -> bool:
    """Whether the cache leaves it open that this checkpoint went with its thread."""
    if (control := context.cache.controls.get(address.thread)) is None:
        return True
    is_older = (made := _made(address)) is not None and made * 1000 < control.deleted + 1
    return is_older and not was_made_by_this_run(context, control, address)


async def went_with_thread(context: Context, control: Control, address: Address) -> bool:
    """For a checkpoint that is neither cached nor stored. It waits in case a put is on its way."""
    context.cache.controls.put(control.thread, control)
    if not may_be_deleted(context, address):
        return False
    looks = 0
    while looks < _LOOKS:
        await asyncio.sleep(_PAUSE_SECONDS)
        looks += not context.cache.is_putting(address.thread, address.namespace)
        stored = await context.table.get(Meta, address.meta_key)
        if stored and control.admits(stored.generation):
            return False
    return True


def _made(address: Address) -> float | None:
    when = ticks_in_id(address.id)
    return None if when is None else when / TICKS_PER_SECOND
