"""Summarizes plain data, messages and interrupts in as much text as fits on a line."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..admin.inspection import Step
from ..langgraph_internals.types import ERROR, INTERRUPT, TASKS
from . import output
from .plain import BYTES, TYPE, UNREAD

_NAMED_TASK, _SENT_TASK = "~__pregel_pull, ", "~__pregel_push, "


def inline(value: Any, most: int | None = None) -> str:
    """Like JSON, but for people. With `most`, it ends after that many characters."""
    pieces, length = [], 0
    for piece in _pieces(value):
        pieces.append(piece)
        length += len(piece)
        if most is not None and length > most:
            return "".join(pieces)[: most - 1] + "…"
    return "".join(pieces)


def _pieces(value: Any) -> Iterator[str]:
    match value:
        case dict() if value.get(TYPE) == BYTES and isinstance(value.get("size"), int):
            yield f"<{output.count(value['size'], 'byte')}>"
        case dict() if UNREAD in value:
            yield f"<{value[UNREAD]} data, not loaded>"
        case dict() if isinstance(value.get(TYPE), str):
            fields = {name: inner for name, inner in value.items() if name != TYPE}
            yield value[TYPE].rpartition(".")[2] + "("
            yield from _pieces(fields["value"]) if [*fields] == ["value"] else _fields(fields, "=")
            yield ")"
        case dict():
            yield "{"
            yield from _fields(value, ": ")
            yield "}"
        case list():
            yield "["
            for position, inner in enumerate(value):
                yield ", " if position else ""
                yield from _pieces(inner)
            yield "]"
        case _:
            yield json.dumps(value, ensure_ascii=False)


def _fields(fields: dict[str, Any], link: str) -> Iterator[str]:
    for position, (name, inner) in enumerate(fields.items()):
        yield f"{', ' if position else ''}{name}{link}"
        yield from _pieces(inner)


def as_message(value: Any) -> tuple[str, str] | None:
    """The speaker and the words, if this is one of LangChain's messages."""
    match value:
        case {"$type": str(kind), "type": str(role), "content": content} if "Message" in kind:
            said = [content if isinstance(content, str) else inline(content)] if content else []
            calls = value.get("tool_calls")
            return role, " ".join([*said, *map(_call, calls if isinstance(calls, list) else ())])
    return None


def _call(call: Any) -> str:
    match call:
        case {"name": str(name), "args": dict(arguments)}:
            return f"{name}({''.join(_fields(arguments, '='))})"
    return inline(call)


def interrupts(step: Step, *, waiting_only: bool = False) -> list[dict[str, Any]]:
    """The step's interrupts, each with its `id`, its `value` and whether it is `waiting`."""
    found = []
    for task in step.tasks:
        written = [value for channel, value in task.signals if channel == INTERRUPT]
        for one in _flat(written) if task.waiting or not waiting_only else ():
            fields = one if isinstance(one, dict) and "value" in one else {"value": one}
            found.append(
                {"id": fields.get("id"), "value": fields["value"], "waiting": task.waiting}
            )
    return found


def question(value: Any, most: int | None = None) -> str:
    """An interrupt's value. LangChain's approval requests are shown as the calls they hold."""
    match value:
        case {"action_requests": [_, *_] as calls}:
            value = ", ".join(map(_call, calls))
    return shortened(value, most) if isinstance(value, str) else inline(value, most)


def shortened(words: str, most: int | None) -> str:
    return words if most is None or len(words) <= most else words[: most - 1] + "…"


def errors(step: Step) -> list[Any]:
    return [value for task in step.tasks for channel, value in task.signals if channel == ERROR]


def nodes(step: Step, parent: Step | None) -> list[str]:
    """The nodes that started from a checkpoint.

    A task that `Send` started does not record its node, so that is read from the parent's writes.
    """
    paths = [task.path for task in step.tasks]
    names = [path.removeprefix(_NAMED_TASK) for path in paths if path.startswith(_NAMED_TASK)]
    if parent and any(path.startswith(_SENT_TASK) for path in paths):
        sends = [v for task in parent.tasks for channel, v in task.signals if channel == TASKS]
        for send in _flat(sends):
            match send:
                case {"value": [str(node), *_]}:
                    names.append(node)
    return sorted(set(names))


def _flat(values: Sequence[Any]) -> list[Any]:
    return [one for value in values for one in (value if isinstance(value, list) else [value])]
