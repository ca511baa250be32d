"""Seals a row's content, with its large byte strings made from shared values.

What a known value already holds is referred to. If much is left over, that becomes a new shared
value, so that the next row can refer to it. The rest stays in the row's own blob.

A read fetches each value by itself, so a row uses only a few. Two rules keep what a growing state
stores in proportion to it all the same:

- A small addition to a large state stays in its row. A later keyframe gathers many into one value.
- A row that has no place left merges its smallest values, until each is larger than the new one.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ...errors import damaged
from ..codec import Codec, check_size
from ..rows import Meta, blob_digest
from . import copies
from .copies import Copy, Gap

LARGE = 4 * 1024  # a shorter byte string is left as it is
_LEAST_VALUE = 16 * 1024  # less would not repay the SHARED row, and the request to read it
_LEAST_PART = 1 / 4  # of a value, since a reader has to fetch it whole
MOST_VALUES = 12  # for one row


@dataclass(frozen=True)
class Value:
    name: str
    data: bytes = field(repr=False, compare=False)
    size: int  # as stored


class Sealed(NamedTuple):
    blob: bytes
    values: Sequence[Value] = ()  # those that the blob refers to, by their places here
    new: Sequence[tuple[Value, bytes]] = ()  # those of them that are not stored, with their blobs
    borrowed: int = 0  # the stored bytes of the parts of the values that it refers to

    @property
    def weight(self) -> int:
        """About what it would take if it shared nothing."""
        return len(self.blob) + self.borrowed

    @property
    def added(self) -> int:
        return len(self.blob) + sum(len(blob) for _, blob in self.new)


@dataclass(frozen=True)
class Sealer:
    codec: Codec
    known: Sequence[Value] = ()
    # Makes the names of new values unlike any other. Without it, nothing is shared.
    salt: str | None = None
    makes_values: bool = True
    # A byte string below this size makes no value, and uses only the `kept` ones.
    least: int = 0
    kept: Collection[str] = ()

    def after(self, checkpoint: Meta | None) -> Sealer:
        """For what is added to this checkpoint: a patch on it, or a pending write."""
        if checkpoint is None:
            return self
        return replace(self, least=checkpoint.least_value, kept={u.name for u in checkpoint.uses})

    def seal(self, what: str, tree: Any) -> Sealed:
        if self.salt is None:
            return Sealed(self.codec.seal(what, tree))
        check_size(what, sum(map(len, _byte_strings(tree))))
        row = _Row(self, what)
        blob = self.codec.seal(what, row.with_references(tree))
        return Sealed(blob, row.values, row.new, row.borrowed)


def unseal_value(codec: Codec, sealed: bytes) -> bytes:
    match codec.unseal(sealed):
        case [str(), bytes(data)]:
            return data
    raise damaged("a shared value is malformed")


class _Match(NamedTuple):
    value: Value
    copies: list[Copy]
    covered: int
    gaps: list[Gap]  # as they were before it


class _Row:
    def __init__(self, sealer: Sealer, what: str) -> None:
        self._sealer, self._what = sealer, what
        self.values: list[Value] = []
        self.new: list[tuple[Value, bytes]] = []
        self.borrowed = 0

    def with_references(self, tree: Any) -> Any:
        if isinstance(tree, list | tuple):
            return [self.with_references(branch) for branch in tree]
        if isinstance(tree, bytes | memoryview) and len(tree) >= LARGE:
            return self._joined(memoryview(tree))
        return tree

    def _joined(self, data: memoryview) -> Any:
        is_small = len(data) < self._sealer.least
        matches, gaps = self._matches(data, is_small)
        makes_value = self._sealer.makes_values and not is_small and _size(gaps) >= _LEAST_VALUE
        if makes_value and self._is_full(matches):
            while matches and matches[-1].covered <= _size(gaps):
                gaps = matches.pop().gaps
        pieces: dict[int, Any] = {}  # by where each starts
        for match in matches:
            place = self._place_of(match.value, match.covered)
            pieces |= {one.start: [place, one.source_start, one.length] for one in match.copies}
        if makes_value and len(self.values) < MOST_VALUES:
            place, at = self._place_of(self._new_value(data, gaps), _size(gaps)), 0
            for start, end in gaps:
                pieces[start], at = [place, at, end - start], at + end - start
        elif pieces:
            pieces |= {start: data[start:end] for start, end in gaps}
        return {"join": [pieces[start] for start in sorted(pieces)]} if pieces else data

    def _matches(self, data: memoryview, is_small: bool) -> tuple[list[_Match], list[Gap]]:
        """What the known values hold of `data`, from the largest down, and what is left."""
        matches, gaps, sealer = list[_Match](), [Gap(0, len(data))], self._sealer
        known = (value for value in sealer.known if value.name in sealer.kept or not is_small)
        candidates = dict.fromkeys([*self.values, *known])
        for value in sorted(candidates, key=lambda value: len(value.data), reverse=True):
            is_used = value in self.values
            least = 1 if is_used else len(value.data) * _LEAST_PART
            if _size(gaps) >= least and (is_used or not self._is_full(matches)):
                found, left = copies.find(data, gaps, value.data)
                if (covered := _size(gaps) - _size(left)) >= least:
                    matches.append(_Match(value, found, covered, gaps))
                    gaps = left
        return matches, gaps

    def _is_full(self, matches: Sequence[_Match]) -> bool:
        """The last place is kept for what is left over."""
        return len({*self.values, *(match.value for match in matches)}) >= MOST_VALUES - 1

    def _place_of(self, value: Value, covered: int) -> int:
        self.borrowed += value.size * covered // len(value.data)
        if value not in self.values:
            self.values.append(value)
        return self.values.index(value)

    def _new_value(self, data: memoryview, gaps: Sequence[Gap]) -> Value:
        if isinstance(data.obj, bytes) and _size(gaps) == len(data.obj):
            content = data.obj
        else:
            content = b"".join(data[start:end] for start, end in gaps)
        salt = f"{self._sealer.salt}.{len(self.new)}"
        blob = self._sealer.codec.seal(self._what, [salt, content])
        self.new.append((value := Value(blob_digest(blob), content, len(blob)), blob))
        return value


def _size(gaps: Sequence[Gap]) -> int:
    return sum(end - start for start, end in gaps)


def _byte_strings(tree: Any) -> Iterator[bytes | memoryview]:
    if isinstance(tree, list | tuple):
        for branch in tree:
            yield from _byte_strings(branch)
    elif isinstance(tree, bytes | memoryview):
        yield tree
