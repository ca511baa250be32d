"""Loads a checkpoint's metadata, which is the blob of its META row."""

from __future__ import annotations

import asyncio
from typing import Any

from ..format import sections
from ..format.rows import Meta
from ..operation.context import Context
from . import blobs


async def metadata_of(context: Context, meta: Meta) -> Any:
    sealed = await blobs.read(context, meta.thread, meta.blob)
    return await asyncio.to_thread(sections.load_metadata, context.codec, sealed)
