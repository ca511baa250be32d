"""LangGraph's loop object, which carries out one `invoke` or `stream` of a graph or a subgraph."""

from __future__ import annotations

import _thread
import gc
import re
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import ExitStack
from typing import Any, Literal

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.callbacks.manager import AsyncRunManager, BaseRunManager
from langgraph.checkpoint.base import Checkpoint

from . import configs
from .types import TASKS

Ending = Literal["done", "paused", "stalled", "stopped", "error"]

# What a loop has by the time that it first reads. Without one of these it is not used at all.
ATTRIBUTES = (
    *("is_nested", "manager", "config", "checkpoint_config", "input", "durability"),
    *("interrupt_before", "interrupt_after", "trigger_to_nodes", "stack"),
)
# What it has once it has put a checkpoint. Each use allows for their absence.
LATER_ATTRIBUTES = (
    *("status", "tasks", "checkpoint", "_written_task_ids"),
    *("_put_checkpoint_fut", "_put_checkpoint_error"),
)
_QUESTION_ID = re.compile("[0-9a-f]{32}")


class GraphLoop:
    def __init__(self, loop: Any) -> None:
        self._loop = loop
        self._begun: object = None  # the tasks of the latest step in which a node has begun

    @classmethod
    def if_known(cls, loop: Any) -> GraphLoop | None:
        has_all = all(hasattr(loop, name) for name in ATTRIBUTES)
        return cls(loop) if has_all and isinstance(loop.manager, BaseRunManager) else None

    @property
    def is_nested(self) -> bool:
        return bool(self._loop.is_nested)

    def is_same(self, other: GraphLoop | None) -> bool:
        return other is not None and other._loop is self._loop

    @property
    def stores_each_step(self) -> bool:
        return bool(self._loop.durability != "exit")

    @property
    def resumes(self) -> bool:
        """Whether the run goes on with the thread's work. Any other input begins a new turn."""
        return self._loop.input is None or type(self._loop.input).__name__ == "Command"

    @property
    def answer(self) -> object:
        """The `resume` of the run's `Command`."""
        return getattr(self._loop.input, "resume", None) if self.resumes else None

    @property
    def answers_by_id(self) -> dict[str, object]:
        """The answer, if LangGraph takes its keys for the ids of questions."""
        answer = self.answer
        if isinstance(answer, dict) and all(_QUESTION_ID.fullmatch(str(key)) for key in answer):
            return answer
        return {}

    @property
    def has_input(self) -> bool:
        return self._loop.input is not None

    @property
    def changes_state(self) -> bool:
        """Whether its `Command` does more than answer."""
        return any(getattr(self._loop.input, name, None) for name in ("update", "goto"))

    def give(self, answers_by_id: dict[str, object]) -> None:
        """The loop and its subgraphs look into this very dictionary as each task begins."""
        self._loop.config["configurable"][configs.RESUME_MAP] = answers_by_id

    def carry(self, things: tuple[Any, ...]) -> None:
        """Puts `things` in the config of each later call that the loop or its tasks make."""
        for config in (self._loop.config, self._loop.checkpoint_config):
            configs.carry(config, things)

    def at_end(
        self,
        call: Callable[[BaseException | None], object],
        acall: Callable[[BaseException | None], Awaitable[object]],
    ) -> None:
        """Has one of these called, with the run's error if it has one, before the run returns."""
        manager = self._loop.manager
        handler: BaseCallbackHandler = _AsyncEnd(acall)
        if not isinstance(manager, AsyncRunManager):
            self._loop.stack = stack = _Stack(call)
            handler = _End(lambda error: None if stack.is_handed_over else call(error))
        manager.handlers = [*manager.handlers, handler]  # the old list may be the user's

    def at_each_node(self, call: Callable[[], object]) -> None:
        """Has `call` called as each of the graph's own nodes begins."""

        def begin() -> None:
            self._begun = getattr(self._loop, "tasks", ())
            call()

        manager = self._loop.manager
        handler = _NodeStart(manager.run_id, begin)
        manager.inheritable_handlers = [*manager.inheritable_handlers, handler]

    @property
    def has_run_nodes(self) -> bool:
        return self._begun is not None

    @property
    def has_node_under_way(self) -> bool:
        """A node that waits to be retried is too. None is while a stream waits to be read."""
        if self._begun is not getattr(self._loop, "tasks", ()):
            return False
        written = getattr(self._loop, "_written_task_ids", ())
        return not self._tasks or any(not t.writes and t.id not in written for t in self._tasks)

    def has_unsent(self, sent_tasks: Collection[str] | None) -> bool:
        """Whether LangGraph has queued a put, or the writes of a task not among `sent_tasks`."""
        put = getattr(self._loop, "_put_checkpoint_fut", None)
        if put and not put.done():
            return True
        written = getattr(self._loop, "_written_task_ids", ())
        if sent_tasks is None or not self.stores_each_step:
            return False
        return any(t.id in written and t.id not in sent_tasks for t in self._tasks)

    def stop(self, error: Exception) -> None:
        """Makes the loop raise before its next step, as it does after a put has failed."""
        self._loop._put_checkpoint_error = error

    def ending(self, error: BaseException | None) -> Ending:
        if isinstance(error, SystemExit) or type(error).__name__ == "GraphDrained":
            return "stalled"
        if isinstance(error, Exception):
            return "error"
        if getattr(self._loop, "status", None) == "done":
            return "done"
        return "stopped" if error else "paused" if self._tasks else "done"

    @property
    def checkpoint_id(self) -> str | None:
        """The id of the checkpoint that the loop stands at, stored or not."""
        return str(self._loop.checkpoint["id"]) if hasattr(self._loop, "checkpoint") else None

    def is_done_at(self, checkpoint_id: str) -> bool:
        """Whether the loop has found nothing more to do after this checkpoint."""
        return getattr(self._loop, "status", None) == "done" and self.checkpoint_id == checkpoint_id

    def may_stop_at(self, checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> bool:
        """Whether this checkpoint, which the loop is putting, may be at a static breakpoint.

        LangGraph decides that later. A join that is only half met makes this wrongly True.
        """
        before, after = self._loop.interrupt_before, self._loop.interrupt_after
        if not (before or after) or metadata.get("source") != "loop":
            return False
        values, triggers = checkpoint["channel_values"], self._loop.trigger_to_nodes
        updated = (c for c in checkpoint.get("updated_channels") or () if c in values)
        coming = {node for channel in updated for node in triggers.get(channel, ())}
        coming |= {getattr(send, "node", "") for send in values.get(TASKS) or ()}
        step = metadata.get("step")
        ran = {t.name for t in self._tasks if t.config["metadata"].get("langgraph_step") == step}
        has_stopped = getattr(self._loop, "status", None) == "interrupt_after"
        is_after = _names_any(after, ran) or (
            has_stopped and self.checkpoint_id == checkpoint["id"]
        )
        return _names_any(before, coming) or (is_after and (bool(coming) or self.is_nested))

    @property
    def _tasks(self) -> list[Any]:
        return list(getattr(self._loop, "tasks", {}).values())


def _names_any(breakpoints: Collection[str], nodes: set[str]) -> bool:
    return bool(nodes - {"__start__"} if breakpoints == "*" else nodes.intersection(breakpoints))


class _Collector:
    """Knows in which thread the garbage collector is running."""

    thread: int | None = None

    def __call__(self, phase: str, _: object) -> None:
        self.thread = threading.get_ident() if phase == "start" else None


gc.callbacks.append(_collector := _Collector())


class _Stack(ExitStack):
    """A sync loop's exit stack, which waits for the loop's nodes and writes as it is unwound.

    A stream that was dropped is closed by the garbage collector, in whichever thread that happens
    to run. Those nodes and writes may need that thread, or a lock that it holds, so the stack is
    then unwound in a new one.
    """

    def __init__(self, end: Callable[[BaseException | None], object]) -> None:
        super().__init__()
        self._end, self.is_handed_over = end, False

    def __exit__(self, *details: Any) -> bool | None:
        is_collected = _collector.thread == threading.get_ident() and not sys.is_finalizing()
        if details[0] is not GeneratorExit or not is_collected:
            return super().__exit__(*details)
        self.is_handed_over = True

        def unwind() -> None:
            while _collector.thread:  # it may be closing what the stack holds, too
                time.sleep(0.001)
            try:
                ExitStack.__exit__(self, *details)
            finally:
                self._end(details[1])

        # Not `threading.Thread`, whose start takes locks that the collector may have interrupted.
        _thread.start_new_thread(unwind, ())
        return False


class _NodeStart(BaseCallbackHandler):
    run_inline = True
    ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = True
    ignore_retry = ignore_custom_event = True

    def __init__(self, graph_run_id: object, call: Callable[[], object]) -> None:
        self._graph_run_id, self._call = graph_run_id, call

    def on_chain_start(self, *_: Any, parent_run_id: object = None, **__: Any) -> None:
        if parent_run_id == self._graph_run_id:
            self._call()

    def __deepcopy__(self, _: object) -> _NodeStart:
        return self


class _End(BaseCallbackHandler):
    def __init__(self, call: Callable[[BaseException | None], object]) -> None:
        self._call = call

    def on_chain_end(self, *_: Any, **__: Any) -> None:
        self._call(None)

    def on_chain_error(self, error: BaseException, **_: Any) -> None:
        self._call(error)


class _AsyncEnd(AsyncCallbackHandler):
    def __init__(self, call: Callable[[BaseException | None], Awaitable[object]]) -> None:
        self._call = call

    async def on_chain_end(self, *_: Any, **__: Any) -> None:
        await self._call(None)

    async def on_chain_error(self, error: BaseException, **_: Any) -> None:
        await self._call(error)
