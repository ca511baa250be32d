"""Rewrites the checkpoints that build on ones being removed. What they read as does not change.

A checkpoint whose parent is going is rebased, so that it stands alone. That gives it a new payload,
so its own children are patched on that again, and so on down to the head.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from functools import partial

from ..checkpoints.writing.replacement import store_again
from ..errors import ThreadBusyError, brief
from ..format import expiry
from ..format.keys import Address, Key, metas_of
from ..format.rows import Meta
from ..operation.cache import LruCache
from ..operation.context import Context
from ..operation.retry import retry_on_change
from ..thread.state import ThreadState

_MOST_PASSES = 100


def if_kept(state: ThreadState, meta: Meta | None) -> Meta | None:
    """The checkpoint, if it is one that remains."""
    return meta if meta and state.keeps(meta) else None


async def relink(
    context: Context, state: ThreadState, payloads: Container[Key], values: Container[str] = ()
) -> set[Key]:
    """Rewrites until one whole listing needs no rewrite, and tells which `payloads` are reached.

    By then each remaining checkpoint builds only on others that remain, so their own payloads
    are all that is reached. Nor does any use one of the shared `values`.
    """
    for _ in range(_MOST_PASSES):
        recent: LruCache[Address, Meta] = LruCache()
        reached, rewrote = set[Key](), False
        async for meta in context.table.rows(Meta, metas_of(state.thread), first_page=200):
            if not if_kept(state, meta):
                continue
            address = meta.parent_address
            parent = (recent.get(address) if address else None) or await _fetch(
                context, state, address
            )
            if _needs_relinking(meta, parent, values):
                rewritten = await retry_on_change(
                    partial(_rewrite, context, state, meta.address, values)
                )
                meta, rewrote = rewritten or meta, True
            recent.put(meta.address, replace(meta, blob=b""))
            reached |= {m.payload_key for m in (meta, parent) if m and m.payload_key in payloads}
        if not rewrote:
            return reached
    raise ThreadBusyError(
        f"Thread {brief(state.thread.id)} grows faster than it can be pruned. Run this again."
    )


def _needs_relinking(meta: Meta, parent: Meta | None, values: Container[str]) -> bool:
    """Whether it builds on something that is going, was rewritten, or will expire before it."""
    if any(use.name in values for use in meta.uses):
        return True
    if parent is None:
        return meta.parent is not None and meta.base is None
    is_stranded = meta.base is None and expiry.outlives(meta.ttl, parent.ttl)
    return is_stranded or meta.parent_put not in (None, parent.put)


async def _fetch(context: Context, state: ThreadState, address: Address | None) -> Meta | None:
    return if_kept(state, await context.table.get(Meta, address.meta_key)) if address else None


async def _rewrite(
    context: Context, state: ThreadState, address: Address, values: Container[str], _: bool
) -> Meta | None:
    if (old := await _fetch(context, state, address)) is None:
        return None
    parent = await _fetch(context, state, old.parent_address)
    if not _needs_relinking(old, parent, values):
        return old
    return await store_again(context, old, old, parent)
