"""What a backup, a restore or a rewrite tells its caller, and which failures it continues past."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from ..errors import (
    AncestorExpiredError,
    CorruptDataError,
    DynamoDBSaverError,
    ThreadBusyError,
    brief,
    compose,
)

logger = logging.getLogger("langgraph_dynamodb")

Reason = Literal[
    "damaged",
    "unsupported",
    "busy",
    "missing",
    "foreign",
    "occupied",
    "deleted",
    "unsure",
    "ownerless",
    "no_ttl",
]


@dataclass(frozen=True)
class ThreadNotice:
    """A thread that needs attention. `thread_id` is None if the archive no longer tells it."""

    thread_id: str | None
    reason: Reason
    message: str
    # The two parts of `message`, as in an error.
    problem: str = field(default="", kw_only=True, compare=False, repr=False)
    remedy: str | None = field(default=None, kw_only=True, compare=False, repr=False)

    def __str__(self) -> str:
        who = "" if self.thread_id is None else f"Thread {brief(self.thread_id)}: "
        return who + self.message


def notice(
    thread_id: str | None, reason: Reason, problem: str, remedy: str | None = None
) -> ThreadNotice:
    return ThreadNotice(thread_id, reason, compose(problem, remedy), problem=problem, remedy=remedy)


@dataclass(frozen=True)
class ArchiveReport:
    """What a backup, a restore or a rewrite did."""

    copied: int  # threads
    unchanged: int  # threads that were looked at, and needed nothing
    erased: int  # deleted threads that a backup took out of the archive
    parts: int  # written by a backup, or read by a restore
    part_bytes: int
    # The archive has every change made before this. None until a backup has covered all threads.
    as_of: datetime | None
    skipped: tuple[ThreadNotice, ...]  # left alone on purpose
    failed: tuple[ThreadNotice, ...]  # empty, unless the report comes with an `ArchiveError`


class ArchiveError(DynamoDBSaverError):
    """A backup, a restore or a rewrite failed for some threads or items only. See `report`."""

    def __init__(self, report: ArchiveReport, what: str = "Threads") -> None:
        self.report, self._what, count = report, what, len(report.failed)
        rest = [f"See this error's report for {count - 3:,} more."] if count > 3 else []
        counts = f"{what} failed: {count:,}; copied: {report.copied:,}."
        super().__init__("\n".join([counts, *map(str, report.failed[:3]), *rest]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.report, self._what)


@dataclass
class ReportBuilder:
    """Collects the counts and notices of a backup, a restore or a rewrite while it runs."""

    copied: int = 0
    unchanged: int = 0
    erased: int = 0
    parts: int = 0
    part_bytes: int = 0
    skipped: list[ThreadNotice] = field(default_factory=list)
    failed: list[ThreadNotice] = field(default_factory=list)

    def count_part(self, size: int) -> None:
        self.parts += 1
        self.part_bytes += size

    def fail(self, thread_id: str | None, error: DynamoDBSaverError) -> None:
        reason: Reason = "unsupported"
        if isinstance(error, CorruptDataError | AncestorExpiredError | ThreadBusyError):
            reason = "busy" if isinstance(error, ThreadBusyError) else "damaged"
        self.failed.append(
            notice(thread_id, reason, compose(error.option, error.problem), error.remedy)
        )

    def finish(self, cursor: int | None, what: str = "Threads") -> ArchiveReport:
        """Raises if any thread failed, because a caller might never look at a returned report."""
        report = ArchiveReport(
            copied=self.copied,
            unchanged=self.unchanged,
            erased=self.erased,
            parts=self.parts,
            part_bytes=self.part_bytes,
            as_of=None if cursor is None else datetime.fromtimestamp(cursor / 1000, UTC),
            skipped=tuple(sorted(self.skipped, key=str)),
            failed=tuple(sorted(self.failed, key=str)),
        )
        if report.failed:
            raise ArchiveError(report, what)
        if report.skipped:
            logger.warning("Threads skipped: %d. %s", len(report.skipped), report.skipped[0])
        return report
