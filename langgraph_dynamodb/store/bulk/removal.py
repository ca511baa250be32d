"""Deletes migrated items from the store that they came from.

Invariant: an item is deleted there only if that store is not this one, and the item has just been
read back from here, either with the value that it has there or as a later put of the same item.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from langgraph.store.base import BaseStore, GetOp, Item, PutOp

from ...errors import InvalidInputError, UnserializableError
from ...format import surrogates
from ...format.store import values
from ...format.store.keys import Namespace, Place
from ...operation.context import Context
from ...runtime.concurrency import apart
from ...runtime.ids import new_id
from ..changes import Change
from ..read import Found, Unreadable, each_readable
from ..write import write
from .sources import Entry, runner_of


class Copy(NamedTuple):
    source: Namespace
    place: Place


async def check_is_elsewhere(context: Context, other: BaseStore, remove_source: bool) -> None:
    """Refuses a source that is these very rows.

    A table of this name in another region may be a replica, so nothing is removed from it either.
    """
    ours, runner = context.settings, runner_of(other)
    theirs = runner.own_settings if runner else None
    is_namesake = theirs is not None and (
        (theirs.bare_table_name, theirs.key_prefix) == (ours.bare_table_name, ours.key_prefix)
    )
    if remove_source and (is_namesake or await _shows_our_items(context, other)):
        raise InvalidInputError(
            "cannot be used with a source that has this table's name and key_prefix.",
            option="remove_source",
        )
    if is_namesake and await _shows_our_items(context, other):
        raise InvalidInputError("is this very table and key_prefix.", option="other")


async def _shows_our_items(context: Context, other: BaseStore) -> bool:
    """Puts an item here and looks for it there, since any `BaseStore` may wrap this one."""
    place = Place(context.settings.key_prefix, ("langgraph-dynamodb-probe",), new_id())
    sealed = values.seal(context.codec, str(place), values.Content({}, False))
    await write(context, [Change(place, sealed, lifetime=600_000)])
    try:
        (found,) = await apart(other.batch, [GetOp(place.namespace, place.id, refresh_ttl=False)])
    finally:
        await write(context, [Change(place, None)])
    return found is not None


async def read_back(context: Context, places: Iterable[Place]) -> dict[Place, Found | Unreadable]:
    rows = await context.table.get_many(place.item_key for place in places)
    return {
        one.row.place if isinstance(one, Found) else one.place: one
        async for some in each_readable(context, rows.found.values())
        for one in some
    }


def is_same_value(context: Context, ours: Any, theirs: Any) -> bool:
    """Equal, or stored alike, as a tuple and a list are, and two NaNs."""
    with suppress(ValueError):  # an array does not say whether it is equal
        if ours == surrogates.joined(theirs):
            return True
    with suppress(UnserializableError):
        return context.codec.dump("a value", ours) == context.codec.dump("a value", theirs)
    return False


async def remove_from_source(context: Context, other: BaseStore, copies: Sequence[Copy]) -> int:
    here = await read_back(context, (copy.place for copy in copies))
    gets = [GetOp(copy.source, copy.place.id, refresh_ttl=False) for copy in copies]
    deletions = []
    for copy, item in zip(copies, await apart(other.batch, gets), strict=True):
        if isinstance(item, Item) and isinstance(found := here.get(copy.place), Found):
            created, updated = Entry.of(item).times
            is_replaced = created == found.row.created and updated < found.row.updated
            if is_replaced or is_same_value(context, found.content.value, item.value):
                deletions.append(PutOp(copy.source, copy.place.id, None))
    await apart(other.batch, deletions)
    return len(deletions)
