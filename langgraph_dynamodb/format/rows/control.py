"""The CONTROL row, which holds a thread's current generation."""

from __future__ import annotations

from dataclasses import dataclass

from ..keys import (
    Key,
    Thread,
)
from .attributes import (
    Item,
    Reader,
    index_attributes,
)


@dataclass(frozen=True)
class Control:
    """What has happened to a thread as a whole. A thread with no such row has these defaults."""

    thread: Thread
    generation: int = 0  # rows of lower generations have ended
    put: str | None = None
    deleted: int = 0  # the generation that the last deletion began
    permanent: bool = False  # an older saver holds the thread too, so this row never expires
    claim: str | None = None  # names the copy, restore or migration that is writing the thread
    is_staging: bool = False  # the rows of `generation` are still being written, and are hidden
    origin: str | None = None  # a digest of what was last copied, restored or migrated here
    indexed_at: int | None = None
    ttl: int | None = None

    @property
    def key(self) -> Key:
        return self.thread.control_key

    def admits(self, generation: int) -> bool:
        """Whether readers may see rows of this generation."""
        return generation > self.generation or (
            generation == self.generation and not self.is_staging
        )

    def attributes(self) -> Item:
        return index_attributes(self.thread, "CHANGED", self.indexed_at) | {
            "gen": self.generation,
            "put": self.put,
            "deleted": self.deleted or None,
            "permanent": int(self.permanent) or None,
            "claim": self.claim,
            "filling": int(self.is_staging) or None,
            "origin": self.origin,
        }

    @classmethod
    def decode(cls, read: Reader) -> Control:
        return cls(
            thread=read.thread,
            generation=read.need("gen", int),
            put=read.get("put", str),
            deleted=read.get("deleted", int) or 0,
            permanent=bool(read.get("permanent", int)),
            claim=read.get("claim", str),
            is_staging=bool(read.get("filling", int)),
            origin=read.get("origin", str),
            indexed_at=read.indexed_at(),
            ttl=read.get("ttl", int),
        )
