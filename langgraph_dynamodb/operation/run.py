"""One `invoke` or `stream` on one thread, from its first read to its end, and the lease it holds.

A `Run` travels in LangGraph's config, so every call that the run makes finds it, and it lives
exactly as long as the run does. It is in no cache. `runs/` begins and ends it. An `update_state` is
a run too, which holds the lease only while it writes.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from ..aws.table import Table
from ..errors import DynamoDBSaverError
from ..format.keys import Address, Thread
from ..format.rows import Head, Outcome, Write
from ..langgraph_internals.loops import GraphLoop
from ..langgraph_internals.types import ERROR
from ..runtime import clock
from ..runtime.ids import new_id
from ..settings import Settings
from .cache import KnownCheckpoint
from .caller import Caller

# "hidden" is an `invoke` or a `stream` whose loop was not found, so that its end is never heard.
# "nested" is a subgraph that stores its checkpoints on another thread than the graph that calls it.
RunKind = Literal["graph", "hidden", "nested", "edit"]


@dataclass(eq=False, repr=False)
class HeldLease:
    """A lease that this process has asked for: for one run, or for a `with` block."""

    thread: Thread
    seconds: float
    caller: Caller
    is_block: bool = False
    holder: str = field(default_factory=new_id)
    table: Table | None = None  # set just before the first attempt to take it
    generation: int = 0
    until: int = 0  # milliseconds, as last stored
    stored_at: float = 0  # by `time.monotonic`
    run: Run | None = None  # the one that is using it now
    lost: DynamoDBSaverError | None = None
    is_given_back: bool = False  # by its run's last put, after which only pending writes can come
    # Ctrl-C can stop a block from asking for a release, but not from setting this.
    has_left: bool = False
    renewal: asyncio.Task[None] | None = None
    # A write to the root HEAD row conflicts with a transaction that checks it, so they take turns.
    # Checks first queue among themselves, or a wide fan-out would keep a renewal back.
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    checking: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass(frozen=True)
class OwedAnswers:
    """What a run that was cut short had answered. `runs/answers.py` passes it on."""

    by_id: dict[str, object]
    given_by: int  # that run's number

    def drop_if_used(self, rows: Iterable[Write]) -> None:
        if any(row.run >= self.given_by and (row.waiting or ERROR in row.channels) for row in rows):
            self.by_id.clear()


@dataclass(eq=False, repr=False)
class Run:
    kind: RunKind
    settings: Settings
    thread: Thread
    caller: Caller
    loop: GraphLoop | None = None  # only while a run of the kind "graph" lasts
    outer: tuple[Run, ...] = ()  # the runs in whose nodes it was started
    owner: object = None  # as it was given
    run_id: str | None = None  # a digest of the config's, by which it can be rolled back
    is_unmarked: bool = False  # a wrapper rebuilds its configs, so they do not carry it
    began: int = field(default_factory=clock.milliseconds)

    # What it found.
    has_begun: bool = False
    has_waited: bool = False
    found: Head | None = None  # the root HEAD row
    generation: int = 0  # it ends if the thread is deleted
    known: dict[Address, KnownCheckpoint] = field(default_factory=dict)
    owed: OwedAnswers | None = None
    answers_at: Address | None = None  # the root checkpoint whose question it answers

    # Its lease, and what each of its writes to the root HEAD row says.
    lease: HeldLease | None = None
    number: int = 0
    outcome: Outcome | None = None  # if its worker dies now
    unfenced: int = 0
    has_advanced: bool = False  # it has stored a checkpoint, in any namespace

    # What it has done.
    calls: set[asyncio.Task[Any]] = field(default_factory=set)
    writing: set[asyncio.Task[Any]] = field(default_factory=set)  # those with pending writes
    answering: asyncio.Lock = field(default_factory=asyncio.Lock)
    deferred: list[tuple[Any, ...]] = field(default_factory=list)  # an edit's pending writes
    sent_tasks: set[str] = field(default_factory=set)  # those whose writes it has been given
    has_written: bool = False
    has_failed_call: bool = False  # so a write of it may yet land
    failed_writes: dict[str, DynamoDBSaverError] = field(default_factory=dict)  # by namespace
    asked_in: set[str] = field(default_factory=set)  # the namespaces in which a task waits
    breakpoint: Address | None = None  # the root checkpoint at which it has noted one
    is_listed: bool = False  # it has moved the thread to the top of its owner's listing
    is_ending: bool = False  # its last put has begun, or it has paused, so no put will follow
    has_claimed: bool = False  # it has made the thread its owner's

    error: DynamoDBSaverError | None = None  # why it may store nothing more
    end: asyncio.Task[None] | None = None

    def is_on(self, settings: Settings, thread_id: object) -> bool:
        """A node's config may be passed to another saver, or name another thread."""
        names = "table_name", "endpoint_url", "region_name", "session", "key_prefix"
        is_same_table = all(getattr(settings, n) == getattr(self.settings, n) for n in names)
        return is_same_table and str(thread_id) == self.thread.id

    @property
    def is_active(self) -> bool:
        """Whether a node or a call to the saver is under way. If not, nobody reads its stream."""
        has_node = self.loop is not None and self.loop.has_node_under_way
        return bool(self.calls) or (has_node and not self.caller.has_stopped)

    @contextmanager
    def calling(self, task: asyncio.Task[Any]) -> Iterator[None]:
        self.calls.add(task)
        try:
            yield
        except BaseException:
            self.has_failed_call = self.has_failed_call or self.has_written
            raise
        finally:
            self.calls.discard(task)

    def begin_write(self) -> None:
        if self.error:
            raise self.error
        self.has_written = True

    def begin_question(self, namespace: str) -> None:
        """LangGraph drops the errors of a subgraph's writes when that subgraph asks a question.

        Its caller must not show that question, since the answer would reach an earlier one.
        """
        self.asked_in.add(namespace)
        for other, error in self.failed_writes.items():
            if other in self.asked_in and len(other) > len(namespace):
                raise error

    def stop(self, error: DynamoDBSaverError) -> None:
        self.error = self.error or error
        if self.loop:
            self.loop.stop(self.error)

    def __deepcopy__(self, _: object) -> Run:
        return self


@contextmanager
def noting_failure(run: Run | None, namespace: str) -> Iterator[None]:
    """Goes around each of a run's writes."""
    try:
        yield
    except DynamoDBSaverError as error:
        if run:
            run.failed_writes.setdefault(namespace, error)
        raise
