"""Tells from the call stack which part of LangGraph is calling the saver.

These functions must run in the caller's own thread or task. A wrapper that moves the call to
another, as `asyncio.to_thread` does, hides LangGraph's frames, and then nothing is found.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from types import FrameType

from langgraph.checkpoint import base

from .loops import GraphLoop

_LOOP_MODULE = "langgraph.pregel._loop"
_WALKS = ("get_delta_channel_history", "aget_delta_channel_history")


def starting_loop() -> GraphLoop | None:
    """The loop of a graph or a subgraph that is reading the checkpoint which it starts from."""
    frame = next(_frames(), None)
    if frame and _is_in(frame, _LOOP_MODULE, "__enter__", "__aenter__"):
        return GraphLoop.if_known(frame.f_locals.get("self"))
    return None


def history_target() -> object:
    """The id of the checkpoint whose history the base class's walk is reading, if it is."""
    for frame in _frames():
        if _is_in(frame, base.__name__, *_WALKS):
            return frame.f_locals.get("config", {}).get("configurable", {}).get("checkpoint_id")
    return None


def _frames() -> Iterator[FrameType]:
    """LangGraph's frames among the callers, nearest first."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith(("langgraph.pregel", base.__name__)):
            yield frame
        frame = frame.f_back


def _is_in(frame: FrameType, module: str, *functions: str) -> bool:
    return frame.f_code.co_name in functions and frame.f_globals["__name__"] == module
