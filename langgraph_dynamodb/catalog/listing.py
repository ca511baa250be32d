"""Lists threads, most recently active first.

Invariant: a thread's position depends only on what is stored for it. So a listing that goes on
after a cursor shows each thread that was not touched meanwhile exactly once.

The `candidates` are only hints. `screening` drops those that one row rules out. Each of the rest is
read, and its own rows decide whether it is shown, and where. The index has an entry for every
checkpoint, so a thread can be met before its position. It is then held back until the candidates
have passed that position.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, get_args

from .. import filters
from ..checkpoints import arguments
from ..checks import checked_count
from ..errors import InvalidInputError
from ..format.keys import IndexKind, Thread
from ..format.labels import checked_labels
from ..operation.context import Context
from .candidates import Candidate, Scope, of_everyone, of_owner
from .cursors import Position
from .erasure import chosen_owner
from .screening import Screen
from .status import Status
from .summaries import Described, ThreadSummary, describe_page

_PAGE = 25  # their first rows fit in one batch of gets
_LARGEST_PAGE = 100


@dataclass(frozen=True)
class _Wanted:
    filter: Mapping[str, Any]
    interrupted: bool | None
    owner: str | None  # as a digest
    labels: filters.Test | None
    after: Position | None
    status: Status | None

    @property
    def scope(self) -> Scope:
        """Of an owner's listing. Everyone's goes by `kinds`."""
        if self.owner is None or (self.status in (None, "idle") and not self.interrupted):
            return "all"
        return "running" if self.status in ("busy", "stalled") else "not idle"

    @property
    def is_inbox(self) -> bool:
        return self.kinds == ["WAITING"]

    @property
    def kinds(self) -> list[IndexKind]:
        """The index entries that show every such thread, unless its owner's listing is read."""
        if self.owner is None and self.status in ("busy", "stalled"):
            return ["RUNNING"]
        if self.owner is None and (self.interrupted or self.status == "interrupted"):
            return ["WAITING"]
        return ["RECENT", "WAITING"]

    def is_past_cursor(self, position: Position) -> bool:
        return self.after is None or position < self.after

    def place(self, candidate: Candidate, found: Described) -> Position | None:
        """Where the thread is shown, if it is."""
        own = candidate.position.ticks
        if self.kinds == ["RUNNING"]:
            own = found.root.running_since or 0
        elif self.owner is None:
            own = found.waiting_since or 0 if self.is_inbox else found.updated
        position = Position.of(candidate.thread, own)
        is_match = (
            self.owner in (None, found.root.owner)
            and self.status in (None, found.summary.status)
            and self.interrupted in (None, found.waiting_since is not None)
            and arguments.matches(found.summary.metadata, self.filter)
            and (self.labels is None or self.labels(found.summary.labels))
        )
        # Its own position is the greater one if it has changed since the candidate was listed.
        return (
            min(position, candidate.position)
            if is_match and self.is_past_cursor(position)
            else None
        )


async def list_threads(
    context: Context,
    filter: Mapping[str, Any] | None,
    interrupted: bool | None,
    limit: int | None,
    owner: object = ...,
    labels: Mapping[str, Any] | None = None,
    after: str | None = None,
    status: Status | None = None,
) -> AsyncIterator[ThreadSummary]:
    if not isinstance(interrupted, bool | None):
        raise InvalidInputError("interrupted must be True, False or None.")
    if status not in (None, *get_args(Status)):
        known = ", ".join(map(repr, get_args(Status)))
        raise InvalidInputError(f"must be one of {known}, not {status!r:.40}.", option="status")
    wanted = _Wanted(
        filter=arguments.checked_filter(filter),
        interrupted=interrupted,
        owner=chosen_owner(context, owner),
        labels=None if labels is None else filters.compiled(checked_labels(labels), "labels"),
        after=None if after is None else Position.parse(after),
        status=status,
    )
    left = None if limit is None else checked_count("limit", limit, 0)
    size = _PAGE if left is None or wanted.filter or wanted.labels else min(left, _LARGEST_PAGE)
    if left == 0:
        return
    context = replace(context, owner=None)  # a candidate that is another's by now is left out
    if wanted.owner:
        stream = of_owner(context, wanted.owner, wanted.scope, wanted.after, size)
    else:
        stream = of_everyone(context, wanted.kinds, wanted.after)
    screen = Screen(wanted.labels, wanted.owner is not None, skips_idle=wanted.scope != "all")
    largest = _PAGE if screen.admits_most else _LARGEST_PAGE
    held: dict[Position, Described] = {}
    async for unscreened, passed in _pages(stream, wanted, size, largest):
        page, rows = await screen.apply(context, unscreened)
        threads = [candidate.thread for candidate in page]
        described = await describe_page(context, threads, rows, all_wait=wanted.is_inbox)
        for candidate, found in zip(page, described, strict=True):
            if found and (position := wanted.place(candidate, found)):
                held[position] = found
        for position in sorted((p for p in held if p.ticks > passed), reverse=True):
            yield held.pop(position).at(position)
            if (left := left and left - 1) == 0:
                return


async def _pages(
    candidates: AsyncIterator[Candidate], wanted: _Wanted, size: int, largest: int
) -> AsyncIterator[tuple[list[Candidate], int]]:
    """Each thread once, a page at a time, with the greatest time that a later page can have."""
    page: list[Candidate] = []
    seen: set[Thread] = set()
    async for candidate in candidates:
        if len(page) >= size and candidate.position.ticks < page[-1].position.ticks:
            yield page, candidate.position.ticks
            page, size = [], max(size, min(2 * size, largest))
        if candidate.thread not in seen and wanted.is_past_cursor(candidate.position):
            seen.add(candidate.thread)
            page.append(candidate)
    yield page, -1
