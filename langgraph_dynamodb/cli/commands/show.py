"""The `show` command: one checkpoint's state.

A delta channel is shown as its seed and writes, since only the graph's reducer can combine them.
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any

import typer
from rich.padding import Padding

from ...admin.api import Admin
from ...admin.inspection import Step
from ...errors import brief
from ...langgraph_internals.types import INTERRUPT
from ...saver import DynamoDBSaver
from .. import output, summaries
from ..exits import Failure, no_thread
from ..options import AsJson, Connection, ThreadId, connected, warn_of_encryption
from ..plain import unwrapped

_MOST_CHARACTERS, _MOST_MESSAGES = 280, 20
_INTERNAL = ("branch:to:", "__pregel_", "__no_writes__", INTERRUPT)

CheckpointId = Annotated[
    str | None,
    typer.Argument(metavar="CHECKPOINT", help="An id from `history`. The latest, if left out."),
]
Namespace = Annotated[str, typer.Option("--namespace", metavar="NAME", help="A subgraph's.")]
Full = Annotated[bool, typer.Option("--full", help="Shorten nothing.")]


@connected
def show(
    connection: Connection,
    thread_id: ThreadId,
    checkpoint_id: CheckpointId = None,
    namespace: Namespace = "",
    full: Full = False,
    as_json: AsJson = False,
) -> None:
    """Print a checkpoint's state, pending writes and interrupts."""
    with connection.saver() as saver, output.progress("Reading"):
        step = Admin(saver).find_step(thread_id, namespace, checkpoint_id)
        if step is None and not (checkpoint_id or namespace):
            raise no_thread(thread_id)
        if step is None:
            which = f" {brief(checkpoint_id)}" if checkpoint_id else ""
            where = f"namespace {brief(namespace)}" if namespace else "the root namespace"
            raise Failure(
                f"Thread {brief(thread_id)} has no checkpoint{which} in {where}. "
                "`langgraph-dynamodb history` lists those that it has."
            )
        shown = _described(step) | ({} if step.metadata is None else _contents(saver, step))
    if as_json:
        output.say_json(shown)
    else:
        _print(shown, None if full else _MOST_CHARACTERS)
    if step.metadata is None:
        warn_of_encryption()


def _described(step: Step) -> dict[str, Any]:
    return {
        **step.config["configurable"],
        "parent_id": step.parent_id,
        "created_at": step.created.isoformat(),
        "encrypted": step.metadata is None,
        "metadata": step.metadata,
        "waiting": step.is_waiting,
        "interrupts": summaries.interrupts(step, waiting_only=True),
        **dict.fromkeys(["values", "deltas", "pending_writes"]),
    }


def _contents(saver: DynamoDBSaver, step: Step) -> dict[str, Any]:
    config = step.config
    if (found := saver.get_tuple(config)) is None:
        raise Failure("The checkpoint was removed while it was being read. Try again.")
    values = found.checkpoint["channel_values"]
    for channel in values.keys() & step.transcripts.keys():
        ref = step.transcripts[channel]
        values[channel] = [e.value for e in saver.get_transcript(config=config, ref=ref).entries]
    histories = saver.get_delta_channel_history(config=config, channels=step.delta_channels)
    return {
        "values": {channel: unwrapped(value) for channel, value in values.items()},
        "deltas": {
            channel: {
                "seed": unwrapped(history.get("seed")),
                "writes": [value for _, _, value in history["writes"]],
            }
            for channel, history in histories.items()
        },
        "pending_writes": [
            {"task_id": task_id, "channel": channel, "value": value}
            for task_id, channel, value in found.pending_writes or ()
        ],
    }


def _print(shown: dict[str, Any], most: int | None) -> None:
    metadata = shown["metadata"]
    facts = {
        "Thread": shown["thread_id"],
        "Namespace": shown["checkpoint_ns"],
        "Checkpoint": shown["checkpoint_id"],
        "Parent": shown["parent_id"],
        "Created": output.when(datetime.fromisoformat(shown["created_at"])) + " UTC",
        "Metadata": "(encrypted)" if metadata is None else summaries.inline(metadata, most),
    }
    asked = [summaries.question(one["value"], most) for one in shown["interrupts"]]
    grid = output.columns("", "")
    for name, fact in facts.items():
        if fact:
            grid.add_row(output.text(name, output.QUIET), output.text(fact))
    for question in asked or ["(encrypted)"] * shown["waiting"]:
        grid.add_row(output.text("Waiting", output.NOTABLE), output.text(question, output.NOTABLE))
    output.say(grid)
    for heading, values in _sections(shown):
        output.say()
        output.say(heading, "bold")
        _print_values(values, most)


def _sections(shown: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    for channel, value in (shown["values"] or {}).items():
        if not channel.startswith(_INTERNAL):
            yield channel, [value]
    for channel, delta in (shown["deltas"] or {}).items():
        seed = [] if delta["seed"] is None else [delta["seed"]]
        made_of = "a snapshot and " * len(seed) + output.count(len(delta["writes"]), "write")
        yield f"{channel} ({made_of}, before its reducer)", [*seed, *delta["writes"]]
    for write in shown["pending_writes"] or ():
        if not write["channel"].startswith(_INTERNAL):
            yield f"{write['channel']} (pending write)", [write["value"]]


def _print_values(values: list[Any], most: int | None) -> None:
    """A conversation gets a line for each message."""
    lines: list[tuple[str, str]] = []
    for value in values:
        messages = [
            summaries.as_message(one) for one in (value if isinstance(value, list) else [value])
        ]
        if messages and all(messages):
            lines += filter(None, messages)
        else:
            lines.append(("", summaries.inline(value, most)))
    if most and len(lines) > _MOST_MESSAGES:
        hidden, lines = len(lines) - _MOST_MESSAGES, lines[-_MOST_MESSAGES:]
        output.say(f"  {hidden:,} earlier: pass --full", output.QUIET)
    has_roles = any(role for role, _ in lines)
    grid = output.columns(*[""] * (1 + has_roles))
    for role, words in lines:
        speaker = [output.text(role, "cyan")] * has_roles
        grid.add_row(*speaker, output.paragraph(summaries.shortened(words, most)))
    output.say(Padding.indent(grid, 2))
