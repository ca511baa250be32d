"""Sends a write, and finds out what became of it when the answer was not a plain yes.

Invariant: an upload is removed only if no row can ever name it. After a failure the row is read
back, and its `put` tells whether it is the one that was sent:

| The read finds  | Earlier attempts      | Result                                             |
|-----------------|-----------------------|----------------------------------------------------|
| this row        | any                   | success                                            |
| another or none | were all refused      | the uploads are removed, and the call fails        |
| another or none | one went unanswered   | the uploads stay, since that attempt may yet land  |
| nothing: fails  | any                   | the uploads stay, and the call fails               |
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from ..aws.expressions import equal, lacks, written_by
from ..aws.failures import ConditionError, RequestError
from ..aws.table import Action, Check, Put
from ..content import blobs, sharing
from ..content.blobs import check_fits, tidy
from ..content.sharing import RowUploads
from ..errors import DynamoDBSaverError
from ..format import expiry, writes
from ..format.keys import Address
from ..format.rows import Head, Meta, Write, counted
from ..format.sharing.sealer import Sealed, Sealer
from ..format.writes import Entry
from ..operation.context import Context
from ..operation.retry import Stale
from ..runtime.ids import new_id


async def commit(
    context: Context,
    uploads: RowUploads | None,
    row: Head | Meta | Write,
    actions: Sequence[Action],
) -> None:
    """Stores `row` with the other actions, all or nothing. `Stale` if a condition did not hold."""
    uploads = uploads or RowUploads(context, Address(row.thread, "", ""), row.generation, row.ttl)
    actions = [*uploads.actions, *actions]
    try:
        async with uploads.turn():
            uploads.may_be_named = True
            await _send(context, actions)
        uploads.has_landed = True
    except RequestError as failure:
        table = context.table if isinstance(failure, ConditionError) else context.table.hurried()
        try:
            stored = await table.get(type(row), row.key)
        except DynamoDBSaverError:
            if isinstance(failure, ConditionError):
                raise
            raise failure from failure.__cause__
        if stored and _is_as_sent(stored, row):
            uploads.has_landed = True
            return
        # An unanswered attempt may still land, and its row would name the uploads.
        uploads.may_be_named = failure.in_doubt
        uploads.note_unmet(failure.unmet)
        if isinstance(failure, ConditionError):
            raise Stale(row.thread) from None
        raise


def _is_as_sent(stored: Head | Meta | Write, sent: Head | Meta | Write) -> bool:
    """A renewal keeps a META row's `put`, so only the row's time shows whether it landed."""
    if stored.put != sent.put:
        return False
    if isinstance(stored, Meta) and isinstance(sent, Meta):
        return not expiry.outlives(sent.visible_until, stored.visible_until)
    return True


async def commit_write(
    context: Context,
    old: Write | None,
    row: Write,
    content: Sequence[Entry] | bytes,
    *,
    added: Sequence[Entry] = (),
) -> None:
    """Stores a task's row in the place of `old`, with these entries or with this sealed blob.

    The limit on size applies only to the entries that the caller has `added`.
    """
    async with RowUploads(context, row.address, row.generation, row.ttl) as uploads:
        if isinstance(content, bytes):
            sealed = Sealed(content)
        else:
            # LangGraph does not wait for a checkpoint's put before it sends that step's writes.
            meta = context.known(row.address).meta
            meta = meta or context.cache.latest(row.thread, row.address.namespace)
            sealed = await uploads.seal(
                writes.size_of(content),
                lambda sealer: writes.seal(sealer.after(meta), content),
                lambda made: made,
            )
        if context.bucket is None and sealed.added > blobs.TABLE_LIMIT and added:
            own = await asyncio.to_thread(writes.seal, Sealer(context.codec), added)
            check_fits(context, "This task", own.added)
        row = replace(row, blob=await uploads.place_row(sealed), uses=uploads.uses)
        await commit(context, uploads, row, [Put(row, written_by(old.put if old else None))])
    context.known(row.address).note(row)
    if old:
        await tidy(context, old.thread, [old.blob])


async def tasks_of(context: Context, address: Address) -> list[Write]:
    """The WRITE rows of a checkpoint that count."""
    return counted(await context.table.all(Write, address.writes))


async def entries_of(context: Context, row: Write) -> list[Entry]:
    return await asyncio.to_thread(writes.unseal, context.codec, *await sharing.read(context, row))


async def store_write_again(context: Context, old: Write, new: Write) -> None:
    """The same entries, in a row that may have another generation, life or key."""
    content: Sequence[Entry] | bytes
    if old.uses or context.codec.previous:
        entries = await entries_of(context, old)
        content = await asyncio.to_thread(writes.converted, context.codec, entries)
    else:
        content = await blobs.read(context, old.thread, old.blob)
    await commit_write(context, old, replace(new, put=new_id()), content)


async def _send(context: Context, actions: Sequence[Action]) -> None:
    match actions:
        case [Put(row, condition)]:
            await context.table.put(row, condition)
        case _:
            await context.table.transact(actions)


def is_unchanged(meta: Meta) -> Check:
    """The META row is still the one that was read, and no removal has marked it."""
    same = equal(meta.put_attribute, meta.put) & equal("gen", meta.generation)
    return Check(meta.key, same & lacks("pruned"))
