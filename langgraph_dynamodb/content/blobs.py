"""Stores and fetches blobs. Each lies in its row, in the bucket, or in PART rows.

A blob outside its row is written first, under a name of its own, and counts only once a row names
it. So a failed call can remove what it wrote without asking who else might need it.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from ..aws import provisioning
from ..aws.bucket import Bucket
from ..errors import (
    CorruptDataError,
    DynamoDBSaverError,
    InvalidInputError,
    PayloadTooLargeError,
    Remedy,
    brief,
    damaged,
)
from ..format import expiry
from ..format.items import Item
from ..format.keys import Key, Thread, has_blob_in_bucket, ticks
from ..format.rows import (
    INLINE_LIMIT,
    Blob,
    Meta,
    Part,
    Payload,
    Remote,
    Write,
    blob_digest,
    part_key,
)
from ..format.rows.attributes import Reader
from ..format.store.cache_keys import EntryPlace
from ..format.store.keys import Place
from ..format.store.rows import ItemPart
from ..operation.context import Context
from ..runtime import clock
from ..runtime.concurrency import both, each
from ..runtime.ids import new_id

logger = logging.getLogger("langgraph_dynamodb")

Owner = Thread | Place  # a blob belongs to a thread, an item of the store or a cache entry

# A partition takes about 1 MB a second, so more than this would stall its thread.
TABLE_LIMIT = 4 * 1024 * 1024
_BATCHED_BYTES = 40 * 1024  # a batch stops short at a partition's 1 MB
_RULES_SECONDS = 300  # how long the bucket's lifecycle rules are remembered


def check_fits(context: Context, what: str, size: int) -> None:
    if context.bucket is None and size > TABLE_LIMIT:
        raise PayloadTooLargeError(
            f"{what} adds {size:,} compressed bytes, and without a bucket the limit is "
            f"{TABLE_LIMIT:,}.",
            remedy=Remedy.ADD_BUCKET,
        )


def inline_limit(context: Context) -> int:
    """The largest blob that stays in its own row."""
    s3 = context.settings.s3
    return min(s3.threshold_bytes, INLINE_LIMIT) if s3 else INLINE_LIMIT


def folder_for(context: Context, size: int) -> str | None:
    """Where a shared value of this stored size lies. None is in PART rows."""
    return context.bucket.own_folder if context.bucket and size > inline_limit(context) else None


def need_bucket(context: Context) -> Bucket:
    if context.bucket is None:
        raise InvalidInputError(
            "Part of this thread or item is stored in S3, and no bucket was named.",
            remedy=Remedy.USE_SAME_BUCKET,
        )
    return context.bucket


async def read(context: Context, thread: Owner, blob: Blob) -> bytes:
    if not isinstance(blob, Remote):
        return blob
    if blob.folder is None:
        span = thread.span("PART", str(blob.generation), blob.name)
        kind = Part if isinstance(thread, Thread) else ItemPart
        parts: Sequence[Any] = await context.table.all(kind, span)
        sealed = b"".join(part.data for part in parts)
    else:
        bucket = need_bucket(context)
        sealed = await bucket.get(bucket.key(thread, blob))
    return await _checked(thread, blob, sealed)


async def read_intact(
    context: Context, wanted: Collection[tuple[Thread, Remote]]
) -> dict[Remote, bytes]:
    """Those of the blobs that are whole. The small ones in the table come in one request."""
    found: dict[Remote, bytes] = {}
    small = {one: _part_keys(*one)[0] for one in wanted if _is_small(one[1])}

    async def alone(where: tuple[Thread, Remote]) -> None:
        with suppress(CorruptDataError):
            found[where[1]] = await read(context, *where)

    rows, _ = await both(
        context.table.get_many(small.values()),
        each(alone, [one for one in wanted if one not in small]),
    )
    for (thread, blob), key in small.items():
        with suppress(CorruptDataError):
            part = rows.get(Part, key)
            found[blob] = await _checked(thread, blob, part.data if part else b"")
    return found


def _is_small(blob: Remote) -> bool:
    return blob.folder is None and 0 < blob.size <= _BATCHED_BYTES


async def _checked(thread: Owner, blob: Remote, sealed: bytes) -> bytes:
    if await asyncio.to_thread(blob_digest, sealed) != blob.digest:
        owner = f"thread {brief(thread.id)}" if isinstance(thread, Thread) else thread
        raise damaged(f"a large value of {owner} is incomplete or altered")
    return sealed


async def read_all(context: Context, rows: Sequence[Meta | Payload | Write]) -> list[bytes]:
    remote = [row for row in rows if isinstance(row.blob, Remote)]
    fetched = iter(await each(lambda row: read(context, row.thread, row.blob), remote))
    return [next(fetched) if isinstance(row.blob, Remote) else row.blob for row in rows]


async def remove(context: Context, thread: Owner, blobs: Iterable[Blob]) -> None:
    remote = [blob for blob in blobs if isinstance(blob, Remote)]
    parts = (key for blob in remote if blob.folder is None for key in _part_keys(thread, blob))
    await context.table.delete_many(parts)
    if objects := [blob for blob in remote if blob.folder is not None]:
        bucket = need_bucket(context)
        await bucket.delete([bucket.key(thread, blob) for blob in await owned(bucket, objects)])


async def owned(bucket: Bucket, blobs: Sequence[Remote]) -> list[Remote]:
    """The objects that are this table's own, among those that its rows name."""
    folders = {blob.folder for blob in blobs}
    ours = [folder for folder in folders if folder and await bucket.owns(folder)]
    return [blob for blob in blobs if blob.folder in ours]


async def unlisted(context: Context, items: Iterable[Item]) -> list[Remote]:
    """This table's objects that these rows name, and that a listing of its folder would miss.

    The rows may be damaged. It raises if one has an object, and no bucket was named.
    """
    named: list[Remote | None] = []
    for item in filter(has_blob_in_bucket, items):
        need_bucket(context)
        with suppress(ValueError, TypeError, RecursionError):
            named.append(Reader(item).remote("remote"))
    if (bucket := context.bucket) is None:
        return []
    return await owned(bucket, [b for b in named if b and b.folder != bucket.own_folder])


async def tidy(context: Context, thread: Owner, blobs: Iterable[Blob]) -> None:
    """Removes blobs that nothing names. Failing to costs space, not the caller's result."""
    table = context.table.hurried()
    bucket = context.bucket and replace(context.bucket, client=table.client)
    try:
        await remove(replace(context, table=table, bucket=bucket), thread, blobs)
    except DynamoDBSaverError as error:
        finder = "`langgraph-dynamodb verify`" if isinstance(thread, Thread) else "sweep_ttl()"
        finder = "the cache's clear()" if isinstance(thread, EntryPlace) else finder
        logger.warning("Left an unused upload for %s to find: %s", finder, error)


def _part_keys(thread: Owner, blob: Remote) -> list[Key]:
    count = len(range(0, min(blob.size, 10_000 * INLINE_LIMIT), INLINE_LIMIT))
    return [part_key(thread, blob.generation, blob.name, number) for number in range(count)]


async def _rounded_up(context: Context, bucket: Bucket, days: int) -> int:
    """For a TTL other than the saver's: the shortest lifetime that has a rule and is enough.

    If there is none, the object is kept until a rule for `days` is added.
    """
    cache = context.cache
    if cache.lifetimes is None or time.monotonic() - cache.lifetimes[0] > _RULES_SECONDS:
        cache.lifetimes = time.monotonic(), await provisioning.lifetimes(bucket)
    return min((found for found in cache.lifetimes[1] if found >= days), default=days)


class Uploads:
    """One attempt's blobs. They are removed on the way out, unless a row may name them."""

    def __init__(self, context: Context, thread: Owner, generation: int, ttl: int | None) -> None:
        self._context, self._thread, self._generation, self._ttl = context, thread, generation, ttl
        self._placed: list[Remote] = []
        self.may_be_named = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._placed and not self.may_be_named:
            await tidy(self._context, self._thread, self._placed)

    async def place(self, sealed: bytes) -> Blob:
        if len(sealed) <= inline_limit(self._context):
            return sealed
        digest = await asyncio.to_thread(blob_digest, sealed)
        folder = self._context.bucket.own_folder if self._context.bucket else None
        blob = Remote(folder, self._generation, new_id(), len(sealed), digest)
        await self.upload(blob, sealed, self._ttl)
        return blob

    async def upload(self, blob: Remote, sealed: bytes, ttl: int | None) -> None:
        context, thread, now = self._context, self._thread, clock.now()
        self._placed.append(blob)

        async def put_part(number: int) -> None:
            data = sealed[number * INLINE_LIMIT : (number + 1) * INLINE_LIMIT]
            fields = blob.generation, blob.name, number, data, ticks(now), ttl
            part = (
                Part(thread, *fields) if isinstance(thread, Thread) else ItemPart(thread, *fields)
            )
            await context.table.put(part, settle=True)

        if context.bucket and blob.folder:
            days = expiry.object_days(context.settings.ttl_seconds, ttl, now)
            usual = context.table.client.settings.ttl_seconds  # `setup` made a rule for this one
            if days and not (usual and days == expiry.lifetime_days(usual)):
                days = await _rounded_up(context, context.bucket, days)
            await context.bucket.put(context.bucket.key(thread, blob), sealed, days)
        else:
            await each(put_part, range(len(_part_keys(thread, blob))))
