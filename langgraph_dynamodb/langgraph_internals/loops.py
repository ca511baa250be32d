"""LangGraph's loop object, which carries out one `invoke` or `stream` of a graph or a subgraph."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.callbacks.manager import AsyncRunManager, BaseRunManager

from . import configs

# What a loop has by the time that it first reads. Without one of these it is not used at all.
ATTRIBUTES = ("is_nested", "manager", "config", "checkpoint_config")


class GraphLoop:
    def __init__(self, loop: Any) -> None:
        self._loop = loop

    @classmethod
    def if_known(cls, loop: Any) -> GraphLoop | None:
        has_all = all(hasattr(loop, name) for name in ATTRIBUTES)
        return cls(loop) if has_all and isinstance(loop.manager, BaseRunManager) else None

    @property
    def is_nested(self) -> bool:
        return bool(self._loop.is_nested)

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
        handler = _AsyncEnd(acall) if isinstance(manager, AsyncRunManager) else _End(call)
        manager.handlers = [*manager.handlers, handler]  # the old list may be the user's

    @property
    def paused_at(self) -> str | None:
        """For a loop that returned: the id of its checkpoint, if tasks are left to run there."""
        has_tasks = getattr(self._loop, "tasks", None)
        return str(self._loop.checkpoint["id"]) if has_tasks else None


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
