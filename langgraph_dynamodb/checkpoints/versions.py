"""Channel versions: zero-padded strings, as LangGraph's reference savers make them.

LangGraph compares a thread's versions with each other, so one thread must never mix types.
"""

from __future__ import annotations

from typing import Any


def following(current: Any, suffix: int) -> Any:
    """The next version after `current`.

    `suffix` makes the versions of two forks differ, which savers that store values by version need.
    """
    if isinstance(current, int | float):
        return current + 1
    count = 0 if current is None else int(current.partition(".")[0])
    return f"{count + 1:032}.{suffix:08}"


def as_text(version: Any) -> Any:
    """Converts a numeric version to text that sorts as the number does."""
    return f"{version:041.8f}" if isinstance(version, int | float) else version
