"""The registry of row kinds.

Each kind has a module beside this one, which says how it is keyed, encoded and decoded. Its entry
in `KINDS` decides whether a deletion removes it, whether a copy, a backup and a restore carry it,
and when `verify` calls it a leak. A kind that has a blob or refers to other rows needs more code:
docs/architecture.md lists where.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from ..keys import Span, Thread
from .control import Control
from .head import Head
from .labels import Labels
from .meta import Meta
from .owners import Erasure, Member
from .part import Part
from .payload import Payload
from .shared import Shared
from .transcript import TranscriptEnd
from .write import Write

BlobRow = Meta | Payload | Write | Shared  # those whose content may lie outside the row
# The registry's columns again, for the type checker. A test holds the two to each other.
CopiedRow = BlobRow | Head | Labels | TranscriptEnd
SweptRow = CopiedRow | Part
Row = SweptRow | Control | Member | Erasure

R = TypeVar("R", bound=CopiedRow)

# What deleting a thread does with a row of an ended generation.
Deletion = Literal[
    "first",  # A put can build on it, so it goes before the other kinds.
    "if_ended",  # A later generation may reuse its key, so it goes under a condition.
    "in_batch",  # Its key holds its generation, so it can go with no condition.
    "never",  # Its keys must sort before or after all of the others', which are swept as a range.
]
# When `verify` calls a row a leak.
LeakRule = Literal[
    "if_ended",  # Its generation has ended.
    "if_no_checkpoint",  # For WRITE rows only: their checkpoint is not stored.
    "if_unnamed",  # For PART rows only: no row names their blob.
    "never",
]


@dataclass(frozen=True)
class Kind:
    row: type[Row]
    prefix: str  # of its sort keys
    deletion: Deletion
    is_copied: bool  # whether a copy, a backup and a restore carry it
    leak: LeakRule
    checked: str  # the attributes that its checksum covers, beside those that all rows have

    def span(self, thread: Thread) -> Span:
        return span_of(thread, [self])


KINDS = (
    Kind(Control, "CONTROL#thread", "never", False, "never",
         "deleted permanent claim filling origin"),
    Kind(Head, "HEAD#", "first", True, "if_ended",
         "checkpoint checkpoint_put greatest owner labels lifetime created active finished puts "
         "run lease unfenced cancelled outcome stalls earlier disowned"),
    Kind(Labels, "LABELS#thread", "if_ended", True, "if_ended", ""),
    Kind(Meta, "META#", "first", True, "if_ended",
         "put_id previous chain values snapshots parent basis base needs writers transcripts "
         "keyframe uses"),
    Kind(Part, "PART#", "in_batch", False, "if_unnamed", "created"),
    Kind(Payload, "PAYLOAD#", "in_batch", True, "if_ended", "owner patches uses"),
    Kind(Write, "WRITE#", "if_ended", True, "if_no_checkpoint", "channels uses run adopted undo"),
    Kind(TranscriptEnd, "TRANSCRIPT#", "if_ended", True, "if_ended", "last"),
    # After the rows that use it, so that a copy knows which are used.
    Kind(Shared, "SHARED#", "in_batch", True, "if_ended", "owner"),
    # These lie in partitions of their own. A MEMBER row follows its thread's root HEAD row.
    Kind(Member, "MEMBER#", "never", False, "never", ""),
    Kind(Erasure, "ERASURE#", "never", False, "never", "deleted owner_key"),
)  # fmt: skip
_BY_TYPE = {kind.row: kind for kind in KINDS}


def kind_of(row: Row) -> Kind:
    return _BY_TYPE[type(row)]


def kind_at(sort_key: str) -> Kind | None:
    return next((kind for kind in KINDS if sort_key.startswith(kind.prefix)), None)


def span_of(thread: Thread, kinds: Sequence[Kind] = KINDS) -> Span:
    """The narrowest range of sort keys that holds a thread's rows of these kinds."""
    prefixes = [kind.prefix for kind in kinds]
    return Span(thread.partition, min(prefixes), max(prefixes).removesuffix("#") + "$")


def moved(row: R, thread: Thread, generation: int, ttl: int | None) -> R:
    """The same row in another thread or generation."""
    found: CopiedRow = row
    if isinstance(found, Meta | Write):
        found = replace(found, address=replace(found.address, thread=thread))
    else:
        found = replace(found, thread=thread)
    return replace(found, generation=generation, ttl=ttl)  # type: ignore[return-value]
