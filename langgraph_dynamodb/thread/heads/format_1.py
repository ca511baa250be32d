"""Gives a namespace that was written in format 1 the HEAD row that it lacks.

Format 1 had no HEAD rows: the latest checkpoint was the visible one with the greatest id. Such a
namespace is given a HEAD in memory as it is loaded, and its first write stores that row. So reading
writes nothing, and no other module has to know of format 1.

The same holds if a format 1 checkpoint has a greater id than a stored HEAD knows of. It was written
after that HEAD, while two releases ran side by side.
"""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import replace

from ...format import expiry
from ...format.keys import Key, metas_of
from ...format.rows import Head, Meta
from ...operation.context import Context
from ..state import ThreadState


def needs_no_head(meta: Meta) -> bool:
    """Any other checkpoint was stored together with a HEAD row, so to lack one is damage."""
    return meta.format == 1


def keys_to_confirm(meta: Meta) -> list[Key]:
    """With no HEAD row to vouch for it, the checkpoint's own row has to be read again."""
    return [meta.key] if needs_no_head(meta) else []


def upgraded(meta: Meta) -> Meta:
    """The row in today's format. Its namespace must have a stored HEAD first."""
    return replace(meta, format=2)


async def derived_head(
    context: Context, state: ThreadState, head: Head, greatest: Meta | None
) -> Head | None:
    """The HEAD row to go by, unless `head` will do. `greatest` is the row with the greatest id."""
    if greatest is None or not state.has(greatest):
        return None
    if head.greatest_id and (
        greatest.address.id <= head.greatest_id or not needs_no_head(greatest)
    ):
        return None
    head = replace(head, generation=greatest.generation, greatest_id=greatest.address.id)
    # A copy that was published just now may have added greater ids since `greatest` was read.
    if state.shows(greatest) and not state.control.origin:
        return head.naming(greatest)
    async for meta in _by_descending_id(context, state, head, first_page=1):
        if state.shows(meta):
            return head.naming(meta)
    return head.naming(greatest if state.keeps(greatest) else None)


async def completed(context: Context, state: ThreadState, head: Head) -> Head:
    """The derived row with what only a listing can tell, ready to be stored."""
    ttl, created = head.ttl if head.put else 0, head.created
    async for meta in _by_descending_id(context, state, head, first_page=1000):
        ttl, created = expiry.later(ttl, meta.ttl), min(created or meta.created, meta.created)
    return replace(head, ttl=ttl, created=None if head.namespace else created)


def _by_descending_id(
    context: Context, state: ThreadState, head: Head, first_page: int
) -> AsyncIterator[Meta]:
    span = metas_of(head.thread, head.namespace)
    metas = context.table.rows(Meta, span, descending=True, first_page=first_page)
    return (meta async for meta in metas if state.has(meta))
