"""Reads the index, and merges its shards into one stream that has the newest entry first."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence

from ..aws.table import IndexEntry
from ..format.keys import SHARDS, IndexKind, index_partition, index_position
from ..operation.context import Context
from ..runtime.concurrency import together


async def newest_first(
    context: Context,
    kinds: Sequence[IndexKind],
    *,
    since: int = 0,
    until: int | None = None,
    first_page: int = 50,
) -> AsyncIterator[IndexEntry]:
    """The entries from tick `since` to tick `until`, both included."""
    prefix = context.settings.key_prefix
    shards = [
        in_partition(context, index_partition(kind, prefix, shard), since, until, first_page)
        for kind in kinds
        for shard in range(SHARDS)
    ]
    async for entry in merged(shards):
        yield entry


async def merged(shards: Sequence[AsyncIterator[IndexEntry]]) -> AsyncIterator[IndexEntry]:
    """One stream from several, each of which has its newest entry first."""
    firsts = await together(anext(shard, None) for shard in shards)
    heads = {shard: entry for entry, shard in zip(firsts, shards, strict=True) if entry}
    while heads:
        shard = max(heads, key=heads.__getitem__)
        yield heads.pop(shard)
        if entry := await anext(shard, None):
            heads[shard] = entry


def in_partition(
    context: Context, partition: str, since: int, until: int | None, first_page: int
) -> AsyncIterator[IndexEntry]:
    highest = ("" if until is None else index_position(until)) + "~"
    return context.table.index_entries(partition, index_position(since), highest, first_page)


async def newest_checkpoints(context: Context, first_page: int) -> AsyncIterator[IndexEntry]:
    async for entry in newest_first(context, ["RECENT"], first_page=first_page):
        if entry.key.sort.startswith("META#"):  # LABELS rows have such entries too
            yield entry
