"""Brings back an archive's items, each whole, and only where the store has no live one."""

from __future__ import annotations

from ...archive.location import Location, backend_at
from ...archive.report import ArchiveReport, ReportBuilder
from ...errors import CorruptDataError, InvalidInputError, PayloadTooLargeError
from ...format.store.keys import Place, Subtree
from ...operation.context import Context
from ...runtime.progress import Progress, ProgressCallback
from ..changes import checked
from ..write import write
from . import item_name
from .folder import MANIFEST, StoreFolder, StorePart


async def store_restore(
    context: Context, location: Location, subtree: Subtree, on_progress: ProgressCallback | None
) -> ArchiveReport:
    backend, progress = backend_at(context, location), Progress(on_progress)
    results = ReportBuilder()
    done: set[StorePart] = set()
    while True:
        folder = await StoreFolder.open(backend)
        if folder.damage:
            raise folder.damage
        if folder.manifest is None:
            raise InvalidInputError(
                f"holds no backup of a store: it has no {MANIFEST}.", option="location"
            )
        for part in (part for part in folder.manifest.parts if part not in done):
            try:
                places = await _restore_part(context, folder, part, subtree, results)
            except CorruptDataError as error:
                if await folder.was_replaced():  # by a backup, which removed this part
                    break
                results.fail(None, error)
            else:
                await progress.report(*map(item_name, places))
            done.add(part)
        else:
            return results.finish(folder.manifest.as_of, "Items or parts")


async def _restore_part(
    context: Context, folder: StoreFolder, part: StorePart, subtree: Subtree, results: ReportBuilder
) -> list[Place]:
    def is_wanted(place: Place) -> bool:
        return place.namespace[: len(subtree.namespace)] == subtree.namespace

    changes = []
    for _, change in await folder.items(part, subtree.key_prefix):
        try:
            changes += [checked(context, change)] if is_wanted(change.place) else []
        except PayloadTooLargeError as error:
            results.fail(None, error)
    results.count_part(part.size)
    copied = await write(context, changes)
    results.copied += copied
    results.unchanged += len(changes) - copied
    return [change.place for change in changes]
