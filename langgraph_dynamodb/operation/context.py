"""The settings, clients and cache that an operation works with during one call."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass

from ..aws.bucket import Bucket
from ..aws.table import Table
from ..format.codec import Codec
from ..format.keys import Address, Thread
from ..format.rows import Meta
from ..settings import Settings
from .cache import Cache, KnownCheckpoint
from .run import HeldLease, Run

# If a list is set, each operation adds its context, so a caller can tell where a wrapper leads.
reached: ContextVar[list[Context] | None] = ContextVar("reached", default=None)


@dataclass(frozen=True)
class Context:
    settings: Settings
    table: Table
    bucket: Bucket | None
    codec: Codec
    cache: Cache
    has_fallback: bool  # another saver may hold the same threads
    owner: str | None = None  # whom the call is made for. None is the application itself.
    owner_as_given: object = None  # the same, which may be a number or a UUID
    run: Run | None = None  # the one that is making this call
    lease: HeldLease | None = None  # under which it writes: see `fence.under_lease`

    def thread(self, thread_id: object) -> Thread:
        return Thread.named(self.settings.key_prefix, thread_id)

    @property
    def owner_entry(self) -> dict[str, object]:
        """What the configs that the saver returns carry, so that they can be used again."""
        key = self.settings.owner_key
        return {key: self.owner_as_given} if key and self.owner else {}

    def known(self, address: Address) -> KnownCheckpoint:
        """What the calling run knows of a checkpoint. Outside a run, the cache has to do."""
        if self.run is None or self.run.thread != address.thread:
            return self.cache.known(address)
        return self.run.known.setdefault(address, KnownCheckpoint())

    def note_meta(self, meta: Meta) -> KnownCheckpoint:
        self.cache.known(meta.address).note_meta(meta)
        (known := self.known(meta.address)).note_meta(meta)
        return known
