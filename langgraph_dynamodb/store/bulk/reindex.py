"""Embeds stored items again. Each is replaced only if no put or delete has come since it was read.

An item that was put meanwhile has the vectors of the store that put it. One that cannot be read or
embedded stays as it is, and is reported once the rest are done.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...archive.report import ReportBuilder, notice
from ...errors import InvalidInputError, PayloadTooLargeError
from ...format.items import Item
from ...format.store.keys import Place, Subtree
from ...format.store.rows import ItemRow
from ...operation.context import Context
from ...runtime.concurrency import batches
from ..changes import Change, change_of
from ..embedding import Caller, Embedded, embed_each
from ..options import Index
from ..read import Found, Unreadable, each_readable, in_key_order, place_of
from ..requests import Write, texts_of
from ..write import write


async def reindex(context: Context, index: Index | None, subtree: Subtree, caller: Caller) -> int:
    if index is None:
        raise InvalidInputError("is not set, so there is nothing to embed with.", option="index")
    work = _Reindex(context, index, caller)
    async for items in batches(in_key_order(context, subtree, 100), 100):
        await work.do_rows(items)
    return work.results.finish(None, "Items").copied


@dataclass
class _Reindex:
    context: Context
    index: Index
    caller: Caller
    results: ReportBuilder = field(default_factory=ReportBuilder)

    async def do_rows(self, items: Sequence[Item]) -> None:
        async for portion in each_readable(self.context, items):
            for one in portion:
                if isinstance(one, Unreadable):
                    self.results.failed.append(notice(None, "damaged", str(one)))
            await self._replace([one for one in portion if isinstance(one, Found)])

    async def _replace(self, found: Sequence[Found]) -> None:
        changes = await self._embedded_again(found)
        if (applied := await write(self.context, changes)) == len(changes):
            self.results.copied += applied
            return
        # A refresh also writes an item anew, but with its old vectors and its old `updated`.
        # This call's own writes look the same, and to repeat those does no harm.
        times = {one.row.place: one.row.updated for one in found}
        current = await self.context.table.get_many(one.place.item_key for one in changes)
        await self.do_rows(
            [
                item
                for item in current.found.values()
                if item.get("updated") == times[place_of(item)]
            ]
        )

    async def _embedded_again(self, found: Sequence[Found]) -> list[Change]:
        writes = {}
        for row, content in ((one.row, one.content) for one in found):
            try:
                if (texts := texts_of(self.index, row.place, content)) or row.vectors:
                    writes[row] = Write(row.place, content, texts, row.lifetime)
            except InvalidInputError as error:
                self._fail(row.place, error)
        embedded, refused = await embed_each(self.caller, self.index, [*writes.values()])
        for place, refusal in refused.items():
            self._fail(place, refusal)
        writes = {row: one for row, one in writes.items() if row.place not in refused}
        return await asyncio.to_thread(self._changes, writes, embedded)

    def _changes(self, writes: dict[ItemRow, Write], embedded: Embedded) -> list[Change]:
        changes = []
        for row, one in writes.items():
            try:
                made = change_of(self.context, self.index, one, embedded)
            except (InvalidInputError, PayloadTooLargeError) as error:
                self._fail(row.place, error)
                continue
            made = replace(made, replaces=row, times=(row.created, row.updated))
            changes.append(replace(made, expires=row.expires, revived=row.revived))
        return changes

    def _fail(self, place: Place, error: Exception) -> None:
        problem = f"The {place} cannot be embedded: {error!s:.300}"
        self.results.failed.append(notice(None, "unsupported", problem))
