"""Undoes a put of which only some rows are stored, as a point-in-time restore can leave one.

Invariant: no checkpoint that can be read is removed, and none that another builds on. So damage of
any other kind is left as it is, and a wrong bucket or key cannot make this remove anything.

| Stored                              | Repair                                              |
|-------------------------------------|-----------------------------------------------------|
| META with no PAYLOAD                | The checkpoint is removed, as a rollback would      |
| HEAD, naming a META that is missing | HEAD goes back to the newest checkpoint that is left |
| META and PAYLOAD with no HEAD       | The namespace gets a HEAD, naming its greatest id   |
| HEAD with an owner, and no MEMBER   | The MEMBER row is written                           |

A query can see half of a put that is landing now, so each absence is confirmed by a read in a
transaction, which cannot.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial

from ..aws.expressions import written_by
from ..aws.table import Check, Put
from ..errors import UndecodableError
from ..format.keys import Thread, metas_of
from ..format.rows import Head, Member, Meta, Payload
from ..lifecycle import removal
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..runtime import clock
from ..thread import heads
from ..thread.commit import is_unchanged
from ..thread.heads import changes, format_1
from ..thread.state import ThreadState
from . import encryption


async def repair_thread(context: Context, thread_id: str) -> None:
    thread = context.thread(thread_id)
    with suppress(UndecodableError):  # what it cannot read, it cannot store again
        context = await encryption.as_stored(context, thread)
    state = await ThreadState.load_without_root(context, thread)
    state.require_unclaimed()
    listed = heads.each_namespace(context, state, first_page=1)
    for namespace in [found.head.namespace async for found, _ in listed]:
        await retry_on_change(partial(_repair_head, context, thread, namespace))
        await removal.remove(context, state, _without_payload(context, state, namespace))
    root = (await ThreadState.load(context, thread)).root
    if (member := Member.of(root)) and not await context.table.get(Member, member.key):
        await context.table.transact([Put(member), Check(root.key, written_by(root.put))])


async def _intact(context: Context, state: ThreadState, namespace: str) -> list[Meta]:
    """By descending id."""
    metas = heads.by_descending_id(context, metas_of(state.thread, namespace))
    return [m async for m in metas if state.keeps(m)]


async def _repair_head(context: Context, thread: Thread, namespace: str, _: bool) -> None:
    found = await heads.read(context, thread, namespace)
    head = found.head
    if found.is_derived:
        if found.greatest and not format_1.needs_no_head(found.greatest):
            await changes.store_derived(context, found)
    elif head.address and head.is_visible(clock.now()):
        rows = await context.table.get_settled([head.key, head.address.meta_key])
        if (current := rows.get(Head, head.key)) is None or current.put != head.put:
            raise Stale(thread)
        if rows.get(Meta, head.address.meta_key) is None:
            newest = _newest(await _intact(context, found.state, namespace))
            checks = [is_unchanged(newest)] if newest else []
            await changes.store(context, head, head.naming(newest), *checks)


def _newest(metas: Sequence[Meta]) -> Meta | None:
    """The greatest id, or its last descendant: a host with a slow clock makes smaller ids."""
    child_of = {meta.parent: meta for meta in reversed(metas)}
    newest = metas[0] if metas else None
    while newest and (child := child_of.pop(newest.address.id, None)):
        newest = child
    return newest


async def _without_payload(
    context: Context, state: ThreadState, namespace: str
) -> AsyncIterator[Meta]:
    """One whose parent is gone stays, since there is no earlier checkpoint to go back to."""
    metas = await _intact(context, state, namespace)
    parents, stored = {meta.parent for meta in metas}, {meta.address.id for meta in metas}
    for meta in metas:
        if meta.address.id not in parents and (meta.parent is None or meta.parent in stored):
            rows = await context.table.get_settled([meta.key, meta.payload_key])
            current = rows.get(Meta, meta.key)
            if current and current.put == meta.put and not rows.get(Payload, meta.payload_key):
                yield meta
