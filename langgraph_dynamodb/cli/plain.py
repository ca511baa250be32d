"""Stored values as plain data, for a program that has none of the user's classes.

Invariant: nothing that a value names is imported or called. An object becomes a dictionary whose
`$type` is its class, and what only running code could read, such as a pickle, stays unread.
"""

from __future__ import annotations

import base64
import json
import math
from dataclasses import dataclass
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde import jsonplus

TYPE, UNREAD = "$type", "$unread"
SNAPSHOT, TRANSCRIPT_REF, BYTES = "DeltaSnapshot", "TranscriptRef", "bytes"

_UNNAMED = {
    jsonplus.EXT_NUMPY_ARRAY: "numpy.ndarray",
    jsonplus.EXT_DELTA_SNAPSHOT: SNAPSHOT,
    jsonplus.EXT_TRANSCRIPT_REF: TRANSCRIPT_REF,
}
_WITH_FIELDS = (
    jsonplus.EXT_CONSTRUCTOR_KW_ARGS,
    jsonplus.EXT_PYDANTIC_V1,
    jsonplus.EXT_PYDANTIC_V2,
)


class PlainSerializer:
    """Loads values as JSON-compatible data. Their types are lost, so it stores only text."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        if type(obj) is str:  # a thread's labels
            return "msgpack", ormsgpack.packb(obj)
        raise TypeError("Values that were loaded for display must not be stored.")

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, content = data
        try:
            match kind:
                case "null":
                    return None
                case "bytes" | "bytearray":
                    return plain(content)
                case "json":
                    return plain(json.loads(content))
                case "msgpack":
                    return plain(_unpack(content))
        except (ValueError, RecursionError):
            pass
        return {UNREAD: kind, "size": len(content)}


class PlainStoreSerializer(PlainSerializer):
    """The store's embeddings are bytes, which must stay so to be compared."""

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return data[1] if data[0] == "bytes" else super().loads_typed(data)


@dataclass(frozen=True)
class _Extension:
    code: int
    data: bytes


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_Extension, option=ormsgpack.OPT_NON_STR_KEYS)


def plain(value: Any) -> Any:
    match value:
        case _Extension(code, data):
            return plain(_described(code, _unpack(data)))
        case dict():
            return {_key(key): plain(inner) for key, inner in value.items()}
        case list() | tuple():
            return [plain(inner) for inner in value]
        case bytes():
            return {TYPE: BYTES, "size": len(value), "base64": base64.b64encode(value).decode()}
        case float() if not math.isfinite(value):
            return {TYPE: "float", "value": str(value)}
    return value


def unwrapped(value: Any) -> Any:
    """A delta channel's snapshot as the value that it holds, and any other value as it is."""
    return value.get("value") if isinstance(value, dict) and value.get(TYPE) == SNAPSHOT else value


def _key(key: Any) -> str:
    return key if isinstance(key, str) else json.dumps(plain(key))


def _described(code: int, content: Any) -> dict[Any, Any]:
    match content:
        case _ if code in _UNNAMED:
            return {TYPE: _UNNAMED[code], "value": content}
        case [str(module), str(name), dict(fields), *_] if code in _WITH_FIELDS:
            return {TYPE: f"{module}.{name}", **fields}
        case [str(module), str(name), arguments, *_]:
            return {TYPE: f"{module}.{name}", "value": arguments}
    return {TYPE: f"msgpack extension {code}", "value": content}
