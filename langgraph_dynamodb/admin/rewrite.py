"""Rewrites many threads, and goes on past those that fail. `lifecycle/rewrite.py` does each one."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from dataclasses import replace

from langgraph.checkpoint.serde.base import SerializerProtocol

from ..archive.report import ArchiveReport, ReportBuilder, notice
from ..catalog.erasure import threads_of
from ..checkpoints import arguments
from ..errors import THREAD_FAULTS, InvalidInputError, UnserializableError
from ..format.codec import Codec
from ..format.keys import Thread, owner_digest
from ..lifecycle.rewrite import rewrite_thread
from ..operation.context import Context
from ..runtime.progress import Progress, ProgressCallback, for_each
from ..thread.state import ThreadState, require_own
from . import encryption, inspection

_OWNERLESS = "Its metadata names no owner, so no user can open it. Give it one with update_thread."
_OF_ERASED = "Its metadata names an owner who has been erased, so no user can open it. Delete it."
_MISSING = "It has no checkpoints. Check the id and the key_prefix."


async def rewrite(
    context: Context,
    thread_ids: Iterable[object] | None,
    previous_serde: SerializerProtocol | None,
    on_progress: ProgressCallback | None,
    apply_ttl: bool | None = None,
    keeps_encryption: bool = False,
) -> ArchiveReport:
    applies_ttl = arguments.applies_ttl(context, apply_ttl)
    if previous_serde is not None:
        if not hasattr(previous_serde, "loads_typed"):
            raise InvalidInputError("must have the method loads_typed.", option="previous_serde")
        context = replace(context, codec=replace(context.codec, previous=Codec.of(previous_serde)))
    named = None if thread_ids is None else arguments.threads(context, thread_ids)
    await require_own(context, named or ())
    progress, results = Progress(on_progress), ReportBuilder()

    async def threads() -> AsyncIterator[Thread]:
        if named is None and context.owner:
            for thread in await threads_of(context, owner_digest(context.owner)):
                yield thread
        elif named is None:
            async for thread_id in inspection.thread_ids(context):
                yield context.thread(thread_id)
        for thread in named or ():
            yield thread

    async def rewrite_one(thread: Thread) -> str:
        try:
            own = await encryption.as_stored(context, thread) if keeps_encryption else context
            if await rewrite_thread(own, thread, applies_ttl=applies_ttl):
                results.copied += 1
                await _report_if_ownerless(context, thread, results)
            elif named:
                results.failed.append(notice(thread.id, "missing", _MISSING))
            else:
                results.unchanged += 1
        except (*THREAD_FAULTS, UnserializableError) as error:
            results.fail(thread.id, error)
        return thread.id

    await for_each(threads(), rewrite_one, progress)
    return results.finish(None)


async def _report_if_ownerless(context: Context, thread: Thread, results: ReportBuilder) -> None:
    if context.settings.owner_key is None:
        return
    state = await ThreadState.load(context, thread)
    if state.root.owner or state.root.is_disowned:
        return
    if named := await state.owner_in_metadata(context):
        problem = _OF_ERASED if named.is_erased else _OWNERLESS
        results.skipped.append(notice(thread.id, "ownerless", problem))
