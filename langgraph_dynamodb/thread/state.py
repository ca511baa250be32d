"""What a thread is at one moment: its CONTROL row, and its root HEAD row.

An attempt loads this once, and asks it which rows count, whether the caller may come in, and what
a write must check. `heads.Namespace` adds one namespace's HEAD row, and tells the latest
checkpoint.

Invariant: a call that names an owner gets nothing from a thread that has another. Every read ends
with a batch that fetches these two rows, and `ThreadState.for_caller` checks the owner before the
read can return. A root put is conditional on the HEAD row that it checked. Other writes go by the
row that their run read, so after a handover they stop at the next root put.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..aws.expressions import ABSENT, compare, lacks
from ..aws.table import Check, Rows
from ..errors import ThreadBusyError, ThreadOwnerError, brief
from ..format import expiry
from ..format.keys import Key, Thread, owner_digest
from ..format.rows import Control, Head, Meta, SweptRow
from ..operation.context import Context
from ..runtime import clock
from . import generations


@dataclass(frozen=True)
class ThreadState:
    control: Control
    root: Head

    @staticmethod
    def keys(thread: Thread) -> list[Key]:
        """What a batch of gets must fetch for `for_caller`."""
        return [thread.control_key, thread.root_key]

    @classmethod
    def for_caller(cls, context: Context, thread: Thread, rows: Rows) -> ThreadState:
        """The state that `rows` show. It raises unless the caller may come in."""
        state = cls.without_root(generations.from_rows(context, thread, rows))
        state = replace(state, root=state.head_of("", rows.get(Head, thread.root_key)))
        context.cache.roots.put(thread, state.root)
        state.require_owner(context)
        return state

    @classmethod
    async def load(cls, context: Context, thread: Thread) -> ThreadState:
        return cls.for_caller(context, thread, await context.table.get_many(cls.keys(thread)))

    @classmethod
    def without_root(cls, control: Control) -> ThreadState:
        """For the application's own work on a thread, which a damaged HEAD row must not stop."""
        return cls(control, Head(control.thread, ""))

    @classmethod
    async def load_without_root(cls, context: Context, thread: Thread) -> ThreadState:
        return cls.without_root(await generations.read(context, thread))

    @classmethod
    def cached(cls, context: Context, thread: Thread) -> ThreadState | None:
        """As this process last saw it, unless that would keep the caller out."""
        control, root = context.cache.controls.get(thread), context.cache.roots.get(thread)
        state = cls(control, root) if control and root else None
        return state if state and state.admits(context) else None

    @classmethod
    async def recall(cls, context: Context, thread: Thread) -> ThreadState:
        """For a write that does not read the thread itself."""
        return cls.cached(context, thread) or await cls.load(context, thread)

    @property
    def thread(self) -> Thread:
        return self.control.thread

    @property
    def generation(self) -> int:
        """That of new rows. A thread keeps its own after the CONTROL row has expired."""
        return max(self.control.generation, self.root.generation)

    # Which rows count.

    def has(self, row: SweptRow) -> bool:
        """Whether the row belongs to the thread now: it is neither deleted nor being staged."""
        return self.control.admits(row.generation)

    def keeps(self, meta: Meta) -> bool:
        """Whether the checkpoint can be built on: no removal has marked it, and its rows live."""
        return self.has(meta) and expiry.is_intact(meta, clock.now())

    def shows(self, meta: Meta, at: float | None = None) -> bool:
        """Whether readers are given the checkpoint now, or were at the time `at`."""
        return self.has(meta) and expiry.is_visible(meta, clock.now() if at is None else at)

    def has_ended(self, generation: int) -> bool:
        return generation < self.control.generation

    def head_of(self, namespace: str, stored: Head | None) -> Head:
        """The stored row if it counts. Otherwise a blank one, which can be put in its place."""
        if stored and self.has(stored):
            return stored.as_of(clock.now())
        return Head(self.thread, namespace, put=stored.put if stored else None)

    # Who may come in.

    def admits(self, context: Context) -> bool:
        return context.owner is None or self.root.owner in (None, owner_digest(context.owner))

    def require_owner(self, context: Context) -> None:
        if not self.admits(context):
            raise ThreadOwnerError(
                f"Thread {brief(self.thread.id)} belongs to another owner than the one that the "
                f"config names as {brief(context.settings.owner_key or '')}."
            )

    def require_unclaimed(self) -> None:
        if self.control.claim:
            raise ThreadBusyError(
                f"Thread {brief(self.thread.id)} is being copied, restored or migrated. If that "
                "was cut short, run it again or delete the thread."
            )

    # What a write goes by.

    def is_still_open(self, generation: int) -> Check:
        """For a write that builds on no row: its generation is neither ended nor claimed."""
        is_open = ABSENT | (compare("gen", "<=", generation) & lacks("claim"))
        return Check(self.thread.control_key, is_open)


def with_thread_ttl(context: Context, root: Head) -> Context:
    """The context with the thread's own TTL in its settings, or else the saver's."""
    settings = context.table.client.settings
    if root.lifetime is not None:
        settings = replace(settings, ttl_seconds=root.lifetime or None)
    return context if settings is context.settings else replace(context, settings=settings)


async def with_recalled_ttl(context: Context, thread: Thread) -> Context:
    return with_thread_ttl(context, (await ThreadState.recall(context, thread)).root)
