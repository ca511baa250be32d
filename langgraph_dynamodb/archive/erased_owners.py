"""Takes an erased owner's threads out of the archive.

A thread that `delete_owner` found leaves a tombstone, like any deleted thread. One that had expired
into the archive leaves nothing. Its manifest names its owner instead, and the table has an ERASURE
row for that owner.

The archive keeps a copy of each ERASURE row, and a restore stores those first. So an older archive
cannot bring the owner back into a new table either.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace

from ..aws.expressions import ABSENT, compare
from ..aws.failures import ConditionError
from ..errors import CorruptDataError, UnsupportedFormatError
from ..format.rows import Erasure
from ..format.rows.owners import erasures_of
from ..operation.context import Context
from ..runtime import clock
from ..runtime.concurrency import each, each_despite
from ..runtime.progress import for_each
from ..thread.state import ThreadState
from .backend import Backend
from .rules import canonical
from .rules.archive_manifest import MARGIN
from .rules.thread_manifest import ThreadManifest
from .thread_backup import BackupJob
from .thread_folder import ThreadFolder, folder_names

_FOLDER, _NAME = "erased", re.compile(r"[0-9a-f]+\.json")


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

    async def keep(row: Erasure) -> None:
        data = canonical.document({"at": row.at, "owner_key": row.owner_key})
        while not await job.backend.write(f"{_FOLDER}/{row.owner}.json", data):
            pass

    kept = await job.backend.files(_FOLDER) if rows else {}
    ours = (row for row in rows if job.owner in (None, row.owner))
    await each(keep, [r for r in ours if r.owner in erasures or f"{r.owner}.json" not in kept])
    if erasures:
        await for_each(folder_names(job.backend), erase_folder)


async def restore_erasures(context: Context, backend: Backend) -> None:
    """Raises `CorruptDataError` if a file is damaged, once the others are stored."""

    async def restore(name: str) -> None:
        path = f"{_FOLDER}/{name}"
        if file := await backend.read(path, canonical.DOCUMENT_LIMIT):
            fields = canonical.fields_of(path, file.data)
            with canonical.parsing(path):
                at, key = canonical.typed(fields["at"], int), fields["owner_key"]
                key = key and canonical.typed(key, str)
            row = Erasure(context.settings.key_prefix, name.removesuffix(".json"), at, key)
            with suppress(ConditionError):
                await context.table.put(row, ABSENT | compare("deleted", "<", at))

    names = [name for name in await backend.files(_FOLDER) if _NAME.fullmatch(name)]
    await each_despite((CorruptDataError,), restore, names, width=8)


def _came_after(erasure: Erasure | None, manifest: ThreadManifest) -> bool:
    return erasure is not None and manifest.observed <= erasure.at


async def _is_in_table(context: Context, thread_id: str) -> bool:
    """If it is, it has another owner now, and its own backup replaces the copy."""
    root = (await ThreadState.load(context, context.thread(thread_id))).root
    return root.is_visible(clock.now())
