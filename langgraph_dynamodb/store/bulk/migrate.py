"""Copies another store's items here.

Invariant: each put of the other store arrives at most once, and replaces nothing.

1. Give each item its name here. Pass over those that are here, and those that have a MOVED row,
   which were deleted or have expired here since an earlier migration.
2. Embed and write the others. The write leaves out the items of an erased namespace.
3. Write the MOVED rows. After a crash before that, the next call finds the items here.

An item that cannot be read or stored is reported once the rest are done.
"""

from __future__ import annotations

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from langgraph.store.base import BaseStore, InvalidNamespaceError, PutOp

from ...errors import InvalidInputError, PayloadTooLargeError, brief
from ...format.keys import Key
from ...format.store.keys import Namespace, Place, Subtree
from ...format.store.rows import Moved
from ...migration.migrate import finish_report
from ...migration.report import MigrationReport
from ...operation.context import Context
from ...runtime.concurrency import apart, each
from ...runtime.progress import Progress, ProgressCallback
from .. import marks
from ..changes import Change, change_of
from ..embedding import Caller, Embedded, embed_each
from ..options import Index
from ..read import Found, Unreadable
from ..requests import Write, checked_place, checked_write
from ..write import bring_in, write
from . import item_name
from .removal import Copy, check_is_elsewhere, is_same_value, read_back, remove_from_source
from .sources import Entry, runner_of

Mapper = Callable[[Namespace], Namespace]

logger = logging.getLogger("langgraph_dynamodb")
_AT_ONCE, _MOST_NAMED = 100, 5
_NAME_THE_LABELS = (
    "AWS's store joins labels with ':', which a label may hold too. Pass namespace=, a function "
    "from the pieces to the true labels, or namespace=tuple if no label holds a colon."
)


@dataclass(frozen=True)
class Migration:
    """What the caller asked for, and the settings of the store that was called."""

    other: BaseStore
    entries: Iterator[Entry | str]
    subtree: Subtree
    mapper: Mapper | None
    remove_source: bool
    revive: bool
    index: Index | None
    default_ttl: float | None


class _Arrival(NamedTuple):
    entry: Entry
    write: Write
    guess: Place | None  # where a migration with no mapper would have put it, if that is elsewhere

    def moved_key(self, place: Place) -> Key:
        return place.moved_key(self.entry.namespace, self.entry.put_at)


async def store_migrate(
    context: Context, asked: Migration, on_progress: ProgressCallback | None, caller: Caller
) -> MigrationReport:
    progress, work = Progress(on_progress), _Work(context, asked, caller)
    await check_is_elsewhere(context, asked.other, asked.remove_source)
    if (runner := runner_of(asked.other)) and asked.mapper is None:
        theirs = replace(asked.subtree, key_prefix=runner.own_settings.key_prefix)
        await marks.adopt(context, await apart(runner.call, marks.marks_for, theirs), asked.subtree)
    while batch := await apart(lambda: list(islice(asked.entries, _AT_ONCE))):
        arrivals = await apart(work.named, batch)
        await work.copy(arrivals)
        await progress.report(*map(item_name, arrivals))
    # Only now, because the other store is paged by offset.
    for start in range(0, len(work.copies), _AT_ONCE):
        copies = work.copies[start : start + _AT_ONCE]
        work.counts["removed"] += await remove_from_source(context, asked.other, copies)
    return work.finish()


@dataclass
class _Work:
    context: Context
    asked: Migration
    caller: Caller
    counts: Counter[str] = field(default_factory=Counter)
    diverged: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    copies: list[Copy] = field(default_factory=list)  # only if they are to be removed
    sources: dict[Place, Namespace] = field(default_factory=dict)  # only if there is a mapper
    guesses: int = 0

    def named(self, entries: Sequence[Entry | str]) -> dict[Place, _Arrival]:
        arrivals = {}
        for entry in entries:
            if isinstance(entry, str):
                self.refused.append(entry)
                continue
            try:
                arrival = self._arrival(entry)
                arrivals[arrival.write.place] = arrival
            except (InvalidInputError, InvalidNamespaceError) as error:
                self._refuse(entry, error)
        return arrivals

    def _arrival(self, entry: Entry) -> _Arrival:
        asked, key_prefix = self.asked, self.asked.subtree.key_prefix
        ttl = asked.default_ttl if isinstance(entry.ttl, str) else entry.ttl
        op = PutOp(self._namespace(entry), entry.key, entry.value, entry.fields, ttl)
        one, guess = checked_write(key_prefix, asked.index, op), None
        if one.content is None:
            raise InvalidInputError("It has no value.")
        if asked.mapper:
            if (rival := self.sources.setdefault(one.place, entry.namespace)) != entry.namespace:
                raise InvalidInputError(
                    f"gave it the name of an item of {rival!r:.80}.", option="namespace"
                )
            if entry.is_guessed and one.place.namespace != entry.namespace:
                with suppress(InvalidInputError, InvalidNamespaceError):
                    guess = checked_place(key_prefix, entry.namespace, entry.key)
        return _Arrival(entry, one, guess)

    def _namespace(self, entry: Entry) -> Namespace:
        if mapper := self.asked.mapper:
            try:
                return mapper(entry.namespace)
            except Exception as error:
                raise InvalidInputError(f"raised {error!r:.200}.", option="namespace") from error
        if entry.is_guessed:
            is_wrong = any(":" in label for label in self.asked.subtree.namespace)
            if is_wrong or self.asked.remove_source:
                raise InvalidInputError("Its labels are a guess.", remedy=_NAME_THE_LABELS)
            self.guesses += 1
        return entry.namespace

    async def copy(self, arrivals: dict[Place, _Arrival]) -> None:
        table = self.context.table
        moved = (await table.get_many(one.moved_key(p) for p, one in arrivals.items())).found
        here = await read_back(self.context, arrivals)
        new = [
            one
            for place, one in arrivals.items()
            if place not in here and (self.asked.revive or one.moved_key(place) not in moved)
        ]
        new = await self._without_erased_guesses(new)
        outcomes = dict.fromkeys(arrivals.keys() - {one.write.place for one in new}, "gone")
        outcomes |= {place: self._compare(arrivals[place].entry, here[place]) for place in here}
        for place, outcome in (await bring_in(self.context, await self._changes(new))).items():
            outcomes[place] = {"written": "moved", "erased": "gone"}.get(outcome, "present")
        done = {p: arrivals[p] for p, outcome in outcomes.items() if outcome != "set aside"}
        self.counts.update(outcomes[place] for place in done)
        await self._drop_guesses([*done.values()])
        keys = {one.moved_key(p) for place, one in done.items() for p in (place, one.guess) if p}
        await each(lambda key: table.put(Moved(key)), keys - moved.keys())
        if self.asked.remove_source:
            self.copies += [Copy(one.entry.namespace, place) for place, one in done.items()]

    async def _without_erased_guesses(self, arrivals: list[_Arrival]) -> list[_Arrival]:
        """A namespace was erased under its true labels, which a guess may not match."""
        if self.asked.mapper or self.asked.revive or not any(a.entry.is_guessed for a in arrivals):
            return arrivals
        erased = await marks.marks_for(self.context, replace(self.asked.subtree, namespace=()))
        return [
            one
            for one in arrivals
            if not marks.is_any_reading_erased(erased, one.entry.namespace, one.entry.put_at)
        ]

    def _compare(self, entry: Entry, here: Found | Unreadable) -> str:
        if isinstance(here, Unreadable):
            self.refused.append(f"{here} To copy it again, delete it here and pass revive.")
            return "set aside"
        if entry.times[1] < here.row.updated or is_same_value(
            self.context, here.content.value, entry.value
        ):
            return "present"
        self.diverged.append(item_name(here.row.place))
        return "set aside"

    async def _drop_guesses(self, arrivals: Sequence[_Arrival]) -> None:
        """Deletes the untouched copies that an earlier migration made under the wrong labels."""
        entries = {one.guess: one.entry for one in arrivals if one.guess}
        strays = [
            Change(place, None, replaces=found.row)
            for place, found in (await read_back(self.context, entries)).items()
            if isinstance(found, Found)
            and place not in self.sources
            and found.row.created == entries[place].times[0]
            and found.row.updated <= entries[place].times[1]
        ]
        await write(self.context, strays)

    async def _changes(self, arrivals: Sequence[_Arrival]) -> list[Change]:
        writes = [one.write for one in arrivals]
        embedded, refused = await embed_each(self.caller, self.asked.index, writes)

        def change(one: _Arrival) -> list[Change]:
            error = refused.get(one.write.place)
            try:
                if error is None:
                    return [self._change(one, embedded)]
            except (InvalidInputError, PayloadTooLargeError) as refusal:
                error = refusal
            self._refuse(one.entry, error)
            return []

        return await asyncio.to_thread(lambda: [made for one in arrivals for made in change(one)])

    def _change(self, arrival: _Arrival, embedded: Embedded) -> Change:
        entry = arrival.entry
        return replace(
            change_of(self.context, self.asked.index, arrival.write, embedded),
            replaces="nothing",
            times=entry.times,
            expires=entry.expires,
            revived=entry.put_at if entry.put_at > entry.times[1] else None,
            put_at=entry.put_at,
            revives=self.asked.revive,
        )

    def _refuse(self, entry: Entry, error: Exception) -> None:
        name = f"Item {brief(str(entry.key))} of {entry.namespace!r:.80}"
        self.refused.append(f"{name}: {error!s:.400}")

    def finish(self) -> MigrationReport:
        if self.guesses:
            logger.warning("Items whose labels are a guess: %d. %s", self.guesses, _NAME_THE_LABELS)
        report = finish_report(self.counts, self.diverged, "Items")
        if refused := self.refused:
            totals = f"Items that cannot be stored: {len(refused):,}; copied: {report.moved:,}."
            advice = "Put those yourself, or mend them in the other store and run this again."
            raise InvalidInputError("\n".join([totals, *refused[:_MOST_NAMED], advice]))
        return report
