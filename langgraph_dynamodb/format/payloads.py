"""Decides whether a state is stored whole, as a keyframe, or as a patch on its parent.

A state is a few named sections of bytes. A chain is a keyframe and the patches that follow it, and
a read without a cache must fetch and replay the chain. So a new keyframe is written before the
chain would cost much more to fetch or to replay than its last state would by itself.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..errors import damaged
from .codec import SIZE_LIMIT, Codec, Typed, check_size
from .rows import Chain
from .sharing import splices
from .sharing.sealer import Sealed, Sealer
from .sharing.splices import Splice

Sections = Mapping[str, Typed]

SMALL_STATE = 4096  # bytes: this may compress into one billed KB, so that a patch saves nothing
_WHAT = "The checkpoint"
_ONE_UNIT_BYTES = 800  # a blob of this size fits, with the rest of its row, in one billed KB
_SHORT_CHAIN_BYTES = 16 * 1024  # a chain of this size is cheap to fetch, whatever its keyframe
_LARGE_STATE = 128 * 1024
_MOST_PATCHES = 4096
# The effort of a replay is counted in bytes moved. A decoded byte counts for more than a moved one,
# because it is also held in memory.
_DECODE_WEIGHT = 64
_REPLAY_LIMIT = 512  # the most effort that a chain may take, as a multiple of its state's size


@dataclass(frozen=True)
class State:
    sections: Sections
    effort: int = 0  # of replaying the chain up to here

    @property
    def size(self) -> int:
        return size_of(self.sections)


class Edit(NamedTuple):
    section: str
    kind: str
    splices: list[Splice]


class Patch(NamedTuple):
    """The changes from one state to the next. A keyframe is a patch on the empty state."""

    checksum: int  # of the sections that result
    dropped: list[str]
    edits: list[Edit]

    @property
    def inserted(self) -> int:
        return sum(len(splice.inserted) for edit in self.edits for splice in edit.splices)


@dataclass(frozen=True)
class Encoded:
    sealed: Sealed
    is_patch: bool
    state: State


def size_of(sections: Sections) -> int:
    return sum(len(data) for _, data in sections.values())


def encode(sealer: Sealer, sections: Sections, parent: tuple[State, Chain] | None) -> Encoded:
    """Encodes a patch on `parent` if its chain is worth extending, and otherwise a keyframe."""
    size, checksum = size_of(sections), _checksum(sections)
    check_size(_WHAT, size + 1024 * 1024)  # leaves room to frame it as a keyframe later
    for_patch, sealer = sealer, replace(sealer, least=0)

    def keyframe(sealer: Sealer = sealer) -> Encoded:
        sealed = sealer.seal(_WHAT, _difference({}, sections, checksum))
        return Encoded(sealed, False, State(sections, _DECODE_WEIGHT * size))

    if parent is None:
        return keyframe()
    if size <= SMALL_STATE and (small := keyframe()).sealed.weight <= _ONE_UNIT_BYTES:
        return small
    before, chain = parent
    patch = _difference(before.sections, sections, checksum)
    lengths = {name: len(data) for name, (_, data) in before.sections.items()}
    effort = before.effort + _effort(patch, lengths)
    if patch.inserted > 0.9 * size:
        return keyframe()
    # A keyframe that only shortens the chain holds what grew step by step. A small one compresses
    # best, and is read with the fewest units, in one piece. Later ones refer to a large one,
    # so each holds only what is new, and stays in the table, which answers sooner than the bucket.
    shortening = replace(sealer, makes_values=size >= _LARGE_STATE)
    if chain.depth >= _MOST_PATCHES or effort > _REPLAY_LIMIT * max(size, _SHORT_CHAIN_BYTES):
        return keyframe(shortening)
    sealed = for_patch.seal(_WHAT, patch)
    heaviest = 2 * max(min(chain.keyframe, size), _SHORT_CHAIN_BYTES)
    if chain.extended(sealed.weight).weight > heaviest:
        return keyframe(sealer if sealed.values else shortening)
    # A mostly new state may share only boilerplate with its parent, which compression removes from
    # a keyframe too. The patch then saves too little to justify a longer chain.
    if patch.inserted > size // 2 and sealed.weight > 0.9 * (whole := keyframe()).sealed.weight:
        return whole
    return Encoded(sealed, True, State(sections, effort))


def added_bytes(codec: Codec, sections: Sections, parent: State) -> int:
    """The stored size of what these sections add to the parent's."""
    return len(codec.seal(_WHAT, _difference(parent.sections, sections, 0)))


def decode(codec: Codec, sealed: bytes, values: Sequence[bytes] = ()) -> Patch:
    match codec.unseal(sealed, values):
        case [int(checksum), list(dropped), list(edits)] if all(type(n) is str for n in dropped):
            return Patch(checksum, dropped, [_edit(edit) for edit in edits])
    raise damaged("a payload is malformed")


def replay(patches: Iterable[Patch], start: State | None = None) -> State:
    sections: dict[str, tuple[str, bytes | bytearray]] = dict(start.sections if start else {})
    effort, checksum = start.effort if start else 0, None
    for patch in patches:
        checksum = patch.checksum
        lengths = {name: len(sections[name][1]) for name, _, _ in patch.edits if name in sections}
        effort += _effort(patch, lengths)
        for name in patch.dropped:
            sections.pop(name, None)
        for name, kind, changes in patch.edits:
            sections[name] = kind, _edited(sections.get(name, ("", b""))[1], changes)
        if effort > 2 * _REPLAY_LIMIT * SIZE_LIMIT:
            raise damaged("a chain of patches grows without bound")
    result = {name: (kind, bytes(data)) for name, (kind, data) in sections.items()}
    if _checksum(result) != checksum:
        raise damaged("a checkpoint rebuilt from its patches fails its checksum")
    return State(result, effort)


def _edited(old: bytes | bytearray, changes: list[Splice]) -> bytes | bytearray:
    match changes:
        case [Splice(0, removed, bytes(whole))] if removed == len(old):
            return whole
    data = old if isinstance(old, bytearray) else bytearray(old)
    splices.apply(data, changes)
    if len(data) > SIZE_LIMIT:
        raise damaged("a patch makes a channel larger than any that can be written")
    return data


def _difference(old: Sections, new: Sections, checksum: int) -> Patch:
    edits = [
        Edit(name, kind, splices.between(old.get(name, ("", b""))[1], data))
        for name, (kind, data) in new.items()
        if old.get(name) != (kind, data)
    ]
    return Patch(checksum, [name for name in old if name not in new], edits)


def _effort(patch: Patch, lengths: Mapping[str, int]) -> int:
    moved = (splices.bytes_moved(lengths.get(name, 0), changes) for name, _, changes in patch.edits)
    return _DECODE_WEIGHT * patch.inserted + sum(max(count, 0) for count in moved)


def _checksum(sections: Sections) -> int:
    checksum = 0
    for name, (kind, data) in sorted(sections.items()):
        label = f"{name}\n{kind}\n{len(data)}\n".encode(errors="surrogatepass")
        checksum = zlib.crc32(data, zlib.crc32(label, checksum))
    return checksum


def _edit(tree: Any) -> Edit:
    name, kind, changes = _checked_list(tree, [str, str, list])
    return Edit(
        name, kind, [Splice._make(_checked_list(one, [int, int, bytes])) for one in changes]
    )


def _checked_list(tree: Any, kinds: list[type]) -> list[Any]:
    """Checks the types of a list's items. This runs for every splice, and `match` is slower."""
    if type(tree) is not list or list(map(type, tree)) != kinds:
        raise damaged("a payload's section is malformed")
    return tree
