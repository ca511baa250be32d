"""Gives an answer only to the question that it was meant for, and keeps it if the worker dies.

LangGraph keeps an answer that has no id among the root checkpoint's pending writes, even after it
was used. A later `invoke(None)` would give it to whichever question came next. An answer by id it
does not store at all, so after a death the answered question would seem to wait.

So a run stores the answers that it gives by id, and is never shown an earlier run's answer as a
write. If that run was cut short, `invoke(None)` is given its answers by id instead. They are taken
back as soon as a row shows that a task may have used one and then asked or failed, because
LangGraph would give the answer to a node's first question to its second too. At worst, a question
is asked again.

The question of a subgraph or of a `@task` is shown by another row, that of its caller. So the root
says that it was answered before any task stores anything (`put_writes.close_question`). Otherwise a
death could leave the old question on show, and a second answer to it would reach the next one.
"""

from __future__ import annotations

import asyncio

from langgraph.checkpoint.base import CheckpointTuple

from ..catalog.status import id_of, interrupts_of, open_questions
from ..checkpoints.tuples import pending_of
from ..checkpoints.writing.put_writes import note_answers
from ..format.keys import Address
from ..format.rows import Head
from ..format.writes import ANSWERS, in_force
from ..langgraph_internals.loops import GraphLoop
from ..langgraph_internals.types import NULL_TASK, RESUME
from ..operation.context import Context
from ..operation.run import OwedAnswers, Run
from ..thread.commit import entries_of, tasks_of


async def with_answers_settled(
    context: Context, run: Run, loop: GraphLoop, found: CheckpointTuple, *, is_latest: bool
) -> CheckpointTuple:
    """For a run that resumes the thread, and has just read `found` under its lease."""
    answers, root = loop.answers_by_id, run.found
    if loop.answer is not None and root and root.checkpoint_id == found.checkpoint["id"]:
        run.answers_at = root.address
    if loop.answer is not None and not answers:
        return found  # LangGraph puts this answer in the place of the earlier one
    if is_latest and root and root.address:
        has_earlier = NULL_TASK in context.known(root.address).tasks
        kept = answers if loop.stores_each_step else {}
        if kept or (has_earlier and loop.has_input):
            await note_answers(context, root.address, kept)
        elif has_earlier and (owed := await _owed(context, root, root.address)):
            run.owed = owed
            loop.give(owed.by_id)
    shown = [write for write in found.pending_writes or () if write[:2] != (NULL_TASK, RESUME)]
    return found._replace(pending_writes=shown)


async def _owed(context: Context, root: Head, address: Address) -> OwedAnswers | None:
    rows = await tasks_of(context, address)
    still_open = open_questions(root, rows)
    answered = [row for row in rows if row.waiting and row not in still_open]
    ids = [name for one in await interrupts_of(context, answered) if (name := id_of(one))]
    for row in (row for row in rows if ids and row.task_id == NULL_TASK):
        for entry in in_force(await entries_of(context, row)):
            if entry.channel in (RESUME, ANSWERS):
                value = await asyncio.to_thread(context.codec.load, entry.value)
                given = value if entry.channel == ANSWERS else dict.fromkeys(ids, value)
                owed = OwedAnswers({name: given[name] for name in ids if name in given}, row.run)
                (asking,) = await pending_of(context, [still_open])
                users = {one.task_id for one in asking if one.channel == RESUME}
                unused = [one for one in still_open if one.task_id not in users]
                owed.drop_if_used(one for one in rows if one not in unused)
                return owed
    return None
