"""Keeps a command from changing whether a thread is encrypted.

A saver seals all that it writes with its own cipher, which suits the application. A command's
cipher comes from the shell, which may have a key that this thread never used, or lack the one that
it does. So whatever a command seals, it seals as the thread's newest content is sealed.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import replace

from ..content import blobs
from ..errors import CorruptDataError, Remedy, UndecodableError, brief
from ..format.codec import Codec, is_encrypted
from ..format.keys import Thread, metas_of
from ..format.rows import Labels
from ..operation.context import Context
from ..thread import heads


async def as_stored(context: Context, thread: Thread) -> Context:
    """The context in which to write. It raises if the thread's key is not at hand."""
    codec = context.codec
    if (sealed := await _newest_blob(context, thread)) is None:
        return context
    if not is_encrypted(sealed):
        reader = codec.previous if codec.previous and codec.previous.cipher else codec
        return (
            replace(context, codec=Codec(codec.serde, previous=reader)) if codec.cipher else context
        )
    if codec.cipher is None:
        problem = f"Thread {brief(thread.id)} is encrypted."
        raise UndecodableError(problem, remedy=Remedy.USE_SAME_KEY)
    await asyncio.to_thread(codec.unseal, sealed)
    return context


async def _newest_blob(context: Context, thread: Thread) -> bytes | None:
    for span in (metas_of(thread, ""), metas_of(thread)):
        async for meta in heads.by_descending_id(context, span, 1):
            with suppress(CorruptDataError):  # an older checkpoint tells as much
                return await blobs.read(context, thread, meta.blob)
    labels = await context.table.get(Labels, thread.labels_key)
    return labels.sealed if labels else None
