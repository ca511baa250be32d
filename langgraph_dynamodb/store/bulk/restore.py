"""Brings back an archive's items, each whole, and only where the store has no live one.

The items of a namespace that was erased after they were put stay out, unless they are revived.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace

from ...archive.location import Location, backend_at
from ...archive.report import ArchiveReport, ReportBuilder, notice
from ...errors import CorruptDataError, InvalidInputError, PayloadTooLargeError, Remedy, brief
from ...format.store.keys import Namespace, Place, Subtree
from ...operation.context import Context
from ...runtime.progress import Progress, ProgressCallback
from .. import marks
from ..changes import checked
from ..write import bring_in
from . import item_name
from .folder import MANIFEST, StoreFolder, StorePart


async def store_restore(
    context: Context,
    location: Location,
    subtree: Subtree,
    revive: bool,
    on_progress: ProgressCallback | None,
) -> ArchiveReport:
    backend, progress = backend_at(context, location), Progress(on_progress)
    restore = _Restore(context, subtree, revive)
    done: set[StorePart] = set()
    while True:
        folder = await StoreFolder.open(backend)
        if folder.damage:
            raise folder.damage
        if folder.manifest is None:
            raise InvalidInputError(
                f"holds no backup of a store: it has no {MANIFEST}.", option="location"
            )
        await marks.adopt(context, folder.manifest.erased, subtree)
        for part in (part for part in folder.manifest.parts if part not in done):
            try:
                places = await restore.bring_back(folder, part)
            except CorruptDataError as error:
                if await folder.was_replaced():  # by a backup, which removed this part
                    break
                restore.results.fail(None, error)
            else:
                await progress.report(*map(item_name, places))
            done.add(part)
        else:
            return restore.finish(folder.manifest.as_of)


@dataclass
class _Restore:
    context: Context
    subtree: Subtree
    revive: bool
    results: ReportBuilder = field(default_factory=ReportBuilder)
    erased: Counter[Namespace] = field(default_factory=Counter)

    async def bring_back(self, folder: StoreFolder, part: StorePart) -> list[Place]:
        changes, prefix = [], self.subtree.namespace
        for _, change in await folder.items(part, self.subtree.key_prefix):
            try:
                if change.place.namespace[: len(prefix)] == prefix:
                    changes.append(checked(self.context, replace(change, revives=self.revive)))
            except PayloadTooLargeError as error:
                self.results.fail(None, error)
        self.results.count_part(part.size)
        for place, outcome in (await bring_in(self.context, changes)).items():
            if outcome == "written":
                self.results.copied += 1
            elif outcome == "left":
                self.results.unchanged += 1
            elif outcome == "erased":
                self.erased[place.namespace] += 1
            else:
                problem = f"The {place} is damaged in the table, and a restore overwrites nothing."
                remedy = "Delete it, and restore it again."
                self.results.failed.append(notice(None, "damaged", problem, remedy))
        return [change.place for change in changes]

    def finish(self, as_of: int | None) -> ArchiveReport:
        for namespace, count in self.erased.items():
            problem = (
                f"Namespace {brief('.'.join(namespace))} was erased. Items left out: {count:,}."
            )
            self.results.skipped.append(notice(None, "deleted", problem, Remedy.REVIVE))
        return self.results.finish(as_of, "Items or parts")
