"""The rows that lie outside any thread: which threads an owner has, and who was erased."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..keys import (
    TICKS_PER_SECOND,
    Key,
    OwnerIndex,
    Span,
    Thread,
    escape,
    index_position,
    owner_partition,
    unescape,
)
from .attributes import Item, Reader, typed
from .head import Head

# DynamoDB and S3 take days to remove what has expired. Until then `delete_owner` must find it.
MEMBER_GRACE_SECONDS = 7 * 86_400
_ERASED = "erased"  # in place of an owner's digest


def _span(key_prefix: str, digest: str, kind: str) -> Span:
    return Span(owner_partition(key_prefix, digest), f"{kind}#", f"{kind}$")


def members_of(key_prefix: str, digest: str) -> Span:
    return _span(key_prefix, digest, "MEMBER")


def erasures_of(key_prefix: str) -> Span:
    return _span(key_prefix, _ERASED, "ERASURE")


def erasure_key(key_prefix: str, digest: str) -> Key:
    return Key(owner_partition(key_prefix, _ERASED), f"ERASURE#{digest}")


def member_key(thread: Thread, digest: str) -> Key:
    return Key(owner_partition(thread.prefix, digest), f"MEMBER#{escape(thread.id)}")


def thread_of_member(key: Key) -> Thread:
    return Thread(_key_prefix(key.partition), unescape(key.sort.removeprefix("MEMBER#")))


def _key_prefix(partition: str) -> str:
    return unescape(partition.split("#")[1])


@dataclass(frozen=True)
class Member:
    """Lists a thread under its owner. It repeats what the root HEAD row says, which decides."""

    thread: Thread
    owner: str  # as a digest
    generation: int
    active: int  # ticks
    ttl: int | None = None
    is_tracked: bool = False  # as in the root HEAD row. False is never wrong, but costs a read.

    @classmethod
    def of(cls, root: Head) -> Member | None:
        if root.owner is None:
            return None
        # Pending writes and objects outlive the root HEAD row by less than half of the TTL.
        life = max(0, (root.ttl or 0) - (root.active or 0) // TICKS_PER_SECOND)
        ttl = root.ttl and root.ttl + life // 2 + MEMBER_GRACE_SECONDS
        return cls(root.thread, root.owner, root.generation, root.active or 0, ttl, root.is_tracked)

    def stands_for(self, later: Member) -> bool:
        """Whether this row may stay. To become tracked is not worth a write of its own."""
        return later in (self, replace(self, is_tracked=True))

    @property
    def key(self) -> Key:
        return member_key(self.thread, self.owner)

    def attributes(self) -> Item:
        keys = OwnerIndex(self.thread.prefix, self.owner)
        return {
            "IPK": keys.tracked if self.is_tracked else keys.untracked,
            "ISK": index_position(self.active),
            "format": 3 if self.is_tracked else 2,
            "gen": self.generation,
        }

    @classmethod
    def decode(cls, read: Reader, _: str) -> Member:
        key = Key(read.need("PK", str), read.need("SK", str))
        return cls(
            thread=thread_of_member(key),
            owner=key.partition.rpartition("#")[2],
            generation=read.need("gen", int),
            active=typed(read.indexed_at(), int),
            ttl=read.get("ttl", int),
            is_tracked=read.need("IPK", str) != key.partition,
        )


@dataclass(frozen=True)
class Erasure:
    """Keeps out, for ever, what an owner had before they were erased."""

    key_prefix: str
    owner: str  # as a digest
    at: int  # milliseconds
    owner_key: str | None = None  # for a restore or a migration that is given none
    ttl: int | None = None

    @property
    def key(self) -> Key:
        return erasure_key(self.key_prefix, self.owner)

    def attributes(self) -> Item:
        return {
            "format": 3 if self.owner_key else 2,
            "deleted": self.at,
            "owner_key": self.owner_key,
        }

    @classmethod
    def decode(cls, read: Reader, owner: str) -> Erasure:
        key_prefix = _key_prefix(read.need("PK", str))
        return cls(
            key_prefix,
            owner,
            read.need("deleted", int),
            read.get("owner_key", str),
            read.get("ttl", int),
        )
