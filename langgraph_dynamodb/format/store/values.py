"""How an item's value becomes stored bytes.

A value that is plain JSON goes to the serializer as JSON text, because LangGraph's serializer
refuses integers over 64 bits and cannot hold a lone surrogate. Any other goes as it is.
"""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from ...errors import damaged
from ..codec import Codec

Fields = Literal[False] | list[str] | None


class Content(NamedTuple):
    value: dict[str, Any]
    fields: Fields  # the put's `index` argument, kept so that the item can be embedded again


def seal(codec: Codec, what: str, content: Content) -> bytes:
    text = _as_json(content.value)
    form, plain = ("value", content.value) if text is None else ("json", text)
    return codec.seal(what, [form, *codec.dump(what, plain), content.fields])


def _as_json(value: dict[str, Any]) -> str | None:
    with suppress(TypeError, ValueError, RecursionError):
        if json.loads(text := json.dumps(value, separators=(",", ":"))) == value:
            return text
    return None


def unseal(codec: Codec, sealed: bytes) -> Content:
    match codec.unseal(sealed):
        case ["json", str(kind), bytes(data), fields]:
            loaded = codec.load((kind, data))  # the command line's serde may only describe it
            return Content(json.loads(loaded) if isinstance(loaded, str) else loaded, fields)
        case ["value", str(kind), bytes(data), fields]:
            return Content(codec.load((kind, data)), fields)
    raise damaged("an item's value is malformed")
