"""Reads from another saver, and hides whether it is sync or async."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, DeltaChannelHistory

from ..errors import InvalidInputError, ThreadOwnerError
from ..format.owners import owner_in
from ..langgraph_internals.types import Transcript, TranscriptRef
from ..operation.context import Context, reached
from ..runtime.concurrency import apart
from ..runtime.ids import new_id
from .aws_saver import made_strict
from .belongings import Belongings, belongings_of, every_thread_id

T = TypeVar("T")


class SourceSaver:
    """Prefers the saver's sync methods, and calls them from a worker thread.

    An async saver is bound to the user's event loop, not ours, and its sync methods forward there.
    """

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        given: Any = saver
        settings = getattr(getattr(given, "_runner", None), "own_settings", None)
        self._ours: Any = settings and (given if settings.owner else given.scoped(trusted=True))
        self.saver: BaseCheckpointSaver[Any] = made_strict(self._ours or saver)

    async def belongings(self, thread_id: Any) -> Belongings:
        if self._ours is None:
            return Belongings()
        found: Belongings = await apart(
            self._ours._runner.on(thread_id).call, belongings_of, thread_id
        )
        return found

    async def owner_in_metadata(
        self, thread_id: Any, checkpoints: Sequence[tuple[str, str]], owner_key: str | None
    ) -> str | None:
        """The first owner sticks, so the oldest root checkpoint that names one decides."""
        for namespace, checkpoint_id in checkpoints if owner_key else ():
            found = None if namespace else await self.get(thread_id, "", checkpoint_id)
            if found and (owner := owner_in(found.metadata, owner_key)):
                return owner
        return None

    async def leads_to(self) -> list[Context]:
        """The contexts of the savers of ours that a read reaches, behind whatever wrappers."""
        token = reached.set(contexts := list[Context]())
        try:
            with suppress(ThreadOwnerError):
                await self.get(f"probe-{new_id()}")
        finally:
            reached.reset(token)
        return contexts

    async def thread_ids(self) -> list[Any]:
        if self._ours:  # these include the threads that have only labels, or are damaged
            return await apart(lambda: [*self._ours._runner.iterate(every_thread_id)])
        try:
            return await self._distinct(None, lambda found: found["thread_id"])
        except (ValueError, TypeError, KeyError) as error:
            raise InvalidInputError(
                f"{type(self.saver).__name__} cannot list its threads: pass thread_ids, or use "
                "`langgraph-dynamodb migrate`."
            ) from error

    async def checkpoints(self, thread_id: Any) -> list[tuple[str, str]]:
        """The namespace and id of each, oldest first in each namespace."""
        config: RunnableConfig = {"configurable": {"thread_id": thread_id}}
        return sorted(
            await self._distinct(config, lambda c: (c.get("checkpoint_ns", ""), c["checkpoint_id"]))
        )

    async def get(
        self, thread_id: Any, namespace: str = "", checkpoint_id: str | None = None
    ) -> CheckpointTuple | None:
        names = {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
        found: CheckpointTuple | None = await self._call(
            "get_tuple", config={"configurable": names}
        )
        return found

    async def transcript(self, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        found: Transcript = await self._call("get_transcript", config=config, ref=ref)
        return found

    async def history(
        self, config: RunnableConfig, channels: Sequence[str]
    ) -> dict[str, DeltaChannelHistory]:
        return dict(await self._call("get_delta_channel_history", config=config, channels=channels))

    async def delete(self, thread_id: Any) -> None:
        await self._call("delete_thread", thread_id=thread_id)

    async def _call(self, method: str, **arguments: Any) -> Any:
        try:
            return await apart(getattr(self.saver, method), **arguments)
        except NotImplementedError:
            return await getattr(self.saver, "a" + method)(**arguments)

    async def _distinct(
        self, config: RunnableConfig | None, pick: Callable[[dict[str, Any]], T]
    ) -> list[T]:
        """Reads a listing to its end, because some savers hold a lock while one is open."""

        def of(found: CheckpointTuple) -> T:
            return pick(found.config["configurable"])

        try:
            return [*await apart(lambda: dict.fromkeys(map(of, self.saver.list(config))))]
        except NotImplementedError:
            return [*{of(found): None async for found in self.saver.alist(config)}]
