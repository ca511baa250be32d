"""Takes an erased owner's threads out of the archive.

A thread that `delete_owner` found leaves a tombstone, like any deleted thread. One that had expired
into the archive leaves nothing. Its manifest names its owner instead, and the table has an ERASURE
row for that owner.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ..errors import UnsupportedFormatError
from ..format.rows import Erasure
from ..format.rows.owners import erasures_of
from ..operation.context import Context
from ..runtime import clock
from ..runtime.progress import for_each
from ..thread.state import ThreadState
from .rules.archive_manifest import MARGIN
from .rules.thread_manifest import ThreadManifest
from .thread_backup import BackupJob
from .thread_folder import ThreadFolder, folder_names


async def erase_from_archive(job: BackupJob, cursor: int | None) -> None:
    """Runs after the table's threads were backed up, so that each manifest has the present owner.

    It opens every manifest, and so runs only if an owner was erased since the cursor.
    """
    context = job.context
    rows = await context.table.all(Erasure, erasures_of(context.settings.key_prefix))
    erasures = {
        row.owner: row
        for row in rows
        if job.owner in (None, row.owner) and row.at > (cursor or 0) - MARGIN
    }

    async def erase_folder(name: str) -> None:
        with suppress(UnsupportedFormatError):  # a newer release's manifest is never replaced
            while not await attempt(await ThreadFolder.open(job.backend, name)):
                pass

    async def attempt(folder: ThreadFolder) -> bool:
        old = folder.manifest
        if not (old and old.thread and _came_after(erasures.get(old.owner or ""), old)):
            await folder.remove_unused()  # an earlier erasure may have been cut short
            return True
        if await _is_in_table(context, old.thread):
            return True
        blank = replace(old, thread=None, owner=None, parts=(), serial=folder.next_serial)
        is_done = await folder.publish(replace(blank, observed=clock.milliseconds(), run=job.id))
        job.results.erased += is_done
        return is_done

    if erasures:
        await for_each(folder_names(job.backend), erase_folder)


def _came_after(erasure: Erasure | None, manifest: ThreadManifest) -> bool:
    return erasure is not None and manifest.observed <= erasure.at


async def _is_in_table(context: Context, thread_id: str) -> bool:
    """If it is, it has another owner now, and its own backup replaces the copy."""
    root = (await ThreadState.load(context, context.thread(thread_id))).root
    return root.is_visible(clock.now())
