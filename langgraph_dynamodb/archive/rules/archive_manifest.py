"""The archive's manifest: which table it belongs to, and where the next backup must start."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace

from ...format import expiry
from . import canonical
from .canonical import parsing, typed, typed_time

NAME = "archive.json"

# A change's index entry can be dated up to `PROMPT_SECONDS` before the change itself. The other ten
# minutes allow for the index's lag, and for hosts whose clocks differ.
MARGIN = (expiry.PROMPT_SECONDS + 600) * 1000


@dataclass(frozen=True)
class ArchiveManifest:
    """Times are in milliseconds."""

    table: str  # its ARN
    key_prefix: str
    created: int
    cursor: int | None = None  # when the last backup that covered every thread began
    incomplete: bool = False  # whether some thread's manifest says that it has no copy

    def encode(self) -> bytes:
        return canonical.document(asdict(self))


def decode(data: bytes) -> ArchiveManifest:
    fields = canonical.fields_of(NAME, data)
    with parsing(NAME):
        manifest = ArchiveManifest(
            table=typed(fields["table"], str),
            key_prefix=typed(fields["key_prefix"], str),
            created=typed(fields["created"], int),
            cursor=typed_time(fields["cursor"]),
            incomplete=typed(fields["incomplete"], bool),
        )
        if manifest.encode() != data:
            raise ValueError
    return manifest


def may_have_missed_deletions(manifest: ArchiveManifest, now: int) -> bool:
    """Whether a thread could have been deleted since the cursor, and its tombstone have expired."""
    return now - (manifest.cursor or manifest.created) + MARGIN > expiry.TOMBSTONE_SECONDS * 1000


def changes_since(manifest: ArchiveManifest, now: int) -> int | None:
    """The time from which to read the index, or None if the whole table must be scanned."""
    if manifest.cursor is None or manifest.incomplete or may_have_missed_deletions(manifest, now):
        return None
    # A cursor far ahead was set by a wrong clock, and says nothing of when that backup ran.
    return None if manifest.cursor > now + MARGIN else max(0, min(manifest.cursor, now) - MARGIN)


def advance_cursor(manifest: ArchiveManifest, began: int, *, full_pass: bool) -> ArchiveManifest:
    """Gives the manifest that follows a backup in which every thread was copied or unchanged."""
    return replace(manifest, cursor=began, incomplete=manifest.incomplete and not full_pass)
