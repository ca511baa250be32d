"""A search with a query. An item's score is the best cosine similarity among its vectors.

Candidates come from scoring every embedding under the prefix, or from DynamoDB's vector index.
Either way they are only a guess at the order: each is then held against its ITEM row, best first,
and one whose vectors are of another put is scored again. So no item is returned with the score of
an earlier value, and none is lost to a put that came in between.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...errors import InvalidInputError
from ...format.codec import Codec
from ...format.store import values
from ...format.store.keys import Place
from ...format.store.rows import ItemRow, VectorRow
from ...operation.cache import KnownVectors
from ...operation.context import Context
from ...runtime.concurrency import each
from ..changes import Vectors
from ..options import Index
from ..read import Found, intact_rows, load_intact, logging_damage, whole
from ..requests import Search
from . import embeddings, vector_index

_ROWS_AT_ONCE = 64  # to score a row takes five times its size in memory


class _Candidate(NamedTuple):
    score: float
    puts: tuple[str, ...] = ()  # of each VECTOR row that the score rests on
    row: ItemRow | None = None  # if this search has read it already


@dataclass(frozen=True)
class _Scorer:
    codec: Codec
    query: bytes

    @property
    def dims(self) -> int:
        return len(self.query) // 4

    def best_of(self, rows: Sequence[VectorRow]) -> float:
        if other := next((row for row in rows if row.dims != self.dims), None):
            raise InvalidInputError(
                f"is {self.dims:,}, but {other.place} was embedded in {other.dims:,}.",
                option="index['dims']",
                remedy="After a change of model, run reindex().",
            )
        return max(self.scores([Vectors.of(row).floats(self.codec) for row in rows]))

    def scores(self, pieces: Sequence[bytes]) -> list[float]:
        """The best similarity in each piece. A vector of zeros has 0 with every other."""
        starts = range(0, len(pieces), _ROWS_AT_ONCE)
        return [one for n in starts for one in self._scores(pieces[n : n + _ROWS_AT_ONCE])]

    def _scores(self, pieces: Sequence[bytes]) -> list[float]:
        import numpy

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
    candidates: dict[Place, _Candidate] = {}

    def score(rows: Sequence[KnownVectors]) -> list[tuple[KnownVectors, float]]:
        fitting = [row for row in rows if row.floats]
        # Another model's vector is an error only if its item is live, so that is read first.
        others = [(row._replace(put=""), math.inf) for row in rows if not row.floats]
        return [*zip(fitting, scorer.scores([row.floats for row in fitting]), strict=True), *others]

    async def visit(rows: Sequence[KnownVectors]) -> None:
        for row, found in await asyncio.to_thread(score, rows):
            seen = candidates.get(row.place, _Candidate(-math.inf))
            candidates[row.place] = _Candidate(max(seen.score, found), (*seen.puts, row.put))

    items = await embeddings.visit_all(context, search, scorer.dims, visit)
    return {place: one._replace(row=items.get(place)) for place, one in candidates.items()}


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
        with logging_damage(found.row.place):
            return await scored_again(found)
        return None

    async def scored_again(found: Found) -> Found | None:
        if (stored := await whole(context, found.row, vectors=True)) is None:
            return None
        if stored.row.put != found.row.put:
            content = await asyncio.to_thread(values.unseal, context.codec, stored.sealed)
            found = Found(stored.row, content)
        return replace(found, score=scorer.best_of(stored.vectors)) if matches(found) else None

    ranked = sorted(candidates, key=lambda place: (-candidates[place].score, place))
    best: list[Found] = []
    start, count = 0, search.end
    while start < len(ranked) and (
        len(best) < search.end or candidates[ranked[start]].score > (best[-1].score or 0) + 1e-6
    ):
        some = {place: candidates[place].row for place in ranked[start : start + count]}
        read = await context.table.get_many(p.item_key for p, row in some.items() if row is None)
        rows = [*filter(None, some.values()), *intact_rows(read.found.values())]
        passed = [found async for found in load_intact(context, rows) if matches(found)]
        best += filter(None, await each(scored, passed))
        best = sorted(best, key=lambda one: (-(one.score or 0), one.row.place))[: search.end]
        start, count = start + count, max(search.end, min(4 * count, 400))
    return best
