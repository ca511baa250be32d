"""Checks a write to a transcript, and stores a transcript's entries as one section of a state.

Every checkpoint holds the whole transcript that it points at. That costs little, because a patch
stores only the new entries, and it means that expiry, pruning and copying need no special rules.

The section's bytes are one frame for each entry. Its type tag says where the transcript was forked
from another, if it was.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from langgraph.checkpoint.base import TranscriptConflictError

from ..errors import InvalidInputError, brief, damaged
from ..langgraph_internals.types import TranscriptEntry, TranscriptRef, TranscriptWrite
from . import frames
from .codec import Codec, Typed
from .keys import checked_id
from .rows import Pointer

_MOST_CHANNELS = 90  # each takes one of a transaction's 100 actions
UNKNOWN_FORK = "?"  # the tag of a migrated transcript: other savers do not reveal forks


@dataclass(frozen=True)
class Append:
    """A serialized `TranscriptWrite`, not yet compared with what the table holds."""

    pointer: Pointer
    base: int
    entries: bytes
    fork: Pointer | None

    @property
    def tag(self) -> str:
        return json.dumps(self.fork) if self.fork else ""

    def invalid(self, rule: str) -> InvalidInputError:
        return _invalid(self.pointer.transcript_id, rule)

    def conflict(self) -> TranscriptConflictError:
        return TranscriptConflictError(
            f"Transcript {brief(self.pointer.transcript_id)} already holds other entries "
            f"after {self.base}. Append to a fork of it."
        )


def serialize(codec: Codec, value: TranscriptWrite | TranscriptRef) -> Append:
    if isinstance(value, TranscriptRef):
        value = TranscriptWrite(value.transcript_id, value.head, value.head)
    name = checked_id("transcript_id", value.transcript_id)
    seqs = [entry.seq for entry in value.entries]
    if value.base < 0 or value.head != value.base + len(seqs):
        raise _invalid(name, "there must be one entry for each seq after base, up to head")
    if seqs != list(range(value.base + 1, value.head + 1)):
        raise _invalid(name, "entries must be in order, with no gaps")
    if not all(isinstance(entry.message_id, str) and entry.message_id for entry in value.entries):
        raise _invalid(name, "every entry needs a message_id")
    fork = None
    if value.parent_transcript_id is not None and value.fork_seq is not None:
        fork = Pointer(value.parent_transcript_id, value.fork_seq)
    elif value.parent_transcript_id is not None or value.fork_seq is not None:
        raise _invalid(name, "parent_transcript_id and fork_seq go together")
    entries = b"".join(
        frames.pack([entry.message_id, *codec.dump(f"transcript entry {entry.seq}", entry.value)])
        for entry in value.entries
    )
    return Append(Pointer(name, value.head), value.base, entries, fork)


def check_together(appends: Collection[Append]) -> None:
    if len(appends) > _MOST_CHANNELS:
        raise InvalidInputError(f"checkpoint has more than {_MOST_CHANNELS} transcript channels.")
    seen = set()
    for append in appends:
        if append.pointer.transcript_id in seen:
            raise append.invalid("one put may write it only once")
        seen.add(append.pointer.transcript_id)


def check_replay(append: Append, stored: Typed) -> None:
    """An append may be repeated, but only with the same message ids as are stored."""
    held = islice(_entries(stored[1]), append.base, None)
    if [entry[0] for entry in held] != [entry[0] for entry in _entries(append.entries)]:
        raise append.conflict()


def first(section: Typed, count: int) -> Typed:
    """The section cut down to its first `count` entries."""
    end = 0
    for _ in range(count):
        end = frames.unpack_from(section[1], end)[1]
    return section[0], section[1][:end]


def load(codec: Codec, section: Typed, head: int) -> list[TranscriptEntry]:
    entries = [
        TranscriptEntry(seq, message_id, codec.load(value))
        for seq, (message_id, value) in enumerate(islice(_entries(section[1]), head), 1)
    ]
    if len(entries) != head:
        raise damaged("a transcript is shorter than its checkpoint says")
    return entries


def converted(codec: Codec, section: Typed) -> Typed:
    entries = _entries(section[1])
    return section[0], b"".join(frames.pack([name, *codec.converted(v)]) for name, v in entries)


def _entries(data: bytes) -> Iterator[tuple[str, Typed]]:
    position = 0
    while position < len(data):
        tree, position = frames.unpack_from(data, position)
        match tree:
            case [str(message_id), str(kind), bytes(value)]:
                yield message_id, (kind, value)
            case _:
                raise damaged("a transcript entry is malformed")


def _invalid(transcript_id: str, rule: str) -> InvalidInputError:
    return InvalidInputError(f"The write to transcript {brief(transcript_id)} is invalid: {rule}.")
