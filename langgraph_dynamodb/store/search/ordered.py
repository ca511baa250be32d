"""A search without a query: newest first, or in the order of the keys."""

from __future__ import annotations

from ...format.keys import Span
from ...format.store.keys import Place
from ...format.store.rows import ItemRow
from ...operation.context import Context
from ...runtime.concurrency import each
from ..read import Found, in_key_order, intact_rows, load_intact, pages
from ..requests import Search


async def by_key(context: Context, search: Search) -> list[Found]:
    """Reads no further than the page's last match."""
    matches: list[Found] = []
    rows: list[ItemRow] = []
    skip, wanted = search.offset, search.end - search.offset

    async def take() -> None:
        nonlocal skip
        async for found in load_intact(context, rows):
            if search.test is None or search.test(found.content.value):
                matches.extend([] if skip else [found])
                skip = max(0, skip - 1)
        rows.clear()

    async for item in in_key_order(context, search.subtree, search.end):
        for row in intact_rows([item]):
            if skip and search.test is None:  # a match, whatever its value
                skip -= 1
            else:
                rows.append(row)
        if len(rows) >= min(100, skip + wanted - len(matches)):
            await take()
            if len(matches) == wanted:
                return matches
    await take()
    return matches


async def by_time(context: Context, search: Search) -> list[Found]:
    """Reads every row under the prefix, and holds only the best so far."""
    if search.test is not None:
        return (await _newest_matches(context, search))[search.offset :]
    wanted = count = search.end - search.offset
    while True:
        rows = (await _newest_rows(context, search, search.offset + count))[search.offset :]
        page = [found async for found in load_intact(context, rows)]
        # If one is damaged or was deleted, a short page would say that there are no more.
        if len(page) >= wanted or len(rows) < count:
            return page[:wanted]
        count *= 2


def _rank(row: ItemRow) -> tuple[int, Place]:
    return -row.updated, row.place


async def _newest_rows(context: Context, search: Search, count: int) -> list[ItemRow]:
    best: list[ItemRow] = []

    async def read(span: Span) -> None:
        async for page in pages(context, span):
            best.extend(intact_rows(page))
            if len(best) > 2 * count:
                best[:] = sorted(best, key=_rank)[:count]

    await each(read, search.subtree.spans("ITEM"))
    return sorted(best, key=_rank)[:count]


async def _newest_matches(context: Context, search: Search) -> list[Found]:
    best: list[Found] = []
    worst: tuple[int, Place] | None = None  # once the page is full, what a row has to beat

    def trim() -> None:
        nonlocal worst
        best[:] = sorted(best, key=lambda found: _rank(found.row))[: search.end]
        worst = _rank(best[-1].row) if len(best) == search.end else None

    async def read(span: Span) -> None:
        async for page in pages(context, span):
            rows = [row for row in intact_rows(page) if worst is None or _rank(row) < worst]
            async for found in load_intact(context, sorted(rows, key=_rank)):
                if worst and _rank(found.row) > worst:
                    break
                if search.test is None or search.test(found.content.value):
                    best.append(found)
                    if len(best) in (search.end, 2 * search.end):
                        trim()

    await each(read, search.subtree.spans("ITEM"))
    trim()
    return best
