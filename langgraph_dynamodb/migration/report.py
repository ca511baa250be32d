"""What a migration returns."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class MigrationReport:
    """How many threads, or items of a store, had each outcome."""

    moved: int = 0
    present: int = 0  # already here, and left as they are
    gone: int = 0  # deleted here, or moved once and since expired
    missing: int = 0  # the other saver has no checkpoint of them
    removed: int = 0  # of those above, deleted from the other saver because that was asked for
    # The names of those that differ in the source, as when it was used after the move.
    # Both copies are kept.
    diverged: tuple[str, ...] = ()
    ownerless: tuple[str, ...] = ()  # with `owner_key`, the threads that were left with no owner
