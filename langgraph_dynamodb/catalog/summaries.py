"""Describes threads, as a rule without loading their state.

One batch fetches the small rows that say what each thread is. A second fetches the META rows of the
heads, beside a query for the writes of each head that may have a task waiting or failed.
"""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ..aws.table import Rows
from ..checkpoints.confirmation import current
from ..content.metadata import metadata_of
from ..errors import THREAD_FAULTS, CorruptDataError, InvalidInputError, UndecodableError, brief
from ..format import expiry
from ..format.keys import TICKS_PER_SECOND, Key, Thread
from ..format.labels import Details
from ..format.rows import Head, Labels, Meta, Write
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..runtime import clock
from ..runtime.concurrency import both, each
from ..thread.commit import tasks_of
from ..thread.heads import details
from ..thread.state import ThreadState, require_own
from .cursors import Position
from .status import Status, interrupts_of, open_questions, status_when_free, version_of

T = TypeVar("T")
logger = logging.getLogger("langgraph_dynamodb")


@dataclass(frozen=True)
class ThreadSummary:
    """A thread as of its latest checkpoint. Times are in UTC."""

    thread_id: str
    updated_at: datetime  # of its last checkpoint or interrupt
    metadata: dict[str, Any]
    interrupts: tuple[Any, ...]  # LangGraph's `Interrupt`s that wait. A breakpoint has none.
    owner: str | None = None
    labels: dict[str, Any] = field(default_factory=dict)
    created_at: datetime | None = None  # None for an old thread, until it is next written
    status: Status = "idle"
    version: str = ""  # changes with each checkpoint and question: see `lease(if_version=...)`
    cursor: str = ""  # for `list_threads(after=...)`
    stalls: int = 0  # the runs in a row that have stalled with no new checkpoint


class Described(NamedTuple):
    summary: ThreadSummary
    root: Head
    updated: int  # ticks
    waiting_since: int | None  # ticks, if the thread waits for an answer

    def at(self, position: Position) -> ThreadSummary:
        return replace(self.summary, cursor=position.cursor)


async def get_thread(context: Context, thread_id: object) -> ThreadSummary | None:
    await require_own(context, [thread := context.thread(thread_id)])
    if (found := await describe(context, thread)) is None:
        return None
    return found.at(Position.of(found.root.thread, found.root.active or found.updated))


async def describe(context: Context, thread: Thread) -> Described | None:
    """Finds the latest checkpoint exactly as `get_tuple` does."""

    async def no_state(_: Meta) -> None:
        return None

    async def attempt(skip_cache: bool) -> Described | None:
        # A subgraph's interrupt is also written to the task of the root graph that called it.
        found, rows = await both(
            current(context, thread, "", None, no_state, skip_cache=skip_cache),
            context.table.get_many(_keys_of(thread)),
        )
        root = (await ThreadState.for_caller(context, thread, rows)).root
        if found and root.greatest_id and root.address != found.meta.address and not skip_cache:
            raise Stale(thread)  # a put came between the two reads
        if found:
            return await _assemble(context, root, rows, found.meta, found.writes)
        is_only_labels = root.is_listed(clock.now()) and root.labels
        return await _assemble(context, root, rows, None, []) if is_only_labels else None

    return await retry_on_change(attempt)


async def describe_page(
    context: Context, threads: Sequence[Thread], known: Rows, *, all_wait: bool = False
) -> list[Described | None]:
    """Two round trips, which leave out the `known` rows that the caller has just read.

    A thread whose rows do not fit together is read again by itself. One that cannot be read at all
    is left out, with a warning.
    """
    try:
        return await _describe_page(context, threads, known, all_wait)
    except (*THREAD_FAULTS, InvalidInputError):
        return await each(partial(_describe_or_warn, context), threads)


async def _describe_or_warn(context: Context, thread: Thread) -> Described | None:
    try:
        return await describe(context, thread)
    except (*THREAD_FAULTS, InvalidInputError) as error:  # the last, if it needs a bucket
        logger.warning("Thread %s is left out of this listing: %s", brief(thread.id), error)
        return None


async def _describe_page(
    context: Context, threads: Sequence[Thread], known: Rows, all_wait: bool
) -> list[Described | None]:
    keys = (key for thread in threads for key in _keys_of(thread) if key not in known.found)
    rows = Rows(known.found | (await context.table.get_many(keys)).found)
    heads = [(await ThreadState.for_caller(context, thread, rows)).root for thread in threads]
    now = clock.now()
    latest = {head.thread: head.address for head in heads if head.address and head.is_visible(now)}

    async def writes_of(head: Head) -> list[Write]:
        if head.thread not in latest or (head.is_finished and not all_wait):
            return []
        return await tasks_of(context, latest[head.thread])

    metas, writes = await both(
        context.table.get_many(address.meta_key for address in latest.values()),
        each(writes_of, heads, width=32),
    )

    async def one(pair: tuple[Head, list[Write]]) -> Described | None:
        head, tasks = pair
        if (head.greatest_id or head.labels) and not head.is_listed(now):
            return None
        meta = metas.get(Meta, latest[head.thread].meta_key) if head.thread in latest else None
        if (meta and head.names(meta) and expiry.is_visible(meta, now)) or (
            head.labels and not head.address
        ):
            with suppress(CorruptDataError, Stale):
                return await _assemble(context, head, rows, meta, tasks)
        return await _describe_or_warn(context, head.thread)

    return await each(one, zip(heads, writes, strict=True))


def _keys_of(thread: Thread) -> list[Key]:
    return [*ThreadState.keys(thread), thread.labels_key]


async def _assemble(
    context: Context, root: Head, rows: Rows, meta: Meta | None, tasks: Sequence[Write]
) -> Described:
    thread = root.thread
    labels = rows.get(Labels, thread.labels_key)
    said = await _unless_undecodable(thread, details.unsealed(context, root, labels), Details())
    metadata: dict[str, Any] = (
        await _unless_undecodable(thread, metadata_of(context, meta), {}) if meta else {}
    )
    waiting, now = open_questions(root, tasks), clock.now()
    since = max((row.indexed_at or 0 for row in waiting), default=None)
    updated = max(meta.created if meta else labels.changed if labels else 0, since or 0)
    status: Status = "busy"
    if not root.is_held(now):
        status = await status_when_free(context, root, meta, tasks)
    summary = ThreadSummary(
        thread_id=thread.id,
        updated_at=_datetime(updated),
        metadata=metadata,
        interrupts=await _unless_undecodable(thread, interrupts_of(context, waiting), ()),
        owner=said.owner,
        labels=dict(said.labels),
        created_at=_datetime(root.created) if root.created else None,
        status=status,
        stalls=root.stalls_at(now) if status in ("stalled", "busy") else 0,
        version=version_of(root, meta, waiting),
    )
    return Described(summary, root, updated, since)


async def _unless_undecodable(thread: Thread, loading: Awaitable[T], otherwise: T) -> T:
    try:
        return await loading
    except UndecodableError as error:
        logger.warning("Thread %s is described only in part: %s", brief(thread.id), error)
        return otherwise


def _datetime(when: int) -> datetime:
    return datetime.fromtimestamp(when / TICKS_PER_SECOND, UTC)
