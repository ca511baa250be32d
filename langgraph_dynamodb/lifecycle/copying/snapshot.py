"""Reads a thread's rows as of one moment, for a copy or a backup, while it may be running.

The moment is the first listing of its HEAD and META rows: checkpoints with greater ids are left
out. The META rows are listed again after the other rows have been read, and the snapshot holds only
if both listings agree.
"""

from __future__ import annotations

import hashlib
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, replace
from typing import cast

from ...content import blobs
from ...errors import CorruptDataError, brief, damaged
from ...format import expiry
from ...format.keys import Address, Thread, metas_of
from ...format.rows import (
    BlobRow,
    CopiedRow,
    Head,
    Labels,
    Meta,
    Payload,
    Row,
    Shared,
    Use,
    Write,
    counted,
)
from ...format.rows.kinds import KINDS, Kind
from ...langgraph_internals.types import ERROR
from ...operation.context import Context
from ...operation.retry import Stale
from ...runtime import clock
from ...thread import heads
from ...thread.state import ThreadState


@dataclass(frozen=True)
class Moment:
    greatest_ids: dict[str, str]  # by namespace
    heads: dict[str, Head]  # of the namespaces that have a HEAD row, as a copy should have them
    digest: str
    expires: bool  # whether the thread has a TTL

    def includes(self, address: Address) -> bool:
        return address.id <= self.greatest_ids.get(address.namespace, "")

    def reads_as_empty(self, namespace: str) -> bool:
        return namespace in self.heads and self.heads[namespace].checkpoint_id is None


class _Payloads:
    """Follows the rows in the order of their keys, and notices a payload that does not come."""

    def __init__(self) -> None:
        self._awaited: set[int] = set()
        self._chain = ""
        self._whole: set[str | None] = set()  # the payloads of that chain that can be replayed

    def note(self, row: CopiedRow) -> None:
        if isinstance(row, Meta) and not row.pruned:
            self._awaited.add(hash(row.put))
        elif isinstance(row, Payload):
            if row.chain != self._chain:
                self._chain, self._whole = row.chain, {None}
            if row.patches in self._whole:
                self._whole.add(row.put)
                self._awaited.discard(hash(row.put))

    @property
    def are_complete(self) -> bool:
        return not self._awaited


class _Values:
    """Notices which shared values the rows use. Their SHARED rows come after all of those."""

    def __init__(self) -> None:
        self.used: set[str] = set()
        self.awaited: set[str] = set()  # those that a checkpoint cannot be read without

    def note(self, row: CopiedRow) -> None:
        if isinstance(row, Shared):
            self.awaited.discard(row.name)
        elif isinstance(row, Meta | Payload | Write):
            self.used |= (names := {use.name for use in row.uses})
            if isinstance(row, Write) or (isinstance(row, Meta) and not row.pruned):
                self.awaited |= names


@dataclass(frozen=True)
class Snapshot:
    context: Context
    state: ThreadState
    now: float
    moment: Moment

    @property
    def digest(self) -> str:
        """The same for as long as the thread's checkpoints are."""
        return self.moment.digest

    @property
    def root(self) -> Head:
        return self.moment.heads.get("") or Head(self.state.thread, "")

    async def rows(self) -> AsyncIterator[CopiedRow]:
        """Each row with its blob in place, and nothing that belongs to one table, bucket or TTL.

        A META row's `visible_until` is 0 if it is only there for others to build on. Raises
        `Stale` at the end if the rows that were given do not belong together.
        """
        payloads, values, labels = _Payloads(), _Values(), None
        for kind in [kind for kind in KINDS if kind.is_copied]:
            async for found in self._stored(kind):
                row = cast(CopiedRow, found)
                if isinstance(row, Shared) and row.name not in values.used:
                    continue
                if await self._includes(row) and (portable := await self._portable(row)):
                    payloads.note(portable)
                    values.note(portable)
                    labels = portable.put if isinstance(portable, Labels) else labels
                    yield portable
        if not await self._is_unchanged():
            raise Stale(self.state.thread)
        await self.require_not_ended()
        state = self.state
        if values.awaited or not payloads.are_complete:
            raise damaged(f"a payload of thread {brief(state.thread.id)} is missing or altered")
        if self.root.labels not in (None, labels):  # if they were changed, the next try has them
            raise damaged(f"the labels of thread {brief(state.thread.id)} are missing")

    def metas(self) -> AsyncIterator[Meta]:
        """Lists the checkpoints again, by descending key. These may be later than the moment."""
        listed = heads.by_descending_id(self.context, metas_of(self.state.thread))
        return (meta async for meta in listed if _counts(self.state, meta, self.now))

    async def require_not_ended(self) -> None:
        later = await ThreadState.load_without_root(self.context, self.state.thread)
        if later.has_ended(self.state.control.generation):
            raise Stale(self.state.thread)

    async def _stored(self, kind: Kind) -> AsyncIterator[Row]:
        """The rows of one kind. WRITE rows come only if they count, and with no run's number."""
        held: list[Write] = []
        async for row in self.context.table.rows(kind.row, kind.span(self.state.thread)):
            if not isinstance(row, Write):
                yield row
                continue
            if held and held[0].address != row.address:
                for task in _unnumbered(held):
                    yield task
                held = []
            held.append(row)
        for task in _unnumbered(held):
            yield task

    async def _is_unchanged(self) -> bool:
        digest = _new_digest(self.state.thread)
        async for meta in self.metas():
            if self.moment.includes(meta.address):
                digest.update(_line(meta))
            elif meta.address.namespace:
                # The writes that were read may say that a subgraph finished which here has not.
                return False
        return digest.hexdigest()[:32] == self.digest

    async def _includes(self, row: CopiedRow) -> bool:
        if isinstance(row, Meta | Write) and not self.moment.includes(row.address):
            return False
        owner: CopiedRow | None = row
        if isinstance(row, Write) and not self.state.has(row):
            # A write counts if its checkpoint does, whichever generation it is stamped with.
            owner = await self.context.table.get(Meta, row.address.meta_key)
        admitted = owner is not None and self.state.has(owner)
        return admitted and not expiry.is_expired(row, self.now)

    async def _portable(self, row: CopiedRow) -> CopiedRow | None:
        if isinstance(row, Head):
            return self.moment.heads.get(row.namespace)
        if isinstance(row, Labels) and row.put != self.root.labels:
            return None
        if not isinstance(row, BlobRow):
            return replace(row, ttl=None)
        try:
            blob = await blobs.read(self.context, row.thread, row.blob)
        except CorruptDataError:
            if await self._is_being_removed(row):
                return None
            raise
        if isinstance(row, Shared):
            return replace(row, blob=blob, ttl=None, pruned=None)
        row = replace(row, uses=tuple(Use(use.name, use.size) for use in row.uses))
        if isinstance(row, Meta):
            is_empty = self.moment.reads_as_empty(row.address.namespace)
            head = self.moment.heads.get(row.address.namespace)
            is_shown = expiry.is_visible(row, self.now) or (head and head.address == row.address)
            hidden = None if is_shown and not is_empty else 0
            return replace(row, blob=blob, ttl=None, visible_until=hidden, remote_keyframe=None)
        keeps_time = isinstance(row, Write) and (row.waiting or ERROR in row.channels)
        return replace(row, blob=blob, ttl=None, indexed_at=row.indexed_at if keeps_time else None)

    async def _is_being_removed(self, row: BlobRow) -> bool:
        """A removal deletes a blob before its row, and may have been cut short between the two."""
        if isinstance(row, Payload | Shared):
            return True  # if a checkpoint needs it, `_Payloads` or `_Values` will miss it
        meta = (
            row
            if isinstance(row, Meta)
            else await self.context.table.get(Meta, row.address.meta_key)
        )
        return meta is None or meta.pruned is not None


async def snapshot(context: Context, thread: Thread) -> Snapshot | None:
    """None if the thread has no labels, and no namespace with a latest checkpoint."""
    state, now = await ThreadState.load_without_root(context, thread), clock.now()
    greatest_ids: dict[str, str] = {}
    expires = False
    copied_heads, digest, has_latest = {}, _new_digest(thread), False
    async for found, metas in heads.each_namespace(context, state):
        name, latest = found.head.namespace, await heads.latest(context, found, at=now)
        has_latest = has_latest or latest is not None
        expires = latest.visible_until is not None if latest else expires  # the root is last
        async for meta in metas:
            is_later = meta.address.id > found.head.greatest_id
            if _counts(state, meta, now) and not is_later:
                greatest_ids.setdefault(name, meta.address.id)
                digest.update(_line(meta))
        if latest and latest.address.id > greatest_ids.get(name, ""):
            raise Stale(thread)  # it was stored after the META rows were listed
        is_labelled = found.head.labels and found.head.is_listed(now)
        has_latest = has_latest or bool(is_labelled)
        if is_labelled or (name in greatest_ids and not found.is_derived):
            head = replace(found.head, greatest_id=greatest_ids.get(name, "")).naming(latest)
            copied_heads[name] = replace(
                head.without_runs(), generation=0, put=None, visible_until=None, ttl=None
            )
            if not head.is_listed(now):  # only subgraphs are left, and the labels have expired
                copied_heads[name] = replace(copied_heads[name], labels=None, lifetime=None)
    moment = Moment(greatest_ids, copied_heads, digest.hexdigest()[:32], expires)
    return Snapshot(context, state, now, moment) if has_latest else None


def _unnumbered(rows: list[Write]) -> list[Write]:
    return [
        replace(row, run=0, adopted=0, undo=tuple(note._replace(run=0) for note in row.undo))
        for row in counted(rows)
    ]


def _counts(state: ThreadState, meta: Meta, now: float) -> bool:
    return state.has(meta) and not expiry.is_expired(meta, now)


def digest_of(thread: Thread, metas: Iterable[Meta], checkpoint_id: str) -> str:
    """The digest of a branch, which differs from that of a whole copy with the same checkpoints."""
    digest = _new_digest(thread)
    digest.update(b"".join(map(_line, metas)) + checkpoint_id.encode())
    return digest.hexdigest()[:32]


def _new_digest(thread: Thread) -> hashlib._Hash:
    return hashlib.sha256(thread.partition.encode())


def _line(meta: Meta) -> bytes:
    return f"{meta.put} {meta.pruned}\n".encode()
