"""What a thread is at one moment: its CONTROL row, and its root HEAD row.

An attempt loads this once, and asks it which rows count, whether the caller may come in, and what
a write must check. `heads.Namespace` adds one namespace's HEAD row, and tells the latest
checkpoint.

Invariant: a call that is made for an owner gets nothing from a thread that is not theirs. Every
read ends with a batch that fetches these two rows, and `ThreadState.for_caller` checks the owner
before the read can return. A root put is conditional on the HEAD row that it checked. Other writes
go by the row that their run read, so after a handover they stop at the next root put.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..aws.expressions import ABSENT, compare, lacks
from ..aws.table import Check, Rows
from ..content.metadata import metadata_of
from ..errors import ThreadBusyError, ThreadOwnerError, brief
from ..format import expiry
from ..format.keys import TICKS_PER_SECOND, Key, Thread, metas_of, owner_digest
from ..format.owners import owner_in
from ..format.rows import Control, Erasure, Head, Meta, SweptRow
from ..format.rows.owners import erasure_key
from ..operation.context import Context
from ..runtime import clock
from ..runtime.concurrency import each
from . import generations


class NamedOwner(NamedTuple):
    owner: str | None
    is_erased: bool = False  # since the checkpoint that names them was stored


@dataclass(frozen=True)
class ThreadState:
    control: Control
    root: Head

    @staticmethod
    def keys(thread: Thread) -> list[Key]:
        """What a batch of gets must fetch for `for_caller`."""
        return [thread.control_key, thread.root_key]

    @classmethod
    async def for_caller(cls, context: Context, thread: Thread, rows: Rows) -> ThreadState:
        """The state that `rows` show. It raises unless the caller may come in."""
        state = cls.without_root(generations.from_rows(context, thread, rows))
        state = replace(state, root=state.head_of("", rows.get(Head, thread.root_key)))
        context.cache.roots.put(thread, state.root)
        await state.require_owner(context)
        return state

    @classmethod
    async def load(cls, context: Context, thread: Thread) -> ThreadState:
        rows = await context.table.get_many(cls.keys(thread))
        return await cls.for_caller(context, thread, rows)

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
        """Whether the root HEAD row alone shows that the caller may come in."""
        return context.owner is None or self.root.owner == owner_digest(context.owner)

    async def require_owner(self, context: Context) -> None:
        """A thread that has checkpoints and no owner goes only to the one its metadata names."""
        if self.admits(context):
            return
        if self.root.owner:
            raise not_theirs(self.thread)
        claim = await self.owner_in_metadata(context)
        if claim and (claim.owner != context.owner or claim.is_erased):
            raise not_theirs(self.thread)

    async def owner_in_metadata(self, context: Context) -> NamedOwner | None:
        """None if the thread shows no checkpoint. The first owner sticks, so the oldest decides."""
        found, key = None, context.settings.owner_key
        async for meta in context.table.rows(Meta, metas_of(self.thread), first_page=4):
            if self.shows(meta):
                found = NamedOwner(None)
                if self.root.is_disowned or key is None:
                    break
                if owner := owner_in(await metadata_of(context, meta), key):
                    created = meta.created * 1000 // TICKS_PER_SECOND
                    return NamedOwner(
                        owner, await was_erased(context, owner_digest(owner), created)
                    )
        return found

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


def not_theirs(thread: Thread) -> ThreadOwnerError:
    return ThreadOwnerError(
        f"Thread {brief(thread.id)} does not belong to the owner whom this call is made for.",
        remedy="To give it to them, the application calls update_thread with owner.",
    )


async def was_erased(context: Context, owner: str, since: int) -> bool:
    """Whether the owner with this digest was erased at or after this time, in milliseconds."""
    row = await context.table.get(Erasure, erasure_key(context.settings.key_prefix, owner))
    return row is not None and row.at >= since


async def require_own(context: Context, threads: Iterable[Thread]) -> None:
    """For a method that takes bare ids: on an owner's view, raises unless each is theirs or new."""

    async def check(thread: Thread) -> None:
        root = (await ThreadState.load(context, thread)).root
        if root.owner is None and root.checkpoint_id is None and root.is_listed(clock.now()):
            raise not_theirs(thread)  # it has labels, and only a run can make it someone's

    if context.owner is not None:
        await each(check, threads)


def with_thread_ttl(context: Context, root: Head) -> Context:
    """The context with the thread's own TTL in its settings, or else the saver's."""
    settings = context.table.client.settings
    if root.lifetime is not None:
        settings = replace(settings, ttl_seconds=root.lifetime or None)
    return context if settings is context.settings else replace(context, settings=settings)


async def with_recalled_ttl(context: Context, thread: Thread) -> Context:
    return with_thread_ttl(context, (await ThreadState.recall(context, thread)).root)
