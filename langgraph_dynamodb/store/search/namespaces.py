"""Lists namespaces by reading the ITEM rows in order, and jumping over the rest of each.

So a namespace exists exactly as long as it has a live item, and a large one costs one request.
"""

from __future__ import annotations

import heapq

from ...format.keys import Key, Span
from ...format.store.keys import Namespace, Place, Subtree
from ...operation.context import Context
from ...runtime import clock
from ...runtime.concurrency import each
from ..read import is_live, place_of
from ..requests import Listing

_FIRST_PAGE, _ROWS_PER_NAMESPACE = 32, 16


async def list_namespaces(context: Context, listing: Listing) -> list[Namespace]:
    found: set[Namespace] = set()
    await each(lambda span: _walk(context, listing, span, found), listing.subtree.spans("ITEM"))
    return sorted(found)[listing.offset : listing.end]


async def _walk(context: Context, listing: Listing, span: Span, found: set[Namespace]) -> None:
    """Adds a partition's namespaces to `found`, until no later one could be on the page."""
    limit, now = _FIRST_PAGE, clock.now()
    while True:
        page, rest = await context.table.page(span, "expires", limit=limit)
        settled: dict[Namespace, bool] = {}  # whether its children are settled too
        for item in page:
            namespace = place_of(item).namespace
            if not _matches(listing, namespace):
                settled[namespace] = False
            elif is_live(item.get("expires"), now):
                found.add(shown := namespace[: listing.max_depth])
                settled[shown] = len(shown) == listing.max_depth
        if rest is None:
            return
        reached = Place.of(Key(rest.partition, rest.low)).namespace[: listing.max_depth]
        if len(found) >= listing.end and reached >= heapq.nsmallest(listing.end, found)[-1]:
            return
        key_prefix = listing.subtree.key_prefix
        jumps = [Subtree(key_prefix, n).after("ITEM", children=c) for n, c in settled.items()]
        span = rest._replace(low=max([rest.low, *jumps]))
        if span.low >= span.high:
            return
        limit = _ROWS_PER_NAMESPACE * len(settled) or 4 * limit


def _matches(listing: Listing, namespace: Namespace) -> bool:
    for kind, path in listing.conditions:
        labels = namespace if kind == "prefix" else namespace[len(namespace) - len(path) :]
        if len(path) > len(namespace) or any(
            wanted not in ("*", label) for wanted, label in zip(path, labels, strict=False)
        ):
            return False
    return True
