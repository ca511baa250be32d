"""What the sections of a state hold.

| Section              | Holds                                                        |
|----------------------|--------------------------------------------------------------|
| checkpoint           | the checkpoint without its values                            |
| versioned            | the names of the channels that have a version                |
| value:<channel>      | a channel's value                                            |
| transcript:<channel> | every entry of the transcript that the channel points at     |
| fold:<channel>       | a delta channel's history, on a checkpoint that was rebased  |
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from langgraph.checkpoint.base import Checkpoint

from ..checks import checked_text
from ..errors import InvalidInputError, brief, damaged
from ..langgraph_internals.channels import delta_channels, is_finished
from ..langgraph_internals.types import DeltaSnapshot, TranscriptRef, TranscriptWrite
from . import frames, transcripts
from .codec import Codec, Typed
from .payloads import Sections
from .rows import Channels, Meta, Pointer
from .writes import Pending

VALUE, TRANSCRIPT, FOLD = "value:", "transcript:", "fold:"


@dataclass(frozen=True)
class Draft:
    """A checkpoint, serialized, before anything is known of what the table holds."""

    sections: Sections
    metadata: bytes  # sealed
    values: Channels
    snapshots: Channels
    blank: frozenset[str]  # channels with a version but no value
    counted: frozenset[str]  # those of them that the metadata calls delta channels
    appends: Mapping[str, transcripts.Append]
    is_finished: bool

    def needs(self, parent: Meta | None) -> list[str]:
        """The delta channels whose value has to be rebuilt from history.

        A graph that lacks a channel does not count it, but a later one may want it again.
        """
        inherited = (
            c for c in self.blank if parent and (c in parent.needs or c in parent.snapshots)
        )
        return sorted(self.counted.union(inherited))


@dataclass(frozen=True)
class ChannelHistory:
    """A delta channel's history: the nearest stored value, and the writes since, oldest first."""

    writes: list[Pending]
    seed: Typed | None = None
    # If the seed points at a transcript: that pointer, and the entries.
    transcript: tuple[Pointer, Typed] | None = None


def draft(codec: Codec, checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> Draft:
    values, versions = checkpoint.get("channel_values"), checkpoint.get("channel_versions", {})
    if not isinstance(values, Mapping) or not isinstance(versions, Mapping):
        raise InvalidInputError("checkpoint needs dictionaries of channel_values and versions.")
    rest = {name: value for name, value in checkpoint.items() if name != "channel_values"}
    sections = {
        "checkpoint": codec.dump("the checkpoint's own fields", rest),
        "versioned": ("", frames.pack(sorted(checked_text("a channel", n) for n in versions))),
    }
    appends = {}
    for channel, value in values.items():
        name = checked_text("a channel", channel)
        if isinstance(value, TranscriptWrite | TranscriptRef):
            appends[name] = transcripts.serialize(codec, value)
            value = TranscriptRef(value.transcript_id, value.head)
        sections[VALUE + name] = codec.dump(f"the value of channel {brief(name)}", value)
    transcripts.check_together(appends.values())
    blank = frozenset(versions.keys() - values.keys())
    return Draft(
        sections=sections,
        metadata=codec.seal("The metadata", codec.dump("the metadata", metadata)),
        values=Channels.of(values),
        snapshots=Channels.of(c for c, v in values.items() if isinstance(v, DeltaSnapshot)),
        blank=blank,
        counted=delta_channels(blank, metadata),
        appends=appends,
        is_finished=is_finished(checkpoint),
    )


def need(sections: Sections, name: str) -> Typed:
    if name not in sections:
        raise damaged(f"a checkpoint lacks its section {brief(name)}")
    return sections[name]


def load_checkpoint(codec: Codec, sections: Sections) -> Checkpoint:
    values = {
        name.removeprefix(VALUE): codec.load(typed)
        for name, typed in sorted(sections.items())
        if name.startswith(VALUE)
    }
    return cast(Checkpoint, {**codec.load(need(sections, "checkpoint")), "channel_values": values})


def load_metadata(codec: Codec, sealed: bytes) -> Any:
    return codec.load(_unseal_metadata(codec, sealed))


def resealed_metadata(codec: Codec, sealed: bytes) -> bytes:
    return codec.seal("The metadata", codec.converted(_unseal_metadata(codec, sealed)))


def _unseal_metadata(codec: Codec, sealed: bytes) -> Typed:
    match codec.unseal(sealed):
        case [str(kind), bytes(data)]:
            return kind, data
    raise damaged("a checkpoint's metadata is malformed")


def converted(codec: Codec, sections: Sections) -> Sections:
    """The sections with every value in them passed through `Codec.converted`."""

    def convert(name: str, typed: Typed) -> Typed:
        if name.startswith(TRANSCRIPT):
            return transcripts.converted(codec, typed)
        if name.startswith(FOLD):
            fold = unpack_fold(name.removeprefix(FOLD), typed)
            writes = [write._replace(value=codec.converted(write.value)) for write in fold.writes]
            return pack_fold(ChannelHistory(writes, fold.seed and codec.converted(fold.seed)))
        return typed if name == "versioned" else codec.converted(typed)

    if codec.previous is None:
        return sections
    return {name: convert(name, typed) for name, typed in sections.items()}


def has_version(sections: Sections, channel: str) -> bool:
    match frames.unpack(need(sections, "versioned")[1]):
        case list(names):
            return channel in names
    raise damaged("a checkpoint's list of channels is malformed")


def pack_fold(history: ChannelHistory) -> Typed:
    writes = [[write.task_id, *write.value] for write in history.writes]
    return "", frames.pack([history.seed, writes])


def unpack_fold(channel: str, fold: Typed) -> ChannelHistory:
    def pending(tree: Any) -> Pending:
        match tree:
            case [str(task_id), str(kind), bytes(data)]:
                return Pending(task_id, channel, (kind, data))
        raise damaged("a folded write is malformed")

    match frames.unpack(fold[1]):
        case [None, list(writes)]:
            return ChannelHistory([pending(write) for write in writes])
        case [[str(kind), bytes(data)], list(writes)]:
            return ChannelHistory([pending(write) for write in writes], (kind, data))
    raise damaged("a folded history is malformed")
