"""What a thread has beside its checkpoints: its owner, and from one of our savers, more."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from ..aws.expressions import starts
from ..catalog.erasure import threads_of
from ..format.keys import Thread, owner_digest
from ..format.labels import Details
from ..operation.context import Context
from ..operation.retry import retry_on_change
from ..runtime import clock
from ..thread.heads import details
from ..thread.state import ThreadState


@dataclass(frozen=True)
class Belongings:
    details: Details = field(default_factory=Details)
    lifetime: int | None = None
    is_disowned: bool = False
    created: int | None = field(default=None, repr=False, compare=False)  # ticks


async def belongings_of(context: Context, thread_id: object) -> Belongings:
    """An operation of the source, if that is one of ours."""

    async def attempt(_: bool) -> Belongings:
        root = (await ThreadState.load(context, context.thread(thread_id))).root
        if not root.is_listed(clock.now()):
            return Belongings()
        said = await details.to_change(context, root)
        return Belongings(said, root.lifetime, root.is_disowned, root.created)

    return await retry_on_change(attempt)


async def every_thread_id(context: Context) -> AsyncIterator[str]:
    """Likewise. It decodes no row, so that a damaged thread is among them."""
    if context.owner:
        threads = await threads_of(context, owner_digest(context.owner))
    else:
        items = context.table.scan(starts("SK", "META#") | starts("SK", "LABELS#"), "PK")
        threads = [*{Thread.of_partition(item["PK"]): None async for item in items}]
    for thread in threads:
        yield thread.id
