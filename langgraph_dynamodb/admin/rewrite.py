"""Rewrites many threads, and goes on past those that fail. `lifecycle/rewrite.py` does each one."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from dataclasses import replace

from langgraph.checkpoint.serde.base import SerializerProtocol

from ..archive.report import THREAD_FAULTS, ArchiveReport, ReportBuilder, notice
from ..checkpoints import arguments
from ..errors import AncestorExpiredError, InvalidInputError, UnserializableError
from ..format.codec import Codec
from ..format.keys import Thread
from ..lifecycle.rewrite import rewrite_thread
from ..operation.context import Context
from ..runtime.progress import Progress, ProgressCallback, for_each
from . import inspection

_MISSING = "It has no checkpoints. Check the id and the key_prefix."


async def rewrite(
    context: Context,
    thread_ids: Iterable[object] | None,
    previous_serde: SerializerProtocol | None,
    on_progress: ProgressCallback | None,
) -> ArchiveReport:
    if previous_serde is not None:
        if not hasattr(previous_serde, "loads_typed"):
            raise InvalidInputError("must have the method loads_typed.", option="previous_serde")
        context = replace(context, codec=replace(context.codec, previous=Codec.of(previous_serde)))
    named = None if thread_ids is None else arguments.threads(context, thread_ids)
    progress, results = Progress(on_progress), ReportBuilder()

    async def threads() -> AsyncIterator[Thread]:
        if named is None:
            async for thread_id in inspection.thread_ids(context):
                yield context.thread(thread_id)
        for thread in named or ():
            yield thread

    async def rewrite_one(thread: Thread) -> str:
        try:
            if await rewrite_thread(context, thread):
                results.copied += 1
            elif named:
                results.failed.append(notice(thread.id, "missing", _MISSING))
            else:
                results.unchanged += 1
        except (*THREAD_FAULTS, AncestorExpiredError, UnserializableError) as error:
            results.fail(thread.id, error)
        return thread.id

    await for_each(threads(), rewrite_one, progress)
    return results.finish(None)
