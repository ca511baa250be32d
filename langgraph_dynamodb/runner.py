"""Runs operations for a saver, sync or async, and owns what its shallow copies share."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol

from .aws.bucket import Bucket
from .aws.client import Client, Traffic
from .aws.table import Table
from .aws.transport import Transport, transport_for
from .catalog.owner_of_call import owner_of_call
from .checkpoints.arguments import configurable
from .format.codec import Codec
from .langgraph_internals import configs
from .operation.cache import Cache
from .operation.context import Context, reached
from .operation.run import Run
from .runs.blocks import finish_abandoned
from .runs.end import end_run
from .runs.recognition import run_starting
from .runtime import loop
from .runtime.telemetry import measured
from .settings import Settings

P = ParamSpec("P")
T = TypeVar("T")
Operation = Callable[Concatenate[Context, P], Awaitable[T]]
Stream = Callable[Concatenate[Context, P], AsyncIterator[T]]

_CLOSE_SECONDS = 5


@dataclass
class _Resources:
    transport: Transport
    traffic: Traffic
    cache: Cache
    calls: set[asyncio.Task[Any]] = field(default_factory=set)

    async def close(self, patience: float = _CLOSE_SECONDS) -> None:
        if self.calls:  # a cancelled call may still be removing its uploads
            await asyncio.wait(self.calls, timeout=patience)
        await finish_abandoned(self.traffic)
        await self.transport.close()


class Connections:
    """Clients and caches, made on first use in each process. Used on the background loop only."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # A forked child leaves its parent's entry alone: those sockets are still in use.
        self._by_process: dict[int, _Resources] = {}
        weakref.finalize(self, _abandon, self._by_process)

    def resources(self) -> _Resources:
        if (process := os.getpid()) not in self._by_process:
            loop.bind(transport := transport_for(self.settings))
            self._by_process[process] = _Resources(
                transport, Traffic(self.settings), Cache(self.settings.cache_bytes)
            )
        return self._by_process[process]

    async def close(self) -> None:
        if resources := self._by_process.get(os.getpid()):
            await resources.close()


def _abandon(by_process: dict[int, _Resources]) -> None:
    """Closes the connections of a saver that was dropped, or is still open at exit."""
    if (resources := by_process.get(os.getpid())) and not sys.is_finalizing():
        if threading.main_thread().is_alive() or loop.is_current():
            loop.start(resources.close())
        else:
            loop.wait(resources.close(patience=1))


@dataclass(frozen=True)
class Runner:
    connections: Connections
    serde: SerializerProtocol
    fallback: BaseCheckpointSaver[Any] | None
    thread_ids: Sequence[Any] = ()  # moved here from the fallback before the operation begins
    settings: Settings | None = None  # of a view, in place of those that it shares
    owner: object = None  # as the config gave it
    run: Run | None = None
    is_counted: bool = True  # among the run's calls, for which its end waits

    def on(self, *thread_ids: Any) -> Runner:
        """A runner for an operation that uses these threads."""
        return replace(self, thread_ids=thread_ids) if self.fallback else self

    def at(self, config: RunnableConfig | None) -> Runner:
        """A runner for an operation on the thread, owner and run that `config` names."""
        if config is None:
            return self
        thread_id = configurable(config).get("thread_id")
        owner = owner_of_call(self.own_settings, config)
        return replace(self.on(thread_id).in_run(config, thread_id), owner=owner)

    def in_run(self, config: RunnableConfig | None, thread_id: object) -> Runner:
        """A runner for the run on this thread that `config` belongs to, if there is one."""
        runs = (run for run in configs.carried(config) if run.is_on(self.own_settings, thread_id))
        # What an edit writes after its checkpoint is stored outside it.
        return replace(self, run=next((r for r in runs if not (r.kind == "edit" and r.end)), None))

    def starting(self, config: RunnableConfig, *, is_sync: bool) -> Run | None:
        """The run that begins with this read, if one does. Call it in the caller's own thread."""
        run = run_starting(self.own_settings, config, self.run, is_sync=is_sync)
        if run:
            run.owner = self.owner
        if run and run is not self.run and (graph := run.loop):
            ending = replace(self, run=run, thread_ids=(), is_counted=False)

            def end(error: BaseException | None) -> None:
                if run.caller.is_in_this_process and not sys.is_finalizing():
                    ending.finish(end_run, run, graph.ending(error))

            graph.at_end(end, lambda error: ending.afinish(end_run, run, graph.ending(error)))
        return run

    @property
    def edit(self) -> Run | None:
        """The `update_state` that this call is part of."""
        return self.run if self.run and self.run.kind == "edit" else None

    @property
    def own_settings(self) -> Settings:
        return self.settings or self.connections.settings

    def call(self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return loop.wait(self._run(operation, *args, **kwargs))

    async def acall(self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await loop.join(self._run(operation, *args, **kwargs))

    def finish(self, operation: Operation[P, None], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """For an operation that must run to its end, whatever becomes of the caller."""
        if loop.is_current():  # the garbage collector is closing a `with` block
            loop.start(self._run(operation, *args, **kwargs))
        else:
            loop.wait(self._run(operation, *args, **kwargs), must_finish=True)

    async def afinish(
        self, operation: Operation[P, None], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        await loop.join(self._run(operation, *args, **kwargs), must_finish=True)

    def iterate(self, stream: Stream[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        # If the caller stops early, the background loop closes the generator when it is dropped.
        results = self._stream(stream, *args, **kwargs)
        while step := loop.wait(_step(results)):
            yield step.pop()

    async def aiterate(
        self, stream: Stream[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncIterator[T]:
        results = self._stream(stream, *args, **kwargs)
        while step := await loop.join(_step(results)):
            yield step.pop()

    async def _run(self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        calls = self.connections.resources().calls
        if task := asyncio.current_task():
            calls.add(task)
        is_counted = self.is_counted and not self.edit
        try:
            with self.run.calling(task) if self.run and task and is_counted else nullcontext():
                async with self._context(operation.__name__) as context:
                    return await operation(context, *args, **kwargs)
        finally:
            calls.discard(task)

    async def _stream(
        self, stream: Stream[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncGenerator[T, None]:
        async with self._context(stream.__name__) as context:
            async for result in stream(context, *args, **kwargs):
                yield result

    @asynccontextmanager
    async def _context(self, operation: str) -> AsyncIterator[Context]:
        settings, resources = self.own_settings, self.connections.resources()
        owner = settings.owner if self.owner is None else self.owner
        with measured(operation, settings.table_name) as usage:
            client = Client(resources.transport, resources.traffic, settings, usage)
            context = Context(
                settings=settings,
                table=Table(client),
                bucket=Bucket(client, settings.s3) if settings.s3 else None,
                codec=Codec.of(self.serde),
                cache=resources.cache,
                has_fallback=self.fallback is not None,
                owner=None if owner is None else str(owner),
                owner_as_given=owner,
                run=self.run,
            )
            if (contexts := reached.get()) is not None:
                contexts.append(context)
            if self.fallback is not None:
                from .migration.fallback import move_if_due  # few processes need migration's code

                await move_if_due(
                    replace(context, run=None, owner=None), self.fallback, self.thread_ids
                )
            yield context


async def _step(results: AsyncIterator[T]) -> list[T]:
    """The next result in a list, which is empty at the end."""
    try:
        return [await anext(results)]
    except StopAsyncIteration:
        return []
