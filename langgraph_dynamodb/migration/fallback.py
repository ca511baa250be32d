"""Moves a thread here from the fallback saver just before its first use.

The runner calls this before each operation, so the operations themselves know nothing of it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from ..operation.context import Context
from .migrate import move_thread
from .source import SourceSaver


async def move_if_due(
    context: Context, fallback: BaseCheckpointSaver[Any], thread_ids: Sequence[Any]
) -> None:
    migrated = context.cache.migrated
    for thread_id in thread_ids:
        thread = context.thread(thread_id)
        async with context.cache.migrating.setdefault(thread, asyncio.Lock()):
            if not migrated.get(thread):
                outcome = await move_thread(context, SourceSaver(fallback), thread, thread_id)
                # "missing" is not remembered: a worker that still uses the old saver may yet create
                # the thread there.
                migrated.put(thread, outcome != "missing")
