"""Finds the threads that a listing should look at, by descending position.

They come from the index, from an owner's MEMBER rows, or from a scan. They are only hints.

With the index, one owner's threads that are not idle are found without reading the others:

- A root HEAD row with work left has an entry in its owner's `unfinished` partition. While a run is
  under way or has stalled it has a RUNNING entry instead, which is marked with the owner. The
  entry is part of that row, so it follows every run, handover and deletion.
- Only a row that some run has leased has the first entry. Any other thread, such as one that
  release 0.2 wrote, may have work left and no entry.
- So MEMBER rows are indexed in two partitions. A thread is in the `tracked` one only while its HEAD
  row is sure to have an entry if it has work left. All of the others are candidates.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from typing import Literal, NamedTuple

from ..aws.expressions import starts
from ..aws.table import IndexEntry
from ..checkpoints import index
from ..format.keys import IndexKind, OwnerIndex, Thread
from ..format.rows import Member
from ..format.rows.owners import MEMBER_GRACE_SECONDS, member_key, members_of, thread_of_member
from ..operation.context import Context
from ..runtime import clock
from .cursors import Position

# Which of an owner's threads must be among the candidates. "running" has the stalled ones too.
Scope = Literal["all", "not idle", "running"]

_RUNNING_PAGE = 1000


class Candidate(NamedTuple):
    position: Position
    thread: Thread

    @classmethod
    def at(cls, thread: Thread, when: int) -> Candidate:
        return cls(Position.of(thread, when), thread)


async def of_everyone(
    context: Context, kinds: Sequence[IndexKind], after: Position | None
) -> AsyncIterator[Candidate]:
    if context.settings.index_name:
        async for entry in index.newest_first(context, kinds, until=after and after.ticks):
            yield _named_by(entry)
    else:
        for found in await _ordered(_scanned(context, kinds), after):
            yield found


async def of_owner(
    context: Context, owner: str, scope: Scope, after: Position | None, size: int
) -> AsyncIterator[Candidate]:
    """`owner` is a digest, and `size` is how many the caller expects to need."""
    if not context.settings.index_name:
        for found in await _ordered(_members(context, owner), after):
            yield found
        return
    keys, until = OwnerIndex(context.settings.key_prefix, owner), after and after.ticks
    partitions = {
        "all": [keys.untracked, keys.tracked],
        "not idle": [keys.untracked, keys.unfinished],
        "running": [],
    }[scope]
    # Two more than a page: the cursor's own entry, and one that shows where the page ends.
    streams = [index.in_partition(context, one, 0, until, size + 2) for one in partitions]
    if scope != "all":
        streams.append(_running(context, keys))
    async for entry in index.merged(streams):
        yield _named_by(entry)


async def _running(context: Context, keys: OwnerIndex) -> AsyncIterator[IndexEntry]:
    """Their MEMBER rows, since those give their places among the owner's other threads."""
    entries = index.in_partition(context, keys.running, 0, None, _RUNNING_PAGE)
    own = [_named_by(e).thread async for e in entries if e.position.endswith(keys.mark)]
    members = await context.table.get_many(member_key(thread, keys.owner) for thread in own)
    for entry in sorted(map(IndexEntry.of, members.found.values()), reverse=True):
        yield entry


async def _members(context: Context, owner: str) -> AsyncIterator[Candidate]:
    span = members_of(context.settings.key_prefix, owner)
    async for row in context.table.rows(Member, span, first_page=None):
        if row.ttl is None or clock.now() < row.ttl - MEMBER_GRACE_SECONDS:
            yield Candidate.at(row.thread, row.active)


async def _scanned(context: Context, kinds: Sequence[IndexKind]) -> AsyncIterator[Candidate]:
    first, *others = (starts("IPK", f"{kind}#") for kind in kinds)
    async for item in context.table.scan(first | others[0] if others else first, "ISK"):
        yield _named_by(IndexEntry.of(item))


async def _ordered(unordered: AsyncIterator[Candidate], after: Position | None) -> list[Candidate]:
    newest: dict[Thread, Candidate] = {}
    async for found in unordered:
        if after is None or found.position < after:
            newest[found.thread] = max(found, newest.get(found.thread, found))
    return sorted(newest.values(), reverse=True)


def _named_by(entry: IndexEntry) -> Candidate:
    if entry.key.sort.startswith("MEMBER#"):
        return Candidate.at(thread_of_member(entry.key), entry.ticks)
    return Candidate.at(Thread.of_partition(entry.key.partition), entry.ticks)
