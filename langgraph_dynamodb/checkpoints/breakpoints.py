"""Notices when a run stops at `interrupt_before` or `interrupt_after`.

LangGraph tells a saver nothing of that: a checkpoint at a breakpoint looks like one whose tasks are
running. But `put` is called by LangGraph's loop object, which knows. So a put finds that object
among its callers, and asks to be called back when the loop ends.

All of this rests on LangGraph's private names. If they change, the inbox loses its breakpoints, and
nothing else is affected.
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack
from typing import Any
from weakref import WeakSet

from langchain_core.runnables import RunnableConfig

from ..format.keys import Address
from ..operation.context import Context
from .writing import put_writes

_MOST_FRAMES = 32
_watched: WeakSet[Any] = WeakSet()


async def note_breakpoint(context: Context, thread_id: object, checkpoint_id: str) -> None:
    await put_writes.note_breakpoint(context, Address(context.thread(thread_id), "", checkpoint_id))


def watch(
    config: RunnableConfig,
    call: Callable[..., object],
    acall: Callable[..., Awaitable[object]],
) -> None:
    """Must be called in the caller's own thread. `call` and `acall` run an operation."""
    loop = _calling_loop()
    if loop is None or loop in _watched:
        return
    _watched.add(loop)
    thread_id = config["configurable"].get("thread_id")

    def at_exit() -> None:
        if stopped_at := _breakpoint_of(loop):
            call(note_breakpoint, thread_id, stopped_at)

    async def at_async_exit() -> None:
        if stopped_at := _breakpoint_of(loop):
            await acall(note_breakpoint, thread_id, stopped_at)

    if isinstance(loop.stack, AsyncExitStack):
        loop.stack.push_async_callback(at_async_exit)
    else:
        loop.stack.callback(at_exit)


def _calling_loop() -> Any:
    """The nearest loop among the callers, if it has breakpoints."""
    frame = inspect.currentframe()
    for _ in range(_MOST_FRAMES):
        if frame is None:
            break
        if frame.f_globals.get("__name__") == "langgraph.pregel._loop":
            loop = frame.f_locals.get("self")
            is_known = isinstance(getattr(loop, "stack", None), ExitStack | AsyncExitStack)
            stops = (getattr(loop, name, None) for name in ("interrupt_before", "interrupt_after"))
            return loop if is_known and any(stops) else None
        frame = frame.f_back
    return None


def _breakpoint_of(loop: Any) -> str | None:
    """The id of the root checkpoint that waits, if the loop stopped with tasks left to run."""
    if getattr(loop, "status", None) not in ("interrupt_before", "interrupt_after"):
        return None
    if not (getattr(loop, "tasks", None) or getattr(loop, "is_nested", False)):
        return None
    callers = loop.config["configurable"].get("checkpoint_map") or {}
    return str(callers.get("") if loop.is_nested else loop.checkpoint["id"])
