"""Runs coroutines concurrently, so that none is left running after one has failed."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

from .workers import Workers

A = TypeVar("A")
B = TypeVar("B")

WIDTH = 16


async def together(work: Iterable[Awaitable[A]]) -> list[A]:
    """Like `asyncio.gather`, but the first failure cancels the rest and waits for them.

    That failure is raised bare. If the caller is cancelled as well, the cancellation is raised
    instead: a task group would drop it, and a caller that retries would then never stop.
    """
    awaitables = list(work)
    if len(awaitables) <= 1:
        return [await awaitable for awaitable in awaitables]
    caller = cast("asyncio.Task[Any]", asyncio.current_task())
    cancellations = caller.cancelling()
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(_awaited(awaitable)) for awaitable in awaitables]
            await asyncio.wait(tasks)  # before 3.13, a group's own wait miscounts `cancelling`
        return [task.result() for task in tasks]
    except BaseExceptionGroup as failures:
        first = failures.exceptions[0]
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(0)  # from 3.13, a failed group repeats a cancellation at the next await
    raise asyncio.CancelledError if caller.cancelling() > cancellations else first


async def _awaited(awaitable: Awaitable[A]) -> A:
    return await awaitable


async def both(first: Awaitable[A], second: Awaitable[B]) -> tuple[A, B]:
    work: list[Awaitable[Any]] = [first, second]
    return cast(tuple[A, B], tuple(await together(work)))


async def each(
    work: Callable[[A], Awaitable[B]], things: Iterable[A], width: int = WIDTH
) -> list[B]:
    """Applies `work` to each thing, at most `width` at once, and returns the results in order."""
    queue = list(enumerate(things))
    results: dict[int, B] = {}
    pending = iter(queue)

    async def worker() -> None:
        for position, thing in pending:
            results[position] = await work(thing)

    await together(worker() for _ in queue[:width])
    return [results[position] for position, _ in queue]


async def each_to_its_end(work: Callable[[A], Awaitable[B]], things: Iterable[A]) -> list[B]:
    """As `each`, but after a failure the work that has begun is finished instead of cancelled."""
    failures: list[Exception] = []

    async def unless_failed(thing: A) -> B | None:
        try:
            return None if failures else await work(thing)
        except Exception as failure:
            failures.append(failure)
            return None

    results = await each(unless_failed, things)
    if failures:
        raise failures[0]
    return cast(list[B], results)


async def each_despite(
    errors: tuple[type[Exception], ...],
    work: Callable[[A], Awaitable[object]],
    things: Iterable[A],
    width: int = WIDTH,
) -> None:
    """As `each`, but after one of these errors the rest is still done. The first is then raised."""
    failures: list[Exception] = []

    async def noting_failure(thing: A) -> None:
        try:
            await work(thing)
        except errors as failure:
            failures.append(failure)

    await each(noting_failure, things, width)
    if len(failures) > 1:
        failures[0].add_note(f"{len(failures) - 1:,} more failed.")
    if failures:
        failures[0].add_note("The work on all the others was done.")
        raise failures[0]


async def apart(work: Callable[..., A], /, *args: Any, **kwargs: Any) -> A:
    """Runs the user's code in a new thread.

    That code may call a saver, which needs a thread of the loop's pool. If callbacks ran in the
    pool too, enough of them would fill it and wait for ever.
    """
    worker = Workers(1, "callback")
    future: asyncio.Future[A] = worker.run(partial(work, *args, **kwargs))
    worker.close()
    return await future


async def batches(things: AsyncIterable[A], size: int) -> AsyncIterator[list[A]]:
    batch = []
    async for thing in things:
        batch.append(thing)
        if len(batch) == size:
            yield batch
            batch = []
    if batch:
        yield batch
