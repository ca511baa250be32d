"""Checks of the plain values that callers pass. Each error names the argument at fault."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from .errors import InvalidInputError, brief

_SURROGATE = re.compile("[\ud800-\udfff]")
HALF_A_CHARACTER = "holds half of a UTF-16 surrogate pair, such as half of an emoji"


def has_surrogate(text: str) -> bool:
    return _SURROGATE.search(text) is not None


def checked_text(option: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidInputError(f"must be a string, not {type(value).__name__}.", option=option)
    if has_surrogate(value):
        raise InvalidInputError(
            f"{brief(value)} is not valid Unicode: it {HALF_A_CHARACTER}.", option=option
        )
    return value


def checked_count(option: str, value: object, least: int, most: int | None = None) -> int:
    if type(value) is not int or value < least or (most is not None and value > most):
        bounds = f"of {least:,} or more" if most is None else f"from {least:,} to {most:,}"
        raise InvalidInputError(
            f"must be a whole number {bounds}, not {value!r:.40}.", option=option
        )
    return value


def checked_flag(option: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidInputError("must be True or False.", option=option)
    return value


def several(option: str, things: object) -> list[Any]:
    """Makes a list of any iterable but a string, which would become a list of its letters."""
    if isinstance(things, str | bytes) or not isinstance(things, Iterable):
        raise InvalidInputError("must be a list, even of one.", option=option)
    return list(things)


def checked_seconds(option: str, value: object, least: float) -> float:
    if isinstance(value, bool) or not (isinstance(value, int | float) and least <= value < 1e9):
        raise InvalidInputError(
            f"must be a number of seconds, {least} or more, not {value!r:.40}.", option=option
        )
    return value
