"""How a thread's records are shared out among parts, and what a part must be to be read.

A part holds the records whose keys' hashes begin with its bits. So which part a record is in
depends on its key and on the sizes of its neighbours, and a change rewrites only its own part.
"""

from __future__ import annotations

import io
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from ...errors import PayloadTooLargeError
from . import records
from .canonical import damaged, sha256
from .records import Record

PART_TARGET = 4 * 1024 * 1024
PART_LIMIT = 16 * 1024 * 1024
MOST_PARTS = 8000  # as many as fit in a manifest

_NAME = re.compile(r"[0-9a-f]{64}\.([0-9]{1,18})\.jsonl")


class Part(NamedTuple):
    bits: str  # the leading bits that the hashes of its records share
    sha256: str
    serial: int  # of the first manifest to name it
    size: int
    records: int

    @property
    def name(self) -> str:
        return file_name(self.sha256, self.serial)


def file_name(digest: str, serial: int) -> str:
    return f"{digest}.{serial}.jsonl"


def serial_in(name: str) -> int | None:
    """The serial in the name of a part's file, or of the temporary file that precedes it."""
    return int(found[1]) if (found := _NAME.match(name)) else None


def plan(sizes: Mapping[str, int]) -> dict[str, list[str]]:
    """Divides records among parts. Takes each record's size by its hash, and returns each part's
    sorted hashes by the part's leading bits."""
    hashes = sorted(sizes)
    ends = [0, *accumulate(sizes[one] for one in hashes)]

    def halved(bits: str, low: int, high: int, target: int) -> Iterator[tuple[str, list[str]]]:
        if high - low > 1 and ends[high] - ends[low] > target:
            middle = bisect_left(hashes, bits + "1", low, high, key=_bits)
            yield from halved(bits + "0", low, middle, target)
            yield from halved(bits + "1", middle, high, target)
        elif low < high:
            yield bits, hashes[low:high]

    for target in (PART_TARGET, PART_LIMIT):
        if len(planned := dict(halved("", 0, len(hashes), target))) <= MOST_PARTS:
            return planned
    raise PayloadTooLargeError(
        f"The thread would take {ends[-1]:,} bytes, in more than the {MOST_PARTS:,} parts that an "
        "archive allows to one thread. Prune it."
    )


def build(bits: str, serial: int, lines: Sequence[bytes]) -> tuple[Part, bytes]:
    data = b"".join(lines)
    return Part(bits, sha256(data), serial, len(data), len(lines)), data


def is_intact(part: Part, data: bytes) -> bool:
    return len(data) == part.size <= PART_LIMIT and sha256(data) == part.sha256


def read(part: Part, data: bytes) -> Iterator[tuple[Record, bytes]]:
    """Yields each record with its line. The part is known to be valid only after the last."""
    if not is_intact(part, data):
        raise damaged(f"part {part.name} is incomplete or altered")
    previous, count = "", 0
    for line in io.BytesIO(data):
        record = records.decode(line)
        if record.hash <= previous or not _bits(record.hash).startswith(part.bits):
            raise damaged(f"part {part.name} has a record out of place")
        previous, count = record.hash, count + 1
        yield record, line
    if count != part.records:
        raise damaged(f"part {part.name} has {count:,} records instead of {part.records:,}")


def _bits(hexadecimal: str) -> str:
    return f"{int(hexadecimal, 16):0256b}"
