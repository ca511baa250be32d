"""Reads, writes and removes the cache's entries.

Invariant: a hit is a value that was set under that key and has not expired. All else is a miss,
and so is a row whose large value has gone. That is why no write needs a transaction or a fence.

A small value replaces a small one in a single put. With a large one on either side:

1. Read the row, and upload the new value under a name of its own.
2. Put the row, unless another writer has come between. If one has, its value stands.
3. Remove the value that the old row named, and the new one unless the put is known to have landed.

`clear` removes rows first, and then every upload, whether a row named it or not. So it also finds
what a killed process left. An upload has its entry's TTL too, in case nobody clears the cache.
An entry that is set during a `clear` can lose its row or its upload, and is then a miss.
"""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langgraph.cache.base import FullKey

from ..aws.expressions import equal, lacks
from ..aws.failures import ConditionError
from ..content import blobs
from ..errors import CorruptDataError, UnsupportedFormatError, damaged
from ..format import expiry
from ..format.codec import Codec
from ..format.keys import Key, Span, has_blob_in_bucket
from ..format.rows import Remote
from ..format.rows.attributes import Reader
from ..format.store.cache_keys import EntryPlace, Scope
from ..format.store.rows import ItemRow
from ..operation.context import Context
from ..runtime import clock
from ..runtime.concurrency import batches, each, each_to_its_end
from ..runtime.ids import new_id

logger = logging.getLogger("langgraph_dynamodb")

# The longest TTL of an entry whose value is in the bucket. Only a lifecycle rule removes an expired
# object, and `setup` cannot know the graphs' TTLs. So all such objects share the rule for this one.
LONGEST_IN_BUCKET = 30 * expiry.DAY
_WHAT = "a cache entry"


def _seal(codec: Codec, value: Any) -> bytes:
    return codec.seal(_WHAT, [*codec.dump(_WHAT, value)])


def _unseal(codec: Codec, sealed: bytes) -> Any:
    match codec.unseal(sealed):
        case [str(kind), bytes(data)]:
            return codec.load((kind, data))
    raise damaged(f"{_WHAT} is malformed")


async def cache_get(context: Context, places: Mapping[FullKey, EntryPlace]) -> dict[FullKey, Any]:
    rows = await context.table.get_many(place.item_key for place in places.values())
    hits: dict[FullKey, Any] = {}

    async def load(key: FullKey) -> None:
        try:
            row = rows.get(ItemRow, places[key].item_key)
            if row is None or (row.expires is not None and row.expires <= clock.now() * 1000):
                return
            if isinstance(row.blob, Remote) and row.blob.folder and context.bucket is None:
                raise CorruptDataError("Its value is in S3, and no bucket was named.")
            sealed = await blobs.read(context, places[key], row.blob)
            hits[key] = await asyncio.to_thread(_unseal, context.codec, sealed)
        except (CorruptDataError, UnsupportedFormatError) as error:
            logger.warning("A cache entry cannot be read, and counts as a miss. %s", error.problem)

    await each(load, places)
    return {key: hits[key] for key in places if key in hits}


async def cache_set(
    context: Context, entries: Mapping[EntryPlace, tuple[Any, float | None]]
) -> None:
    sealed = await asyncio.to_thread(
        lambda: {place: _seal(context.codec, value) for place, (value, _) in entries.items()}
    )
    for one in sealed.values():
        blobs.check_fits(context, "A cache entry", len(one))
    await each_to_its_end(lambda at: _store(context, at, sealed[at], entries[at][1]), entries)


async def _store(context: Context, place: EntryPlace, sealed: bytes, seconds: float | None) -> None:
    now, is_large = clock.now(), len(sealed) > blobs.inline_limit(context)
    row = ItemRow(place, new_id(), sealed, created=int(now * 1e6), updated=int(now * 1e6))
    if seconds is not None:
        end = now + (min(seconds, LONGEST_IN_BUCKET) if is_large and context.bucket else seconds)
        row = replace(row, expires=int(end * 1000), ttl=math.ceil(end))
    if not is_large:
        with suppress(ConditionError):
            return await context.table.put(row, lacks("remote"))

    # The old row is not decoded, so that a damaged one is replaced too.
    old = (await context.table.get_many([row.key])).found.get(row.key, {})
    old_blob = None
    with suppress(ValueError, TypeError, RecursionError):
        old_blob = Reader(old).remote("remote")
    # The row's own id lets a retry pass, if the first attempt landed and its reply was lost.
    unchanged = lacks("put") | equal("put", str(old.get("put"))) | equal("put", row.put)
    async with blobs.Uploads(context, place, 0, row.ttl) as uploads:
        row = replace(row, blob=await uploads.place(sealed))
        try:
            with suppress(ConditionError):
                await context.table.put(row, unchanged)
                uploads.may_be_named = True
        finally:
            if old_blob:
                await blobs.tidy(context, place, [old_blob])


async def cache_clear(context: Context, scopes: Sequence[Scope]) -> None:
    async def delete_rows(span: Span) -> None:
        async for page in batches(context.table.items(span, "remote"), 1000):
            if any(map(has_blob_in_bucket, page)):
                blobs.need_bucket(context)
            await context.table.delete_many(Key(item["PK"], item["SK"]) for item in page)

    async def delete_objects(scope: Scope) -> None:
        if bucket := context.bucket:
            async for page in batches(bucket.listing(f"{scope.folder}/"), 1000):
                await bucket.delete([entry["Key"] for entry in page])

    for kind in ("ITEM", "PART"):
        await each(delete_rows, [span for scope in scopes for span in scope.spans(kind)])
    await each(delete_objects, scopes)
