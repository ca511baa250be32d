"""Values that several kinds of row hold: a blob, a shared value's name, and a set of channels."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

INLINE_LIMIT = 300 * 1024  # leaves a quarter of DynamoDB's 400 KB to the other attributes
_MARK = 6


class Remote(NamedTuple):
    """A blob kept outside its row: in this `folder` of the bucket, else in PART rows."""

    folder: str | None
    generation: int
    name: str
    size: int
    digest: str


Blob = bytes | Remote


class Use(NamedTuple):
    """Names a shared value, with all that it takes to fetch it without reading its SHARED row."""

    name: str
    size: int  # as stored
    folder: str | None = None
    ttl: int | None = None

    def remote(self, generation: int) -> Remote:
        return Remote(self.folder, generation, self.name, self.size, self.name)


def blob_digest(sealed: bytes) -> str:
    return hashlib.sha256(sealed).hexdigest()[:32]


@dataclass(frozen=True)
class Channels:
    """A set of channels as short hashes, which keeps a wide state's rows under one billed KB."""

    marks: bytes = b""

    @classmethod
    def of(cls, names: Iterable[str]) -> Channels:
        return cls(b"".join(sorted({cls._mark(name) for name in names})))

    def __contains__(self, name: str) -> bool:
        mark = self._mark(name)
        return any(self.marks.startswith(mark, at) for at in range(0, len(self.marks), _MARK))

    def overlaps(self, names: Iterable[str]) -> bool:
        return any(name in self for name in names)

    @staticmethod
    def _mark(name: str) -> bytes:
        return hashlib.sha256(name.encode(errors="surrogatepass")).digest()[:_MARK]
