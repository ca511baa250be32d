"""What the blob of a LABELS row holds: JSON text, which passes through the serializer and codec."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..checks import HALF_A_CHARACTER
from ..errors import InvalidInputError, PayloadTooLargeError, UndecodableError
from . import sections, surrogates
from .codec import Codec

LABELS_LIMIT = 16 * 1024


@dataclass(frozen=True)
class Details:
    """What an application has said about a thread."""

    owner: str | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)


def checked_labels(labels: object) -> dict[str, Any]:
    """Refuses whatever would not come back from JSON as it went in."""
    if surrogates.has_halves(labels := surrogates.joined(labels)):
        raise InvalidInputError(
            f"must be a JSON object of whole characters, and this {HALF_A_CHARACTER}.",
            option="labels",
        )
    try:
        if isinstance(labels, Mapping) and (same := json.loads(_json({**labels}))) == labels:
            return dict(same)
    except (TypeError, ValueError, RecursionError):
        pass
    raise InvalidInputError(
        "must be a JSON object: a dictionary with text for keys, and for values only text, finite "
        "numbers, booleans, None, lists and such dictionaries.",
        option="labels",
    )


def merged(labels: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A change to None removes the label."""
    found = {name: value for name, value in {**labels, **changes}.items() if value is not None}
    if (size := len(_json(found))) > LABELS_LIMIT:
        raise PayloadTooLargeError(
            f"The thread's labels would take {size:,} bytes as JSON, and the limit is "
            f"{LABELS_LIMIT:,}. Nothing was changed."
        )
    return found


def seal(codec: Codec, details: Details) -> bytes:
    text = _json([details.owner, details.labels]).decode()
    return codec.seal("The labels", codec.dump("the labels", text))


def unseal(codec: Codec, sealed: bytes) -> Details:
    text = sections.load_metadata(codec, sealed)
    with suppress(TypeError, ValueError):
        match json.loads(text):
            case [str() | None as owner, dict(labels)]:
                return Details(owner, labels)
    raise UndecodableError(
        "The serializer cannot load a thread's labels. Pass the serde that they were written with."
    )


def _json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
