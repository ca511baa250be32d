"""Decides which threads a backup looks at, and when the archive's cursor may advance.

Invariant: the archive has every change that was made before its cursor. So the cursor advances only
after a backup of all threads in which none failed, and only to the time when that backup began.
`thread_backup.py` copies each thread.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..aws.expressions import equal, starts
from ..catalog.erasure import chosen_owner, threads_of
from ..checkpoints import arguments, index
from ..errors import (
    THREAD_FAULTS,
    CorruptDataError,
    InvalidInputError,
    Remedy,
    UnsupportedFormatError,
)
from ..format.keys import Thread, ticks
from ..lifecycle.prefixes import check_key_prefix
from ..operation.context import Context
from ..runtime import clock
from ..runtime.ids import new_id
from ..runtime.progress import Progress, ProgressCallback, for_each
from ..thread import generations
from ..thread.heads import is_in_use
from ..thread.state import require_own
from . import erased_owners
from .backend import Backend
from .location import Location, backend_at
from .report import ArchiveReport, ReportBuilder, notice
from .rules import archive_manifest, canonical
from .rules.archive_manifest import ArchiveManifest
from .rules.thread_manifest import folder_of
from .thread_backup import BackupJob, ThreadBackup
from .thread_folder import ThreadFolder, folder_names

_REMEMBERED = 50_000
_MISSING = "Neither the table nor the archive has it. Check the id and the key_prefix."
_FOREIGN = (
    "The archive has it from an earlier table of this name, and the thread in today's table does "
    "not continue that one. To keep both, back up to a new location."
)
_UNSURE = (
    "It is gone from the table, and the last backup is too long ago to tell whether it expired or "
    "was deleted. It stays in the archive; to erase it, delete it again and back up."
)


async def backup(
    context: Context,
    location: Location,
    thread_ids: Iterable[object] | None,
    verify: bool,
    on_progress: ProgressCallback | None,
    owner: object = ...,
) -> ArchiveReport:
    backend, progress = backend_at(context, location), Progress(on_progress)
    results, began = ReportBuilder(), clock.milliseconds()
    digest = chosen_owner(context, owner)
    if owner is not ... and thread_ids is not None:
        raise InvalidInputError("cannot be combined with thread_ids.", option="owner")
    named = await _named_threads(context, thread_ids, digest)
    context = replace(context, owner=None)  # `BackupJob.owner` confines the rest
    arn, created = await identify_table(context)
    if named is None and await anext(folder_names(backend), None) is None:
        await check_key_prefix(context, "thread")  # before the archive is bound to a wrong one
    manifest_file = _ManifestFile(backend, ArchiveManifest(arn, context.settings.key_prefix, began))
    found = await manifest_file.update(lambda current: current)
    table = canonical.sha256(canonical.line([arn, found.key_prefix, created]))[:16]
    job = BackupJob(new_id(), context, backend, table, results, verify, digest)
    indexed = context.settings.index_name and not verify
    since = archive_manifest.changes_since(found, began) if indexed else None

    async def back_up(thread: Thread) -> str:
        if await _back_up_thread(job, thread, is_named=thread_ids is not None):
            await manifest_file.update(lambda current: replace(current, incomplete=True))
        return thread.id

    await for_each(_threads_to_back_up(context, named, since), back_up, progress)
    if thread_ids is None and named is not None:
        await for_each(_archived_for(job, named), back_up)
    if thread_ids is None:
        await erased_owners.erase_from_archive(job, found.cursor)
    if named is None:
        unsure = archive_manifest.may_have_missed_deletions(found, clock.milliseconds())
        if unsure or verify:
            await for_each(
                folder_names(backend), lambda name: _check_archived_thread(job, name, unsure)
            )
        if not results.failed:
            advance = partial(archive_manifest.advance_cursor, began=began, full_pass=since is None)
            found = await manifest_file.update(advance)
    return results.finish(found.cursor)


async def _named_threads(
    context: Context, thread_ids: Iterable[object] | None, owner: str | None
) -> list[Thread] | None:
    """None for a backup of all threads."""
    if thread_ids is None:
        return None if owner is None else await threads_of(context, owner)
    await require_own(context, named := [*arguments.threads(context, thread_ids)])
    return named


async def _archived_for(job: BackupJob, named: list[Thread]) -> AsyncIterator[Thread]:
    """The owner's archived threads that they no longer have, since those may have been deleted."""
    known = {folder_of(thread.id) for thread in named}
    async for name in folder_names(job.backend):
        with suppress(UnsupportedFormatError):
            manifest = (
                None if name in known else (await ThreadFolder.open(job.backend, name)).manifest
            )
            if manifest and manifest.thread and manifest.owner == job.owner:
                yield job.context.thread(manifest.thread)


async def identify_table(context: Context) -> tuple[str, str]:
    """The table's ARN and creation time. A name alone can recur in another region or account."""
    table = (await context.table.request("describe_table"))["Table"]
    return table["TableArn"], f"{table['CreationDateTime'].timestamp():.3f}"


class _ManifestFile:
    """Updates `archive.json`, and starts again whenever another backup changed it first."""

    def __init__(self, backend: Backend, initial: ArchiveManifest) -> None:
        self._backend, self._initial = backend, initial

    async def update(self, change: Callable[[ArchiveManifest], ArchiveManifest]) -> ArchiveManifest:
        while True:
            file = await self._backend.read(archive_manifest.NAME, canonical.DOCUMENT_LIMIT)
            changed = change(self._decode_own(file.data) if file else self._initial)
            data = changed.encode()
            if file and file.data == data:
                return changed
            if await self._backend.swap(archive_manifest.NAME, data, file and file.version):
                return changed

    def _decode_own(self, data: bytes) -> ArchiveManifest:
        try:
            found = archive_manifest.decode(data)
        except CorruptDataError as error:
            raise CorruptDataError(
                error.problem,
                remedy="If this is the right location, remove that file and back up again.",
            ) from None
        if (found.table, found.key_prefix) != (self._initial.table, self._initial.key_prefix):
            raise InvalidInputError(
                f"location holds the archive of another table or key_prefix: {found.table!r:.200} "
                f"with key_prefix {found.key_prefix!r:.80}. Back up to a location of its own."
            )
        return found


async def _threads_to_back_up(
    context: Context, named: Iterable[Thread] | None, since: int | None
) -> AsyncIterator[Thread]:
    if named is not None:
        for thread in named:
            yield thread
        return
    if since is None:
        kinds = starts("SK", "META#") | equal("SK", "CONTROL#thread") | starts("SK", "LABELS#")
        partitions = (item["PK"] async for item in context.table.scan(kinds, "PK"))
    else:
        changes = index.newest_first(
            context, ["RECENT", "WAITING", "CHANGED"], since=ticks(since / 1000)
        )
        partitions = (entry.key.partition async for entry in changes)
    # A scan returns a thread's rows together, so it is enough to remember the last thread. The
    # index does not, but to back up a forgotten thread a second time does no harm.
    seen, capacity = OrderedDict[str, None](), 1 if since is None else _REMEMBERED
    async for partition in partitions:
        if (thread := Thread.of_partition(partition)).digest not in seen:
            yield thread
        seen[thread.digest] = None
        seen.move_to_end(thread.digest)
        if len(seen) > capacity:
            seen.popitem(last=False)


async def _back_up_thread(job: BackupJob, thread: Thread, *, is_named: bool) -> bool:
    """Returns true if the thread failed, and its manifest now says that it has no copy."""
    attempt, results = ThreadBackup(job, thread), job.results
    try:
        outcome = await attempt.run()
    except THREAD_FAULTS as error:
        results.fail(thread.id, error)
        with suppress(UnsupportedFormatError):  # a newer release's manifest is never replaced
            return await attempt.record_failure()
        return False
    finally:
        results.erased += attempt.erased
    if outcome == "copied":
        results.copied += 1
    elif outcome == "foreign":
        results.failed.append(notice(thread.id, "foreign", _FOREIGN, Remedy.DELETE_AND_REVIVE))
    elif outcome == "missing" and is_named:
        results.failed.append(notice(thread.id, "missing", _MISSING))
    elif not attempt.erased:
        results.unchanged += 1
    return False


async def _check_archived_thread(job: BackupJob, name: str, unsure: bool) -> None:
    """Checks an archived thread that may be gone from the table, and so was not backed up."""
    thread_id = None
    try:
        folder = await ThreadFolder.open(job.backend, name)
        await folder.remove_unused()
        if folder.damage:
            raise folder.damage
        if not (folder.manifest and folder.parts and (thread_id := folder.manifest.thread)):
            return
        control = await generations.read(job.context, job.context.thread(thread_id))
        if await is_in_use(job.context, control):
            return
        if unsure:
            job.results.skipped.append(notice(thread_id, "unsure", _UNSURE))
        for part in folder.parts:
            if not (await folder.holds(part, verify=job.verify) or await folder.was_replaced()):
                raise canonical.damaged(f"part {part.name} is missing or altered")
    except THREAD_FAULTS as error:
        if job.verify:
            job.results.fail(thread_id, error)
        else:  # No later backup could repair it, and a failure would stop the cursor for ever.
            job.results.skipped.append(notice(thread_id, "damaged", error.problem, error.remedy))
