"""Carries out a batch. As in LangGraph's stores, its reads see none of its own writes, and the
last write of an item is the one that counts."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from langgraph.store.base import Item, SearchItem

from ..errors import CorruptDataError
from ..format.store.rows import ItemRow
from ..operation.context import Context
from ..runtime.concurrency import both, each
from .changes import Change, change_of
from .embedding import Embedded
from .options import Index
from .read import Found, load, rows_at
from .refresh import refresh
from .requests import Get, Listing, Request, Search, Write
from .search.namespaces import list_namespaces
from .search.ordered import by_key, by_time
from .search.similarity import by_similarity
from .times import as_datetime
from .write import write, write_if_unchanged


async def store_batch(
    context: Context, index: Index | None, requests: Sequence[Request], embedded: Embedded
) -> list[Any]:
    writes = {one.place: one for one in requests if isinstance(one, Write)}.values()

    def seal() -> list[Change]:
        return [change_of(context, index, one, embedded) for one in writes]

    changes = await asyncio.to_thread(seal) if writes else []
    try:
        results = await _read(context, index, requests, embedded)
    except CorruptDataError as error:
        if error.damage is None:
            raise
        raise CorruptDataError(
            error.problem, remedy="Put the item again, or delete it and restore it from a backup."
        ) from None
    has_vectors_to_delete = index is not None and any(one.content is None for one in writes)
    if changes and changes[0].replaces != "anything":  # such a put is alone in its batch
        await write_if_unchanged(context, *changes)
    else:
        await write(context, changes, read_first=has_vectors_to_delete)
    return results


async def _read(
    context: Context, index: Index | None, requests: Sequence[Request], embedded: Embedded
) -> list[Any]:
    used: list[ItemRow] = []

    async def answer(request: Request) -> Any:
        if not isinstance(request, Search | Listing):
            return None
        if request.end == 0:
            return []
        if isinstance(request, Listing):
            return await list_namespaces(context, request)
        if index and request.query:
            page = await by_similarity(context, index, request, embedded.queries[request.query])
        else:
            page = await (by_key if request.order == "key" else by_time)(context, request)
        used.extend(found.row for found in page if request.refresh)
        return [SearchItem(**_fields(found), score=found.score) for found in page]

    gets = {n: request for n, request in enumerate(requests) if isinstance(request, Get)}
    got, results = await both(_get(context, [*gets.values()]), each(answer, requests))
    for (number, get), found in zip(gets.items(), got, strict=True):
        results[number] = found and Item(**_fields(found))
        used.extend([found.row] if found and get.refresh else [])
    await refresh(context, used)
    return results


async def _get(context: Context, gets: Sequence[Get]) -> list[Found | None]:
    rows = await rows_at(context, (get.place for get in gets))
    found = {one.row.place: one async for one in load(context, rows)}
    return [found.get(get.place) for get in gets]


def _fields(found: Found) -> dict[str, Any]:
    row = found.row
    return {
        "namespace": row.place.namespace,
        "key": row.place.id,
        "value": found.content.value,
        "created_at": as_datetime(row.created),
        "updated_at": as_datetime(row.updated),
    }
