"""Describes threads for an operator, without loading their state.

Unlike the saver's own reads, these go on when data cannot be decrypted, and report what is stored
in the clear.
"""

from __future__ import annotations

import asyncio
import heapq
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig

from ..catalog.erasure import threads_of
from ..catalog.listing import list_threads
from ..catalog.status import Status, open_questions
from ..catalog.summaries import ThreadSummary
from ..checkpoints import arguments
from ..checkpoints.confirmation import current
from ..content import blobs
from ..content.metadata import metadata_of
from ..errors import UndecodableError
from ..format import writes
from ..format.keys import (
    TICKS_PER_SECOND,
    Thread,
    checked_id,
    checked_namespace,
    owner_digest,
)
from ..format.owners import checked_owner
from ..format.rows import Meta, Write
from ..format.rows.kinds import span_of
from ..langgraph_internals.types import ERROR, INTERRUPT, TASKS, TranscriptRef
from ..lifecycle.prefixes import check_key_prefix
from ..lifecycle.prune import all_but_newest
from ..operation.cache import LruCache
from ..operation.context import Context
from ..operation.retry import retry_on_change
from ..runtime.concurrency import batches, each
from ..thread import heads
from ..thread.commit import entries_of, tasks_of
from ..thread.state import ThreadState

_PAGE = 25


@dataclass(frozen=True)
class Task:
    waiting: bool
    path: str = ""
    # Its interrupts, errors and sends, each with its channel. Its other writes are not loaded.
    signals: Sequence[tuple[str, Any]] = ()


@dataclass(frozen=True)
class Step:
    """A checkpoint and the tasks that started from it."""

    meta: Meta
    metadata: Mapping[str, Any] | None  # None if it cannot be decrypted
    tasks: Sequence[Task]

    @property
    def thread_id(self) -> str:
        return self.meta.thread.id

    @property
    def namespace(self) -> str:
        return self.meta.address.namespace

    @property
    def id(self) -> str:
        return self.meta.address.id

    @property
    def parent_id(self) -> str | None:
        return self.meta.parent

    @property
    def config(self) -> RunnableConfig:
        at = self.meta.address
        names = {"thread_id": at.thread.id, "checkpoint_ns": at.namespace, "checkpoint_id": at.id}
        return {"configurable": names}

    @property
    def delta_channels(self) -> list[str]:
        """The channels whose values must be rebuilt from earlier checkpoints."""
        return [*self.meta.needs]

    @property
    def transcripts(self) -> dict[str, Any]:
        """The `TranscriptRef` of each channel that is stored as a transcript."""
        stored = self.meta.transcripts.items()
        return {channel: TranscriptRef(*ref) for channel, ref in stored}

    @property
    def created(self) -> datetime:
        return _datetime(self.meta.created)

    @property
    def is_waiting(self) -> bool:
        return any(task.waiting for task in self.tasks)


class History(NamedTuple):
    steps: list[Step]  # oldest first
    latest: dict[str, str]  # the id of each namespace's latest checkpoint
    total: int  # how many checkpoints the thread has, including those beyond the limit


@dataclass
class Inventory:
    """What is stored under a thread's id, whether it is visible or not."""

    rows: Counter[str] = field(default_factory=Counter)  # by kind
    objects: int = 0
    is_unfinished: bool = False  # staging or a deletion was cut short


def _datetime(when: int) -> datetime:
    return datetime.fromtimestamp(when / TICKS_PER_SECOND, UTC)


async def _step(context: Context, meta: Meta, rows: Sequence[Write]) -> Step:
    waiting = await _waiting(context, meta, rows)

    async def task(row: Write) -> Task:
        entries = await entries_of(context, row)
        return await asyncio.to_thread(_task, context, entries, row in waiting)

    try:
        return Step(meta, await metadata_of(context, meta), await each(task, rows))
    except UndecodableError:
        return Step(meta, None, [Task(row in waiting) for row in rows])


async def _waiting(context: Context, meta: Meta, rows: Sequence[Write]) -> list[Write]:
    """A task does not wait if a run stored its answer, and then stalled or was stopped."""
    waiting = [row for row in rows if row.waiting]
    if meta.address.namespace or not waiting:
        return waiting
    root = (await ThreadState.recall(context, meta.thread)).root
    return open_questions(root, rows) if root.address == meta.address else waiting


def _task(context: Context, entries: Sequence[writes.Entry], is_waiting: bool) -> Task:
    wanted = (
        entry for entry in writes.in_force(entries) if entry.channel in (INTERRUPT, ERROR, TASKS)
    )
    signals = [(entry.channel, context.codec.load(entry.value)) for entry in wanted]
    return Task(is_waiting, entries[0].task_path if entries else "", signals)


async def find_step(
    context: Context, thread_id: str, namespace: str = "", checkpoint_id: str | None = None
) -> Step | None:
    """The checkpoint with this id, else the namespace's latest."""
    thread, namespace = context.thread(thread_id), checked_namespace(namespace)
    wanted = checked_id("checkpoint_id", checkpoint_id) if checkpoint_id else None

    async def no_state(_: Meta) -> None:
        return None

    async def attempt(skip_cache: bool) -> Step | None:
        found = await current(context, thread, namespace, wanted, no_state, skip_cache=skip_cache)
        return await _step(context, found.meta, found.writes) if found else None

    return await retry_on_change(attempt)


async def history(context: Context, thread_id: str, limit: int | None) -> History:
    """The thread's newest checkpoints, from all of its namespaces."""
    thread = context.thread(thread_id)

    async def load(meta: Meta) -> Step:
        return await _step(context, meta, await tasks_of(context, meta.address))

    async def attempt(_: bool) -> History:
        state = await ThreadState.load_without_root(context, thread)
        rows = heads.latest_first(context, thread, None, None, 1000)
        metas = [m async for m in rows if state.shows(m)]
        newest = heapq.nlargest(limit or len(metas), metas, lambda m: (m.created, m.address.id))
        # Each namespace's latest comes first. Reversed, it overwrites the others.
        latest = {m.address.namespace: m.address.id for m in reversed(metas)}
        return History(await each(load, reversed(newest)), latest, len(metas))

    return await retry_on_change(attempt)


async def latest_steps(
    context: Context,
    filter: Mapping[str, Any],
    waiting_only: bool,
    owner: str | None,
    status: Status | None,
    labels: Mapping[str, Any],
) -> AsyncIterator[tuple[ThreadSummary, Step | None]]:
    """The threads of `list_threads`, each with its latest checkpoint if it has one."""
    chosen = ... if owner is None else owner
    summaries = list_threads(
        context, None, waiting_only or None, None, chosen, labels, status=status
    )
    async for page in batches(summaries, _PAGE):
        steps = await each(lambda summary: find_step(context, summary.thread_id), page)
        for summary, step in zip(page, steps, strict=True):
            # This raises if the metadata is unreadable: to skip the thread could hide a match.
            metadata = await metadata_of(context, step.meta) if filter and step else {}
            if arguments.matches(metadata, filter):
                yield summary, step


async def thread_ids(context: Context) -> AsyncIterator[str]:
    """Every thread that has a row, damaged or not. Raises if only other key prefixes have any.

    A scan returns a partition's rows together, so only recent partitions need to be remembered.
    """
    seen: LruCache[str, bool] = LruCache()
    item = None
    async for item in context.table.scan(None, "PK"):
        if not seen.get(item["PK"]):
            seen.put(item["PK"], True)
            yield Thread.of_partition(item["PK"]).id
    if item is None:
        await check_key_prefix(context, "thread")


async def inventory(context: Context, thread_id: str) -> Inventory:
    """Counts rows without decoding them, so that a damaged thread can be counted and deleted.

    Raises if the thread needs a bucket and none is named: a removal would stop half way.
    """
    thread, found = context.thread(thread_id), Inventory()
    async for item in context.table.items(span_of(thread), "remote", "ttl", "permanent", "claim"):
        if (kind := item["SK"].partition("#")[0]) != "CONTROL":
            found.rows[kind] += 1
        elif "claim" in item or not item.keys() & {"ttl", "permanent"}:
            found.is_unfinished = True
        found.objects += len(await blobs.unlisted(context, [item]))
    if context.bucket:
        found.objects += sum([1 async for _ in context.bucket.objects(thread)])
    return found


async def stored_sizes(context: Context, thread_id: str) -> dict[str, list[int]]:
    """The rough size in bytes of each row, by its kind, and of each object, under "S3"."""
    thread, sizes = context.thread(thread_id), defaultdict[str, list[int]](list)
    async for item in context.table.items(span_of(thread)):
        size = sum(len(n) + len(v if isinstance(v, bytes) else str(v)) for n, v in item.items())
        sizes[item["SK"].partition("#")[0]].append(size)
        for blob in await blobs.unlisted(context, [item]) if context.bucket else ():
            sizes["S3"].append(blob.size)
    if context.bucket:
        sizes["S3"] += [found.size async for found in context.bucket.objects(thread)]
    return sizes


async def count_prunable(context: Context, thread_id: str, keep: int) -> tuple[int, int]:
    """How many checkpoints `prune` would remove, and how many there are."""
    state = await ThreadState.load_without_root(context, context.thread(thread_id))
    prunable = sum([1 async for _ in all_but_newest(context, state, keep)])
    total = (await inventory(context, thread_id)).rows["META"]
    return prunable, total


async def count_owned(context: Context, owner: str) -> int:
    return len(await threads_of(context, owner_digest(checked_owner("owner", owner))))
