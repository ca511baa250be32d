"""The one way in which the archive writes JSON, so that equal content is equal bytes."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from ...errors import CorruptDataError, UnsupportedFormatError

T = TypeVar("T")

FORMAT = 2  # the newest that this release reads
DOCUMENT_LIMIT = 1024 * 1024


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def line(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode() + b"\n"


def typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 2**63):
        raise TypeError
    return value


def typed_time(value: Any) -> int | None:
    """Accepts None, or a number of milliseconds that is small enough to become a `datetime`."""
    if value is not None and typed(value, int) >= 10**14:
        raise ValueError
    return cast("int | None", value)


def typed_sha256(value: Any) -> str:
    """A part's hash becomes part of a path, so it must be nothing but a hash."""
    if not re.fullmatch("[0-9a-f]{64}", value):
        raise ValueError
    return typed(value, str)


def damaged(what: str) -> CorruptDataError:
    return CorruptDataError(f"The archive is damaged: {what}.")


@contextmanager
def parsing(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise damaged(f"{what} is malformed") from None


def document(fields: dict[str, Any]) -> bytes:
    """Encodes a manifest, with its own version and checksum, since no other file has its hash."""
    versioned = fields | {"format": 2 if fields.keys() & {"owner", "expires"} else 1}
    return line(versioned | {"sum": sha256(line(versioned))})


def fields_of(what: str, data: bytes) -> dict[str, Any]:
    if len(data) > DOCUMENT_LIMIT:
        raise damaged(f"{what} is over {DOCUMENT_LIMIT:,} bytes")
    with parsing(what):
        fields = typed(json.loads(data.decode("ascii")), dict)
        if (found := typed(fields.pop("format"), int)) > FORMAT:
            raise UnsupportedFormatError(
                f"The archive is in format {found}, and this release reads up to format "
                f"{FORMAT}. Upgrade langgraph-dynamodb."
            )
        del fields["sum"]
        if document(fields) != data:
            raise damaged(f"{what} fails its checksum")
    return fields
