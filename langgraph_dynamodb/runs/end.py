"""Ends a run, just before its `invoke` or `stream` returns or raises."""

from __future__ import annotations

import logging

from ..checkpoints.writing.put_writes import note_breakpoint
from ..errors import DynamoDBSaverError, ThreadDeletedError, brief
from ..format.keys import Address
from ..lifecycle import deletion
from ..operation.context import Context
from ..operation.run import Run
from ..thread.state import ThreadState

logger = logging.getLogger("langgraph_dynamodb")


async def end_run(context: Context, run: Run, paused_at: str | None) -> None:
    """It never raises: LangChain would swallow the error, or let it hide the run's own."""
    try:
        # LangGraph itself stores nothing when it stops at a breakpoint.
        if paused_at and not run.has_asked:
            await note_breakpoint(context, Address(run.thread, "", paused_at))
        if run.is_erased:
            root = (await ThreadState.load(context, run.thread)).root
            if not (root.greatest_id or root.labels):  # all that the thread holds is this run's
                await deletion.delete(context, run.thread)
    except ThreadDeletedError:
        pass
    except DynamoDBSaverError as error:
        logger.warning("A run on thread %s did not end cleanly: %s", brief(run.thread.id), error)
