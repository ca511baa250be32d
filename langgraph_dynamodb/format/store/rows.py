"""The store's kinds of row, and how they turn into DynamoDB attributes and back.

They lie in partitions of their own, which no operation on threads reads, so they are not in the
registry of a thread's rows.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass

from ..keys import Key, unescape
from ..rows.attributes import Item, Reader, blob_attributes
from ..rows.blobs import Blob
from .keys import Place, digest_of, erased_key, fence_key

FORMAT = 3  # the newest that this release reads
# What the checksum covers. It leaves out what is changed in place or kept from the row before
# (`created`, `expires`, `revived`, `erasure` and `ttl`), and the copies that only DynamoDB's vector
# index reads.
CHECKED = frozenset(
    {"PK", "SK", "format", "put", "data", "remote", "updated", "lifetime", "vectors", "dims", "VPK"}
)
# The attributes of DynamoDB's vector index: the vector, the partition, and the digests of the
# namespace's first label, of its first two, and so on. A shorter namespace repeats its last digest,
# so that nothing depends on how the index treats a row that lacks one.
EMBEDDING, VECTOR_PARTITION, VECTOR_FILTERS = "embedding", "VPK", ("VN1", "VN2", "VN3", "VN4")


def _key(read: Reader) -> Key:
    return Key(read.need("PK", str), read.need("SK", str))


@dataclass(frozen=True)
class ItemRow:
    """An item's value. It names the item's other rows and its object, and so makes them count."""

    place: Place
    put: str  # drawn anew for each write
    blob: Blob
    created: int  # microseconds, like `updated`
    updated: int
    vectors: int = 0  # the number of its VECTOR rows
    lifetime: int | None = None  # milliseconds, like `expires`
    expires: int | None = None
    ttl: int | None = None
    revived: int | None = None  # just after the erasure that it was brought back from

    @property
    def key(self) -> Key:
        return self.place.item_key

    def attributes(self) -> Item:
        return {
            "put": self.put,
            "data": None,
            "remote": None,
            **blob_attributes(self.blob),
            "created": self.created,
            "updated": self.updated,
            "vectors": self.vectors or None,
            "lifetime": self.lifetime,
            "expires": self.expires,
            "revived": self.revived,
        }

    @classmethod
    def decode(cls, read: Reader) -> ItemRow:
        return cls(
            Place.of(_key(read)),
            read.need("put", str),
            read.blob(),
            read.need("created", int),
            read.need("updated", int),
            read.get("vectors", int) or 0,
            read.get("lifetime", int),
            read.get("expires", int),
            read.get("ttl", int),
            read.get("revived", int),
        )


@dataclass(frozen=True)
class VectorRow:
    """Some of an item's embeddings. It is written in one transaction with the item's own row."""

    place: Place
    number: int
    put: str
    dims: int
    data: bytes  # little-endian 32-bit floats, one vector after another
    is_indexed: bool  # If so, it is one vector, for DynamoDB's index. If not, `data` is sealed.
    ttl: int | None = None

    @property
    def key(self) -> Key:
        return self.place.vector_key(self.number)

    def attributes(self) -> Item:
        attributes: Item = {"put": self.put, "dims": self.dims, "data": self.data}
        if self.is_indexed:
            namespace = self.place.namespace
            attributes |= {EMBEDDING: floats(self.data), VECTOR_PARTITION: self.place.partition}
            for depth, name in enumerate(VECTOR_FILTERS, 1):
                attributes[name] = digest_of(namespace[:depth])
        return attributes

    @classmethod
    def decode(cls, read: Reader) -> VectorRow:
        key = _key(read)
        content = read.need("put", str), read.need("dims", int), read.need("data", bytes)
        number, is_indexed = int(key.sort.rpartition("#")[2]), read.get(VECTOR_PARTITION, str)
        return cls(Place.of(key), number, *content, bool(is_indexed), read.get("ttl", int))


@dataclass(frozen=True)
class ItemPart:
    """A slice of a value too large for its own row, when there is no bucket. Never rewritten."""

    place: Place
    generation: int
    name: str
    number: int
    data: bytes
    created: int  # ticks
    ttl: int | None = None

    @property
    def key(self) -> Key:
        return self.place.key("PART", str(self.generation), self.name, f"{self.number:04d}")

    def attributes(self) -> Item:
        return {"data": self.data, "created": self.created}

    @classmethod
    def decode(cls, read: Reader) -> ItemPart:
        key = _key(read)
        generation, name, number = key.sort.split("#")[-3:]
        content = read.need("data", bytes), read.need("created", int), read.get("ttl", int)
        return cls(Place.of(key), int(generation), name, int(number), *content)


@dataclass(frozen=True)
class Fence:
    """Replaced before unused uploads are removed, which makes the puts in flight upload again."""

    partition: str
    put: str
    ttl: None = None

    @property
    def key(self) -> Key:
        return fence_key(self.partition)

    def attributes(self) -> Item:
        return {"put": self.put}

    @classmethod
    def decode(cls, read: Reader) -> Fence:
        return cls(read.need("PK", str), read.need("put", str))


@dataclass(frozen=True)
class Erased:
    """Says that a namespace was erased, with all that was put in it and under it up to `until`."""

    key_prefix: str
    digests: tuple[str, ...]
    until: int  # microseconds
    ttl: int

    @property
    def key(self) -> Key:
        return erased_key(self.key_prefix, self.digests)

    def attributes(self) -> Item:
        return {"updated": self.until}

    @classmethod
    def decode(cls, read: Reader) -> Erased:
        key = _key(read)
        key_prefix, digests = unescape(key.partition.split("#")[1]), key.sort.split("#")[1:]
        return cls(key_prefix, tuple(digests), read.need("updated", int), read.need("ttl", int))


@dataclass(frozen=True)
class Moved:
    """Says that a migration has dealt with an item, so that no later one brings it again."""

    key: Key
    ttl: None = None

    def attributes(self) -> Item:
        return {}

    @classmethod
    def decode(cls, read: Reader) -> Moved:
        return cls(_key(read))


StoreRow = ItemRow | VectorRow | ItemPart | Fence | Erased | Moved
KINDS: dict[str, type[StoreRow]] = {
    "ITEM": ItemRow,
    "VECTOR": VectorRow,
    "PART": ItemPart,
    "FENCE": Fence,
    "ERASED": Erased,
    "MOVED": Moved,
}


def floats(packed: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(packed) // 4}f", packed)
