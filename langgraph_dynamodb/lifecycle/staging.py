"""Brings a whole thread into the table at once, for a copy, a restore or a migration.

Invariant: readers see all of the thread or none of it, and a thread that has checkpoints is never
overwritten.

1. Claim the thread in its CONTROL row. A run's first put checks that row, so none can begin now.
2. Look again for checkpoints, and for another's lease, since a run may have begun just before the
   claim. If one has, give the claim up.
3. Begin a new generation that readers do not admit yet, and sweep the earlier ones.
4. Write the rows. Each batch checks the claim, so none lands after a deletion or a rival took over.
5. Check that the thread is the caller's, and that its owner has not been erased since it was
   theirs. Its MEMBER row is stored by now, so an erasure that this check misses finds the thread.
6. Publish the generation, by one write to CONTROL.

If the process dies before step 6, the thread reads as empty and refuses puts. Another copy, restore
or migration, or a deletion, clears it.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from ..aws.expressions import equal
from ..aws.failures import ConditionError
from ..aws.table import Check, Put, decode_as
from ..content import blobs
from ..errors import DynamoDBSaverError, ThreadBusyError, brief
from ..format import expiry
from ..format.keys import Thread, check_can_be_owned, owner_digest
from ..format.rows import (
    BlobRow,
    Control,
    CopiedRow,
    Head,
    Member,
    Meta,
    Payload,
    Shared,
    Use,
    Write,
)
from ..format.rows.kinds import moved
from ..format.rows.owners import Erasure, erasures_of
from ..operation.context import Context
from ..runtime import clock
from ..runtime.concurrency import both, each
from ..runtime.ids import new_id
from ..thread import fence, generations
from ..thread.heads import is_in_use
from ..thread.state import ThreadState, not_theirs, was_erased, with_thread_ttl
from ..thread.sweep import sweep
from . import deletion

# A transaction bills double, so this is within the 1,000 units that a partition takes a second.
_BATCH_ROWS, _BATCH_BYTES = 64, 384 * 1024


class TargetNotEmpty(Exception):
    """The thread has checkpoints or labels, or the caller's `accepts` refused its CONTROL row."""

    def __init__(self, control: Control) -> None:
        self.control = control


class OwnerErased(Exception):
    """The thread that was to arrive is one that its owner had before they were erased."""


class OvertakenError(ThreadBusyError):
    def __init__(self, thread: Thread) -> None:
        super().__init__(
            f"Thread {brief(thread.id)} was deleted, or claimed by another copy, restore or "
            "migration, while this one was writing it."
        )


class Staging:
    def __init__(self, context: Context, control: Control) -> None:
        self.control = control
        self._go_by(context)
        self._batch: list[CopiedRow] = []
        self._batch_bytes = 0
        self.root = Head(control.thread, "")

    def go_by_lifetime(self, root: Head) -> None:
        self.root = root
        self._go_by(with_thread_ttl(self._context, root))

    def _go_by(self, context: Context) -> None:
        """One `ttl` for all, so that no row depends on one that goes sooner."""
        self._context, seconds, now = context, context.settings.ttl_seconds, clock.now()
        self._ttl = expiry.row_ttl(self.control.thread, seconds, now)
        self._visible_until = expiry.visible_until(seconds, now)

    async def add(self, row: CopiedRow) -> None:
        """Takes a row of any thread, table and generation.

        If the thread has a TTL of its own, its root HEAD row must come first.
        """
        if isinstance(row, Head) and not row.namespace:
            if row.lifetime != self.root.lifetime:
                self.go_by_lifetime(row)
            self.root = row
        if isinstance(row, Head) and row.owner:
            check_can_be_owned(self.control.thread)
        size = len(row.blob) if isinstance(row, BlobRow) else 0
        if len(self._batch) == _BATCH_ROWS or self._batch_bytes + size > _BATCH_BYTES:
            await self.flush()
        self._batch.append(self._moved(row))
        self._batch_bytes += size

    async def flush(self) -> None:
        """Each batch checks the claim, so none lands after the publication or a takeover."""
        context, control = self._context, self.control
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        if not batch:
            return
        async with blobs.Uploads(context, control.thread, control.generation, self._ttl) as uploads:

            async def place(row: CopiedRow) -> Put:
                if isinstance(row, Shared) and isinstance(row.blob, bytes):
                    remote = self._located(Use(row.name, len(row.blob))).remote(row.generation)
                    await uploads.upload(remote, row.blob, self._ttl)
                    row = replace(row, blob=remote)
                elif isinstance(row, BlobRow) and isinstance(row.blob, bytes):
                    row = replace(row, blob=await uploads.place(row.blob))
                return Put(row)

            puts = await each(place, batch)
            members = (Member.of(row) for row in batch if isinstance(row, Head))
            puts += [Put(member) for member in members if member]
            uploads.may_be_named = True
            try:
                await context.table.transact(
                    [*puts, Check(control.key, equal("claim", control.claim or ""))]
                )
            except ConditionError:
                raise OvertakenError(control.thread) from None

    def _located(self, use: Use) -> Use:
        """A shared value keeps its name, so the rows that use it can be written before it is."""
        return use._replace(folder=blobs.folder_for(self._context, use.size), ttl=self._ttl)

    def _moved(self, row: CopiedRow) -> CopiedRow:
        if isinstance(row, Meta | Payload | Write):
            row = replace(row, uses=tuple(map(self._located, row.uses)))
        if isinstance(row, Meta) and row.visible_until is None:
            row = replace(row, visible_until=self._visible_until)
        if isinstance(row, Head):
            row = replace(row, put=new_id(), visible_until=self._visible_until)
        return moved(row, self.control.thread, self.control.generation, self._ttl)


@asynccontextmanager
async def staged(
    context: Context,
    thread: Thread,
    origin: str,
    *,
    permanent: bool = False,
    theirs_at: int | None = None,
    accepts: Callable[[Control], bool] = lambda _: True,
) -> AsyncIterator[Staging]:
    """Publishes what the block added, if it ends well. It may raise `TargetNotEmpty` first.

    `origin` is a digest of what arrives, by which a second run knows that the first one finished.
    `theirs_at` is a time at which the thread was its owner's. A later erasure raises `OwnerErased`.
    """
    claim = new_id()

    def if_ours(change: Callable[[Control], Control]) -> Callable[[Control], Control]:
        return lambda current: change(current) if current.claim == claim else current

    def publish(current: Control) -> Control:
        kept = current.permanent or permanent or context.has_fallback
        return generations.settled(
            Control(thread, current.generation, permanent=kept, origin=origin)
        )

    def withdraw(current: Control) -> Control:
        generation = generations.next_generation(current)
        return replace(current, generation=generation, claim=None, is_staging=False)

    control = await _claim(context, thread, claim, accepts)
    try:
        await sweep(context, control)
        staging = Staging(context, control)
        yield staging
        await staging.flush()
        await _require_welcome(context, staging, theirs_at)
        ended = await generations.amend(context, thread, if_ours(publish))
        if ended.generation != control.generation or ended.is_staging:
            raise OvertakenError(thread)
    except Exception as error:
        hurried, now = replace(context, table=context.table.hurried()), control
        with suppress(DynamoDBSaverError):  # what is left stays hidden
            now = await generations.read(hurried, thread)
            await deletion.finish(
                hurried, await generations.amend(hurried, thread, if_ours(withdraw))
            )
        if (
            now.generation != control.generation
        ):  # whatever went wrong, the rival's sweep explains it
            raise OvertakenError(thread) from error
        raise


async def _require_welcome(context: Context, staging: Staging, theirs_at: int | None) -> None:
    state, owner = (
        ThreadState(replace(staging.control, is_staging=False), staging.root),
        staging.root.owner,
    )
    if owner is None and (key := context.settings.owner_key or await _key_of_erasures(context)):
        keyed = replace(context, settings=replace(context.settings, owner_key=key))
        named = await state.owner_in_metadata(keyed)
        owner = owner_digest(named.owner) if named and named.owner else None
    await require_welcome(context, state.thread, owner, theirs_at)


async def _key_of_erasures(context: Context) -> str | None:
    """The `owner_key` under which owners were erased, so that leaving it out brings none back."""
    page = await context.table.page(erasures_of(context.settings.key_prefix), limit=20)
    return next(filter(None, (decode_as(Erasure, item).owner_key for item in page.items)), None)


async def require_welcome(
    context: Context, thread: Thread, owner: str | None, theirs_at: int | None
) -> None:
    """Step 5, for an owner's digest. A caller may ask early too, to save writing the rows."""
    if context.owner is not None and owner != owner_digest(context.owner):
        raise not_theirs(thread)
    if owner and theirs_at is not None and await was_erased(context, owner, theirs_at):
        raise OwnerErased


async def _claim(
    context: Context, thread: Thread, claim: str, accepts: Callable[[Control], bool]
) -> Control:
    """Shuts out new runs, makes sure that none got in first, and opens a hidden generation."""

    def shut(current: Control) -> Control:
        if not accepts(current):
            raise TargetNotEmpty(current)
        return replace(current, claim=claim, ttl=None)

    def reopen(current: Control) -> Control:
        return replace(current, claim=None) if current.claim == claim else current

    def begin(current: Control) -> Control:
        if current.claim != claim:
            raise OvertakenError(thread)
        return replace(current, generation=generations.next_generation(current), is_staging=True)

    control = await generations.read(context, thread)
    if control.claim is None and await is_in_use(context, control):
        raise TargetNotEmpty(control)
    control = await generations.amend(context, thread, shut)
    is_taken, busy = await both(is_in_use(context, control), _held_by_another(context, control))
    if is_taken or busy:
        await deletion.finish(context, control := await generations.amend(context, thread, reopen))
        raise busy if busy and not is_taken else TargetNotEmpty(control)
    return await generations.amend(context, thread, begin)


async def _held_by_another(context: Context, control: Control) -> ThreadBusyError | None:
    thread = control.thread
    stored = await context.table.get(Head, thread.root_key)
    root, block = (
        ThreadState.without_root(control).head_of("", stored),
        fence.block_on(context, thread),
    )
    if root.is_held(clock.now()) and not fence.is_ours(
        replace(context, run=None, lease=block), root
    ):
        return fence.busy(root, "Try again when its run has ended.")
    return None
