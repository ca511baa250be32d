"""Decides when rows and objects expire.

Invariant: a row depends only on rows that live at least as long, so expiry never breaks a chain.

Time is cut into windows of a fifth of the TTL. The rows that a thread writes in one window share a
`ttl`, so they may build on each other. The first checkpoint of a new window is rebased instead.
A `ttl` of `None` means that the row never expires.
"""

from __future__ import annotations

import math

from .keys import TICKS_PER_SECOND, Thread
from .rows import Meta, Row

DAY = 86_400
TOMBSTONE_SECONDS = 30 * DAY
# A backup finds changed threads through the index. A change that is made this soon after the time
# in its checkpoint's id is covered by that checkpoint's index entry. A later one needs its own.
PROMPT_SECONDS = 300


def row_ttl(thread: Thread, ttl_seconds: int | None, now: float, *, ahead: int = 0) -> int | None:
    """The `ttl` of the current window, or of one `ahead` of it."""
    if ttl_seconds is None:
        return None
    window = max(1, ttl_seconds // 5)
    # Each thread's windows begin at another offset, so that threads do not all rebase at once.
    offset = int(thread.digest[:8], 16) % window
    end = (math.floor((now - offset) / window) + 1 + ahead) * window + offset
    # The extra tenth lets a run that resumed just before expiry finish reading its history.
    return end + ttl_seconds + ttl_seconds // 10


def visible_until(ttl_seconds: int | None, now: float) -> int | None:
    return None if ttl_seconds is None else int((now + ttl_seconds) * 1000)


def outlives(ttl: int | None, other: int | None) -> bool:
    return other is not None and (ttl is None or ttl > other)


def later(ttl: int | None, other: int | None) -> int | None:
    return ttl if outlives(ttl, other) else other


def is_expired(row: Row, now: float) -> bool:
    return row.ttl is not None and row.ttl <= now


def is_intact(meta: Meta, now: float) -> bool:
    """Whether the checkpoint is neither marked by a prune nor expired, so its rows are there."""
    return meta.pruned is None and not is_expired(meta, now)


def is_visible(meta: Meta, now: float) -> bool:
    return is_intact(meta, now) and (meta.visible_until is None or now * 1000 < meta.visible_until)


def is_due(meta: Meta, ttl_seconds: int | None, now: float) -> bool:
    """Whether a renewal would add more than a hundredth of the TTL to the checkpoint's life."""
    if meta.visible_until is None or not is_intact(meta, now):
        return False
    return ttl_seconds is None or meta.visible_until / 1000 < now + 0.99 * ttl_seconds


def is_prompt(created: int, now: float) -> bool:
    return now - created / TICKS_PER_SECOND < PROMPT_SECONDS


def lifetime_days(ttl_seconds: int) -> int:
    """How long objects must live. Under an unchanged TTL, no row outlasts one and a half TTLs."""
    return math.ceil(1.5 * ttl_seconds / DAY)


def object_days(ttl_seconds: int | None, ttl: int | None, now: float) -> int | None:
    """The lifetime of an object that a row with this `ttl` names."""
    if ttl is None:
        return None
    return max(lifetime_days(ttl_seconds or 1), math.ceil((ttl - now) / DAY))
