"""The `history` command: a thread's checkpoints as a tree, oldest first.

Only a fork indents, so a long thread stays at the margin.
"""

from __future__ import annotations

import json
import operator
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile
from tempfile import SpooledTemporaryFile
from typing import Annotated, Any, NamedTuple

import typer
from rich.text import Text

from ...admin.api import Admin
from ...admin.inspection import Step
from ...errors import brief
from .. import output, summaries
from ..changes import Change, Changes
from ..exits import no_thread
from ..options import AsJson, Connection, Everything, Limit, ThreadId, connected, warn_of_encryption

# Its `changes` are a function, which is called when they are printed, so that none are kept.
Entry = dict[str, Any]
WithChanges = Annotated[
    bool, typer.Option("--changes", help="Show how each checkpoint differs from its parent.")
]

_MOST_CHARACTERS, _SHORT = 300, 24
_JSON_IN_MEMORY = 4 * 1024 * 1024


class _Node(NamedTuple):
    entry: Entry
    branch: str  # the lines that are drawn before its dot
    below: str  # the lines that are drawn beside its notes


@connected
def history(
    connection: Connection,
    thread_id: ThreadId,
    limit: Limit = 50,
    everything: Everything = False,
    with_changes: WithChanges = False,
    as_json: AsJson = False,
) -> None:
    """Draw a thread's checkpoints, with its forks and interrupts."""
    with connection.saver() as saver:
        with output.progress("Reading"):
            steps, latest, total = Admin(saver).history(thread_id, None if everything else limit)
        if not steps:
            raise no_thread(thread_id)
        entries = _entries(steps, latest)
        if with_changes:
            changes = Changes(saver)
            for entry, step in zip(entries, steps, strict=True):
                entry["changes"] = partial(changes.of, step)
        if as_json:
            _print_json({"thread_id": thread_id, "total": total, "checkpoints": entries})
        else:
            _print(thread_id, entries, total)
    if any(step.metadata is None for step in steps):
        warn_of_encryption()


def _entries(steps: Sequence[Step], latest: Mapping[str, str]) -> list[Entry]:
    known: dict[tuple[str, str | None], Step] = {(step.namespace, step.id): step for step in steps}

    def entry(step: Step) -> Entry:
        return {
            "checkpoint_ns": step.namespace,
            "checkpoint_id": step.id,
            "parent_id": step.parent_id,
            "created_at": step.created.isoformat(),
            "latest": step.id == latest[step.namespace],
            "encrypted": step.metadata is None,
            "metadata": step.metadata,
            "nodes": summaries.nodes(step, known.get((step.namespace, step.parent_id))),
            "waiting": step.is_waiting,
            "interrupts": summaries.interrupts(step),
            "errors": summaries.errors(step),
        }

    return [entry(step) for step in steps]


def _print_json(document: Mapping[str, Any]) -> None:
    """Prints nothing until the document is whole, since a read may yet fail."""
    with SpooledTemporaryFile(_JSON_IN_MEMORY, "w+") as whole:
        with output.progress("Reading"):
            json.dump(document, whole, indent=2, allow_nan=False, default=operator.call)
        whole.seek(0)
        shutil.copyfileobj(whole, sys.stdout)
    print()


def _print(thread_id: str, entries: Sequence[Entry], total: int) -> None:
    shown = "" if len(entries) == total else f"the newest {len(entries):,} of "
    output.say(f"Thread {brief(thread_id)}: {shown}{output.count(total, 'checkpoint')}", "bold")
    namespaces: dict[str, list[Entry]] = {"": []}
    for entry in entries:
        namespaces.setdefault(entry["checkpoint_ns"], []).append(entry)
    for namespace, members in namespaces.items():
        if namespace:
            output.say()
            output.say_whole(output.text(f"Namespace {namespace}", "bold"))
        _print_tree([*_tree(members)])


def _tree(entries: Sequence[Entry]) -> Iterator[_Node]:
    """A checkpoint's newest child goes on below it, and each earlier one branches off."""
    children: dict[str, list[Entry]] = defaultdict(list)
    roots, seen = list[Entry](), set[str]()
    for entry in entries:
        # A checkpoint that is listed before its parent becomes a root. Otherwise those that form a
        # cycle would never be drawn.
        (children[entry["parent_id"]] if entry["parent_id"] in seen else roots).append(entry)
        seen.add(entry["checkpoint_id"])
    stack = [(root, "", "") for root in reversed(roots)]
    while stack:
        entry, branch, margin = stack.pop()
        below = children[entry["checkpoint_id"]]
        yield _Node(entry, branch, margin + ("│" if below else " "))
        stack += [(child, margin, margin) for child in below[-1:]]
        stack += [(child, margin + "├─", margin + "│ ") for child in reversed(below[:-1])]


def _print_tree(nodes: Sequence[_Node]) -> None:
    width, day = max((len(node.below) + 1 for node in nodes), default=0), None
    for entry, branch, below in nodes:
        date, time = entry["created_at"][:10], entry["created_at"][11:19]
        if date != day:
            lines = branch.replace("├─", "│ ") + ("│" if day else "")
            heading = f"{lines:{width}}{date + ' UTC':>45} STEP THEN RAN"
            output.say_cut(output.text(heading, output.QUIET))
            day = date
        mark = output.text("●", output.GOOD) if entry["latest"] else output.text("○")
        line = output.text(branch) + mark + " " * (width - len(below))
        line += output.text(f"{entry['checkpoint_id']:36} {time}", output.QUIET)
        output.say_cut(line + output.text(_what_happened(entry)))
        for note in _notes(entry):
            output.say_cut(output.text(f"{below:{width}}  ") + note)


def _what_happened(entry: Entry) -> str:
    metadata = entry["metadata"] or {}
    source = metadata.get("source", "loop")
    made_by = "" if source == "loop" else f"({source}) "
    ran = ", ".join(node for node in entry["nodes"] if node != "__start__")
    return f" {metadata.get('step', '')!s:>4} {made_by}{ran}".rstrip()


def _notes(entry: Entry) -> Iterator[Text]:
    if "changes" in entry:
        if (changes := entry["changes"]()) is None:
            why = "encrypted" if entry["encrypted"] else "the state before it cannot be read"
            yield output.text(f"changes unknown: {why}", output.QUIET)
        for change in changes or ():
            yield from _lines_of(change)
    for one in entry["interrupts"] or [None] * entry["waiting"]:
        asked = summaries.question(one["value"], 300) if one else "(encrypted)"
        if one and not one["waiting"]:
            yield output.text(f"answered: {asked}")
        else:
            label = "waiting" if entry["latest"] else "interrupted"
            yield output.text(f"{label}: {asked}", output.NOTABLE)
    for error in entry["errors"]:
        yield output.text(f"error: {summaries.question(error, 300)}", output.BAD)


def _lines_of(change: Change) -> Iterator[Text]:
    channel, *keys = change["path"]
    where = channel + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
    match change["change"]:
        case "added":
            yield output.text(f"+ {where}: {_shown(change['after'])}", output.GOOD)
        case "removed":
            yield output.text(f"- {where}: {_shown(change['before'])}", "red")
        case "edited":
            before, after = map(_shown, _from_difference(change["before"], change["after"]))
            if len(before) <= _SHORT:
                yield output.text(f"~ {where}: {before} → {after}", output.NOTABLE)
            else:  # on one line, a terminal would cut off the new value
                yield output.text(f"~ {where}: {before}", output.NOTABLE)
                yield output.text(f"  → {after}", output.NOTABLE)
        case kind:
            yield output.text(f"* {where} ({kind}): {_shown(change['after'])}", output.NOTABLE)


def _from_difference(before: Any, after: Any) -> tuple[Any, Any]:
    """Two long texts lose the start that they share, so that their difference is in view."""
    if isinstance(before, str) and isinstance(after, str):
        same = sum(takewhile(bool, map(operator.eq, before, after)))
        if same > _SHORT:
            start = same - _SHORT // 2
            return "…" + before[start:], "…" + after[start:]
    return before, after


def _shown(value: Any) -> str:
    if message := summaries.as_message(value):
        return summaries.shortened(": ".join(message), _MOST_CHARACTERS)
    return summaries.inline(value, _MOST_CHARACTERS)
