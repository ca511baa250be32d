"""A thread's manifest: the one file that says which parts make up the thread."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass
from itertools import pairwise

from . import canonical
from .canonical import damaged, parsing, typed, typed_sha256
from .parts import PART_LIMIT, Part

NAME = "head.json"


@dataclass(frozen=True)
class ThreadManifest:
    thread: str | None  # None once the thread has been deleted, and its parts erased
    table: str  # tells a table from a later one of the same name
    generation: int
    serial: int
    observed: int  # when it was made, in milliseconds
    run: str  # the id of the backup that made it
    complete: bool = True  # false if no backup has yet been able to read the thread
    parts: tuple[Part, ...] = ()
    owner: str | None = None  # as a digest
    expires: bool = False  # it had a TTL in the table

    @property
    def records(self) -> int:
        return sum(part.records for part in self.parts)

    @property
    def digest(self) -> str:
        """Identifies the thread's content: it changes only when the records do."""
        return canonical.sha256(canonical.line([part.sha256 for part in self.parts]))[:32]

    def encode(self) -> bytes:
        fields = asdict(self) | {"records": self.records}
        if self.owner is None:  # so that the manifest of a thread with no owner stays in format 1
            del fields["owner"]
        if not self.expires:
            del fields["expires"]
        return canonical.document(fields)


def folder_of(thread_id: str) -> str:
    return canonical.sha256(thread_id.encode())[:32]


def is_folder(name: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{32}", name))


def decode(folder: str, data: bytes) -> ThreadManifest:
    what = f"the manifest in threads/{folder}"
    fields = canonical.fields_of(what, data)
    with parsing(what):
        manifest = ThreadManifest(
            thread=None if fields["thread"] is None else typed(fields["thread"], str),
            table=typed(fields["table"], str),
            generation=typed(fields["generation"], int),
            serial=typed(fields["serial"], int),
            observed=typed(fields["observed"], int),
            run=typed(fields["run"], str),
            complete=typed(fields["complete"], bool),
            parts=tuple(_part(*entry) for entry in fields["parts"]),
            owner=typed(fields["owner"], str) if "owner" in fields else None,
            expires=typed(fields.get("expires", False), bool),
        )
        if manifest.encode() != data or not _is_consistent(manifest):
            raise ValueError
        if manifest.thread is not None and folder_of(manifest.thread) != folder:
            raise damaged(f"{what} is that of another thread")
    return manifest


def _part(bits: str, sha256: str, serial: int, size: int, records: int) -> Part:
    if not re.fullmatch("[01]{0,256}", bits):
        raise ValueError
    return Part(bits, typed_sha256(sha256), *(typed(one, int) for one in (serial, size, records)))


def _is_consistent(manifest: ThreadManifest) -> bool:
    spans = pairwise(part.bits for part in manifest.parts)
    return (
        bool(manifest.parts) == (manifest.complete and manifest.thread is not None)
        and manifest.thread != ""
        and all(low < high and not high.startswith(low) for low, high in spans)
        and all(
            part.serial <= manifest.serial and part.size <= PART_LIMIT for part in manifest.parts
        )
    )
