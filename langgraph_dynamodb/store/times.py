"""The times of items. Rows hold microseconds since 1970, and LangGraph's `Item` holds datetimes.

An item's two times are also its version, because an `Item` has no other field that could carry one:
its value is the caller's to edit. `updated` rises with each put, and an item that is deleted and
put again has a new `created`. A refresh and `reindex` change neither.
"""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from langgraph.store.base import Item

_EPOCH = datetime.fromtimestamp(0, UTC)
_latest = (0.0, 0)  # the clock's last reading, and the last time that `stamp` gave for it


class Version(NamedTuple):
    created: int
    updated: int

    @classmethod
    def of(cls, item: Item) -> Version:
        return cls(_microseconds(item.created_at), _microseconds(item.updated_at))


def stamp(now: float) -> int:
    """The time of a write. It rises even while a coarse or frozen clock stands still.

    Only the background loop calls this, so it needs no lock.
    """
    global _latest
    reading, given = _latest
    _latest = now, given + 1 if now == reading else int(now * 1e6)
    return _latest[1]


def as_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def _microseconds(moment: datetime) -> int:
    """LangGraph's SQLite store gives UTC without saying so."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - _EPOCH) // timedelta(microseconds=1)
