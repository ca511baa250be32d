"""A search with a query. An item's score is the best cosine similarity among its vectors.

Candidates come from scoring every VECTOR row under the prefix, or from DynamoDB's vector index.
Either way they are only a guess at the order: each is then read from the table, best first, and
one whose vectors have changed since is scored again. So no item is returned with the score of an
earlier value, and none is lost to a put that came in between.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...aws.table import decode_as
from ...errors import InvalidInputError
from ...format.codec import Codec
from ...format.items import Item
from ...format.keys import Span
from ...format.store import values
from ...format.store.keys import Place
from ...format.store.rows import VectorRow
from ...operation.context import Context
from ...runtime import clock
from ...runtime.concurrency import each
from ..changes import Vectors
from ..options import Index
from ..read import Found, load, pages, rows_at, whole
from ..requests import Search
from . import vector_index

_READ = ("put", "dims", "data", "VPK", "ttl")  # all but the index's own copy of the vector


class _Candidate(NamedTuple):
    score: float
    puts: tuple[str, ...] = ()  # of each VECTOR row that the score rests on


@dataclass(frozen=True)
class _Scorer:
    codec: Codec
    query: bytes

    def fits(self, row: VectorRow) -> bool:
        return 4 * row.dims == len(self.query)

    def scores(self, rows: Sequence[VectorRow]) -> list[float]:
        """The best similarity in each row. A vector of zeros has 0 with every other."""
        import numpy

        if other := next((row for row in rows if not self.fits(row)), None):
            raise InvalidInputError(
                f"is {len(self.query) // 4:,}, but {other.place} was embedded in {other.dims:,}.",
                option="index['dims']",
                remedy="After a change of model, run reindex().",
            )
        if not (pieces := [Vectors.of(row).floats(self.codec) for row in rows]):
            return []
        query = numpy.frombuffer(self.query, "<f4").astype(float)
        matrix = numpy.frombuffer(b"".join(pieces), "<f4").reshape(-1, len(query)).astype(float)
        lengths = numpy.linalg.norm(matrix, axis=1) * numpy.linalg.norm(query)
        # A sum for each row gives equal vectors equal scores, which a matrix product need not.
        cosines = (matrix * query).sum(axis=1) / numpy.where(lengths == 0, 1, lengths)
        starts = numpy.cumsum([0, *(len(piece) // len(self.query) for piece in pieces[:-1])])
        return list(numpy.maximum.reduceat(cosines.clip(-1, 1), starts).tolist())


async def by_similarity(
    context: Context, index: Index, search: Search, query: bytes
) -> list[Found]:
    scorer = _Scorer(context.codec, query)
    if nearest := await vector_index.nearest(context, index, search, query):
        guesses = {place: _Candidate(score) for place, score in nearest.scores.items()}
        best = await _best(context, search, scorer, guesses)
        if nearest.is_enough([found.score or 0 for found in best], search.end):
            return best[search.offset :]
    best = await _best(context, search, scorer, await _score_all(context, search, scorer))
    return best[search.offset :]


async def _score_all(context: Context, search: Search, scorer: _Scorer) -> dict[Place, _Candidate]:
    """Holds one page of vectors for each partition, and a score for each item."""
    candidates: dict[Place, _Candidate] = {}
    now = clock.now()

    def score(page: list[Item]) -> list[tuple[VectorRow, float]]:
        rows = [decode_as(VectorRow, item) for item in page]
        rows = [row for row in rows if row.ttl is None or row.ttl > now]
        fitting = [row for row in rows if scorer.fits(row)]
        # Another model's vector is an error only if its item is live, so that is read first.
        others = [(replace(row, put=""), math.inf) for row in rows if not scorer.fits(row)]
        return [*zip(fitting, scorer.scores(fitting), strict=True), *others]

    async def read(span: Span) -> None:
        async for page in pages(context, span, *_READ):
            for row, found in await asyncio.to_thread(score, page):
                seen = candidates.get(row.place, _Candidate(-math.inf))
                candidates[row.place] = _Candidate(max(seen.score, found), (*seen.puts, row.put))

    await each(read, search.subtree.spans("VECTOR"))
    return candidates


async def _best(
    context: Context, search: Search, scorer: _Scorer, candidates: dict[Place, _Candidate]
) -> list[Found]:
    """The first `search.end` matches, in order."""

    def matches(found: Found) -> bool:
        return found.row.vectors > 0 and (search.test is None or search.test(found.content.value))

    async def scored(found: Found) -> Found | None:
        candidate = candidates[found.row.place]
        if candidate.puts == (found.row.put,) * found.row.vectors:
            return replace(found, score=candidate.score)
        if (stored := await whole(context, found.row, vectors=True)) is None:
            return None
        if stored.row.put != found.row.put:
            content = await asyncio.to_thread(values.unseal, context.codec, stored.sealed)
            found = Found(stored.row, content)
        return replace(found, score=max(scorer.scores(stored.vectors))) if matches(found) else None

    ranked = sorted(candidates, key=lambda place: (-candidates[place].score, place))
    best: list[Found] = []
    start, count = 0, search.end
    while start < len(ranked) and (
        len(best) < search.end or candidates[ranked[start]].score > (best[-1].score or 0) + 1e-6
    ):
        rows = await rows_at(context, ranked[start : start + count])
        passed = [found async for found in load(context, rows) if matches(found)]
        best += filter(None, await each(scored, passed))
        best = sorted(best, key=lambda one: (-(one.score or 0), one.row.place))[: search.end]
        start, count = start + count, max(search.end, min(4 * count, 400))
    return best
