"""Removes the rows and objects of a thread's ended generations.

Deleting a thread does this, and so does a run that finds that its thread was deleted under it.
Any number of sweeps may run at once: none removes a row of the current generation.
"""

from __future__ import annotations

from ..aws.expressions import ended_before, is_no_number
from ..content import blobs
from ..errors import ThreadDeletedError, brief
from ..format.items import Item
from ..format.keys import Key, Span, Thread
from ..format.rows import Control
from ..format.rows.kinds import KINDS, kind_at, span_of
from ..format.rows.owners import member_key
from ..operation.context import Context
from ..runtime.concurrency import batches, each
from .state import ThreadState

_PAGE = 500


async def require_alive(context: Context, state: ThreadState, generation: int) -> None:
    """Raises if the generation in which the caller has been writing has ended."""
    if state.has_ended(generation):
        raise await sweep_for_error(context, state.control)


async def sweep_for_error(context: Context, control: Control) -> ThreadDeletedError:
    """Removes what a run wrote after its thread was deleted, and gives the error to raise."""
    error = ThreadDeletedError(
        f"Thread {brief(control.thread.id)} was deleted, so this run cannot go on. "
        "Start a new run, with no checkpoint_id."
    )
    if context.run:
        context.run.error = error
    await sweep(context, control)
    return error


async def sweep(context: Context, control: Control) -> None:
    """Removes every row and object of the generations before the current one."""
    thread, generation = control.thread, control.generation
    context.cache.states.drop_where(lambda key: key[0] == thread)
    roots = context.table.items(Span(*thread.root_key, thread.root_key.sort), "owner")
    owners = [item["owner"] async for item in roots if isinstance(item.get("owner"), str)]
    for kind in KINDS:
        # A run in flight can add a child for as long as its parent is stored, so these kinds are
        # listed again until none is left.
        while kind.deletion == "first" and await _sweep_rows(
            context, kind.span(thread), generation
        ):
            pass
    rest = [kind for kind in KINDS if kind.deletion in ("if_ended", "in_batch")]
    await _sweep_rows(context, span_of(thread, rest), generation)
    if bucket := context.bucket:
        async for page in batches(bucket.objects(thread), 1000):
            await bucket.delete([found.key for found in page if found.generation < generation])
    for owner in owners:  # last, so that `delete_owner` finds whatever a crash leaves
        await context.table.delete(member_key(thread, owner), ended_before(generation))


async def _sweep_rows(context: Context, span: Span, generation: int) -> bool:
    """Decodes no row, so that damaged ones go too. True if it removed one under a condition."""

    def has_ended(item: Item) -> bool:
        return not isinstance(item.get("gen"), int) or item["gen"] < generation

    def goes_in_batch(item: Item) -> bool:
        return (kind := kind_at(item["SK"])) is not None and kind.deletion == "in_batch"

    async def delete_row(item: Item) -> bool:
        stamp = item.get("gen", 0)
        is_same = ended_before(generation) if isinstance(stamp, int) else is_no_number("gen")
        return await context.table.delete(Key(item["PK"], item["SK"]), is_same)

    found = False
    async for page in batches(context.table.items(span, "remote"), _PAGE):
        ended = [item for item in page if has_ended(item)]
        # These go before their rows, since nothing else leads to them.
        unlisted = [b for b in await blobs.unlisted(context, ended) if b.generation < generation]
        await blobs.remove(context, Thread.of_partition(span.partition), unlisted)
        await context.table.delete_many(Key(i["PK"], i["SK"]) for i in ended if goes_in_batch(i))
        found = any(await each(delete_row, [i for i in ended if not goes_in_batch(i)])) or found
    return found
