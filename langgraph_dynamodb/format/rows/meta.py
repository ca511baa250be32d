"""The META row: one for each checkpoint."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..keys import (
    Address,
    Key,
    Span,
    Thread,
    index_position,
    ticks_in_id,
    unescape,
)
from .attributes import (
    Item,
    Reader,
    as_json,
    blob_attributes,
    long_namespace,
    typed,
)
from .blobs import Blob, Channels, Remote, Use
from .payload import payload_key

# The shared values of a chain. Each is named in every META row, and each object takes a request.
_MOST_VALUES, _MOST_OBJECTS = 24, 16
_PAGE_BYTES = 800_000  # of the 1 MB at which a query stops, since rows differ in size
_SMALL_ADDITION = 32  # the last place is only for an addition of more than this part of the chain


class Chain(NamedTuple):
    """Where a payload stands in its chain."""

    id: str  # the put that wrote the keyframe
    depth: int  # patches since
    keyframe: int  # the keyframe's stored bytes
    weight: int  # the stored bytes of the keyframe and those patches

    def extended(self, patch: int) -> Chain:
        row_overhead = 150
        return self._replace(depth=self.depth + 1, weight=self.weight + patch + row_overhead)


class Pointer(NamedTuple):
    transcript_id: str
    head: int


@dataclass(frozen=True)
class Meta:
    """One checkpoint. Its blob is the metadata."""

    address: Address
    generation: int
    put: str  # drawn anew whenever the row is written
    blob: Blob
    created: int  # ticks
    chain: Chain
    values: Channels  # the channels that have a value here
    snapshots: Channels = field(default_factory=Channels)  # those that are delta channels
    parent: str | None = None
    # The parent's `put`, if this checkpoint cannot be read without the parent.
    parent_put: str | None = None
    # Why no walk for history has to pass this checkpoint.
    base: Literal["start", "rebased"] | None = None
    # Delta channels that are rebuilt from history, each with a guess at how far back that goes.
    needs: Mapping[str, str] = field(default_factory=dict)
    # At least this many of the parent's tasks wrote to those channels.
    parent_writers: int = 0
    transcripts: Mapping[str, Pointer] = field(default_factory=dict)
    remote_keyframe: Remote | None = None  # lets a read fetch it beside the chain
    visible_until: int | None = None  # milliseconds
    pruned: str | None = None  # the mark: names the removal that is taking away this checkpoint
    ttl: int | None = None
    # The `predecessor`, if that is not the parent.
    previous: str | None = None
    format: int = 2
    uses: tuple[Use, ...] = ()  # the shared values of its whole chain

    @property
    def put_attribute(self) -> str:
        """The name under which `put` is stored."""
        return "put" if self.format == 1 else "put_id"

    @property
    def thread(self) -> Thread:
        return self.address.thread

    @property
    def key(self) -> Key:
        return self.address.meta_key

    @property
    def parent_address(self) -> Address | None:
        return None if self.parent is None else self.address.sibling(self.parent)

    @property
    def predecessor(self) -> str | None:
        """The id of what was the latest before this put: empty if nothing was, None if unknown."""
        return self.parent if self.previous is None and self.format > 1 else self.previous

    @property
    def payload_key(self) -> Key:
        return payload_key(self.thread, self.generation, self.chain.id, self.chain.depth, self.put)

    @property
    def least_value(self) -> int:
        """The least addition that is worth one of the chain's places for shared values."""
        return self.chain.weight * len(self.uses) // (_MOST_VALUES * _SMALL_ADDITION)

    @property
    def ends_chain(self) -> bool:
        """Whether its chain has no place left for a shared value."""
        objects = sum(use.folder is not None for use in self.uses)
        return len(self.uses) >= _MOST_VALUES or objects >= _MOST_OBJECTS

    def chain_spans(self, from_depth: int = 0) -> list[Span]:
        """The chain's rows up to this checkpoint's, in spans of about one page each."""
        chain, stem = self.chain, ("PAYLOAD", str(self.generation), self.chain.id)
        rows_per_page = max(1, _PAGE_BYTES * chain.depth // max(1, chain.weight - chain.keyframe))
        depths = range(from_depth, max(chain.depth, from_depth + 1), rows_per_page)
        lows = [self.thread.span(*stem, f"{depth:04d}").low for depth in depths]
        ends = zip(lows, [*lows[1:], self.payload_key.sort], strict=True)
        return [Span(self.thread.partition, low, high) for low, high in ends]

    def attributes(self) -> Item:
        # Checkpoints with ids that hold no time may share a tick, so the id breaks the tie.
        tie = "" if ticks_in_id(self.address.id) else "#" + self.address.id
        return blob_attributes(self.blob) | {
            "gen": self.generation,
            "IPK": self.thread.index_partition("RECENT"),
            "ISK": index_position(self.created) + tie,
            "ns": long_namespace(self.address.namespace),
            "format": self.format,
            self.put_attribute: self.put,
            "previous": self.previous,
            "chain": as_json(self.chain),
            "values": self.values.marks or None,
            "snapshots": self.snapshots.marks or None,
            "parent": self.parent,
            "basis": self.parent_put,
            "base": self.base,
            "needs": as_json(self.needs),
            "writers": self.parent_writers or None,
            "transcripts": as_json(self.transcripts),
            "keyframe": as_json(self.remote_keyframe),
            "visible_until": self.visible_until,
            "uses": as_json(self.uses),
            "pruned": self.pruned,
        }

    @classmethod
    def decode(cls, read: Reader, namespace: str, checkpoint_id: str) -> Meta:
        chain, *numbers = json.loads(read.need("chain", str))
        base, version = read.get("base", str), read.need("format", int)
        return cls(
            address=Address(read.thread, read.namespace(namespace), unescape(checkpoint_id)),
            generation=read.need("gen", int),
            put=read.need("put" if version == 1 else "put_id", str),
            blob=read.blob(),
            created=typed(read.indexed_at(), int),
            chain=Chain(typed(chain, str), *(typed(number, int) for number in numbers)),
            values=Channels(read.get("values", bytes) or b""),
            snapshots=Channels(read.get("snapshots", bytes) or b""),
            parent=read.get("parent", str),
            parent_put=read.get("basis", str),
            base=None if base is None else "start" if base == "start" else "rebased",
            needs={name: typed(oldest, str) for name, oldest in read.mapping("needs").items()},
            parent_writers=read.get("writers", int) or 0,
            transcripts={
                channel: Pointer(typed(name, str), typed(head, int))
                for channel, (name, head) in read.mapping("transcripts").items()
            },
            remote_keyframe=read.remote("keyframe"),
            visible_until=read.get("visible_until", int),
            pruned=read.get("pruned", str),
            ttl=read.get("ttl", int),
            previous=read.get("previous", str),
            format=min(version, 2),  # 3 says only where its objects lie
            uses=read.uses(),
        )
