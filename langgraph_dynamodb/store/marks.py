"""Keeps what was erased from coming back through a restore or a migration.

Invariant: once `delete_namespace` has returned, no item that was put under that namespace before it
arrives from an archive or another store, unless the caller revives it.

An erasure writes its ERASED row, changes the FENCE rows, and then deletes the items. A write of
items from elsewhere reads the FENCE rows, then the ERASED rows, and commits only if the fences are
unchanged. So it has seen the mark, or it has committed before the deleting began, or it is refused
and reads again. The erasure changes only a fence's `erasure`, which ordinary puts do not look at.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress

from ..aws.expressions import compare, equal, is_no_number, lacks
from ..aws.failures import ConditionError
from ..aws.table import Check, Rows, decode_as
from ..errors import CorruptDataError
from ..format.expiry import TOMBSTONE_SECONDS
from ..format.items import Item
from ..format.keys import Key
from ..format.store.keys import (
    Namespace,
    Place,
    Subtree,
    digest_of,
    erased_key,
    erased_span,
    fence_key,
)
from ..format.store.rows import Erased, Fence
from ..operation.context import Context
from ..runtime import clock
from ..runtime.concurrency import each
from ..runtime.ids import new_id
from .times import stamp


async def mark_erased(context: Context, subtree: Subtree, newest: int) -> None:
    """`newest` is the time of its newest item, which a clock that is ahead may have given."""

    async def change_fence(partition: str) -> None:
        exists = compare("format", ">", 0)
        if not await context.table.set(fence_key(partition), "erasure", new_id(), exists):
            await context.table.put(Fence(partition, new_id()))

    now = clock.now()
    until, ttl = max(newest, stamp(now)), int(now) + TOMBSTONE_SECONDS
    await _put(context, Erased(subtree.key_prefix, subtree.digests, until, ttl))
    await each(change_fence, subtree.partitions)


async def _put(context: Context, mark: Erased) -> None:
    is_earlier = is_no_number("updated") | compare("updated", "<=", mark.until)
    with suppress(ConditionError):  # the mark that is there covers more
        await context.table.put(mark, lacks("updated") | is_earlier)


async def marks_for(context: Context, subtree: Subtree) -> list[Erased]:
    """The intact marks that bear on a subtree, for an archive or another store to take over."""
    marks = []
    async for item in context.table.items(erased_span(subtree.key_prefix)):
        with suppress(CorruptDataError):
            marks.append(decode_as(Erased, item))
    return _within(marks, subtree)


async def adopt(context: Context, marks: Iterable[Erased], subtree: Subtree) -> None:
    """Stores the marks that an archive or another store has for this subtree."""
    await each(lambda mark: _put(context, mark), _within(marks, subtree))


def _within(marks: Iterable[Erased], subtree: Subtree) -> list[Erased]:
    """The mark of a namespace above the subtree is narrowed to it. Expired marks are dropped."""
    ours = subtree.digests
    return [
        Erased(subtree.key_prefix, max(mark.digests, ours, key=len), mark.until, mark.ttl)
        for mark in marks
        if mark.ttl > clock.now() and mark.digests[: len(ours)] == ours[: len(mark.digests)]
    ]


def mark_keys(place: Place) -> list[Key]:
    """Where a mark would lie for the item's namespace, and for each one above it."""
    digests = Subtree(place.key_prefix, place.namespace).digests
    return [erased_key(place.key_prefix, digests[: n + 1]) for n in range(len(digests))]


def erased_until(found: Rows, place: Place, put_at: int) -> int | None:
    """The time of the latest erasure that covers an item put at that time, if any does."""

    def until(item: Item) -> int:
        try:
            return decode_as(Erased, item).until
        except CorruptDataError:  # its time is unknown, so it covers every item
            return put_at

    times = [until(found.found[key]) for key in mark_keys(place) if key in found.found]
    return max((time for time in times if time >= put_at), default=None)


def is_any_reading_erased(marks: Sequence[Erased], pieces: Namespace, put_at: int) -> bool:
    """For labels that were split at each colon: whether a mark covers any way to join them."""

    covering = [mark.digests for mark in marks if mark.until >= put_at]
    erased, on_the_way = {one[-1] for one in covering}, {d for one in covering for d in one}

    def covers(labels: Namespace, rest: Namespace) -> bool:
        return digest_of(labels) in erased or any(
            covers(longer, rest[end:])
            for end in range(1, len(rest) + 1)
            if digest_of(longer := (*labels, ":".join(rest[:end]))) in on_the_way
        )

    return covers((), pieces)


def unchanged_fence(found: Rows, partition: str, *names: str) -> Check:
    """Holds while these attributes of the FENCE row are as they were found."""
    stored = found.found.get(key := fence_key(partition), {})
    condition, *others = (equal(n, stored[n]) if n in stored else lacks(n) for n in names)
    for other in others:
        condition &= other
    return Check(key, condition)
