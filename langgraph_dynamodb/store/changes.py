"""Turns an item into the bytes that will be stored, and refuses one that is past a limit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..errors import PayloadTooLargeError, Remedy, damaged
from ..format.codec import Codec
from ..format.store import values
from ..format.store.keys import Place
from ..format.store.rows import ItemRow, VectorRow
from ..operation.context import Context
from .embedding import Embedded
from .options import Index
from .requests import Write
from .times import Version

TABLE_LIMIT = 16 * 1024 * 1024  # of one value, compressed, when there is no bucket
# An item's rows must fit in one transaction: 100 actions and 4 MB, its own row and the fence's too.
MOST_VECTOR_ROWS, _MOST_VECTOR_BYTES = 98, 3 * 1024 * 1024
_VECTOR_ROW_BYTES = 64 * 1024


class Vectors(NamedTuple):
    """The content of one VECTOR row."""

    dims: int
    data: bytes
    is_indexed: bool

    @classmethod
    def of(cls, row: VectorRow) -> Vectors:
        return cls(row.dims, row.data, row.is_indexed)

    @property
    def size(self) -> int:
        """An indexed vector is stored a second time, in up to 8 bytes for each number."""
        return len(self.data) * (3 if self.is_indexed else 1)

    def floats(self, codec: Codec) -> bytes:
        match self.data if self.is_indexed else codec.unseal(self.data):
            case bytes(plain):
                return plain
            case [str(kind), bytes(data)]:
                return bytes(codec.load((kind, data)))
        raise damaged("an item's embeddings are malformed")


@dataclass(frozen=True)
class Change:
    """A put or a delete of one item, ready to be sent."""

    place: Place
    sealed: bytes | None  # None deletes the item
    vectors: Sequence[Vectors] = ()
    lifetime: int | None = None
    # What it may take the place of: anything, nothing that is live, one row as it was read, or
    # a live item of one version, even if its row was written again since.
    replaces: Literal["anything", "nothing", "expired"] | ItemRow | Version = "anything"
    times: tuple[int, int] | None = None  # `created` and `updated`, if they are not to be now
    expires: int | None = None  # if the lifetime is not to start now
    revived: int | None = None  # as in `ItemRow`
    # Only for an item from an archive or another store: when it was put there, and whether it may
    # pass an erasure that came since.
    put_at: int | None = None
    revives: bool = False


def change_of(context: Context, index: Index | None, write: Write, embedded: Embedded) -> Change:
    if write.content is None:
        return Change(write.place, None, replaces=write.replaces)
    sealed = values.seal(context.codec, str(write.place), write.content)
    floats = b"".join(embedded.documents[text] for text in write.texts)
    vectors = split(context.codec, index, floats) if index else []
    return checked(context, Change(write.place, sealed, vectors, write.lifetime, write.replaces))


def split(codec: Codec, index: Index, floats: bytes) -> list[Vectors]:
    """DynamoDB's index wants a row for each vector. Otherwise a row holds as many as fit."""
    width, is_indexed = 4 * index.dims, index.vector_index is not None
    step = width if is_indexed else width * max(1, _VECTOR_ROW_BYTES // width)
    pieces = [floats[start : start + step] for start in range(0, len(floats), step)]
    if not is_indexed:
        pieces = [codec.seal("Embeddings", codec.dump("embeddings", piece)) for piece in pieces]
    return [Vectors(index.dims, piece, is_indexed) for piece in pieces]


def checked(context: Context, change: Change) -> Change:
    if context.bucket is None and (size := len(change.sealed or b"")) > TABLE_LIMIT:
        raise PayloadTooLargeError(
            f"The value of {change.place} is {size:,} bytes once compressed, and without a bucket "
            f"the limit is {TABLE_LIMIT:,}.",
            remedy=Remedy.ADD_BUCKET,
        )
    rows, size = len(change.vectors), sum(one.size for one in change.vectors)
    if rows > MOST_VECTOR_ROWS or size > _MOST_VECTOR_BYTES:
        raise PayloadTooLargeError(
            f"The embeddings of {change.place} take {rows:,} rows and {size:,} bytes, and the "
            f"limits are {MOST_VECTOR_ROWS} and {_MOST_VECTOR_BYTES:,}.",
            remedy="Embed fewer fields, or split it into several items.",
        )
    return change
