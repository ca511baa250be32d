"""Threads that do blocking work for an event loop.

`ThreadPoolExecutor` refuses work once the main thread has ended, so a saver that used it would fail
in an `atexit` handler and in a thread that outlives the main one. It also takes several locks for
each job. Here the loop keeps all the counts, so none is needed.
"""

from __future__ import annotations

import asyncio
import queue
import threading
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class _Job(NamedTuple):
    work: Callable[..., Any]
    arguments: tuple[Any, ...]
    future: asyncio.Future[Any]


class Workers:
    """At most `most` threads, each started when the others are busy. Used from one loop only."""

    def __init__(self, most: int, purpose: str) -> None:
        self._most, self._name = most, f"langgraph-dynamodb-{purpose}"
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._threads = self._unfinished = 0

    def run(self, work: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        """Does the work in a copy of the caller's context, which holds the current trace.

        Work that is cancelled before a thread has taken it up is not done.
        """
        if self._threads <= self._unfinished and self._threads < self._most:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
            self._threads += 1
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._unfinished += 1
        self._jobs.put(_Job(copy_context().run, (work, *arguments), future))
        return future

    def close(self) -> None:
        """Ends the threads once they have done the work that they were given."""
        for _ in range(self._threads):
            self._jobs.put(None)
        self._threads = 0

    def _serve(self) -> None:
        while job := self._jobs.get():
            job.future.get_loop().call_soon_threadsafe(self._finish, job.future, *_outcome(job))
            del job  # or an idle thread would keep a whole state alive

    def _finish(self, future: asyncio.Future[T], result: T, error: BaseException | None) -> None:
        self._unfinished -= 1
        settle(future, result, error)


def _outcome(job: _Job) -> tuple[Any, BaseException | None]:
    try:
        return None if job.future.cancelled() else job.work(*job.arguments), None
    except BaseException as error:
        return None, error


def settle(future: asyncio.Future[T], result: T, error: BaseException | None) -> None:
    """Gives a future its result or its error, unless whoever waited for it has been cancelled."""
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    elif isinstance(error, StopIteration):  # which a future refuses
        future.set_exception(RuntimeError("A callback raised StopIteration."))
    else:
        future.set_exception(error)
