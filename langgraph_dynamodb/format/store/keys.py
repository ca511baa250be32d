"""How an item's namespace and key become the keys of its rows and objects.

Invariants: no two (namespace, key) share a key, and sort keys are ordered by namespace and then by
key. So all that lies under a prefix is one range of sort keys in each partition.

The first two labels choose one of eight partitions. That spreads users over the partitions whether
their id comes first or second, and keeps a prefix of two labels or more in a single one. A shorter
prefix is read from all eight at once, so no list of namespaces has to be kept in step with items.
"""

from __future__ import annotations

import base64
import hashlib
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote

from ...errors import InvalidInputError, brief
from ..keys import Key, Span, escape, unescape

Namespace = tuple[str, ...]

PARTITION_MARK = "STORE#"
DEPTH_LIMIT = 32
PATH_LIMIT = 960  # leaves room in a sort key's 1,024 bytes for the kind of row and a part's name
_SHARDS = 8
_SHARDED_LABELS = 2


def _stem(namespace: Namespace) -> str:
    return "".join(f"{escape(label)}#" for label in namespace)


def digest_of(namespace: Namespace) -> str:
    """Stands for a namespace where its labels should not appear, as in object keys."""
    return base64.urlsafe_b64encode(
        hashlib.sha256(_stem(namespace).encode()).digest()[:12]
    ).decode()


def fence_key(partition: str) -> Key:
    return Key(partition, "FENCE")


def erased_key(key_prefix: str, digests: tuple[str, ...]) -> Key:
    """Marks are few, so they share a partition, from which one query lists them."""
    return Key(erased_span(key_prefix).partition, "#".join(("ERASED", *digests)))


def erased_span(key_prefix: str) -> Span:
    return Span(Subtree(key_prefix, ()).partitions[0], "ERASED#", "ERASED$")


def check_length(namespace: Namespace, key: str = "") -> None:
    if len(namespace) > DEPTH_LIMIT:
        raise InvalidInputError(
            f"has {len(namespace):,} labels, and the limit is {DEPTH_LIMIT}.", option="namespace"
        )
    stem = _stem(tuple(label[: PATH_LIMIT + 1] for label in namespace))
    if len((stem + escape(key[: PATH_LIMIT + 1])).encode()) > PATH_LIMIT:
        raise InvalidInputError(
            f"{brief('.'.join(namespace))} and key {brief(key)} are too long: together, the limit "
            f"is {PATH_LIMIT} bytes as stored.",
            option="namespace",
            remedy="Use a shorter key or label, such as its hash.",
        )


@dataclass(frozen=True)
class Subtree:
    """A namespace and every namespace under it."""

    key_prefix: str
    namespace: Namespace

    @property
    def partitions(self) -> list[str]:
        if len(self.namespace) >= _SHARDED_LABELS:
            return [self.own_partition]
        return [self._partition(shard) for shard in range(_SHARDS)]

    @property
    def own_partition(self) -> str:
        """The partition of the items that have exactly this namespace."""
        stem = _stem(self.namespace[:_SHARDED_LABELS])
        return self._partition(hashlib.sha256(stem.encode()).digest()[0] % _SHARDS)

    def overlaps(self, other: Subtree) -> bool:
        pairs = zip(self.namespace, other.namespace, strict=False)
        return self.key_prefix == other.key_prefix and all(ours == theirs for ours, theirs in pairs)

    def spans(self, kind: str) -> list[Span]:
        low = f"{kind}#{_stem(self.namespace)}"
        return [Span(partition, low, low[:-1] + "$") for partition in self.partitions]

    def after(self, kind: str, *, children: bool) -> str:
        """A sort key just past this namespace's own rows, or past its children's as well."""
        stem = f"{kind}#{_stem(self.namespace)}"
        return (stem[:-1] if children else stem) + "$"

    @property
    def digests(self) -> tuple[str, ...]:
        """Those of its first label, of its first two, and so on."""
        return tuple(digest_of(self.namespace[: n + 1]) for n in range(len(self.namespace)))

    @property
    def folder(self) -> str:
        """Where its objects lie, under the table's folder in the bucket."""
        return "/".join(["store", f"prefix={quote(self.key_prefix, safe='')}", *self.digests])

    def _partition(self, shard: int) -> str:
        return f"{PARTITION_MARK}{escape(self.key_prefix)}#{shard}"


@dataclass(frozen=True, order=True)
class Place:
    """Names one item, stored or not. It owns blobs as a `Thread` does, by the same methods."""

    key_prefix: str
    namespace: Namespace
    id: str  # what LangGraph calls the item's key

    @classmethod
    def of(cls, key: Key) -> Place:
        """The item that a row belongs to."""
        _, key_prefix, _ = key.partition.split("#")
        stem, name = key.sort.split("##", 1)
        namespace = tuple(map(unescape, stem.split("#")[1:]))
        return cls(unescape(key_prefix), namespace, unescape(name.partition("#")[0]))

    def __str__(self) -> str:
        return f"item {brief(self.id)} of namespace {brief('.'.join(self.namespace))}"

    @cached_property
    def partition(self) -> str:
        return Subtree(self.key_prefix, self.namespace).own_partition

    @property
    def digest(self) -> str:
        return Subtree(self.key_prefix, self.namespace).folder

    def key(self, kind: str, *parts: str) -> Key:
        # No label is empty, so "##" marks where the namespace ends. It sorts before any child.
        path = f"{kind}#{_stem(self.namespace)}#{escape(self.id)}"
        return Key(self.partition, "#".join((path, *parts)))

    def span(self, kind: str, *parts: str) -> Span:
        """Every key that starts with these parts and has more."""
        stem = self.key(kind, *parts).sort
        return Span(self.partition, stem + "#", stem + "$")

    @cached_property
    def item_key(self) -> Key:
        return self.key("ITEM")

    def moved_key(self, source: Namespace, put_at: int) -> Key:
        """Stands for one put in another store, as it was migrated to this place."""
        name = f"{_stem(source)}#{put_at}#{self.item_key.sort}".encode()
        return Key(self.partition, f"MOVED#{hashlib.sha256(name).hexdigest()[:32]}")

    def vector_key(self, number: int) -> Key:
        return self.key("VECTOR", f"{number:02d}")
