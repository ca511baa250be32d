"""Tells how a checkpoint's values differ from its parent's, for `history --changes`.

Only the graph's reducer can combine a delta channel's writes. While they are all messages, they are
combined here by their ids, as LangGraph's reducers for messages do. Any other write is reported as
it was written.
"""

from __future__ import annotations

import json
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any

from ..admin.api import Admin
from ..admin.inspection import Step
from ..saver import DynamoDBSaver
from .plain import BYTES, TYPE, UNREAD, unwrapped
from .summaries import as_message

Change = dict[str, Any]  # `path` and `change`, with `before`, `after` or both
Path = list[str | int]

_INTERNAL = ("branch:to:", "join:", "__pregel_", "__start__")
_SETS = ("builtins.set", "builtins.frozenset")
_MOST_STATES = 4  # enough for a graph and the subgraphs whose steps come between its own
_UNKNOWN = object()  # the value of a delta channel that takes its reducer to tell


@dataclass(frozen=True)
class _State:
    values: dict[str, Any]
    writes: Sequence[tuple[str, str, Any]]  # of the step that started from it


class Changes:
    """Holds only the last few states, so ask for the checkpoints oldest first."""

    def __init__(self, saver: DynamoDBSaver) -> None:
        self._saver = saver
        self._recent: dict[tuple[str, str], _State] = {}

    def of(self, step: Step) -> list[Change] | None:
        """None if the checkpoint or its parent is gone, or cannot be decrypted."""
        parent = self._parent_of(step)
        if (state := self._load(step, parent)) is None:
            return None
        self._recent[step.namespace, step.id] = state
        if len(self._recent) > _MOST_STATES:
            del self._recent[next(iter(self._recent))]
        return None if parent is None else [*_between(parent, state)]

    def _parent_of(self, step: Step) -> _State | None:
        if step.parent_id is None:
            return _State({}, [])
        if known := self._recent.pop((step.namespace, step.parent_id), None):
            return known
        found = Admin(self._saver).find_step(step.thread_id, step.namespace, step.parent_id)
        return self._load(found, None) if found else None

    def _load(self, step: Step, parent: _State | None) -> _State | None:
        saver, config = self._saver, step.config
        if step.metadata is None or (found := saver.get_tuple(config)) is None:
            return None
        stored = found.checkpoint["channel_values"]
        values = {c: unwrapped(value) for c, value in stored.items() if not c.startswith(_INTERNAL)}
        for channel in values.keys() & step.transcripts.keys():
            entries = saver.get_transcript(config=config, ref=step.transcripts[channel]).entries
            values[channel] = [entry.value for entry in entries]
        if parent:
            for channel in step.delta_channels:
                written = [value for _, name, value in parent.writes if name == channel]
                values[channel] = _combined(parent.values.get(channel, []), written)
        else:
            histories = saver.get_delta_channel_history(config=config, channels=step.delta_channels)
            for channel, history in histories.items():
                written = [value for _, _, value in history["writes"]]
                values[channel] = _combined(unwrapped(history.get("seed", [])), written)
        return _State(values, found.pending_writes or [])


def _combined(messages: Any, written: Sequence[Any]) -> Any:
    if not written:
        return messages
    new = [one for value in written for one in (value if isinstance(value, list) else [value])]
    if not (isinstance(messages, list) and all(map(as_message, [*messages, *new]))):
        return _UNKNOWN
    by_id = {_message_id(one) or object(): one for one in messages}
    for one in new:
        if one["type"] != "remove":
            by_id[_message_id(one) or object()] = one
        elif _message_id(one) == "__remove_all__":
            by_id.clear()
        else:
            by_id.pop(_message_id(one), None)
    return [*by_id.values()]


def _between(parent: _State, state: _State) -> Iterator[Change]:
    for channel in sorted(parent.values.keys() | state.values.keys()):
        after = state.values.get(channel)
        if after is _UNKNOWN:
            for _, name, value in parent.writes:
                if name == channel:
                    yield {"path": [channel], "change": "written", "after": value}
        elif parent.values.get(channel) is _UNKNOWN:
            yield {"path": [channel], "change": "snapshot", "after": after}
        else:
            empty: dict[str, Any] = {channel: []} if isinstance(after, list) else {}
            yield from _of_key([], channel, empty | parent.values, state.values)


def _of_key(
    path: Path, key: str, before: dict[str, Any], after: dict[str, Any]
) -> Iterator[Change]:
    if key not in after:
        yield {"path": [*path, key], "change": "removed", "before": before[key]}
    elif key not in before:
        yield {"path": [*path, key], "change": "added", "after": after[key]}
    else:
        yield from _of_value([*path, key], before[key], after[key])


def _of_value(path: Path, before: Any, after: Any) -> Iterator[Change]:
    if _text(before) == _text(after):  # which, unlike ==, tells True from 1
        return
    both_dicts = isinstance(before, dict) and isinstance(after, dict)
    if isinstance(before, list) and isinstance(after, list):
        yield from _of_list(path, before, after)
    elif both_dicts and before.get(TYPE) == after.get(TYPE) and _has_fields(before):
        for key in before | after:
            yield from _of_key(path, key, before, after)
    elif not _are_one_set(before, after):
        yield {"path": path, "change": "edited", "before": before, "after": after}


def _of_list(path: Path, before: list[Any], after: list[Any]) -> Iterator[Change]:
    """Messages are matched by their ids, and other elements by their content."""
    old, new = ([_message_id(one) or _text(one) for one in side] for side in (before, after))
    # The matcher is slow on elements that repeat, and a list usually changes only at its end.
    same = sum(takewhile(bool, map(operator.eq, old, new)))
    rest = SequenceMatcher(None, old[same:], new[same:]).get_opcodes()
    for verb, *bounds in [("equal", -same, 0, -same, 0), *rest]:
        gone, come = (range(same + low, same + high) for low, high in (bounds[:2], bounds[2:]))
        if verb == "equal":
            for was, now in zip(gone, come, strict=True):
                yield from _of_value([*path, now], before[was], after[now])
        else:
            yield from (
                {"path": [*path, n], "change": "removed", "before": before[n]} for n in gone
            )
            yield from ({"path": [*path, n], "change": "added", "after": after[n]} for n in come)


def _message_id(value: Any) -> str | None:
    found = value.get("id") if as_message(value) else None
    return found if isinstance(found, str) else None


def _has_fields(value: dict[str, Any]) -> bool:
    """False for what only stands as a dictionary here, such as a date or bytes."""
    return UNREAD not in value and value.get(TYPE) != BYTES and value.keys() != {TYPE, "value"}


def _are_one_set(before: Any, after: Any) -> bool:
    """Each process stores a set's elements in an order of its own."""
    match before, after:
        case {"$type": kind, "value": list(old)}, {"$type": other, "value": list(new)}:
            return kind == other and kind in _SETS and {*map(_text, old)} == {*map(_text, new)}
    return False


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
