"""Keeps a run that has waited from answering, or dropping, a question that it never saw."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..catalog.status import id_of, interrupts_of, open_questions
from ..errors import ThreadChangedError, brief
from ..format.keys import ticks
from ..format.rows import Head, Write
from ..operation.context import Context
from ..operation.run import Run
from ..thread.commit import tasks_of


@dataclass(frozen=True)
class FirstSight:
    """The thread as a run first saw it."""

    later_runs: int  # what runs from this number on have asked is new, unless it is in `asked`
    asked: frozenset[tuple[str, int | None]] = frozenset()

    @classmethod
    async def of(cls, context: Context, root: Head, *, is_held: bool, began: float) -> FirstSight:
        if not (is_held and root.address):
            return cls(root.run + (not is_held))
        # A question that was asked after the run began may have come between these two reads.
        rows = await tasks_of(context, root.address)
        earlier = (row for row in rows if row.waiting and (row.indexed_at or 0) < ticks(began))
        return cls(root.run, frozenset((row.task_id, row.indexed_at) for row in earlier))

    async def require_no_new_question(
        self, context: Context, run: Run, root: Head, tasks: Sequence[Write], *, is_fork: bool
    ) -> None:
        """`root` is the row that the run has taken its lease in, and `tasks` are its head's."""
        if root.run < self.later_runs:
            return  # no other run came in between
        waiting, answer = open_questions(root, tasks), run.loop and run.loop.answer
        new = [
            row
            for row in waiting
            if row.run >= self.later_runs and (row.task_id, row.indexed_at) not in self.asked
        ]
        ids = [id_of(one) for one in await interrupts_of(context, new)]
        if isinstance(answer, Mapping) and any(one in answer for one in ids):
            return
        # An answer that finds no question would be given to whichever is asked next.
        # On a finished thread it does nothing, unless it forks the thread or changes its state.
        is_idle = root.is_finished and not (is_fork or (run.loop and run.loop.changes_state))
        if new or (answer is not None and not waiting and not is_idle):
            raise ThreadChangedError(
                f"While this run waited, thread {brief(root.thread.id)} went on, and the question "
                "that it asks now is not the one that it asked before. Nothing was run or stored.",
                remedy="Read the thread again, and show what it says now.",
            )
