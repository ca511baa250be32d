"""Tells from the call stack which part of LangGraph is calling the saver.

These functions must run in the caller's own thread or task. A wrapper that moves the call to
another, as `asyncio.to_thread` does, hides LangGraph's frames, and then nothing is found. Only
`ids_in_walks` sees past such a wrapper.
"""

from __future__ import annotations

import gc
import inspect
import sys
from collections.abc import Iterator, Mapping
from types import CoroutineType, FrameType
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint import base
from langgraph.checkpoint.base import Checkpoint

from .loops import GraphLoop

_LOOP_MODULE, _GRAPH_MODULE = "langgraph.pregel._loop", "langgraph.pregel.main"
_SNAPSHOTS = ("_prepare_state_snapshot", "_aprepare_state_snapshot")
_EDITS = ("perform_superstep", "aperform_superstep")
_WALKS = ("get_delta_channel_history", "aget_delta_channel_history")


def starting_loop() -> GraphLoop | None:
    """The loop of a graph or a subgraph that is reading the checkpoint which it starts from."""
    frame = next(_frames(), None)
    if frame and _is_in(frame, _LOOP_MODULE, "__enter__", "__aenter__"):
        return GraphLoop.if_known(frame.f_locals.get("self"))
    return None


def may_stop_at(checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> bool:
    """Whether the loop that is putting this checkpoint may stop there, at a static breakpoint."""
    frames = (f for f in _frames() if _is_in(f, _LOOP_MODULE, "_put_checkpoint_after_previous"))
    frame = next(frames, None)
    loop = GraphLoop.if_known(frame.f_locals.get("self")) if frame else None
    return loop is not None and loop.may_stop_at(checkpoint, metadata)


def is_starting_edit() -> bool:
    """Whether `update_state` is reading the checkpoint that it will change."""
    frame = next(_frames(), None)
    return frame is not None and _is_in(frame, _GRAPH_MODULE, *_EDITS)


def configs_being_shown() -> Iterator[RunnableConfig]:
    """The configs of the checkpoints whose subgraphs `get_state` is reading, nearest first."""
    for frame in _frames():
        if _is_in(frame, _GRAPH_MODULE, *_SNAPSHOTS) and (saved := frame.f_locals.get("saved")):
            yield saved.config


def history_target() -> object:
    """The id of the checkpoint whose history the base class's walk is reading, if it is."""
    for frame in _frames():
        if _is_in(frame, base.__name__, *_WALKS):
            return frame.f_locals.get("config", {}).get("configurable", {}).get("checkpoint_id")
    return None


def ids_in_walks() -> Iterator[object]:
    """The checkpoint ids that the base class's walks hold now, anywhere in this process.

    A walk that waits for a wrapper is on another thread's stack, or in a suspended coroutine or
    greenlet. To find the last two, this looks at every object in memory, so call it seldom.
    """
    for top in _tops_of_stacks():
        for frame in _frames(top):
            if _is_in(frame, base.__name__, *_WALKS):
                for held in [*frame.f_locals.values()]:
                    if isinstance(held, Mapping) and isinstance(held.get("configurable"), Mapping):
                        yield held["configurable"].get("checkpoint_id")


def _tops_of_stacks() -> Iterator[FrameType]:
    yield from sys._current_frames().values()
    greenlet = getattr(sys.modules.get("greenlet"), "greenlet", CoroutineType)
    for held in [
        one for one in gc.get_objects() if issubclass(type(one), (CoroutineType, greenlet))
    ]:
        if frame := held.cr_frame if isinstance(held, CoroutineType) else held.gr_frame:
            yield frame


def _frames(top: FrameType | None = None) -> Iterator[FrameType]:
    """LangGraph's frames on a stack, which by default is the caller's. The nearest is first."""
    frame = top or inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith(("langgraph.pregel", base.__name__)):
            yield frame
        frame = frame.f_back


def _is_in(frame: FrameType, module: str, *functions: str) -> bool:
    return frame.f_code.co_name in functions and frame.f_globals["__name__"] == module
