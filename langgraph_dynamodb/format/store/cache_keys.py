"""How a cache entry's namespace and key become the keys of its rows and objects.

An entry has the rows that an item of the store has, in partitions and a folder of the cache's own,
which nothing that works on threads or items reads. Its namespace and its key are stored as digests,
so they can hold any text of any length.

The key chooses one of eight partitions. So a busy node's entries are spread over all of them, and
a namespace is one range of sort keys in each.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property

from ..keys import Span, escape
from .keys import Namespace, Place

CACHE_MARK = "CACHE#"
_SHARDS = 8


def _digest(*names: str) -> str:
    return hashlib.sha256("".join(f"{escape(name)}#" for name in names).encode()).hexdigest()[:32]


def _partition(key_prefix: str, shard: int) -> str:
    return f"{CACHE_MARK}{escape(key_prefix)}#{shard}"


@dataclass(frozen=True)
class Scope:
    """The entries of one namespace, or of them all."""

    key_prefix: str
    digests: Namespace = ()  # the namespace's digest, or nothing for all namespaces

    @classmethod
    def named(cls, key_prefix: str, namespace: Namespace) -> Scope:
        return cls(key_prefix, (_digest(*namespace),))

    def spans(self, kind: str) -> list[Span]:
        stem = "#".join((kind, *self.digests))
        partitions = (_partition(self.key_prefix, shard) for shard in range(_SHARDS))
        return [Span(partition, f"{stem}#", f"{stem}$") for partition in partitions]

    @property
    def folder(self) -> str:
        """Where its objects lie, under the table's folder in the bucket."""
        return "/".join(("cache", _digest(self.key_prefix), *self.digests))


class EntryPlace(Place):
    """Names one entry, stored or not. Its one label and its id are digests."""

    @classmethod
    def named(cls, key_prefix: str, namespace: Namespace, key: str) -> EntryPlace:
        return cls(key_prefix, Scope.named(key_prefix, namespace).digests, _digest(key))

    def __str__(self) -> str:
        return "a cache entry"

    @cached_property
    def partition(self) -> str:
        return _partition(self.key_prefix, int(self.id[:2], 16) % _SHARDS)

    @property
    def digest(self) -> str:
        return Scope(self.key_prefix, self.namespace).folder
