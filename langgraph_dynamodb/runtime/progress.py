"""Works through the threads or items of a long operation, and tells the user of each."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from ..errors import InvalidInputError
from .concurrency import apart, together

T = TypeVar("T")
ProgressCallback = Callable[[str], object]

_AT_ONCE = 8


class Progress:
    """Calls the user's `progress` function, if there is one, one call at a time."""

    def __init__(self, callback: ProgressCallback | None) -> None:
        if not (callback is None or callable(callback)):
            raise InvalidInputError(
                "must be a function that takes a thread's id or an item's name.", option="progress"
            )
        self._callback, self._lock = callback, asyncio.Lock()

    async def report(self, *names: str) -> None:
        if callback := self._callback:
            async with self._lock:
                await apart(lambda: [callback(name) for name in names])


async def for_each(
    things: AsyncIterator[T],
    handle: Callable[[T], Awaitable[str | None]],
    progress: Progress | None = None,
) -> None:
    """Handles a few things at a time. `handle` returns the name to report as progress."""
    lock = asyncio.Lock()

    async def worker() -> None:
        while True:
            async with lock:
                thing = await anext(things, None)
            if thing is None:
                return
            if (name := await handle(thing)) and progress:
                await progress.report(name)

    await together(worker() for _ in range(_AT_ONCE))
