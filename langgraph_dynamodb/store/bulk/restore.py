"""Brings back an archive's items, each whole, and only where the store has no live one."""

from __future__ import annotations

from ...archive.location import Location, backend_at
from ...archive.report import ArchiveReport, Progress, ReportBuilder
from ...errors import CorruptDataError, InvalidInputError, PayloadTooLargeError
from ...format.store.keys import Place, Subtree
from ...operation.context import Context
from ..changes import checked
from ..write import write
from .archive import MANIFEST, Archive, Part
from .progress import check, report


async def store_restore(
    context: Context, location: Location, subtree: Subtree, progress: Progress | None
) -> ArchiveReport:
    check(progress)
    backend, results = backend_at(context, location), ReportBuilder(progress)
    done: set[Part] = set()
    while True:
        archive = await Archive.open(backend)
        if archive.manifest is None:
            raise InvalidInputError(
                f"holds no backup of a store: it has no {MANIFEST}.", option="location"
            )
        for part in (part for part in archive.manifest.parts if part not in done):
            try:
                await _restore(context, archive, part, subtree, results)
            except CorruptDataError as error:
                if await archive.was_replaced():  # by a backup, which removed this part
                    break
                results.fail(None, error)
            done.add(part)
        else:
            return results.finish(archive.manifest.as_of, "Items or parts")


async def _restore(
    context: Context, archive: Archive, part: Part, subtree: Subtree, results: ReportBuilder
) -> None:
    def is_wanted(place: Place) -> bool:
        return place.namespace[: len(subtree.namespace)] == subtree.namespace

    changes = []
    for _, change in await archive.read(part, subtree.key_prefix):
        try:
            changes += [checked(context, change)] if is_wanted(change.place) else []
        except PayloadTooLargeError as error:
            results.fail(None, error)
    results.count_part(part.size)
    copied = await write(context, changes)
    results.copied += copied
    results.unchanged += len(changes) - copied
    await report(results.progress, (change.place for change in changes))
