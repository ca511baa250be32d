"""Stores a checkpoint again under a new payload. What it reads as does not change.

A renewal, a prune and a rewrite all do this. The old payload stays, since the checkpoint's children
may still be patches on it.
"""

from __future__ import annotations

import asyncio
from dataclasses import replace

from ...aws.table import Put
from ...content import blobs, lineage
from ...content.chains import state_of
from ...content.sharing import RowUploads
from ...format import expiry, sections
from ...format.rows import Meta
from ...operation.context import Context
from ...thread import heads
from ...thread.commit import is_unchanged
from ...thread.heads import format_1
from ...thread.heads.changes import replace_meta, store_derived
from .. import history


async def store_again(context: Context, old: Meta, new: Meta, parent: Meta | None) -> Meta:
    """Builds on `parent` if that lives long enough, and otherwise rebases. May raise `Stale`."""
    if (upgraded := format_1.upgraded(new)) != new:
        await store_derived(context, await heads.read(context, old.thread, old.address.namespace))
    new = upgraded
    content = (await state_of(context, old)).sections
    # The metadata is stored again too, since a large one lies in an object with its own lifetime.
    sealed = await blobs.read(context, old.thread, old.blob)
    metadata = await asyncio.to_thread(sections.resealed_metadata, context.codec, sealed)
    async with RowUploads(context, old.address, old.generation, new.ttl) as uploads:
        if parent and old.base is None and not expiry.outlives(new.ttl, parent.ttl):
            before, checks = await state_of(context, parent), [is_unchanged(parent)]
            prepared = await lineage.build_on(context, uploads, new, content, parent, before)
        else:
            histories, checks = await history.histories(context, old, old.needs), []
            prepared = await lineage.rebase(context, uploads, new, content, histories)
        meta, payload = prepared.rows(await uploads.place_row(prepared.encoded.sealed))
        meta = replace(meta, blob=await uploads.place(metadata))
        await replace_meta(context, uploads, old, meta, [Put(payload), *checks])
    await blobs.tidy(context, old.thread, [old.blob])
    # The next checkpoint will start from this one's state, under its old `put` and its new one.
    for spent in filter(None, (old.parent_put, meta.parent_put)):
        context.cache.states.drop((old.thread, spent))
    context.cache.states.put((old.thread, meta.put), prepared.encoded.state)
    return meta
