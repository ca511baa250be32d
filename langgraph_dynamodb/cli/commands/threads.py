"""The commands that list threads, change their owners and labels, and cancel their runs."""

from __future__ import annotations

import json
from datetime import datetime
from itertools import islice
from typing import Annotated, Any

import typer

from ... import ThreadSummary
from ...admin.api import Admin, Status
from ...admin.inspection import Step
from ...errors import brief
from .. import output, summaries
from ..exits import MISUSED, Failure, no_thread
from ..options import (
    AsJson,
    Connection,
    Everything,
    Limit,
    Owner,
    ThreadId,
    connected,
    warn_of_encryption,
)

Interrupted = Annotated[
    bool, typer.Option("--interrupted", help="Only those that wait for an answer.")
]
WantedStatus = Annotated[
    Status | None, typer.Option("--status", help="Only those that have this status.")
]
Filters = Annotated[
    list[str] | None,
    typer.Option(
        "--filter",
        metavar="KEY=VALUE",
        help="Only those with this metadata. The value is JSON if it parses, else text.",
    ),
]
WantedLabels = Annotated[
    list[str] | None,
    typer.Option(
        "--label",
        metavar="KEY=VALUE",
        help="""Only those with this label. The value may be a test, as in {"$contains":"Rome"}.""",
    ),
]
NewLabels = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="KEY=VALUE", help="Set a label. The value null removes it."),
]
NewOwner = Annotated[
    str | None, typer.Option("--owner", metavar="ID", help="Hand it to this owner.")
]
Keep = Annotated[
    str | None,
    typer.Option("--keep", metavar="SECONDS", help="Its own TTL: seconds, forever or default."),
]
_KEEP_WORDS = {"forever": None, "default": "default"}
_STYLES = {"interrupted": output.NOTABLE, "stalled": output.BAD, "error": output.BAD}


@connected
def threads(
    connection: Connection,
    interrupted: Interrupted = False,
    status: WantedStatus = None,
    filters: Filters = None,
    labels: WantedLabels = None,
    owner: Owner = None,
    limit: Limit = 20,
    everything: Everything = False,
    as_json: AsJson = False,
) -> None:
    """List threads, most recently active first."""
    wanted = dict(map(condition, filters or ()))
    tests = [dict([condition(one, "--label")]) for one in labels or ()]  # two may name one label
    labelled = {"$and": tests} if tests else {}
    with connection.saver() as saver, output.progress("Listing") as advance:
        found, stream = [], Admin(saver).latest_steps(wanted, interrupted, owner, status, labelled)
        for summary, step in islice(stream, None if everything else limit + 1):
            found.append(_described(summary, step))
            advance()
    has_more = not everything and len(found) > limit
    found = found[:-1] if has_more else found
    if as_json:
        output.say_json({"threads": found, "more": has_more})
    elif found:
        _print(found)
    elif status:
        output.say(f"No thread with the status {status} was found.")
    else:
        output.say("No thread is waiting." if interrupted else "No threads were found.")
    if has_more and not as_json:
        output.say("There are more: pass --limit or --all.", output.QUIET)
    if any(thread["encrypted"] for thread in found):
        warn_of_encryption()


@connected
def update(
    connection: Connection,
    thread_id: ThreadId,
    labels: NewLabels = None,
    owner: NewOwner = None,
    keep: Keep = None,
    as_json: AsJson = False,
) -> None:
    """Change a thread's labels, its owner or its own TTL."""
    changes: dict[str, Any] = {"labels": dict(condition(one, "--label") for one in labels or ())}
    if owner is not None:
        changes["owner"] = owner
    if keep is not None:
        if not (keep.isdecimal() or keep in _KEEP_WORDS):
            raise Failure(f"--keep takes seconds, forever or default, not {keep!r}.", MISUSED)
        changes["ttl_seconds"] = int(keep) if keep.isdecimal() else _KEEP_WORDS[keep]
    if keep == "default" and connection.ttl_seconds is None:
        raise Failure(
            "--keep default needs your saver's --ttl-seconds, or 0 if it has none.", MISUSED
        )
    if not (labels or len(changes) > 1):
        raise Failure("Pass --label, --owner or --keep.", MISUSED)
    with connection.saver() as saver:
        if saver.get_thread(thread_id) is None:
            raise no_thread(thread_id)
        summary = Admin(saver).update_thread(thread_id, **changes)
        described = _described(summary, Admin(saver).find_step(thread_id, "", None))
    if as_json:
        output.say_json(described)
    else:
        _print([described])


@connected
def cancel(connection: Connection, thread_id: ThreadId, as_json: AsJson = False) -> None:
    """End a thread's run, or keep a stalled one from being resumed."""
    with connection.saver() as saver:
        was_cancelled, summary = saver.cancel(thread_id), saver.get_thread(thread_id)
    if not (was_cancelled or summary):
        raise no_thread(thread_id)
    status = summary.status if summary else None  # a first run may have stored nothing yet
    if as_json:
        output.say_json({"thread_id": thread_id, "cancelled": was_cancelled, "status": status})
    else:
        done = "Cancelled the run on" if was_cancelled else "There is no run to cancel on"
        now = f"Its status is {status}." if status else "It has no checkpoint."
        output.say(f"{done} thread {brief(thread_id)}. {now}")


def condition(given: str, flag: str = "--filter") -> tuple[str, Any]:
    key, equals, value = given.partition("=")
    if not (key and equals):
        raise Failure(f"{flag} takes KEY=VALUE, such as user=ada, not {given!r}.", MISUSED)
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value


def _described(summary: ThreadSummary, step: Step | None) -> dict[str, Any]:
    """A thread has no step if it was given labels before its first run."""
    return {
        "thread_id": summary.thread_id,
        "updated_at": summary.updated_at.isoformat(),
        "checkpoint_id": step and step.id,
        "encrypted": step is not None and step.metadata is None,
        "metadata": step and step.metadata,
        "waiting": step is not None and step.is_waiting,
        "interrupts": summaries.interrupts(step, waiting_only=True) if step else [],
        "owner": summary.owner,
        "labels": summary.labels,
        "status": summary.status,
        "stalls": summary.stalls,
        "version": summary.version,
    }


def _print(found: list[dict[str, Any]]) -> None:
    """The id comes last and whole, so that it can be copied however long it is."""
    output.say(f"{'UPDATED (UTC)':19}  {'STEP':>4}  {'STATUS':11}  THREAD", output.QUIET)
    for thread in found:
        updated = output.when(datetime.fromisoformat(thread["updated_at"]))
        step = summaries.inline((thread["metadata"] or {}).get("step", "?"), 8).strip('"')
        output.say_whole(
            output.text(f"{updated}  {step:>4}  ")
            + output.text(f"{thread['status']:11}  ", _STYLES.get(thread["status"], ""))
            + output.text(thread["thread_id"], "bold")
        )
        for name in ("stalls", "owner", "labels"):
            if thread[name]:
                shown = summaries.inline(thread[name], 300)
                output.say_cut(output.text(f"{name:>25}  {shown}", output.QUIET))
        unasked = "(encrypted)" if thread["encrypted"] else "(at a breakpoint)"
        asked = [summaries.question(one["value"], 300) for one in thread["interrupts"]]
        for question in asked or [unasked] * thread["waiting"]:
            output.say_cut(output.text(f"{'waiting':>25}  {question}", output.NOTABLE))
