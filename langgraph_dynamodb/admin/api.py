"""The entry point to this folder, which hides from the command line how operations are run.

To offer another operation, write it as a function of a `Context`, and add a method here.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from langgraph.checkpoint.serde.base import SerializerProtocol

from ..archive.report import ArchiveReport
from ..catalog.status import Status
from ..catalog.summaries import ThreadSummary
from ..catalog.update import OwnerChange, TtlChange, update_thread
from ..lifecycle.prune import prune
from ..operation.context import Context
from ..runtime.progress import ProgressCallback
from . import doctor, encryption, inspection, leaks, repair, rewrite, setup, verify

__all__ = ["Admin", "Status"]

P = ParamSpec("P")
T = TypeVar("T")


# `runner.py` and `saver.py` import this folder, so it cannot import them. It states what it needs.
class _Runner(Protocol):
    def call(
        self,
        operation: Callable[Concatenate[Context, P], Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T: ...

    def iterate(
        self,
        stream: Callable[Concatenate[Context, P], AsyncIterator[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Iterator[T]: ...


class _Saver(Protocol):
    @property
    def _runner(self) -> _Runner: ...


class Admin:
    """Runs an operator's tasks with a saver's settings and connections. Every method blocks."""

    def __init__(self, saver: _Saver) -> None:
        self._runner = saver._runner

    def diagnose(self) -> list[doctor.Finding]:
        return self._runner.call(doctor.diagnose)

    def lifecycle_days(self) -> int | None:
        return self._runner.call(setup.lifecycle_days)

    def endpoint_url(self) -> str | None:
        return self._runner.call(setup.endpoint_url)

    def thread_ids(self) -> Iterator[str]:
        return self._runner.iterate(inspection.thread_ids)

    def latest_steps(
        self,
        filter: Mapping[str, Any],
        waiting_only: bool,
        owner: str | None,
        status: Status | None,
        labels: Mapping[str, Any],
    ) -> Iterator[tuple[ThreadSummary, inspection.Step | None]]:
        return self._runner.iterate(
            inspection.latest_steps, filter, waiting_only, owner, status, labels
        )

    def find_step(
        self, thread_id: str, namespace: str, checkpoint_id: str | None
    ) -> inspection.Step | None:
        return self._runner.call(inspection.find_step, thread_id, namespace, checkpoint_id)

    def history(self, thread_id: str, limit: int | None) -> inspection.History:
        return self._runner.call(inspection.history, thread_id, limit)

    def inventory(self, thread_id: str) -> inspection.Inventory:
        return self._runner.call(inspection.inventory, thread_id)

    def stored_sizes(self, thread_id: str) -> dict[str, list[int]]:
        return self._runner.call(inspection.stored_sizes, thread_id)

    def count_prunable(self, thread_id: str, keep: int) -> tuple[int, int]:
        return self._runner.call(inspection.count_prunable, thread_id, keep)

    def count_owned(self, owner: str) -> int:
        return self._runner.call(inspection.count_owned, owner)

    def verify_thread(self, thread_id: str) -> verify.ThreadReport:
        return self._runner.call(verify.verify_thread, thread_id)

    def count_objects(self, before: float) -> int:
        return self._runner.call(verify.count_objects, before)

    def remove_leaks(self, thread_id: str) -> int:
        return self._runner.call(verify.remove_leaks, thread_id)

    def leaks_of_no_thread(self) -> list[leaks.Leak]:
        return self._runner.call(leaks.of_no_thread)

    def remove_leaks_of_no_thread(self) -> int:
        return self._runner.call(leaks.remove_of_no_thread)

    def repair_thread(self, thread_id: str) -> None:
        self._runner.call(repair.repair_thread, thread_id)

    # The saver has these too. Here they leave a thread encrypted or plain, as it is.

    def prune(self, thread_id: str, keep: int, drop_subgraphs: bool) -> None:
        self._runner.call(_as_stored(prune, thread_id), [thread_id], keep, drop_subgraphs)

    def update_thread(
        self,
        thread_id: str,
        labels: Mapping[str, Any],
        owner: OwnerChange = ...,
        ttl_seconds: TtlChange = ...,
    ) -> ThreadSummary:
        operation = _as_stored(update_thread, thread_id)
        return self._runner.call(operation, thread_id, labels, owner, ttl_seconds)

    def rewrite(
        self,
        thread_ids: Sequence[str] | None = None,
        *,
        previous_serde: SerializerProtocol,
        progress: ProgressCallback,
        apply_ttl: bool,
        keeps_encryption: bool,
    ) -> ArchiveReport:
        options = previous_serde, progress, apply_ttl, keeps_encryption
        return self._runner.call(rewrite.rewrite, thread_ids, *options)


def _as_stored(
    operation: Callable[Concatenate[Context, P], Awaitable[T]], thread_id: str
) -> Callable[Concatenate[Context, P], Awaitable[T]]:
    @wraps(operation)
    async def run(context: Context, /, *args: P.args, **kwargs: P.kwargs) -> T:
        own = await encryption.as_stored(context, context.thread(thread_id))
        return await operation(own, *args, **kwargs)

    return run
