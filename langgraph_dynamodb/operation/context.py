"""The settings, clients and cache that an operation works with during one call."""

from __future__ import annotations

from dataclasses import dataclass

from ..aws.bucket import Bucket
from ..aws.table import Table
from ..format.codec import Codec
from ..format.keys import Address, Thread
from ..format.rows import Meta
from ..settings import Settings
from .cache import Cache, KnownCheckpoint
from .run import HeldLease, Run


@dataclass(frozen=True)
class Context:
    settings: Settings
    table: Table
    bucket: Bucket | None
    codec: Codec
    cache: Cache
    has_fallback: bool  # another saver may hold the same threads
    owner: str | None = None  # whom the call's config names. None is the application itself.
    run: Run | None = None  # the one that is making this call
    lease: HeldLease | None = None  # under which it writes: see `fence.under_lease`

    def thread(self, thread_id: object) -> Thread:
        return Thread.named(self.settings.key_prefix, thread_id)

    def known(self, address: Address) -> KnownCheckpoint:
        """What the calling run knows of a checkpoint. Outside a run, the cache has to do."""
        if self.run is None or self.run.thread != address.thread:
            return self.cache.known(address)
        return self.run.known.setdefault(address, KnownCheckpoint())

    def note_meta(self, meta: Meta) -> KnownCheckpoint:
        self.cache.known(meta.address).note_meta(meta)
        (known := self.known(meta.address)).note_meta(meta)
        return known
