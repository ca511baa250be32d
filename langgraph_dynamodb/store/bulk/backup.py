"""Brings an archive up to date with the store. Graphs may be running.

Invariant: each archived item is all of one put, and an item leaves the archive only because this
same table no longer has it.

1. Read the ITEM rows in order, and cut them into groups. Where a group ends depends on its own
   keys, so a change to one item leaves the other groups as they were.
2. Keep the part of each group whose puts are the same. Read the others whole, and write new parts.
3. Look through the parts that were not kept, and carry over the items that are damaged in the
   table.
4. Publish the manifest, with the marks of erased namespaces, so that those outlive the table too.
   If another backup did so first, start again.
"""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

from ...archive.backup import identify_table
from ...archive.location import Location, backend_at
from ...archive.report import ArchiveReport, ReportBuilder, notice
from ...archive.rules import canonical
from ...archive.rules.parts import MOST_PARTS
from ...aws.table import decode_as
from ...errors import CorruptDataError, InvalidInputError, PayloadTooLargeError
from ...format.store.keys import Place, Subtree
from ...format.store.rows import ItemRow
from ...lifecycle.prefixes import check_key_prefix
from ...operation.context import Context
from ...runtime import clock
from ...runtime.progress import Progress, ProgressCallback
from .. import marks
from ..changes import Change
from ..read import Stored, in_key_order, is_live, place_of, size_of, with_vectors
from . import item_name
from .folder import ArchivedItem, StoreFolder, StoreManifest, StorePart, encode_item

PART_BYTES = 2 * 1024 * 1024  # on average; a group ends at four times that


async def store_backup(
    context: Context,
    location: Location,
    subtree: Subtree,
    verify: bool,
    on_progress: ProgressCallback | None,
) -> ArchiveReport:
    backend, progress = backend_at(context, location), Progress(on_progress)
    arn, created = await identify_table(context)
    empty = StoreManifest(arn, created, subtree.key_prefix, subtree.namespace)
    while True:
        results, began = ReportBuilder(), clock.milliseconds()
        folder = await StoreFolder.open(backend)
        if folder.damage:
            remedy = "Back up to a new location, and remove this one once that has succeeded."
            raise CorruptDataError(folder.damage.problem, remedy=remedy)
        old = folder.manifest or empty
        attempt = _Attempt(context, folder, old, folder.next_serial, verify, results)
        await attempt.check_same_table(empty)
        parts = await attempt.write_parts(subtree, progress)
        if not (parts or old.parts):
            await check_key_prefix(context, "item")
        as_of = old.as_of if results.failed else began
        erased = tuple(await marks.marks_for(context, subtree))
        new = replace(empty, serial=attempt.serial, as_of=as_of, parts=parts, erased=erased)
        if await folder.publish(new):
            return results.finish(as_of, "Items")


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:12]


def _digest_of_puts(rows: Iterable[ItemRow]) -> str:
    return _digest(" ".join(row.put for row in rows)).hex()


@dataclass
class _Attempt:
    context: Context
    folder: StoreFolder
    old: StoreManifest
    serial: int
    verify: bool
    results: ReportBuilder
    damaged: set[Place] = field(default_factory=set)
    # For the report: a digest of each line that was written, by a digest of the item's key.
    written: dict[bytes, str] = field(default_factory=dict)

    async def check_same_table(self, source: StoreManifest) -> None:
        """Refuses another table's archive, which this backup would empty.

        A table that was deleted and created again is accepted once the items are restored to it.
        """
        old = self.old
        scope = attrgetter("table", "key_prefix", "prefix")
        if scope(old) != scope(source):
            raise InvalidInputError(
                f"holds the store of another table, key_prefix or prefix: {old.table!r:.200} with "
                f"key_prefix {old.key_prefix!r:.80} and prefix {old.prefix!r:.80}.",
                option="location",
                remedy="Back up to a location of its own.",
            )
        for part in old.parts if old.table_created != source.table_created else ():
            if await self._lacks_any([item.change for item in await self._items_in(part)]):
                raise InvalidInputError(
                    "holds items of an earlier table of this name, which today's table lacks.",
                    option="location",
                    remedy="Restore them first, or back up to a new location.",
                )

    async def _lacks_any(self, archived: Sequence[Change]) -> bool:
        """Whether the table lacks one of these items, other than by an erasure."""
        found = await self.context.table.get_many(
            key for one in archived for key in (one.place.item_key, *marks.mark_keys(one.place))
        )
        return any(
            one.times
            and found.found.get(one.place.item_key, {}).get("created") != one.times[0]
            and marks.erased_until(found, one.place, one.put_at or 0) is None
            for one in archived
        )

    async def write_parts(self, subtree: Subtree, progress: Progress) -> tuple[StorePart, ...]:
        current = {part.puts: part for part in self.old.parts}
        parts: list[StorePart] = []
        async for rows in self._groups(subtree):
            if (part := current.get(_digest_of_puts(rows))) and await self._can_keep(part, rows):
                parts.append(part)
                self.results.unchanged += len(rows)
            else:
                parts += await self._copy_group(rows)
            if len(parts) > MOST_PARTS:
                raise PayloadTooLargeError(
                    f"The store needs more than the {MOST_PARTS:,} parts that an archive allows.",
                    remedy="Back up each prefix to a location of its own.",
                )
            await progress.report(*(item_name(row.place) for row in rows))
        for part in sorted({*self.old.parts} - {*parts}):
            parts += await self._retire(part)
        return tuple(parts)

    async def _groups(self, subtree: Subtree) -> AsyncIterator[list[ItemRow]]:
        rows: list[ItemRow] = []
        total = 0
        async for item in in_key_order(self.context, subtree, 1000):
            if not is_live(item.get("expires"), clock.now()):
                continue
            try:
                rows.append(row := decode_as(ItemRow, item))
            except CorruptDataError as error:
                self._fail(place_of(item), error)
                continue
            total += (size := 256 + size_of(row) + 8192 * row.vectors)  # an estimate
            is_last = int.from_bytes(_digest(row.key.sort)) % PART_BYTES < size
            if is_last or total >= 4 * PART_BYTES:
                yield rows
                rows, total = [], 0
        if rows:
            yield rows

    async def _can_keep(self, part: StorePart, rows: Sequence[ItemRow]) -> bool:
        if not self.verify:
            return self.folder.files.get(part.name) == part.size
        fresh = [one for one in await with_vectors(self.context, rows) if isinstance(one, Stored)]
        return [item.line for item in await self._items_in(part)] == [*map(encode_item, fresh)]

    async def _copy_group(self, rows: Sequence[ItemRow]) -> list[StorePart]:
        whole: list[Stored] = []
        for row, found in zip(rows, await with_vectors(self.context, rows), strict=True):
            if isinstance(found, CorruptDataError):
                self._fail(row.place, found)
            elif found:
                whole.append(found)
        lines = [encode_item(stored) for stored in whole]
        self.results.copied += len(lines)
        for stored, line in zip(whole, lines, strict=True) if self.old.parts else ():
            self.written[_digest(stored.row.key.sort)] = canonical.sha256(line)[:24]
        return await self._write_part(lines, _digest_of_puts(stored.row for stored in whole))

    async def _retire(self, part: StorePart) -> list[StorePart]:
        """Counts what becomes of an old part's items, and saves those that have no other copy."""
        saved = []
        for line, change in await self._items_in(part):
            written = self.written.get(_digest(change.place.item_key.sort))
            if change.place in self.damaged:
                saved.append(line)
            elif written is None:
                self.results.erased += 1
            elif written == canonical.sha256(line)[:24]:
                self.results.copied -= 1
                self.results.unchanged += 1
        return await self._write_part(saved, puts="")

    async def _items_in(self, part: StorePart) -> list[ArchivedItem]:
        """Returns no items if the part is damaged, or if another backup has removed it."""
        try:
            return await self.folder.items(part, self.old.key_prefix)
        except CorruptDataError:
            return []

    async def _write_part(self, lines: Sequence[bytes], puts: str) -> list[StorePart]:
        if not lines:
            return []
        data = b"".join(lines)
        sha256 = await asyncio.to_thread(canonical.sha256, data)
        part = StorePart(sha256, self.serial, len(data), puts)
        await self.folder.write(part, data)  # If this returns false, so will `publish`.
        self.results.count_part(part.size)
        return [part]

    def _fail(self, place: Place, error: CorruptDataError) -> None:
        self.damaged.add(place)
        problem = f"The {place} cannot be read: {error.damage or error.problem}."
        remedy = "Put it again, or delete it and restore it before the next backup."
        self.results.failed.append(notice(None, "damaged", problem, remedy))
