"""What a store should answer, worked out in the plainest way, and a comparison with a real one."""

import operator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest
from langgraph.store.base import GetOp, Item, ListNamespacesOp, PutOp, SearchItem, SearchOp

from tests.support.items import similarity

_ALL = 10_000
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


@dataclass
class Entry:
    value: dict
    texts: list
    created: datetime
    updated: datetime


def texts_of(put):
    """For an index of the field "text"."""
    if put.index is False:
        return []
    return [put.value[field] for field in put.index or ["text"] if field in put.value]


class Model:
    """It ignores `limit` and `offset`, which `check` applies."""

    def __init__(self):
        self.entries, self.time = {}, datetime(2000, 1, 1, tzinfo=UTC)

    def batch(self, ops):
        results = [self._read(op) for op in ops]
        self.time += timedelta(seconds=1)
        for put in last_puts(ops).values():
            self.write(put)
        return results

    def write(self, put):
        old = self.entries.pop(place := (put.namespace, put.key), None)
        if put.value is not None:
            created = old.created if old else self.time
            self.entries[place] = Entry(put.value, texts_of(put), created, self.time)

    def _read(self, op):
        if isinstance(op, GetOp):
            place = op.namespace, op.key
            return Item(**self._fields(place)) if place in self.entries else None
        if isinstance(op, SearchOp):
            return [
                SearchItem(**self._fields(place), score=_score(op.query, entry))
                for place, entry in self.entries.items()
                if place[0][: len(op.namespace_prefix)] == op.namespace_prefix
                and _passes(entry.value, op.filter or {})
                and (entry.texts or not op.query)
            ]
        if isinstance(op, ListNamespacesOp):
            matching = (
                n for n, _ in self.entries if all(_fits(n, *c) for c in op.match_conditions)
            )
            return list({namespace[: op.max_depth] for namespace in matching})
        return None

    def _fields(self, place):
        entry = self.entries[place]
        times = {"created_at": entry.created, "updated_at": entry.updated}
        return {"namespace": place[0], "key": place[1], "value": entry.value, **times}


def last_puts(ops):
    return {(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}


def _score(query, entry):
    return max(similarity(query, text) for text in entry.texts) if query else None


def _passes(value, wanted):
    if not isinstance(wanted, dict):
        return value == wanted
    return all(
        _holds(value, name, inner)
        if name.startswith("$")
        else isinstance(value, dict) and _passes(value.get(name), inner)
        for name, inner in wanted.items()
    )


def _holds(value, name, operand):
    if name in _ORDERINGS:
        are_alike = isinstance(value, str if isinstance(operand, str) else int | float)
        return are_alike and _ORDERINGS[name](value, operand)
    return (value == operand) == (name == "$eq")


def _fits(namespace, kind, path):
    step = 1 if kind == "prefix" else -1
    pairs = zip(path[::step], namespace[::step], strict=False)
    return len(path) <= len(namespace) and all(wanted in ("*", label) for wanted, label in pairs)


def unpaged(op):
    """The same operation, asking for every match."""
    return op._replace(limit=_ALL, offset=0) if hasattr(op, "limit") else op


def check(op, found, expected, *, one_clock=True):
    """Compares a store's answer to `op` with another's answer to `unpaged(op)`.

    Items that tie may come in either order. Without `one_clock`, "newest" is by the store's own
    dates, since those of hosts whose clocks differ need not follow the order of the puts.
    """
    if isinstance(op, ListNamespacesOp):
        assert found == sorted(expected)[op.offset :][: op.limit], op
    elif isinstance(op, SearchOp):
        _check_page(op, found, {(i.namespace, i.key): i for i in expected}, one_clock)
    else:
        assert _content(found) == _content(expected), op


def _content(item):
    return item and (item.namespace, item.key, item.value, item.created_at == item.updated_at)


def _check_page(op, page, expected, one_clock):
    def rank(item):
        return item.score if op.query else item.updated_at.timestamp()

    twins = [expected.get((item.namespace, item.key)) for item in page]
    assert [*map(_content, page)] == [*map(_content, twins)], op
    best = sorted(map(rank, expected.values()), reverse=True)[op.offset :][: op.limit]
    assert len(page) == len({*map(id, twins)}) == len(best), op
    assert [*map(rank, page)] == sorted(map(rank, page), reverse=True), op
    if op.query:
        assert [*map(rank, page)] == pytest.approx(best, abs=1e-5), op
        assert [*map(rank, twins)] == pytest.approx(best, abs=1e-5), op
    elif one_clock:
        assert [*map(rank, twins)] == best, op
