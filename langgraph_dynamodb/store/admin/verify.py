"""Reads every item for `verify`, and finds the large values that no item names."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple

from ...aws.table import decode_as
from ...errors import CorruptDataError, UndecodableError
from ...format.store import values
from ...format.store.keys import Place, Subtree
from ...format.store.rows import ItemRow
from ...operation.context import Context
from ...runtime import clock
from ...runtime.concurrency import batches
from .. import cleanup
from ..read import Stored, by_size, in_key_order, is_live, place_of, with_vectors


class CheckedItem(NamedTuple):
    place: Place
    damage: str | None = None
    is_undecodable: bool = False  # intact by its checksums, but encrypted with a key we lack


def _everything(context: Context) -> Subtree:
    return Subtree(context.settings.key_prefix, ())


async def store_verify(context: Context) -> AsyncIterator[CheckedItem]:
    def checked(place: Place, found: Stored | CorruptDataError) -> CheckedItem:
        try:
            if isinstance(found, CorruptDataError):
                raise found
            values.unseal(context.codec, found.sealed)
        except UndecodableError:
            return CheckedItem(place, is_undecodable=True)
        except CorruptDataError as error:
            return CheckedItem(place, error.damage or error.problem)
        return CheckedItem(place)

    async for items in batches(in_key_order(context, _everything(context), 100), 100):
        rows = []
        for item in (item for item in items if is_live(item.get("expires"), clock.now())):
            try:
                rows.append(decode_as(ItemRow, item))
            except CorruptDataError as error:
                yield checked(place_of(item), error)
        for group in by_size(rows):
            for row, found in zip(group, await with_vectors(context, group), strict=True):
                if found:
                    yield await asyncio.to_thread(checked, row.place, found)


async def count_store_leaks(context: Context) -> int:
    return len(await cleanup.unnamed_uploads(context, _everything(context)))


async def remove_store_leaks(context: Context) -> int:
    return await cleanup.delete_unnamed_uploads(context, _everything(context))
