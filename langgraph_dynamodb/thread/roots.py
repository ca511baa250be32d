"""Applies what a thread's root HEAD row says of the whole thread: its owner, and its own TTL.

Invariant: a call that names an owner gets nothing from a thread that has another. Every read ends
with a batch that fetches CONTROL. That batch fetches the root HEAD row too, and `among` checks the
owner before the read can return. A root put is conditional on the HEAD row that it checked. Other
writes go by the row that their run read, so after a handover they stop at the next root put.
"""

from __future__ import annotations

from dataclasses import replace

from ..aws.table import Rows
from ..errors import ThreadOwnerError, brief
from ..format.keys import Key, Thread, owner_digest
from ..format.rows import Control, Head
from ..operation.context import Context
from ..runtime import clock
from . import generations


def keys_of(thread: Thread) -> list[Key]:
    """What `among` needs from a batch of gets."""
    return [thread.control_key, thread.root_key]


def among(context: Context, thread: Thread, rows: Rows) -> tuple[Control, Head]:
    """The HEAD row is a blank one if the table has none of the current generation."""
    control, stored = generations.among(context, thread, rows), rows.get(Head, thread.root_key)
    is_current = stored and control.admits(stored.generation)
    root = stored.as_of(clock.now()) if stored and is_current else Head(thread, "")
    context.cache.roots.put(thread, root)
    if not admits(context, root):
        raise ThreadOwnerError(
            f"Thread {brief(thread.id)} belongs to another owner than the one that the config "
            f"names as {brief(context.settings.owner_key or '')}."
        )
    return control, root


async def read(context: Context, thread: Thread) -> tuple[Control, Head]:
    return among(context, thread, await context.table.get_many(keys_of(thread)))


def admits(context: Context, root: Head) -> bool:
    return context.owner is None or root.owner in (None, owner_digest(context.owner))


def under_ttl(context: Context, root: Head) -> Context:
    """The context with the thread's own TTL in its settings, or else the saver's."""
    settings = context.table.client.settings
    if root.lifetime is not None:
        settings = replace(settings, ttl_seconds=root.lifetime or None)
    return context if settings is context.settings else replace(context, settings=settings)


async def for_run(context: Context, thread: Thread) -> Context:
    """`under_ttl`, for a write that does not read the root HEAD row itself. Checks the owner."""
    root = context.cache.roots.get(thread)
    if root is None or not admits(context, root):
        _, root = await read(context, thread)
    return under_ttl(context, root)
