"""The settings, clients and cache that an operation works with during one call."""

from __future__ import annotations

from dataclasses import dataclass

from ..aws.bucket import Bucket
from ..aws.table import Table
from ..format.codec import Codec
from ..format.keys import Thread
from ..settings import Settings
from .cache import Cache


@dataclass(frozen=True)
class Context:
    settings: Settings
    table: Table
    bucket: Bucket | None
    codec: Codec
    cache: Cache
    has_fallback: bool  # another saver may hold the same threads
    owner: str | None = None  # whom the call's config names. None is the application itself.

    def thread(self, thread_id: object) -> Thread:
        return Thread.named(self.settings.key_prefix, thread_id)
