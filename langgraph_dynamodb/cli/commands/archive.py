"""The `backup`, `restore` and `rewrite` commands, and how they and the store's print a report."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import partial
from typing import Annotated, Any

import typer

from ... import ArchiveError, ArchiveReport, ThreadNotice
from ...admin.api import Admin
from .. import exits, output
from ..exits import Failure
from ..options import (
    AsJson,
    Connection,
    Encrypt,
    Owner,
    Yes,
    check_has_key,
    connected,
    was_typed,
    with_key,
)
from ..plain import PlainSerializer

_MOST_SHOWN = 20

Location = Annotated[str, typer.Argument(help="A folder, or s3://bucket/prefix.")]
Verify = Annotated[bool, typer.Option("--verify", help="Also read back the archive, and mend it.")]
Threads = Annotated[
    list[str] | None, typer.Argument(metavar="[THREAD]...", help="Only these threads.")
]


@connected
def backup(
    connection: Connection,
    location: Location,
    threads: Threads = None,
    owner: Owner = None,
    verify: Verify = False,
    as_json: AsJson = False,
) -> None:
    """Bring an archive up to date with the table."""
    with connection.saver() as saver:
        operation = partial(
            saver.backup, location, owner=... if owner is None else owner, verify=verify
        )
        report = with_progress("Backing up", operation, threads)
    print_backup(report, as_json)


@connected
def restore(
    connection: Connection,
    command: typer.Context,
    location: Location,
    threads: Threads = None,
    revive: Annotated[
        bool, typer.Option("--revive", help="Also bring back threads that were deleted.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Bring an archive's threads into the table. Overwrites none."""
    with connection.saver() as saver:
        apply_ttl = was_typed(command, "ttl_seconds")
        operation = partial(saver.restore, location, revive=revive, apply_ttl=apply_ttl)
        report = with_progress("Restoring", operation, threads)
    summary = (
        f"Restored {output.count(report.copied, 'thread')}. Restored before: {report.unchanged:,}."
    )
    print_report(report, summary, "restored", as_json)


@connected
def rewrite(
    connection: Connection,
    command: typer.Context,
    threads: Threads = None,
    encrypt: Encrypt = False,
    decrypt: Annotated[
        bool, typer.Option("--decrypt", help="Store encrypted threads as plain.")
    ] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Store threads again, in today's format.

    Their TTL and owners change only if you type --ttl-seconds or --owner-key.
    To retire a key, set LANGGRAPH_AES_KEY to the new one and LANGGRAPH_PREVIOUS_AES_KEY to the old.
    """
    if encrypt and decrypt:
        raise Failure("Pass --encrypt or --decrypt, but not both.", exits.MISUSED)
    if encrypt:
        check_has_key()
    if not was_typed(command, "owner_key"):
        connection = replace(connection, owner_key=None)
    seconds, apply_ttl = connection.ttl_seconds, was_typed(command, "ttl_seconds")
    life = f"expire {seconds:,} seconds from now" if seconds else "never expire"
    life = life if apply_ttl else "expire when they were going to"
    output.confirm(f"The rewritten threads will {life}. Go on?", yes=yes)
    plain = PlainSerializer()  # on both sides, so that values keep their bytes
    previous = with_key(plain, "LANGGRAPH_PREVIOUS_AES_KEY")
    if decrypt and previous is plain:
        previous = with_key(plain)
    with connection.saver(plain if decrypt else with_key(plain)) as saver:
        operation = partial(
            Admin(saver).rewrite,
            previous_serde=previous,
            apply_ttl=apply_ttl,
            keeps_encryption=not (encrypt or decrypt),
        )
        report = with_progress("Rewriting", operation, threads)
    print_report(report, f"Rewrote {output.count(report.copied, 'thread')}.", "rewritten", as_json)


def with_progress(
    doing: str,
    operation: Callable[..., ArchiveReport],
    threads: list[str] | None = None,
    noun: str = "thread",
) -> ArchiveReport:
    """Runs the operation under a progress bar, and returns its report even if part of it failed."""
    if threads:
        operation = partial(operation, thread_ids=threads)
    with output.progress(doing, len(set(threads)) if threads else None, noun) as advance:
        try:
            return operation(progress=advance)
        except ArchiveError as error:
            return error.report


def _as_json(report: ArchiveReport) -> dict[str, Any]:
    def listed(notices: Iterable[ThreadNotice]) -> list[dict[str, Any]]:
        return [
            {"thread_id": n.thread_id, "reason": n.reason, "message": n.message} for n in notices
        ]

    return asdict(report) | {
        "as_of": report.as_of and report.as_of.isoformat(),
        "skipped": listed(report.skipped),
        "failed": listed(report.failed),
    }


def print_backup(report: ArchiveReport, as_json: bool, noun: str = "thread") -> None:
    summary = (
        f"Backed up {output.count(report.copied, noun)}, writing {output.size(report.part_bytes)}. "
        f"Unchanged: {report.unchanged:,}. Erased: {report.erased:,}."
    )
    print_report(report, summary, "backed up", as_json, noun)


def print_report(
    report: ArchiveReport, summary: str, done: str, as_json: bool, noun: str = "thread"
) -> None:
    if as_json:
        output.say_json(_as_json(report))
    else:
        output.say(summary, output.NOTABLE if report.failed else output.GOOD)
        if report.as_of:
            output.say(f"The archive has every change up to {output.when(report.as_of)} UTC.")
        for label, notices in (("Skipped", report.skipped), ("Failed", report.failed)):
            for notice in notices[:_MOST_SHOWN]:
                output.say(f"{label}: {exits.explain(notice)}")
            if len(notices) > _MOST_SHOWN:
                output.say(f"{label}: {len(notices) - _MOST_SHOWN:,} more, which --json lists.")
    if report.failed:
        raise exits.Failure(f"{output.count(len(report.failed), noun)} could not be {done}.")
