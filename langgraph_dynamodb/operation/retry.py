"""Runs an operation again when the thread changed under it.

A query can see half of a transaction, and any read can race a prune or a deletion. At first sight
both look like damage. So an error about the stored data is raised only if it is still there after
several more looks. Failed requests are retried elsewhere, in `aws/client.py`.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ..aws.client import Backoff
from ..errors import (
    AncestorExpiredError,
    CorruptDataError,
    ThreadBusyError,
    UndecodableError,
    brief,
)
from ..format.keys import Thread

T = TypeVar("T")

_PAUSES = (0.0, 0.03, 0.12, 0.35)


class Stale(Exception):
    """The thread changed under an attempt, which should start over."""

    def __init__(self, thread: Thread) -> None:
        self.thread = thread


async def retry_on_change(attempt: Callable[[bool], Awaitable[T]]) -> T:
    """Calls `attempt(skip_cache)`, first with False. Later attempts must read what they rely on."""
    pauses, backoff, skip_cache = iter(_PAUSES), Backoff(), False
    while True:
        try:
            return await attempt(skip_cache)
        except UndecodableError:
            raise
        except (CorruptDataError, AncestorExpiredError):
            if (pause := next(pauses, None)) is None:
                raise
            await asyncio.sleep(pause)
        except Stale as stale:
            if skip_cache and not await backoff.pause():
                raise ThreadBusyError(
                    f"Thread {brief(stale.thread.id)} kept changing during this call. Try again."
                ) from None
        skip_cache = True
