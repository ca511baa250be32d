"""The leases that this process holds, and which of them a write has to check.

A holder can stall until its lease lapses and another worker takes it. So each of its writes is
*fenced*: the transaction also checks that the lease row still names this holder.

Transactions that check one row conflict with each other and with its renewal. So the holder's
writes take turns, and none begins while a renewal is under way. The renewal itself waits for none
of them, or a wide fan-out would keep it back until the lease had lapsed.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from ..aws.expressions import Expression, equal
from ..aws.failures import ConditionError
from ..aws.table import Check, Table
from ..errors import ThreadBusyError, brief
from ..format.expiry import DAY
from ..format.keys import Thread
from ..format.rows import Lease
from ..operation.context import Context
from ..runtime import clock
from ..runtime.ids import new_id


@dataclass(eq=False)
class Holder:
    """One `with` block that asks for a lease."""

    name: str = field(default_factory=new_id)
    # Ctrl-C can stop the block from asking for a release, but not from setting this.
    has_left: bool = False


@dataclass(eq=False)
class HeldLease:
    context: Context
    thread: Thread
    seconds: float
    holder: Holder
    renewal: asyncio.Task[None] | None = None
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)
    renewing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self.writing:
            async with self.renewing:
                pass
            yield

    @property
    def fence(self) -> Check:
        return Check(self.thread.lease_key, equal("holder", self.holder.name))

    def lost(self) -> ThreadBusyError:
        return ThreadBusyError(
            f"The lease on thread {brief(self.thread.id)} lapsed and another worker took it, "
            "so this write was refused. Take the lease again, and reload the thread."
        )

    async def extend(self, table: Table, condition: Expression) -> bool:
        until = clock.now() + self.seconds
        row = Lease(self.thread, self.holder.name, int(until * 1000), int(until) + DAY)
        try:
            await table.put(row, condition, settle=True)
        except ConditionError:
            return False
        return True


open_leases: list[HeldLease] = []
_in_context: ContextVar[tuple[HeldLease, ...]] = ContextVar("leases", default=())


def _disown_inherited() -> None:
    """A forked child's writes inside the block stay fenced. Only the parent can release."""
    for inherited in open_leases:
        inherited.writing, inherited.renewing = asyncio.Lock(), asyncio.Lock()
    open_leases.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_inherited)


def lease_on(context: Context, thread: Thread) -> HeldLease | None:
    """The lease that fences this call: the caller's own, else the oldest that its saver holds."""
    for found in _in_context.get():
        if found.thread == thread and found.renewal and _is_same_table(found.context, context):
            return found
    return next(
        (h for h in open_leases if h.context.cache is context.cache and h.thread == thread), None
    )


def _is_same_table(one: Context, other: Context) -> bool:
    """A saver reads before it first writes, so it knows its endpoint. If not, it is fenced."""
    urls = {side.table.client.transport.endpoints.get("dynamodb") for side in (one, other)}
    is_same_endpoint = len({url.rstrip("/") for url in urls if url}) <= 1
    return is_same_endpoint and one.settings.table_name == other.settings.table_name


@contextmanager
def held_by_caller(taken: HeldLease) -> Iterator[None]:
    # Ctrl-C may have kept an earlier block from removing its own.
    _in_context.set((taken, *(other for other in _in_context.get() if not other.holder.has_left)))
    try:
        yield
    finally:
        # Not `reset`: frameworks enter and leave a dependency in different contexts.
        _in_context.set(tuple(other for other in _in_context.get() if other is not taken))
