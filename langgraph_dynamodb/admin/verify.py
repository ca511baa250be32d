"""Reads a whole thread back, and decides what is damage.

A running graph or a prune can make rows look inconsistent for a moment. So a thread with faults is
read again after a pause, and a fault is reported only if every pass finds it. Data that cannot be
decrypted is still checked against its checksums, and does not count as damage.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from ..aws.bucket import StoredObject
from ..checkpoints import history
from ..content import blobs, sharing
from ..content.metadata import metadata_of
from ..content.sharing import Content
from ..errors import AncestorExpiredError, CorruptDataError, UndecodableError, damaged
from ..format import expiry, items, payloads, sections
from ..format.codec import Codec
from ..format.keys import Address, Key, Thread
from ..format.payloads import State
from ..format.rows import (
    BlobRow,
    Control,
    Head,
    Labels,
    Member,
    Meta,
    Payload,
    Remote,
    Row,
    Shared,
    Write,
    counted,
    payload_key,
)
from ..format.rows.kinds import span_of
from ..format.rows.shared import shared_key
from ..operation.context import Context
from ..runtime import clock
from ..runtime.concurrency import each
from ..thread.commit import entries_of
from ..thread.heads import details, format_1
from . import leaks
from .leaks import Leak

_PAUSES = (0.05, 0.35)


class Fault(NamedTuple):
    row: str  # its sort key
    problem: str


@dataclass
class ThreadReport:
    """What `verify` found in one thread.

    A thread that is damaged or being staged has no `leaks`, since the rows that refer to its blobs
    may be unreadable, or not written yet.
    """

    thread_id: str
    rows: int = 0
    checkpoints: int = 0
    objects: Sequence[StoredObject] = ()
    faults: list[Fault] = field(default_factory=list)
    leaks: Sequence[Leak] = ()
    is_undecodable: bool = False  # some of it could not be decrypted
    is_staging: bool = False  # a copy, restore or migration is under way, or was cut short
    is_half_pruned: bool = False
    borrows_objects: bool = False  # from the folder of the table that this one was restored from


async def verify_thread(context: Context, thread_id: str) -> ThreadReport:
    thread = context.thread(thread_id)
    report = await _Pass(context, thread).run()
    for pause in _PAUSES:
        if not report.faults:
            break
        await asyncio.sleep(pause)
        earlier, report = set(report.faults), await _Pass(context, thread).run()
        report.faults = [fault for fault in report.faults if fault in earlier]
    return report


async def remove_leaks(context: Context, thread_id: str) -> int:
    """Verifies the thread again, removes the leaks that are old enough, and returns how many."""
    report, now = await verify_thread(context, thread_id), clock.now()
    removable = [leak for leak in report.leaks if leak.is_removable(now)]
    return await leaks.remove(context, context.thread(thread_id), removable)


async def count_objects(context: Context, before: float) -> int:
    """Counts the table's objects under every key prefix, since they all share one folder."""
    total = 0
    if context.bucket:
        async for found in context.bucket.objects():
            total += found.created <= before
    return total


class _Pass:
    """One reading of a thread's rows and objects."""

    def __init__(self, context: Context, thread: Thread) -> None:
        self._context, self._thread, self._now = context, thread, clock.now()
        self._report = ThreadReport(thread.id)

    async def run(self) -> ThreadReport:
        context, report = self._context, self._report
        # Objects are listed first. Otherwise one that was stored after the rows were read would
        # seem to have no row.
        if context.bucket:
            report.objects = [found async for found in context.bucket.objects(self._thread)]
        rows = await self._rows()
        control = next((row for row in rows if isinstance(row, Control)), Control(self._thread))
        live = [row for row in rows if isinstance(row, Meta) and control.admits(row.generation)]
        intact = {meta.address: meta for meta in live if expiry.is_intact(meta, self._now)}
        report.checkpoints, report.is_staging = len(intact), control.claim is not None
        report.is_half_pruned = any(meta.pruned for meta in live)
        named = (row.blob for row in rows if isinstance(row, BlobRow))
        objects = [blob for blob in named if isinstance(blob, Remote) and blob.folder]
        if context.bucket:
            report.borrows_objects = await blobs.owned(context.bucket, objects) != objects

        tasks = [row for row in _tasks_that_count(rows) if row.address in intact]
        await each(self._check_metadata, intact.values())
        await self._check_values(rows, [*intact.values(), *tasks])
        await each(self._check_task, tasks)
        await self._check_states(rows, [*intact.values()])
        self._check_parents({meta.address for meta in live}, [*intact.values()])
        self._check_heads([row for row in rows if isinstance(row, Head)], live, control)
        await self._check_details(rows, control)
        await each(self._check_history, _ends_of_histories(intact))

        report.faults = sorted(set(report.faults))
        if not (report.faults or report.is_staging):
            report.leaks = leaks.find(context, control, rows, report.objects)
        return report

    @contextmanager
    def _checking(self, key: Key) -> Iterator[None]:
        try:
            yield
        except UndecodableError:
            self._report.is_undecodable = True
        except CorruptDataError as error:
            self._fault(key, error.damage or str(error))
        except AncestorExpiredError as hole:
            problem = f"its delta history has a hole at {hole.checkpoint_id} ({hole.reason})"
            self._fault(key, problem)

    def _fault(self, key: Key, problem: str) -> None:
        self._report.faults.append(Fault(key.sort, problem))

    async def _rows(self) -> list[Row]:
        rows = []
        async for item in self._context.table.items(span_of(self._thread)):
            self._report.rows += 1
            try:
                rows.append(items.decode(item))
            except CorruptDataError:
                self._fault(Key(item["PK"], item["SK"]), "the row was altered")
        return rows

    async def _check_metadata(self, meta: Meta) -> None:
        with self._checking(meta.key):
            await metadata_of(self._context, meta)

    async def _check_task(self, row: Write) -> None:
        if not expiry.is_expired(row, self._now):
            with self._checking(row.key):
                await entries_of(self._context, row)

    async def _check_values(self, rows: Sequence[Row], users: Sequence[Meta | Write]) -> None:
        """Reads each shared value from the table or the bucket, whatever the cache holds."""
        stored = {row.key: row for row in rows if isinstance(row, Shared)}
        live = (row for row in users if not expiry.is_expired(row, self._now))
        for key in {shared_key(self._thread, r.generation, u.name) for r in live for u in r.uses}:
            with self._checking(key):
                if key not in stored:
                    raise damaged("a shared value's row is missing")
                await blobs.read(self._context, self._thread, stored[key].blob)

    async def _check_states(self, rows: Sequence[Row], metas: Sequence[Meta]) -> None:
        """Applies each patch once. To read every checkpoint would replay a chain for each."""
        stored = {row.key: row for row in rows if isinstance(row, Payload)}
        owners = {meta.payload_key: meta for meta in metas}
        patches_on: dict[Key | None, list[Payload]] = defaultdict(list)
        reached: set[Key] = set()
        for meta in metas:
            key: Key | None = meta.payload_key
            while key and key not in reached:
                reached.add(key)
                if (row := stored.get(key)) is None:
                    self._fault(meta.key, "a payload that it is built from is missing")
                    break
                patches_on[key := _base_key(row)].append(row)
        # With no state to build on, a payload can still be checked against its digest.
        stack: list[tuple[Payload, State | None]] = [
            (row, None) for key in patches_on.keys() - stored.keys() for row in patches_on[key]
        ]
        while stack:
            (row, before), state = stack.pop(), None
            with self._checking(row.key):
                content = await sharing.read(self._context, row)
                if before or not row.depth:
                    owner, codec = owners.get(row.key), self._context.codec
                    state = await asyncio.to_thread(_rebuilt, codec, content, before, owner)
            stack += [(patch, state) for patch in patches_on.get(row.key, ())]

    def _check_parents(self, stored: set[Address], metas: Sequence[Meta]) -> None:
        """A missing parent is damage, unless the checkpoint was rebased and so has a `base`."""
        for meta in metas:
            if meta.base is None and meta.parent and meta.parent_address not in stored:
                self._fault(meta.key, "its parent is missing")

    def _check_heads(self, heads: Sequence[Head], metas: Sequence[Meta], control: Control) -> None:
        current = {head.namespace: head for head in heads if control.admits(head.generation)}
        stored = {meta.address for meta in metas}
        for head in current.values():
            if head.is_visible(self._now) and head.address not in stored:
                self._fault(head.key, "the latest checkpoint, which it names, is missing")
        for meta in metas:
            name = meta.address.namespace
            if (
                name not in current
                and not format_1.needs_no_head(meta)
                and expiry.is_intact(meta, self._now)
            ):
                problem = "it is missing, so the greatest id counts as the latest; rewrite mends it"
                self._fault(Head(self._thread, name).key, problem)

    async def _check_details(self, rows: Sequence[Row], control: Control) -> None:
        context, thread = self._context, self._thread
        root = next((row for row in rows if row.key == thread.root_key), None)
        is_current = isinstance(root, Head) and control.admits(root.generation)
        if not (isinstance(root, Head) and is_current and root.is_listed(self._now)):
            return
        with self._checking(thread.labels_key):
            stored = next((row for row in rows if isinstance(row, Labels)), None)
            await details.unsealed(context, root, stored)
        if member := Member.of(root):
            with self._checking(member.key):
                if await context.table.get(Member, member.key) is None:
                    self._fault(member.key, "its owner's listing lacks it; update_thread mends it")

    async def _check_history(self, meta: Meta) -> None:
        with self._checking(meta.key):
            await history.histories(self._context, meta, meta.needs)


def _tasks_that_count(rows: Sequence[Row]) -> list[Write]:
    """The WRITE rows, less the mark of a takeover and what the earlier run sent after it."""
    by_checkpoint: dict[Address, list[Write]] = defaultdict(list)
    for row in rows:
        if isinstance(row, Write):
            by_checkpoint[row.address].append(row)
    return [task for stored in by_checkpoint.values() for task in counted(stored)]


def _base_key(row: Payload) -> Key | None:
    if not row.depth:
        return None
    return payload_key(row.thread, row.generation, row.chain, row.depth - 1, row.patches or "")


def _rebuilt(codec: Codec, content: Content, before: State | None, owner: Meta | None) -> State:
    state = payloads.replay([payloads.decode(codec, *content)], before)
    for channel in owner.transcripts if owner else ():
        sections.need(state.sections, sections.TRANSCRIPT + channel)
    return state


def _ends_of_histories(intact: dict[Address, Meta]) -> list[Meta]:
    """The checkpoints whose delta histories, taken together, include those of all the others."""
    ends = {address: meta for address, meta in intact.items() if meta.needs}
    for child in intact.values():
        parent = intact.get(child.parent_address) if child.parent_address else None
        # Without the test of ids, every checkpoint of a cycle would be dropped, and none checked.
        is_on_path = parent and child.base is None and parent.address.id < child.address.id
        if parent and is_on_path and parent.needs.keys() <= child.needs.keys():
            ends.pop(parent.address, None)
    return [*ends.values()]
