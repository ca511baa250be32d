"""Stores what `update_state` writes, under the lease.

Nothing tells a saver that an edit has failed, so it cannot hold the lease from its read to its put.
Its pending writes are kept back instead, and the put takes the lease, stores them, stores the
checkpoint and gives the lease back. So an edit that is refused leaves nothing.
"""

from __future__ import annotations

from typing import Any

from langchain_core.runnables import RunnableConfig

from ..checkpoints.writing.put import put
from ..checkpoints.writing.put_writes import put_writes
from ..operation.context import Context
from ..operation.run import Run
from .end import end_run
from .taking import Taking


async def put_edit(context: Context, run: Run, *arguments: Any) -> RunnableConfig:
    """`arguments` are those of `put`."""
    try:
        await Taking(context, run, reads_latest=False).take()
        for writes in run.deferred:
            await put_writes(context, *writes)
        return await put(context, *arguments)
    except BaseException:
        run.has_failed_call = run.has_written
        raise
    finally:
        await end_run(context, run, "done")
