"""What counts as the id of an owner."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import Any

from ..checks import checked_text
from ..errors import InvalidInputError, NoOwnerError

_LIMIT = 1024


def checked_owner(option: str, given: object) -> str:
    """An owner is text. A whole number or a UUID stands for its own."""
    if given is None or given == "":
        raise NoOwnerError(
            f"is {given!r}, which names no owner.",
            option=option,
            remedy="Check that a user is signed in.",
        )
    text = checked_text(option, str(given) if type(given) in (int, uuid.UUID) else given)
    if len(text) > _LIMIT:
        raise InvalidInputError(f"must have 1 to {_LIMIT:,} characters.", option=option)
    return text


def owner_in(metadata: Mapping[str, Any], owner_key: str | None) -> str | None:
    """The owner that a stored checkpoint's metadata names, if that is a valid one."""
    try:
        return checked_owner(owner_key, metadata.get(owner_key)) if owner_key else None
    except InvalidInputError:
        return None
