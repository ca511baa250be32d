"""The kinds of row, as frozen values. `kinds` is their registry, and each has a module."""

from .blobs import INLINE_LIMIT, Blob, Channels, Remote, Use, blob_digest
from .control import Control
from .head import Earlier, Head, Lease, Outcome
from .kinds import BlobRow, CopiedRow, Row, SweptRow
from .labels import Labels
from .meta import Chain, Meta, Pointer
from .owners import Erasure, Member
from .part import Part, part_key
from .payload import Payload, payload_key
from .shared import Shared
from .transcript import TranscriptEnd, transcript_end_key
from .write import DELETED_RUN, TAKEOVER, UNDO_DEPTH, Undo, Write, counted

__all__ = [
    "DELETED_RUN",
    "INLINE_LIMIT",
    "TAKEOVER",
    "UNDO_DEPTH",
    "Blob",
    "BlobRow",
    "Chain",
    "Channels",
    "Control",
    "CopiedRow",
    "Earlier",
    "Erasure",
    "Head",
    "Labels",
    "Lease",
    "Member",
    "Meta",
    "Outcome",
    "Part",
    "Payload",
    "Pointer",
    "Remote",
    "Row",
    "Shared",
    "SweptRow",
    "TranscriptEnd",
    "Undo",
    "Use",
    "Write",
    "blob_digest",
    "counted",
    "part_key",
    "payload_key",
    "transcript_end_key",
]
