"""What the store's folder in an archive holds. docs/store-format.md specifies the bytes."""

from __future__ import annotations

import asyncio
import json
from base64 import b64decode, b64encode
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from ...archive.backend import Backend
from ...archive.folder import Folder
from ...archive.rules import canonical
from ...archive.rules.canonical import parsing, typed, typed_sha256, typed_time
from ...archive.rules.parts import file_name
from ...format.store.keys import Namespace
from ...format.store.rows import Erased
from ..changes import Change, Vectors
from ..read import Stored
from ..requests import checked_place

MANIFEST = "store/manifest.json"


class StorePart(NamedTuple):
    sha256: str
    serial: int  # of the first manifest to name it
    size: int
    puts: str  # a digest of the puts that it holds, by which a backup knows that it is current

    @property
    def name(self) -> str:
        return file_name(self.sha256, self.serial)


@dataclass(frozen=True)
class StoreManifest:
    table: str  # its ARN
    table_created: str
    key_prefix: str
    prefix: Namespace
    serial: int = 0
    as_of: int | None = None  # when the last backup in which nothing failed began, in milliseconds
    parts: tuple[StorePart, ...] = ()
    erased: tuple[Erased, ...] = ()

    def encode(self) -> bytes:
        fields = asdict(replace(self, erased=()))
        del fields["erased"]
        marks = [[mark.digests, mark.until, mark.ttl] for mark in self.erased]
        return canonical.document(fields | ({"erased": marks} if marks else {}))


def _decode_manifest(data: bytes) -> StoreManifest:
    fields = canonical.fields_of(MANIFEST, data)
    with parsing(MANIFEST):
        return StoreManifest(
            table=typed(fields["table"], str),
            table_created=typed(fields["table_created"], str),
            key_prefix=typed(fields["key_prefix"], str),
            prefix=tuple(fields["prefix"]),
            serial=typed(fields["serial"], int),
            as_of=typed_time(fields["as_of"]),
            parts=tuple(
                StorePart(typed_sha256(sha), typed(serial, int), typed(size, int), typed(puts, str))
                for sha, serial, size, puts in fields["parts"]
            ),
            erased=tuple(
                Erased(
                    fields["key_prefix"],
                    tuple(typed(digest, str) for digest in digests),
                    typed(until, int),
                    typed(ttl, int),
                )
                for digests, until, ttl in fields.get("erased", ())
            ),
        )


def encode_item(stored: Stored) -> bytes:
    row = stored.row
    vectors = [[one.dims, b64encode(one.data).decode(), one.is_indexed] for one in stored.vectors]
    return canonical.line(
        {
            "namespace": row.place.namespace,
            "key": row.place.id,
            "created": row.created,
            "updated": row.updated,
            "lifetime": row.lifetime,
            "value": b64encode(stored.sealed).decode(),
            "vectors": vectors,
        }
        | ({} if row.revived is None else {"revived": row.revived})
    )


class ArchivedItem(NamedTuple):
    line: bytes
    change: Change  # the put that brings the item back, if it is absent


def _decode_item(key_prefix: str, line: bytes) -> ArchivedItem:
    fields = json.loads(line)
    place = checked_place(key_prefix, fields["namespace"], typed(fields["key"], str))
    vectors = [
        Vectors(typed(dims, int), b64decode(data), is_indexed is True)
        for dims, data, is_indexed in fields["vectors"]
    ]
    lifetime = None if fields["lifetime"] is None else typed(fields["lifetime"], int)
    times = typed(fields["created"], int), typed(fields["updated"], int)
    sealed = b64decode(fields["value"])
    revived = typed(fields["revived"], int) if "revived" in fields else None
    change = Change(place, sealed, vectors, lifetime, "nothing", times, revived=revived)
    return ArchivedItem(line, replace(change, put_at=max(times[1], revived or 0)))


class StoreFolder(Folder[StoreManifest]):
    @classmethod
    async def open(cls, backend: Backend) -> StoreFolder:
        path, name = MANIFEST.split("/")
        return await cls._open(backend, path, name, _decode_manifest)

    async def items(self, part: StorePart, key_prefix: str) -> list[ArchivedItem]:
        data, what = await self.read(part), f"part {self.path}/{part.name}"

        def decode() -> list[ArchivedItem]:
            if canonical.sha256(data) != part.sha256:
                raise canonical.damaged(f"{what} is missing or altered")
            with parsing(what):
                return [_decode_item(key_prefix, line) for line in data.splitlines(keepends=True)]

        return await asyncio.to_thread(decode)
