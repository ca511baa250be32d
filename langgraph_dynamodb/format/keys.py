"""Decides how the ids of threads, namespaces, checkpoints and tasks become the table's keys.

Invariants: no two distinct names share a key, whatever characters they hold, and keys sort as
the names in them do.
"""

from __future__ import annotations

import hashlib
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from ..checks import checked_text
from ..errors import InvalidInputError, Remedy, brief

# What an index entry stands for: a checkpoint, a waiting interrupt, a run that is under way or has
# stalled, or any other change.
IndexKind = Literal["RECENT", "WAITING", "RUNNING", "CHANGED"]

SHARDS = 8
TICKS_PER_SECOND = 10**7  # times are stored in ticks of 100 ns, the unit of LangGraph's ids
_PARTITION_LIMIT = 2048
_ID_LIMIT = 384
_OWNED_ID_LIMIT = 1000
_NAMESPACE_LIMIT = 32 * 1024
_PLAIN_NAMESPACE_LIMIT = 200
_UUID_TICKS_BEFORE_1970 = 0x01B21DD213814000

# Everything up to "$" is escaped, so the separator "#" sorts below whatever can follow a name.
_LOW = re.compile(r"[\x00-$]")
_ESCAPED = re.compile(r"\$([0-9a-f]{2})")
_UUID6 = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-6[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


class Key(NamedTuple):
    partition: str
    sort: str


class Span(NamedTuple):
    """The sort keys from `low` to `high`, both included, in one partition."""

    partition: str
    low: str
    high: str


def escape(name: str) -> str:
    return _LOW.sub(lambda found: f"${ord(found[0]):02x}", name)


def unescape(part: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), part)


def checked_id(field: str, value: object) -> str:
    """Checks an id that will become part of a sort key."""
    text = checked_text(field, str(value) if isinstance(value, uuid.UUID) else value)
    _check_length(field, text, escape(text[: _ID_LIMIT + 1]), _ID_LIMIT)
    return text


def checked_namespace(value: object) -> str:
    text = checked_text("checkpoint_ns", value)
    _check_length("checkpoint_ns", text, text, _NAMESPACE_LIMIT)
    return text


def check_can_be_owned(thread: Thread) -> None:
    """An owned thread's id is also part of a sort key, which is shorter than a partition key."""
    _check_length("An owned thread's id", thread.id, escape(thread.id), _OWNED_ID_LIMIT)


def _check_length(field: str, name: str, stored: str, limit: int) -> None:
    if len(stored.encode()) > limit:
        raise InvalidInputError(
            f"{field} {brief(name)} is too long: the limit is {limit:,} bytes as stored. "
            "Use a shorter one, such as its hash."
        )


def partition_prefix(key_prefix: str) -> str:
    return f"THREAD#{escape(key_prefix)}#"


def owner_digest(owner: str) -> str:
    """Stands for an owner in keys and in manifests. The id is stored only in sealed blobs."""
    return hashlib.sha256(f"owner\n{owner}".encode()).hexdigest()[:32]


def run_digest(run_id: object) -> str:
    """Stands for the `run_id` of a config, in the rows that a rollback may have to change back."""
    return hashlib.sha256(f"run\n{run_id!s}".encode(errors="replace")).hexdigest()[:16]


def owner_partition(key_prefix: str, digest: str) -> str:
    return f"OWNER#{escape(key_prefix)}#{digest}"


def namespace_part(namespace: str) -> str:
    """Subgraph namespaces grow without bound, so long ones are hashed."""
    plain = escape(namespace)
    if len(plain.encode()) <= _PLAIN_NAMESPACE_LIMIT:
        return plain
    return "$~" + hashlib.sha256(namespace.encode()).hexdigest()


def is_one_call(namespace: str) -> bool:
    """Whether it ends in a task's id. A task adds a number for each further call that it makes."""
    named = [part for part in namespace.split("|") if not part.isdecimal()]
    return bool(named) and ":" in named[-1]


def remembers(namespace: str) -> bool:
    """Whether it is that of a subgraph with `checkpointer=True`, which all its calls share."""
    return bool(namespace) and not is_one_call(namespace)


def index_partition(index_kind: IndexKind, key_prefix: str, shard: int) -> str:
    return f"{index_kind}#{escape(key_prefix)}#{shard}"


class OwnerIndex(NamedTuple):
    """Where one owner's threads have entries in the index. `catalog/candidates.py` reads them.

    The owner's own partitions begin with the `PK` of their rows, which an IAM policy can name.
    """

    key_prefix: str
    owner: str  # as a digest

    @property
    def tracked(self) -> str:
        """Of the MEMBER rows whose threads are idle unless their HEAD rows have an entry."""
        return f"{self.untracked}#tracked"

    @property
    def untracked(self) -> str:
        """Of the other MEMBER rows, which include all those of format 2."""
        return owner_partition(self.key_prefix, self.owner)

    @property
    def unfinished(self) -> str:
        """Of the root HEAD rows that may have work left, and are neither running nor stalled."""
        return f"{self.untracked}#unfinished"

    @property
    def running(self) -> str:
        """The one RUNNING shard that has this owner's threads, among those of others."""
        return index_partition("RUNNING", self.key_prefix, int(self.owner[:2], 16) % SHARDS)

    @property
    def mark(self) -> str:
        """Ends the `ISK` of the owner's RUNNING entries. Another owner may have the same one."""
        return f"#{self.owner[-8:]}"


def has_blob_in_bucket(item: Mapping[str, object]) -> bool:
    """Whether a row's blob is an S3 object. The row is not decoded, so it may be damaged.

    `remote` is a JSON list. It starts with the bucket's folder, or with null for PART rows.
    """
    return str(item.get("remote", "")).startswith('["')


def ticks(seconds: float) -> int:
    return int(seconds * TICKS_PER_SECOND)


def index_position(when: int) -> str:
    return f"{when:017d}"


def ticks_in_id(checkpoint_id: str) -> int | None:
    """The time in an id that LangGraph made, or None for any other id. It sorts as the ids do."""
    if not _UUID6.fullmatch(checkpoint_id):
        return None
    digits = checkpoint_id[:8] + checkpoint_id[9:13] + checkpoint_id[15:18]
    when = int(digits, 16) - _UUID_TICKS_BEFORE_1970
    return when if 0 <= when < 10**17 else None


@dataclass(frozen=True)
class Thread:
    prefix: str
    id: str

    @classmethod
    def named(cls, key_prefix: str, thread_id: object) -> Thread:
        if thread_id is None or thread_id == "":
            raise InvalidInputError("is missing.", option="thread_id", remedy=Remedy.NAME_THREAD)
        text = checked_text("thread_id", str(thread_id))
        room = _PARTITION_LIMIT - len(partition_prefix(key_prefix).encode())
        _check_length("thread_id", text, escape(text[: room + 1]), room)
        return cls(key_prefix, text)

    @staticmethod
    @lru_cache(64)  # every row of a read has the same one
    def of_partition(partition: str) -> Thread:
        _, prefix, name = partition.split("#", 2)
        return Thread(unescape(prefix), unescape(name))

    @cached_property
    def partition(self) -> str:
        return partition_prefix(self.prefix) + escape(self.id)

    @cached_property
    def digest(self) -> str:
        """Stands for the thread where its id should not appear, as in object keys."""
        return hashlib.sha256(self.partition.encode()).hexdigest()[:32]

    def index_partition(self, index_kind: IndexKind) -> str:
        return index_partition(index_kind, self.prefix, int(self.digest[:2], 16) % SHARDS)

    def key(self, kind: str, *parts: str) -> Key:
        return Key(self.partition, "#".join((kind, *parts)))

    def span(self, kind: str, *parts: str) -> Span:
        """Every key that starts with these parts and has more."""
        stem = self.key(kind, *parts).sort
        return Span(self.partition, stem + "#", stem + "$")

    @property
    def control_key(self) -> Key:
        return self.key("CONTROL", "thread")

    @property
    def root_key(self) -> Key:
        """Of the root namespace's HEAD row, which also speaks for the thread as a whole."""
        return self.key("HEAD", "")

    @property
    def labels_key(self) -> Key:
        return self.key("LABELS", "thread")


@dataclass(frozen=True)
class Address:
    """Names one checkpoint, stored or not."""

    thread: Thread
    namespace: str
    id: str

    def __str__(self) -> str:
        return f"checkpoint {brief(self.id)} of thread {brief(self.thread.id)}"

    def sibling(self, checkpoint_id: str) -> Address:
        return Address(self.thread, self.namespace, checkpoint_id)

    @cached_property
    def meta_key(self) -> Key:
        return self.thread.key("META", namespace_part(self.namespace), escape(self.id))

    def write_key(self, task_id: str) -> Key:
        parts = namespace_part(self.namespace), escape(self.id), escape(task_id)
        return self.thread.key("WRITE", *parts)

    def metas_back_to(self, oldest: str = "") -> Span:
        return Span(self.thread.partition, self.sibling(oldest).meta_key.sort, self.meta_key.sort)

    def writes_back_to(self, oldest: str = "") -> Span:
        own = self.thread.span("WRITE", namespace_part(self.namespace), escape(self.id))
        return own._replace(low=self.sibling(oldest).write_key("").sort)

    @property
    def writes(self) -> Span:
        return self.writes_back_to(self.id)


def metas_of(thread: Thread, namespace: str | None = None) -> Span:
    """The META rows of one namespace, or of them all."""
    if namespace is None:
        return thread.span("META")
    return thread.span("META", namespace_part(namespace))
