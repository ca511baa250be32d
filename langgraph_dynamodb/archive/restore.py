"""Brings archived threads into the table. It only reads the archive.

Invariant: a thread appears whole or not at all, and never replaces one that has checkpoints.

1. Read and check every part that the thread's manifest names. If one is missing because a backup
   has replaced the manifest meanwhile, start again from the new manifest.
2. Write the rows through staging, which keeps them hidden until all are stored, and refuses a
   thread that a graph began to use after step 1.
"""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, replace

from ..checkpoints import arguments
from ..errors import THREAD_FAULTS, CorruptDataError, InvalidInputError, Remedy, ThreadOwnerError
from ..format.keys import Thread, owner_digest
from ..format.rows import Control, Head
from ..lifecycle.staging import OwnerErased, TargetNotEmpty, require_welcome, staged
from ..operation.context import Context
from ..runtime.progress import Progress, ProgressCallback, for_each
from ..thread import generations
from ..thread.heads import is_in_use
from ..thread.state import not_theirs, require_own
from .backend import Backend
from .buffer import RecordBuffer, record_buffer
from .erased_owners import restore_erasures
from .location import Location, backend_at
from .report import ArchiveReport, Reason, ReportBuilder, notice
from .rules import archive_manifest, thread_manifest
from .rules.canonical import DOCUMENT_LIMIT, damaged
from .rules.decisions import status_of
from .rules.thread_manifest import ThreadManifest
from .thread_folder import ThreadFolder, folder_names

logger = logging.getLogger("langgraph_dynamodb")

_MISSING = "The archive does not have it. Check the id and the location."
_ERASED = "It was deleted, and a later backup erased it from the archive."
_INCOMPLETE = "The archive has no copy of it: no backup was able to read it from the table."
_DELETED = "It was deleted after this backup."
_NO_TTL = "It had a TTL, or may have had one, and none was asked for."
_OCCUPIED = "The table has it already."


async def restore(
    context: Context,
    location: Location,
    thread_ids: Iterable[object] | None,
    revive: bool,
    on_progress: ProgressCallback | None,
    apply_ttl: bool | None = None,
) -> ArchiveReport:
    backend, progress = backend_at(context, location), Progress(on_progress)
    results = ReportBuilder()
    named = None if thread_ids is None else arguments.threads(context, thread_ids)
    if not isinstance(revive, bool):
        raise InvalidInputError("revive must be True or False.")
    applies = arguments.applies_ttl(context, apply_ttl)
    await require_own(context, named or ())
    cursor = await _read_cursor(backend, location)
    if cursor is None and named is None:
        logger.warning("No backup of all threads is known to have finished in this archive.")
    if named is None and context.owner is None:
        try:
            await restore_erasures(context, backend)
        except CorruptDataError as error:
            results.fail(None, error)

    async def wanted() -> AsyncIterator[tuple[str, str | None]]:
        for thread in named or ():
            yield thread_manifest.folder_of(thread.id), thread.id
        if named is None:
            async for name in folder_names(backend):
                yield name, None

    async def restore_one(folder_and_id: tuple[str, str | None]) -> str | None:
        return await _ThreadRestore(
            context, backend, results, revive, applies, *folder_and_id
        ).run()

    await for_each(wanted(), restore_one, progress)
    return results.finish(cursor)


async def _read_cursor(backend: Backend, location: Location) -> int | None:
    """None if `archive.json` is lost or damaged. Threads can be restored without that file."""
    if file := await backend.read(archive_manifest.NAME, DOCUMENT_LIMIT):
        try:
            return archive_manifest.decode(file.data).cursor
        except CorruptDataError as error:
            logger.warning(
                "%s The restore goes on, since each thread has its own checksums.", error
            )
    if await anext(folder_names(backend), None) is None:
        raise InvalidInputError(
            f"location {os.fspath(location)!r:.200} holds no archive. Give the folder or prefix "
            f"that has {archive_manifest.NAME} in it."
        )
    return None


@dataclass
class _ThreadRestore:
    """Restores one thread, and adds the outcome to the report."""

    context: Context
    backend: Backend
    results: ReportBuilder
    revive: bool
    applies_ttl: bool
    folder_name: str
    asked_for: str | None  # the thread's id, if the caller named it
    thread_id: str | None = None

    async def run(self) -> str | None:
        self.thread_id = self.asked_for
        try:
            while not await self._attempt(await ThreadFolder.open(self.backend, self.folder_name)):
                pass
        except ThreadOwnerError:  # an owner's view is not even told the ids of others' threads
            if self.asked_for is not None:
                raise
            return None
        except THREAD_FAULTS as error:
            self.results.fail(self.thread_id, error)
        return self.thread_id

    async def _attempt(self, folder: ThreadFolder) -> bool:
        """Returns false if a backup replaced the manifest meanwhile."""
        if folder.damage:
            raise folder.damage
        if (manifest := folder.manifest) is None or manifest.thread is None:
            if self.asked_for is not None:
                self._not_restored("missing", _ERASED if manifest else _MISSING)
            return True
        if self.context.owner and manifest.owner != owner_digest(self.context.owner):
            raise not_theirs(Thread("", manifest.thread))
        self.thread_id = manifest.thread
        if not manifest.complete:
            raise CorruptDataError(_INCOMPLETE)
        try:
            thread = self.context.thread(manifest.thread)
        except InvalidInputError as error:  # a longer key_prefix leaves less room for the id
            self.results.fail(manifest.thread, error)
            return True
        try:
            return await self._copy(folder, manifest, thread)
        except OwnerErased:
            self._not_restored("deleted", _DELETED, Remedy.REVIVE)
            return True
        except TargetNotEmpty as occupied:
            if not await is_in_use(self.context, occupied.control):
                self._not_restored("deleted", _DELETED, Remedy.REVIVE)
            elif occupied.control.origin == manifest.digest:  # an earlier call restored it
                self.results.unchanged += 1
            else:
                self._not_restored("occupied", _OCCUPIED, Remedy.DELETE_AND_REVIVE)
            return True

    async def _copy(self, folder: ThreadFolder, manifest: ThreadManifest, thread: Thread) -> bool:
        theirs_at = None if self.revive else manifest.observed
        await require_own(self.context, [thread])

        def accepts(control: Control) -> bool:
            now = status_of(since=manifest.generation, deleted=control.deleted, visible=False)
            return self.revive or now != "deleted"

        # Staging checks this too. To check first saves reading the parts of a refused thread.
        control = await generations.read(self.context, thread)
        if not accepts(control) or (
            control.claim is None and await is_in_use(self.context, control)
        ):
            raise TargetNotEmpty(control)
        await require_welcome(self.context, thread, manifest.owner, theirs_at)
        with record_buffer() as buffer:
            if not await self._fetch(folder, buffer):
                return False
            if (context := await self._with_lifetime(manifest, buffer)) is None:
                self.results.failed.append(notice(thread.id, "no_ttl", _NO_TTL, Remedy.GIVE_TTL))
                return True
            async with staged(
                context, thread, manifest.digest, accepts=accepts, theirs_at=theirs_at
            ) as staging:
                rows = buffer.rows()
                while row := await asyncio.to_thread(next, rows, None):
                    await staging.add(row)
        self.results.copied += 1
        return True

    async def _with_lifetime(
        self, manifest: ThreadManifest, buffer: RecordBuffer
    ) -> Context | None:
        """The context in which to store the thread. None if nothing says how long it is to live."""
        context, settings = self.context, self.context.settings
        if self.applies_ttl:
            return context
        root = await asyncio.to_thread(next, buffer.rows(), None)
        if not manifest.expires:
            if settings.ttl_seconds and not isinstance(root, Head):
                return None  # release 0.1 wrote no HEAD rows, and did not record expiry
            return replace(context, settings=replace(settings, ttl_seconds=None))
        has_its_own = isinstance(root, Head) and root.lifetime is not None
        return context if has_its_own or settings.ttl_seconds else None

    async def _fetch(self, folder: ThreadFolder, buffer: RecordBuffer) -> bool:
        for part in folder.parts:
            if not (data := await folder.read(part)):
                if await folder.was_replaced():
                    return False
                raise damaged(f"part {part.name} is missing")
            await asyncio.to_thread(buffer.add_part, part, data)
            self.results.count_part(part.size)
        return True

    def _not_restored(self, reason: Reason, problem: str, remedy: str | None = None) -> None:
        """The thread counts as failed if the caller named it, and otherwise as skipped."""
        notices = self.results.skipped if self.asked_for is None else self.results.failed
        notices.append(notice(self.thread_id, reason, problem, remedy))
