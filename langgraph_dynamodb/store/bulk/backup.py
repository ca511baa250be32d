"""Brings an archive up to date with the store. Graphs may be running.

Invariant: each archived item is all of one put, and an item leaves the archive only because this
same table no longer has it.

1. Read the ITEM rows in order, and cut them into groups. Where a group ends depends on its own
   keys, so a change to one item leaves the other groups as they were.
2. Keep the part of each group whose puts are the same. Read the others whole, and write new parts.
3. Look through the parts that were not kept, and carry over the items that are damaged in the
   table.
4. Publish the manifest. If another backup did so first, start again.
"""

from __future__ import annotations

import hashlib
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field, replace

from ...archive.location import Location, backend_at
from ...archive.report import ArchiveReport, Progress, ReportBuilder, notice
from ...archive.rules import canonical
from ...aws.table import decode_as
from ...errors import CorruptDataError, InvalidInputError, PayloadTooLargeError
from ...format.store.keys import Place, Subtree
from ...format.store.rows import ItemRow
from ...lifecycle.prefixes import check_key_prefix
from ...operation.context import Context
from ...runtime import clock
from ..read import Stored, in_key_order, is_live, place_of, rows_at, size_of, with_vectors
from .archive import MOST_PARTS, Archive, Manifest, Part, Record, line_of
from .progress import check, report

PART_BYTES = 2 * 1024 * 1024  # on average; a group ends at four times that


async def store_backup(
    context: Context, location: Location, subtree: Subtree, verify: bool, progress: Progress | None
) -> ArchiveReport:
    check(progress)
    backend = backend_at(context, location)
    reply = await context.table.request("describe_table")
    created = f"{reply['Table']['CreationDateTime'].timestamp():.3f}"
    empty = Manifest(reply["Table"]["TableArn"], created, subtree.key_prefix, subtree.namespace)
    while True:
        results, began = ReportBuilder(progress), clock.milliseconds()
        try:
            archive = await Archive.open(backend)
        except CorruptDataError as error:
            remedy = "Back up to a new location, and remove this one once that has succeeded."
            raise CorruptDataError(error.problem, remedy=remedy) from None
        old = archive.manifest or empty
        attempt = _Attempt(context, archive, old, archive.next_serial, verify, results)
        await attempt.check_source(empty)
        parts = await attempt.run(subtree)
        if not (parts or old.parts):
            await check_key_prefix(context, "item")
        as_of = old.as_of if results.failed else began
        if await archive.publish(replace(empty, serial=attempt.serial, as_of=as_of, parts=parts)):
            return results.finish(as_of, "Items")


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:12]


def _puts(rows: Iterable[ItemRow]) -> str:
    return _digest(" ".join(row.put for row in rows)).hex()


@dataclass
class _Attempt:
    context: Context
    archive: Archive
    old: Manifest
    serial: int
    verify: bool
    results: ReportBuilder
    damaged: set[Place] = field(default_factory=set)
    # For the report: a digest of each line that was written, by a digest of the item's key.
    written: dict[bytes, str] = field(default_factory=dict)

    async def check_source(self, source: Manifest) -> None:
        """Without this, a backup of a table that was lost and made anew would empty the archive."""
        old = self.old
        if (old.table, old.key_prefix, old.prefix) != (
            source.table,
            source.key_prefix,
            source.prefix,
        ):
            raise InvalidInputError(
                f"holds the store of another table, key_prefix or prefix: {old.table!r:.200} with "
                f"key_prefix {old.key_prefix!r:.80} and prefix {old.prefix!r:.80}.",
                option="location",
                remedy="Back up to a location of its own.",
            )
        for part in old.parts if old.table_created != source.table_created else ():
            changes = [record.change for record in await self._records(part)]
            rows = await rows_at(self.context, (change.place for change in changes))
            kept = {(row.place, row.created) for row in rows}
            if any(one.times and (one.place, one.times[0]) not in kept for one in changes):
                raise InvalidInputError(
                    "holds items of an earlier table of this name, which today's table lacks.",
                    option="location",
                    remedy="Restore them first, or back up to a new location.",
                )

    async def run(self, subtree: Subtree) -> tuple[Part, ...]:
        current = {part.puts: part for part in self.old.parts}
        parts: list[Part] = []
        async for rows in self._groups(subtree):
            if (part := current.get(_puts(rows))) and await self._can_keep(part, rows):
                parts.append(part)
                self.results.unchanged += len(rows)
            else:
                parts += await self._copy(rows)
            if len(parts) > MOST_PARTS:
                raise PayloadTooLargeError(
                    f"The store needs more than the {MOST_PARTS:,} parts that an archive allows.",
                    remedy="Back up each prefix to a location of its own.",
                )
            await report(self.results.progress, (row.place for row in rows))
        for part in sorted({*self.old.parts} - {*parts}):
            parts += await self._drop(part)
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

    async def _can_keep(self, part: Part, rows: Sequence[ItemRow]) -> bool:
        if not self.verify:
            return self.archive.files.get(part.name) == part.size
        fresh = [one for one in await with_vectors(self.context, rows) if isinstance(one, Stored)]
        return [record.line for record in await self._records(part)] == [*map(line_of, fresh)]

    async def _copy(self, rows: Sequence[ItemRow]) -> list[Part]:
        whole: list[Stored] = []
        for row, found in zip(rows, await with_vectors(self.context, rows), strict=True):
            if isinstance(found, CorruptDataError):
                self._fail(row.place, found)
            elif found:
                whole.append(found)
        lines = [line_of(stored) for stored in whole]
        self.results.copied += len(lines)
        for stored, line in zip(whole, lines, strict=True) if self.old.parts else ():
            self.written[_digest(stored.row.key.sort)] = canonical.sha256(line)[:24]
        return await self._write(lines, _puts(stored.row for stored in whole))

    async def _drop(self, part: Part) -> list[Part]:
        """Counts what becomes of an old part's items, and saves those that have no other copy."""
        saved = []
        for line, change in await self._records(part):
            written = self.written.get(_digest(change.place.item_key.sort))
            if change.place in self.damaged:
                saved.append(line)
            elif written is None:
                self.results.erased += 1
            elif written == canonical.sha256(line)[:24]:
                self.results.copied -= 1
                self.results.unchanged += 1
        return await self._write(saved, puts="")

    async def _records(self, part: Part) -> list[Record]:
        """A part that is damaged, or that a rival backup has removed, has none to give."""
        try:
            return await self.archive.read(part, self.old.key_prefix)
        except CorruptDataError:
            return []

    async def _write(self, lines: Sequence[bytes], puts: str) -> list[Part]:
        if not lines:
            return []
        part = await self.archive.write(lines, self.serial, puts)
        self.results.count_part(part.size)
        return [part]

    def _fail(self, place: Place, error: CorruptDataError) -> None:
        self.damaged.add(place)
        problem = f"The {place} cannot be read: {error.damage or error.problem}."
        remedy = "Put it again, or delete it and restore it before the next backup."
        self.results.failed.append(notice(None, "damaged", problem, remedy))
