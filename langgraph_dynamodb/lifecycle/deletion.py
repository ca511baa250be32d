"""Deletes a thread.

Invariant: once step 1 has landed, nothing of the thread is ever read again, and no run that had
read or stored one of its checkpoints can leave a checkpoint that readers see.

1. Begin a new generation, by one write to CONTROL. Readers ignore all earlier rows from here on. A
   run in flight may still add a child, but the child inherits the ended generation. A put with no
   parent checks CONTROL. A run's then fails. One that is made outside any run
   holds nothing of the deleted thread, and begins a new one under the same id.
2. Sweep (`thread/sweep.py`). HEAD rows go first, and then META rows until none is left. A put of a
   child is conditional on HEAD, so it now fails, reads CONTROL, sweeps what its run wrote, and
   raises `ThreadDeletedError`. The other rows and the objects go next.
3. Give CONTROL a `ttl`. This comes last because that row is all that hides what is not yet swept.

If the process dies after step 1, the thread is deleted, and running this again removes its rows.
"""

from __future__ import annotations

from functools import partial

from ..errors import CorruptDataError
from ..format.keys import Thread
from ..format.rows import Control
from ..operation.context import Context
from ..thread import generations
from ..thread.state import ThreadState, require_own
from ..thread.sweep import sweep


async def delete_thread(context: Context, thread_id: object) -> None:
    thread = context.thread(thread_id)
    if context.owner is not None:
        await require_own(context, [thread])
        state = await ThreadState.load(context, thread)
        if not (state.root.owner or await state.owner_in_metadata(context)):
            # There is nothing of theirs. A tombstone would stop another's first run.
            if state.control.deleted and state.control.claim is None:
                await finish(context, state.control)
            return
    await delete(context, thread)


def ended(context: Context, current: Control) -> Control:
    """The CONTROL row that step 1 stores."""
    permanent = current.permanent or context.has_fallback
    generation = generations.next_generation(current)
    return Control(current.thread, generation, deleted=generation, permanent=permanent)


async def delete(context: Context, thread: Thread) -> None:
    end = partial(ended, context)
    try:
        control = await generations.amend(context, thread, end)
    except CorruptDataError:
        # What the damaged row said cannot be known, so the new one says the most that it could.
        control = generations.redrawn(end(Control(thread, permanent=True)))
        await context.table.put(control)
    await finish(context, control)


async def finish(context: Context, control: Control) -> None:
    """Sweeps, and only then lets the CONTROL row expire: until then it hides what is left."""
    await sweep(context, control)

    def settle(current: Control) -> Control:
        same = current.generation == control.generation and current.claim is None
        return generations.settled(current) if same and not current.permanent else current

    await generations.amend(context, control.thread, settle)
