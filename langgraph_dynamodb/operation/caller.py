"""Who is calling, so that nobody is made to wait for themselves."""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from contextvars import ContextVar
from dataclasses import dataclass

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

# A new object for each task or thread, and for each context that a thread is lent to. A web
# server's pool runs every request in a context of its own, so its threads are not mistaken for one.
_worker: ContextVar[list[weakref.ref[object]] | None] = ContextVar("worker", default=None)


@dataclass(frozen=True, eq=False)
class Caller:
    is_sync: bool
    event_loop: asyncio.AbstractEventLoop | None
    node: RunnableConfig | None  # the config of the node or chain that it is in
    worker: object
    process: int

    @classmethod
    def current(cls, *, is_sync: bool) -> Caller:
        event_loop = asyncio._get_running_loop()
        own: object = (event_loop and asyncio.current_task()) or threading.current_thread()
        if (worker := _worker.get()) is None or worker[0]() is not own:
            _worker.set(worker := [weakref.ref(own)])
        return cls(is_sync, event_loop, var_child_runnable_config.get(), worker, os.getpid())

    def is_same(self, other: Caller) -> bool:
        return self.worker is other.worker and self.node is other.node

    def blocks(self, other: Caller) -> bool:
        """Whether `other` can do nothing for as long as this caller waits."""
        return self.is_sync and self.event_loop is not None and self.event_loop is other.event_loop

    @property
    def is_in_this_process(self) -> bool:
        """A forked child inherits blocks and streams, whose leases are still its parent's."""
        return self.process == os.getpid()

    @property
    def has_stopped(self) -> bool:
        """Whether it is async, and its event loop no longer runs."""
        return not (self.is_sync or (self.event_loop and self.event_loop.is_running()))
