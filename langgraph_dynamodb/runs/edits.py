"""Stores what `update_state` writes, under the lease.

Nothing tells a saver that an edit has failed, so it cannot hold the lease from its read to its put.
Its pending writes are kept back instead, and the put takes the lease, stores them, stores the
checkpoint and gives the lease back. So an edit that is refused leaves nothing.
"""

from __future__ import annotations

from typing import Any

from langchain_core.runnables import RunnableConfig

from ..catalog.status import open_questions
from ..checkpoints.arguments import configurable
from ..checkpoints.writing.put import put
from ..checkpoints.writing.put_writes import ask_again, put_writes
from ..operation.context import Context
from ..operation.run import Run
from ..thread import fence
from ..thread.commit import tasks_of
from .end import end_run
from .taking import Taking


async def put_edit(context: Context, run: Run, *arguments: Any) -> RunnableConfig:
    """`arguments` are those of `put`."""
    try:
        await Taking(context, run, reads_latest=False).take()
        if configurable(arguments[0]).get("checkpoint_ns"):
            await _renew_questions(fence.under_lease(context, run.thread), run)
        for writes in run.deferred:
            await put_writes(context, *writes)
        return await put(context, *arguments)
    except BaseException:
        run.has_failed_call = run.has_written
        raise
    finally:
        await end_run(context, run, "done")


async def _renew_questions(context: Context, run: Run) -> None:
    """An edit of a subgraph stores no root checkpoint, yet changes what would be approved."""
    if (root := run.found) and root.address:
        for row in open_questions(root, await tasks_of(context, root.address)):
            await ask_again(context, row.address, row.task_id)
