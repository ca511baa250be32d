"""A thread's generation, and the CONTROL row that holds it.

Every row is stamped with the generation in which it was written, and a child inherits its
parent's. Deleting a thread, or staging a copy into it, begins a new generation by one write to
CONTROL. From then on readers ignore the rows of earlier ones, however many are still stored.

CONTROL is written on condition that it is still the row that the writer read. The one exception is
a deletion that replaces a damaged row.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..aws.expressions import written_by
from ..aws.failures import ConditionError
from ..aws.table import Rows
from ..format import expiry
from ..format.keys import Thread, ticks
from ..format.rows import Control
from ..operation.context import Context
from ..operation.retry import Stale, retry_on_change
from ..runtime import clock
from ..runtime.ids import new_id


async def read(context: Context, thread: Thread) -> Control:
    return _noted(context, thread, await context.table.get(Control, thread.control_key))


def from_rows(context: Context, thread: Thread, rows: Rows) -> Control:
    return _noted(context, thread, rows.get(Control, thread.control_key))


def _noted(context: Context, thread: Thread, row: Control | None) -> Control:
    return context.cache.controls.put(thread, row or Control(thread))


def next_generation(control: Control) -> int:
    """Taken from the clock, so that generations keep rising after a CONTROL row has expired."""
    return max(clock.milliseconds(), control.generation + 1)


def settled(control: Control) -> Control:
    """Lets the row expire. Until the sweep is done it must not, since it hides what is left."""
    ttl = None if control.permanent else int(clock.now()) + expiry.TOMBSTONE_SECONDS
    return replace(control, ttl=ttl)


def touched(control: Control) -> Control:
    """The same row, to be written again. It gets a new `ttl`, unless it is waiting for a sweep."""
    is_unswept = control.put is not None and control.ttl is None
    return replace(control) if is_unswept else settled(control)


def redrawn(control: Control) -> Control:
    """With a new `put`, and an entry in the index so that the next backup looks at the thread."""
    return replace(control, put=new_id(), indexed_at=ticks(clock.now()))


async def amend(context: Context, thread: Thread, change: Callable[[Control], Control]) -> Control:
    """Stores `change(current)`, unless that returns `current` itself."""
    sent: Control | None = None

    async def attempt(_: bool) -> Control:
        nonlocal sent
        current = await read(context, thread)
        if (sent and sent.put == current.put) or (changed := change(current)) is current:
            return current
        sent = redrawn(changed)
        try:
            await context.table.put(sent, written_by(current.put))
        except ConditionError:
            raise Stale(thread) from None
        return _noted(context, thread, sent)

    return await retry_on_change(attempt)
