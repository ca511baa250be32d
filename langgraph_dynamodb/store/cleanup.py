"""Erases a namespace, and removes what has expired or was left by a call that was killed.

An upload that no row names may belong to a put in flight. Such uploads are removed in this order:

1. List the uploads, and set aside those that a row names.
2. If any are left, replace the FENCE rows. A put that uploaded one of them read the old fence, so
   it has committed by now, or it never will and uploads again.
3. Read the rows again, and remove the uploads that are still not named.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Literal

from ..aws.expressions import compare, equal, lacks
from ..aws.failures import ConditionError
from ..aws.table import Check, Delete, Put
from ..content import blobs
from ..format.items import Item
from ..format.keys import Key, Span, has_blob_in_bucket
from ..format.store.keys import Subtree
from ..format.store.rows import Fence
from ..operation.context import Context
from ..runtime import clock
from ..runtime.concurrency import each
from ..runtime.ids import new_id
from .changes import Change
from .marks import mark_erased
from .read import is_live, pages, place_of
from .write import write

# A query can miss a row of a transaction that has just passed the fence, for a few milliseconds.
SETTLE_SECONDS = 1.0


async def delete_namespace(context: Context, subtree: Subtree) -> int:
    await mark_erased(context, subtree, await _newest_put(context, subtree))
    await asyncio.sleep(SETTLE_SECONDS)
    deleted = await _delete_items(context, subtree, "anything")
    await each(lambda span: _delete_stray_vectors(context, span), subtree.spans("VECTOR"))
    await delete_unnamed_uploads(context, subtree)
    context.cache.embeddings.drop_where(subtree.overlaps)
    return deleted


async def sweep_ttl(context: Context) -> int:
    everything = Subtree(context.settings.key_prefix, ())
    deleted = await _delete_items(context, everything, "expired")
    await delete_unnamed_uploads(context, everything)
    return deleted


async def _newest_put(context: Context, subtree: Subtree) -> int:
    newest, names = 0, ("updated", "revived")
    for span in subtree.spans("ITEM"):
        async for item in context.table.items(span, *names):
            newest = max([newest, *(item[n] for n in names if isinstance(item.get(n), int))])
    return newest


def _key(item: Item) -> Key:
    return Key(item["PK"], item["SK"])


async def _delete_items(
    context: Context, subtree: Subtree, which: Literal["anything", "expired"]
) -> int:
    """Decodes no row, so that damaged ones go too. Expired ones count only in a sweep."""

    async def delete(span: Span) -> int:
        count = 0
        async for page in pages(context, span, "expires", "remote", "vectors"):
            now = clock.now()
            expired = [item for item in page if not is_live(item.get("expires"), now)]
            doomed = expired if which == "expired" else page
            if any(map(has_blob_in_bucket, doomed)):
                blobs.need_bucket(context)
            changes = [Change(place_of(item), None, replaces=which) for item in doomed]
            has_more = any("remote" in item or "vectors" in item for item in doomed)
            applied = await write(context, changes, read_first=has_more)
            count += applied if which == "expired" else len(page) - len(expired)
        return count

    return sum(await each(delete, subtree.spans("ITEM")))


async def _delete_stray_vectors(context: Context, span: Span) -> None:
    """DynamoDB removes an expired item's rows one by one, so its vectors can outlast it."""

    async def delete(item: Item) -> None:
        put = str(item.get("put"))
        is_unnamed = Check(place_of(item).item_key, lacks("put") | compare("put", "<>", put))
        with suppress(ConditionError):  # it is of a put that came since
            await context.table.transact(
                [Delete(_key(item), lacks("put") | equal("put", put)), is_unnamed]
            )

    async for page in pages(context, span, "put"):
        await each(delete, page)


async def _rows(context: Context, subtree: Subtree, kind: str, name: str) -> AsyncIterator[Item]:
    for span in subtree.spans(kind):
        async for item in context.table.items(span, name):
            yield item


async def unnamed_uploads(context: Context, subtree: Subtree) -> dict[str, list[Key] | str]:
    """By name, the keys of each one's PART rows, or of its object."""
    parts = defaultdict[str, list[Key]](list)
    async for item in _rows(context, subtree, "PART", "created"):
        parts[item["SK"].split("#")[-2]].append(_key(item))
    uploads: dict[str, list[Key] | str] = {**parts}
    if context.bucket:
        async for entry in context.bucket.listing(f"{subtree.folder}/"):
            uploads[entry["Key"].rpartition("/")[2]] = entry["Key"]
    await _drop_named(context, subtree, uploads)
    return uploads


async def _drop_named(
    context: Context, subtree: Subtree, uploads: dict[str, list[Key] | str]
) -> None:
    """Decodes no row, so that a damaged one keeps its upload."""
    if uploads:
        async for item in _rows(context, subtree, "ITEM", "remote"):
            for name in str(item.get("remote", "")).split('"'):
                uploads.pop(name, None)


async def delete_unnamed_uploads(context: Context, subtree: Subtree) -> int:
    if not (uploads := await unnamed_uploads(context, subtree)):
        return 0
    await context.table.transact([Put(Fence(one, new_id())) for one in subtree.partitions])
    await asyncio.sleep(SETTLE_SECONDS)
    await _drop_named(context, subtree, uploads)
    await context.table.delete_many(
        key for keys in uploads.values() if isinstance(keys, list) for key in keys
    )
    if context.bucket:
        await context.bucket.delete([key for key in uploads.values() if isinstance(key, str)])
    return len(uploads)
