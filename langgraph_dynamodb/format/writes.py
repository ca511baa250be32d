"""A task's pending writes, and which of two writes at one index wins."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP, writes_sort_key

from ..checks import checked_text
from ..errors import InvalidInputError, brief, damaged
from ..langgraph_internals.types import ERROR, INTERRUPT, RESUME
from .codec import Codec, Typed
from .rows import UNDO_DEPTH, Channels
from .sharing.sealer import Sealed, Sealer

# The task id of a row with no entries, which says that a run stopped at a static breakpoint.
BREAKPOINT = "breakpoint"
# The channel of the answers that a run gave by id, which LangGraph is never shown as a write.
ANSWERS = "!answers"
_MADE_UP = "!migrated, "
_SET_ASIDE = -(2**31)  # added to the position of an entry for each rollback that it waits for


class Entry(NamedTuple):
    position: int  # LangGraph's `idx`: negative for errors, interrupts and resume values
    task_path: str
    channel: str
    value: Typed


class Pending(NamedTuple):
    """LangGraph's `PendingWrite`, still serialized."""

    task_id: str
    channel: str
    value: Typed


def serialize(codec: Codec, writes: Iterable[Sequence[Any]], task_path: str) -> list[Entry]:
    entries = []
    for position, write in enumerate(writes):
        match write:
            case [channel, value]:
                name = checked_text("a write's channel", channel)
                typed = codec.dump(f"a write to channel {brief(name)}", value)
                entries.append(Entry(WRITES_IDX_MAP.get(name, position), task_path, name, typed))
            case _:
                raise InvalidInputError("writes must be pairs of a channel and a value.")
    return merge([], entries)


def answers_entry(codec: Codec, answers: dict[str, object]) -> Entry:
    """It takes the place of an answer that was given with no id."""
    return Entry(WRITES_IDX_MAP[RESUME], "", ANSWERS, codec.dump("the answers", answers))


def made_up_path(order: int) -> str:
    """Savers do not hand out task paths. These keep the order in which one gave its writes."""
    return f"{_MADE_UP}{order:08}"


def merge(stored: Iterable[Entry], added: Iterable[Entry]) -> list[Entry]:
    """At 0 and above the first write wins; below 0, the last."""
    merged = {entry.position: entry for entry in stored}
    # A migrated task keeps its place among the other migrated tasks when it is resumed.
    paths = [entry.task_path for entry in merged.values() if entry.task_path.startswith(_MADE_UP)]
    for entry in added:
        if entry.position < 0 or entry.position not in merged:
            merged[entry.position] = entry._replace(task_path=max(paths, default=entry.task_path))
    return sorted(merged.values())


def set_aside(entries: Iterable[Entry]) -> list[Entry]:
    """Those that were set aside before move further back, and the oldest are dropped."""
    moved = (entry._replace(position=entry.position + _SET_ASIDE) for entry in entries)
    return [entry for entry in moved if entry.position > _SET_ASIDE * UNDO_DEPTH + _SET_ASIDE // 2]


def in_force(stored: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in stored if entry.position > _SET_ASIDE // 2]


def taken_back(stored: Iterable[Entry]) -> list[Entry]:
    """The entries as they stood before they were last set aside."""
    aside = (entry for entry in stored if entry.position <= _SET_ASIDE // 2)
    return [entry._replace(position=entry.position - _SET_ASIDE) for entry in aside]


def is_waiting(merged: Sequence[Entry], added: Sequence[Entry], was_waiting: bool) -> bool:
    """An interrupt stays stored after it is answered, so the task's latest call has to tell."""
    latest = {entry.channel for entry in added}
    has_results = any(entry.position >= 0 for entry in merged)
    return (was_waiting or INTERRUPT in latest) and ERROR not in latest and not has_results


def channels_of(merged: Sequence[Entry], added: Sequence[Entry]) -> Channels:
    """The channels of a task's results, and the error channel if its latest call failed."""
    results = [entry.channel for entry in merged if entry.position >= 0]
    return Channels.of([*results, *(e.channel for e in added if e.channel == ERROR)])


def size_of(entries: Sequence[Entry]) -> int:
    return sum(len(entry.value[1]) for entry in entries)


def seal(sealer: Sealer, entries: Sequence[Entry]) -> Sealed:
    return sealer.seal("The task's writes", [[*entry[:3], *entry.value] for entry in entries])


def unseal(codec: Codec, sealed: bytes, values: Sequence[bytes] = ()) -> list[Entry]:
    tree = codec.unseal(sealed, values)
    if not isinstance(tree, list):
        raise damaged("a task's writes are malformed")
    return [_entry(branch) for branch in tree]


def converted(codec: Codec, entries: Sequence[Entry]) -> list[Entry]:
    return [entry._replace(value=codec.converted(entry.value)) for entry in entries]


def in_order(tasks: Iterable[tuple[str, Sequence[Entry]]]) -> list[Pending]:
    """The writes of one checkpoint's tasks, in the order that a live run applies them."""
    flat = [(task_id, entry) for task_id, entries in tasks for entry in in_force(entries)]
    flat = [pair for pair in flat if pair[1].channel != ANSWERS]
    flat.sort(key=lambda pair: writes_sort_key(pair[1].task_path, pair[0], pair[1].position))
    return [Pending(task_id, entry.channel, entry.value) for task_id, entry in flat]


def _entry(tree: Any) -> Entry:
    match tree:
        case [int(position), str(path), str(channel), str(kind), bytes(data)]:
            return Entry(position, path, channel, (kind, data))
    raise damaged("a pending write is malformed")
