"""Finds leaks, the rows and objects that no read can reach, and decides when they may be removed.

A call that is still running looks like a leak, because it stores its blobs and pending writes
before the row that refers to them. Only age tells the two apart, so a leak must be a day old.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ..aws.bucket import StoredObject
from ..aws.expressions import equal, written_by
from ..content import blobs
from ..format import expiry
from ..format.keys import TICKS_PER_SECOND, Thread, ticks_in_id
from ..format.rows import (
    BlobRow,
    Control,
    Meta,
    Part,
    Remote,
    Row,
    SweptRow,
    Write,
)
from ..format.rows.kinds import kind_of
from ..lifecycle import prefixes
from ..operation.context import Context
from ..runtime import clock
from ..runtime.concurrency import each
from ..thread import generations

SAFE_AGE_SECONDS = expiry.DAY

Kind = Literal["object", "part", "ended", "write", "expired"]


@dataclass(frozen=True)
class Leak:
    kind: Kind
    what: StoredObject | SweptRow
    since: float | None  # when it was stored, in seconds; None if that is unknown
    safe_age: float = SAFE_AGE_SECONDS

    @property
    def name(self) -> str:
        return self.what.key if isinstance(self.what, StoredObject) else self.what.key.sort

    @property
    def size(self) -> int:
        match self.what:
            case StoredObject(size=size):
                return size
            case Part(data=data):
                return len(data)
            case row if isinstance(row, BlobRow):
                return row.blob.size if isinstance(row.blob, Remote) else len(row.blob)
        return 0

    def is_removable(self, now: float) -> bool:
        return self.since is not None and now - self.since >= self.safe_age


def find(
    context: Context, control: Control, rows: Sequence[Row], objects: Sequence[StoredObject]
) -> list[Leak]:
    """`rows` must be all of the thread's, undamaged, and read after `objects` were listed.

    A blob that a leaked row refers to is not listed, because it is removed with that row.
    """
    named = {blob for row in rows for blob in _blobs_of(row)}
    keys = (
        {context.bucket.key(control.thread, b) for b in named if b.folder}
        if context.bucket
        else set()
    )
    parts = {(blob.generation, blob.name) for blob in named if blob.folder is None}
    checkpoints = {
        r.address for r in rows if isinstance(r, Meta) and r.generation >= control.generation
    }
    ended = _seconds(control.indexed_at)

    found = [Leak("object", one, one.created) for one in objects if one.key not in keys]
    for row in rows:
        match kind_of(row).leak, row:
            case "if_unnamed", Part() as part if (part.generation, part.name) not in parts:
                found.append(Leak("part", part, _seconds(part.created)))
            # A write is reachable if its checkpoint is, whatever its own generation. A write of a
            # later generation is no leak: a copy that began during the listing is staging it.
            case "if_no_checkpoint", Write() as write if (
                write.address not in checkpoints and write.generation <= control.generation
            ):
                kind: Kind = "write" if write.generation == control.generation else "ended"
                found.append(Leak(kind, write, _written(write)))
            case "if_ended", _ if isinstance(row, SweptRow) and row.generation < control.generation:
                found.append(Leak("ended", row, ended))
    return found


async def of_no_thread(context: Context) -> list[Leak]:
    """The objects of threads that have no row left under any key prefix, as after an expiry.

    A table that was restored from this one may still name them. So they may go only once the
    lifecycle rule for the TTL would have taken them.
    """
    bucket, seconds = blobs.need_bucket(context), context.settings.ttl_seconds
    age = math.inf if seconds is None else expiry.lifetime_days(seconds) * expiry.DAY

    def digest_of(found: StoredObject) -> str:
        return found.key.split("/")[-3]

    listed = clock.now()
    rowless = {digest_of(found) async for found in bucket.objects()}
    async for partition in prefixes.partitions(context, "thread"):
        rowless.discard(Thread.of_partition(partition).digest)
    return [
        Leak("expired", found, found.created, age)
        async for found in bucket.objects()
        if digest_of(found) in rowless and found.created <= listed
    ]


async def remove_of_no_thread(context: Context) -> int:
    keys = [leak.name for leak in await of_no_thread(context) if leak.is_removable(clock.now())]
    await blobs.need_bucket(context).delete(keys)
    return len(keys)


async def remove(context: Context, thread: Thread, leaks: Sequence[Leak]) -> int:
    """Removes a row, if it is unchanged, before its blob, so that no row is left without one."""
    control = await generations.read(context, thread)

    async def remove_row(row: SweptRow) -> bool:
        unchanged = equal("gen", row.generation)
        if isinstance(row, Write):
            meta = await context.table.get(Meta, row.address.meta_key)
            if meta and meta.generation >= control.generation:  # its checkpoint has arrived since
                return False
            unchanged &= written_by(row.put)
        if not await context.table.delete(row.key, unchanged):
            return False
        if isinstance(row, BlobRow):
            await blobs.remove(context, thread, [row.blob])
        return True

    things = [leak.what for leak in leaks]
    removed = await each(remove_row, [one for one in things if not isinstance(one, StoredObject)])
    if keys := [one.key for one in things if isinstance(one, StoredObject)]:
        await blobs.need_bucket(context).delete(keys)
    return sum(removed) + len(keys)


def _blobs_of(row: Row) -> Iterator[Remote]:
    if isinstance(row, BlobRow) and isinstance(row.blob, Remote):
        yield row.blob
    if isinstance(row, Meta) and row.remote_keyframe:
        yield row.remote_keyframe


def _written(row: Write) -> float | None:
    """The latest time at which the write can have been stored.

    A write has an index entry, unless it came within `PROMPT_SECONDS` of its checkpoint's id.
    """
    if row.indexed_at is not None:
        return _seconds(row.indexed_at)
    made = _seconds(ticks_in_id(row.address.id))
    return None if made is None else made + expiry.PROMPT_SECONDS


def _seconds(when: int | None) -> float | None:
    return None if when is None else when / TICKS_PER_SECOND
