"""Text that holds halves of UTF-16 surrogate pairs, as JavaScript and some streams deliver it.

UTF-8 has no bytes for a half, and LangGraph's serializer writes "?" in its place without a word.
Two halves that belong together are one character, and are joined. A half alone is no character.
"""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from types import MemberDescriptorType
from typing import Any

import ormsgpack

from ..checks import HALF_A_CHARACTER, has_surrogate
from ..errors import UnserializableError

_SEQUENCES = (list, tuple, set, frozenset, deque)
_STRICT = ormsgpack.OPT_NON_STR_KEYS | ormsgpack.OPT_SERIALIZE_PYDANTIC


def has_halves(value: Any) -> bool:
    # The encoder looks many times faster than Python can, and raises if it meets a half.
    with suppress(ormsgpack.MsgpackEncodeError):
        ormsgpack.packb(value, default=_parts, option=_STRICT)
        return False
    pending, seen = [value], {}
    while pending:
        if isinstance(one := pending.pop(), str):
            if has_surrogate(one):
                return True
        elif id(one) not in seen:
            seen[id(one)] = one
            pending += _parts(one)
    return False


def joined(value: Any) -> Any:
    """The value with each pair as one character. What changes is copied, and lone halves stay."""
    try:
        return _joined(value)
    except RecursionError:  # no serializer takes it either, and that error says why
        return value


def whole(what: str, value: Any) -> Any:
    """As `joined`, but refuses a value in which a half is left."""
    if has_halves(value := joined(value)):
        raise UnserializableError(
            f"Text in {what} {HALF_A_CHARACTER}.",
            remedy="Join the pieces of the text before storing it, or remove that half.",
        )
    return value


def _joined(value: Any) -> Any:
    if isinstance(value, Enum) or not has_halves(value):
        return value
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if isinstance(value, Mapping):
        entries = {_joined(key): _joined(part) for key, part in value.items()}
        return entries if len(entries) == len(value) else value  # two keys must not become one
    if isinstance(value, deque):
        return deque(map(_joined, value), value.maxlen)
    if isinstance(value, _SEQUENCES):
        return getattr(value, "_make", type(value))(map(_joined, value))  # named tuples have it
    changed = copy.copy(value)
    for name, part in _attributes(value).items():
        object.__setattr__(changed, name, _joined(part))
    return changed


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [*value.keys(), *value.values()]
    return [*value] if isinstance(value, _SEQUENCES) else [*_attributes(value).values()]


def _attributes(value: Any) -> dict[str, Any]:
    """An object's own data. A class, a function and an exception are not stored by theirs."""
    if callable(value) or isinstance(value, BaseException | Enum):
        return {}
    slots = {
        name: getattr(value, name, None)
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, slot in vars(kind).items()
        if isinstance(slot, MemberDescriptorType)
    }
    return slots | getattr(value, "__dict__", {})
