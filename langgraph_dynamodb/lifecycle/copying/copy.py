"""Copies a thread: `snapshot` or `branch` reads the source, and `staging` writes the target."""

from __future__ import annotations

from dataclasses import replace

from ...errors import InvalidInputError, brief
from ...format.keys import checked_id, ticks
from ...format.rows import Head
from ...operation.context import Context
from ...operation.retry import retry_on_change
from ...runtime import clock
from ...thread.state import require_own
from ..staging import TargetNotEmpty, staged
from .branch import branch
from .snapshot import snapshot


async def copy_thread(
    context: Context, source_id: object, target_id: object, checkpoint_id: object
) -> None:
    source, target = context.thread(source_id), context.thread(target_id)
    if source == target:
        raise InvalidInputError("target_thread_id is the same as source_thread_id.")
    last = None if checkpoint_id is None else checked_id("checkpoint_id", checkpoint_id)
    await require_own(context, [source, target])

    async def attempt(_: bool) -> None:
        found = await (snapshot(context, source) if last is None else branch(context, source, last))
        if found is None:
            return
        try:
            async with staged(context, target, found.digest) as staging:
                async for row in found.rows():
                    if isinstance(row, Head) and not row.namespace:
                        now = ticks(clock.now())
                        row = replace(row, created=now, active=now if row.owner else None)
                    await staging.add(row)
                # Once the copy is listed under its owner, their erasure finds it. If that has come
                # and gone already, it has deleted the source.
                await staging.flush()
                await found.require_not_ended()
        except TargetNotEmpty as occupied:
            if occupied.control.origin != found.digest:  # else this very copy has been made before
                raise InvalidInputError(
                    f"target_thread_id {brief(target.id)} already has checkpoints or labels. "
                    "Delete that thread first, or choose another id."
                ) from None

    await retry_on_change(attempt)
