"""Copies another store's items here. One that is here already is neither replaced nor embedded."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import islice

from langgraph.store.base import BaseStore, GetOp, InvalidNamespaceError, Item, PutOp

from ...errors import InvalidInputError, PayloadTooLargeError, brief
from ...format.store.keys import Place
from ...migration.migrate import MigrationReport, check_removal, finish_report
from ...operation.context import Context
from ...runtime.concurrency import apart
from ...runtime.progress import Progress, ProgressCallback
from ..batch import EPOCH
from ..changes import Change, change_of
from ..embedding import Caller, Embedded, embed_for
from ..options import Index
from ..read import rows_at
from ..requests import Write, checked_write
from ..write import write
from . import item_name

_AT_ONCE, _MOST_NAMED = 100, 5


async def store_migrate(
    context: Context,
    index: Index | None,
    ttl: float | None,
    other: BaseStore,
    items: Iterator[Item],
    remove_source: bool,
    on_progress: ProgressCallback | None,
    caller: Caller,
) -> MigrationReport:
    progress = Progress(on_progress)
    check_removal(context, other, remove_source)
    converter, counts, diverged = _Converter(context, index, ttl), Counter[str](), list[str]()
    copied: list[Place] = []
    while batch := await apart(lambda: list(islice(items, _AT_ONCE))):
        writes = await asyncio.to_thread(converter.writes, batch)
        here = {row.place: row for row in await rows_at(context, writes)}
        new = [pair for place, pair in writes.items() if place not in here]
        embedded = await embed_for(caller, index, [one for _, one in new])
        changes = await asyncio.to_thread(converter.changes, new, embedded)
        counts["moved"] += (applied := await write(context, changes))
        newer = [place for place, row in here.items() if _times(writes[place][0])[1] > row.updated]
        counts["present"] += len(here) - len(newer) + len(changes) - applied
        diverged += map(item_name, newer)
        copied += writes if remove_source else ()
        await progress.report(*map(item_name, writes))
    # Only now, because the other store is paged by offset.
    for start in range(0, len(copied), _AT_ONCE):
        places = copied[start : start + _AT_ONCE]
        counts["removed"] += await _remove_from_source(context, other, places)
    if refused := converter.refused:
        totals = f"Items that cannot be stored: {len(refused):,}; copied: {counts['moved']:,}."
        advice = "Put those yourself, or mend them in the other store and run this again."
        raise InvalidInputError("\n".join([totals, *refused[:_MOST_NAMED], advice]))
    return finish_report(counts, diverged, "Items")


async def _remove_from_source(context: Context, other: BaseStore, places: Sequence[Place]) -> int:
    """Deletes only the items whose copy here has the same creation time, and is no older."""
    rows = await rows_at(context, places)
    gets = [GetOp(row.place.namespace, row.place.id, refresh_ttl=False) for row in rows]
    deletions = []
    for row, item in zip(rows, await apart(other.batch, gets), strict=True):
        if isinstance(item, Item):
            created, updated = _times(item)
            if created == row.created and updated <= row.updated:
                deletions.append(PutOp(row.place.namespace, row.place.id, None))
    await apart(other.batch, deletions)
    return len(deletions)


@dataclass
class _Converter:
    """Turns the source's items into changes, and sets aside those that this store cannot hold."""

    context: Context
    index: Index | None
    ttl: float | None
    refused: list[str] = field(default_factory=list)

    def writes(self, items: Sequence[Item]) -> dict[Place, tuple[Item, Write]]:
        writes = {}
        for item in items:
            op = PutOp(item.namespace, item.key, item.value, ttl=self.ttl)
            try:
                one = checked_write(self.context.settings.key_prefix, self.index, op)
                writes[one.place] = item, one
            except (InvalidInputError, InvalidNamespaceError) as error:
                self._refuse(item, error)
        return writes

    def changes(self, writes: Sequence[tuple[Item, Write]], embedded: Embedded) -> list[Change]:
        changes = []
        for item, one in writes:
            try:
                change = change_of(self.context, self.index, one, embedded)
                changes.append(replace(change, replaces="nothing", times=_times(item)))
            except (InvalidInputError, PayloadTooLargeError) as error:
                self._refuse(item, error)
        return changes

    def _refuse(self, item: Item, error: Exception) -> None:
        self.refused.append(f"Item {brief(item.key)} of {item.namespace!r:.80}: {error}")


def _times(item: Item) -> tuple[int, int]:
    created, updated = _microseconds(item.created_at), _microseconds(item.updated_at)
    return min(created, updated), updated


def _microseconds(moment: datetime) -> int:
    """LangGraph's SQLite store gives UTC without saying so."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - EPOCH) // timedelta(microseconds=1)
