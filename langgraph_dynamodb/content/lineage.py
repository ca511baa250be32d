"""Decides how a checkpoint's payload depends on its parent.

A checkpoint either builds on its parent, by a patch or by a delta channel's history, or is
*rebased*: it holds a keyframe and that history itself, and so needs no other checkpoint.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..format import expiry, payloads, sections
from ..format.keys import ticks
from ..format.payloads import Encoded, Sections, State
from ..format.rows import Blob, Chain, Meta, Payload, Remote, Use
from ..format.sections import FOLD, TRANSCRIPT, ChannelHistory
from ..format.sharing.sealer import Sealer
from ..operation.context import Context
from ..runtime import clock
from ..runtime.ids import new_id
from .sharing import RowUploads, sealed_by

UNPLACED = Chain("", 0, 0, 0)


@dataclass(frozen=True)
class Prepared:
    """A checkpoint that is ready to store, once its payload has been given a place."""

    meta: Meta
    encoded: Encoded
    uses: tuple[Use, ...]  # of this payload alone

    def rows(self, blob: Blob) -> tuple[Meta, Payload]:
        meta, now = self.meta, clock.now()
        if isinstance(blob, Remote) and not self.encoded.is_patch:
            meta = replace(meta, remote_keyframe=blob)
        return meta, Payload(
            thread=meta.thread,
            generation=meta.generation,
            chain=meta.chain.id,
            depth=meta.chain.depth,
            put=meta.put,
            blob=blob,
            meta_sort_key=meta.key.sort,
            patches=meta.parent_put if self.encoded.is_patch else None,
            indexed_at=None if expiry.is_prompt(meta.created, now) else ticks(now),
            ttl=meta.ttl,
            uses=self.uses,
        )


async def build_on(
    context: Context,
    uploads: RowUploads | None,
    meta: Meta,
    content: Sections,
    parent: Meta | None,
    parent_state: State | None,
) -> Prepared:
    """Without the parent's state it is a keyframe. Without `uploads` it shares nothing."""
    if context.codec.previous:
        content = await asyncio.to_thread(sections.converted, context.codec, content)
    before = None
    if parent and parent_state and not parent.ends_chain:
        before = parent_state, parent.chain

    def make(sealer: Sealer) -> Encoded:
        return payloads.encode(sealer.after(parent), content, before)

    size = payloads.size_of(content)
    if uploads is None:
        encoded = await sealed_by(Sealer(context.codec), size, make)
    else:
        encoded = await uploads.seal(size, make, lambda made: made.sealed)
    put, size, uses = new_id(), encoded.sealed.weight, uploads.uses if uploads else ()
    patched = parent if encoded.is_patch else None
    meta = replace(
        meta,
        put=put,
        chain=patched.chain.extended(size) if patched else Chain(put, 0, size, size),
        remote_keyframe=patched.remote_keyframe if patched else None,
        parent_put=parent.put if parent and (patched or meta.needs) else None,
        needs={channel: _reach(meta, parent, channel) for channel in meta.needs},
        uses=tuple(dict.fromkeys([*(patched.uses if patched else ()), *uses])),
    )
    return Prepared(meta, encoded, uses)


async def rebase(
    context: Context,
    uploads: RowUploads | None,
    meta: Meta,
    content: Sections,
    history: Mapping[str, ChannelHistory],
) -> Prepared:
    """`history` must have each channel that the checkpoint needs."""
    folded, pointers = dict(content), dict(meta.transcripts)
    for channel, found in history.items():
        folded[FOLD + channel] = await asyncio.to_thread(sections.pack_fold, found)
        if found.transcript:
            pointers[channel], folded[TRANSCRIPT + channel] = found.transcript
    rebased = replace(meta, base="rebased", transcripts=pointers, parent_writers=0)
    return await build_on(context, uploads, rebased, folded, None, None)


def _reach(meta: Meta, parent: Meta | None, channel: str) -> str:
    """The least id that a walk for the channel is likely to need."""
    if parent is None:
        return meta.address.id
    return min(parent.address.id, parent.needs.get(channel, parent.address.id))
