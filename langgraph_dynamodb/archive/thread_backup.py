"""Brings one thread's copy in the archive up to date.

Invariant: a manifest names only parts that are written in full, and once a backup has seen that a
thread was deleted, no backup leaves that thread's content in the archive.

1. Read the thread's manifest, and only then the table. Step 4 fails if another backup has published
   since, so an older state never replaces a newer one.
2. Write the parts that changed. No manifest names them yet, so a crash here keeps the old copy.
3. Read the thread's generation again, and let `rules/decisions.py` choose what to do. This catches
   a thread that was deleted or replaced while its parts were being written.
4. Replace the manifest, if it is still the one that was read in step 1.
5. Read the generation once more. If the thread was deleted between steps 3 and 4, start again,
   which erases it.
"""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, replace
from typing import Literal

from ..errors import damaged
from ..format.keys import Thread
from ..format.rows import Control
from ..lifecycle.copying.snapshot import Snapshot, snapshot
from ..operation.cache import Cache
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..runtime import clock
from ..thread import generations
from ..thread.heads import visible_generation
from .backend import Backend
from .buffer import record_buffer
from .report import ReportBuilder
from .rules import parts, thread_manifest
from .rules.decisions import Status, action_for, status_of
from .rules.history_check import HistoryCheck
from .rules.parts import Part
from .rules.thread_manifest import ThreadManifest
from .thread_folder import ThreadFolder

Outcome = Literal["copied", "unchanged", "missing", "foreign"]
_RECORDS_OF_LABELS = 2  # a thread with no checkpoints has a HEAD row and a LABELS row


@dataclass(frozen=True)
class BackupJob:
    """What all the threads of one call to `backup` share."""

    id: str
    context: Context
    backend: Backend
    table: str  # the digest that `ThreadManifest.table` holds
    results: ReportBuilder
    verify: bool
    owner: str | None  # as a digest, if only one owner's threads are wanted


class ThreadBackup:
    def __init__(self, job: BackupJob, thread: Thread) -> None:
        self._job, self._thread = job, thread
        # With the saver's cache, a pass over all threads would evict those that graphs are using.
        self._context = replace(job.context, cache=Cache(0))
        self.erased = False

    async def run(self) -> Outcome:
        return await retry_on_change(self._attempt)

    async def record_failure(self) -> bool:
        """Publishes an incomplete manifest, so that a restore reports that the thread has no copy.

        Returns false, and changes nothing, if the archive may hold an earlier copy.
        """
        folder = await self._open()
        if folder.parts or (folder.damage and folder.version):
            return False
        if not folder.manifest or folder.manifest.complete:
            generation = folder.manifest.generation if folder.manifest else 0
            await folder.publish(replace(self._manifest(folder, generation), complete=False))
        return True

    async def _attempt(self, _: bool) -> Outcome:
        folder = await self._open()
        control = await generations.read(self._context, self._thread)
        # Deletion is checked before any row is read, so that a deleted thread is erased even if a
        # new thread with the same id is damaged.
        is_deleted = await self._status(folder, control, visible=False) == "deleted"
        found = None if is_deleted else await snapshot(self._context, self._thread)
        if found and found.state.control.generation != control.generation:
            raise Stale(self._thread)
        if found and self._job.owner not in (None, found.root.owner):
            found = None  # it was handed over, or another has used its id since it was deleted
        began = await self._status(folder, control, visible=found is not None)
        written = await self._write_parts(folder, found) if found and began == "active" else ()
        later = await generations.read(self._context, self._thread)
        visible = found is not None and later.generation <= control.generation
        now = status_of(since=control.generation, deleted=later.deleted, visible=visible)
        match action_for(began, now):
            case "publish":
                is_new = found and written != folder.parts
                owner = found.root.owner if found and is_new else _owner_of(folder)
                did_expire = not is_new and folder.manifest and folder.manifest.expires
                expires = bool(did_expire or (found and found.moment.expires))
                return await self._publish(folder, control, written, owner, expires)
            case "keep":
                await folder.remove_unused()
                return "unchanged" if folder.version or control.deleted else "missing"
            case "refuse":
                return "foreign"
            case "erase":
                await self._erase(later)
        raise Stale(self._thread)  # after an erasure too, since the id may be in use again

    async def _status(self, folder: ThreadFolder, control: Control, *, visible: bool) -> Status:
        manifest, related = folder.manifest, True
        if visible and manifest and manifest.parts and manifest.table != self._job.table:
            # The table was deleted and created again, so this thread continues the archived one
            # only if it was restored. A finished restore leaves an origin and rows of a later
            # generation, which a conversation that merely reuses the id does not.
            found = await visible_generation(self._context, control)
            related = bool(control.origin and found and found > manifest.generation)
        since = manifest.generation if manifest else 0 if folder.damage else control.generation
        return status_of(since=since, deleted=control.deleted, visible=visible, related=related)

    async def _write_parts(self, folder: ThreadFolder, found: Snapshot) -> tuple[Part, ...]:
        history, written, serial = HistoryCheck(), [], folder.next_serial
        earlier = {(part.bits, part.sha256): part for part in folder.parts}
        with record_buffer() as buffer:
            async for row in found.rows():
                history.add(row)
                await asyncio.to_thread(buffer.add_row, row)
            if hole := await asyncio.to_thread(history.hole):
                raise damaged(hole)
            # What is left of an expired thread, or a title given to it, must not replace its copy.
            had_checkpoints = folder.manifest and folder.manifest.records > _RECORDS_OF_LABELS
            has_expired = history.root_has_expired() or (
                had_checkpoints and not history.has_checkpoints
            )
            if folder.parts and has_expired:
                return folder.parts
            for bits, hashes in (await asyncio.to_thread(parts.plan, buffer.sizes)).items():
                part, data = await asyncio.to_thread(buffer.part, bits, serial, hashes)
                same = earlier.get((bits, part.sha256))
                if same and await folder.holds(same, verify=self._job.verify):
                    part = same
                elif await folder.write(part, data):
                    self._job.results.count_part(part.size)
                else:
                    raise Stale(self._thread)
                written.append(part)
        return tuple(written)

    async def _publish(
        self,
        folder: ThreadFolder,
        control: Control,
        written: tuple[Part, ...],
        owner: str | None,
        expires: bool,
    ) -> Outcome:
        old = folder.manifest
        # Once its CONTROL row expires a thread reads as generation 0, which must not lower ours.
        generation = max(control.generation, old.generation if old else 0)
        manifest = replace(
            self._manifest(folder, generation), parts=written, owner=owner, expires=expires
        )
        outcome: Outcome = "unchanged" if written == folder.parts else "copied"
        # If the serial skips a number, an interrupted backup left parts behind. Only a new manifest
        # lets them be removed.
        same = old and (old.generation, old.serial + 1) == (generation, manifest.serial)
        if old and same and outcome == "unchanged" and old.expires == expires:
            await folder.remove_unused()
            return outcome
        if not await folder.publish(manifest):
            raise Stale(self._thread)
        if (await generations.read(self._context, self._thread)).deleted > generation:
            raise Stale(self._thread)  # it was deleted while the manifest was being written
        return outcome

    async def _erase(self, control: Control) -> None:
        """Leaves a manifest with no id or parts. With none, a slower backup could publish again."""
        folder = await self._open()  # opened again, to see the parts that were just written
        manifest = folder.manifest
        has_unused_parts = (
            manifest and not manifest.parts and folder.next_serial > manifest.serial + 1
        )
        if (
            folder.damage
            or has_unused_parts
            or (manifest and manifest.generation < control.deleted)
        ):
            published = await folder.publish(
                replace(self._manifest(folder, control.deleted), thread=None)
            )
            self.erased |= published and bool(folder.parts)

    def _manifest(self, folder: ThreadFolder, generation: int) -> ThreadManifest:
        job, now = self._job, clock.milliseconds()
        return ThreadManifest(
            self._thread.id, job.table, generation, folder.next_serial, now, job.id
        )

    async def _open(self) -> ThreadFolder:
        return await ThreadFolder.open(
            self._job.backend, thread_manifest.folder_of(self._thread.id)
        )


def _owner_of(folder: ThreadFolder) -> str | None:
    return folder.manifest.owner if folder.manifest else None
