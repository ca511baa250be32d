"""Drops the candidates of a listing that one small row rules out, before the rest is read.

Invariant: a thread that the listing would show is never dropped. One whose row cannot be read is
kept, so that its description reports the fault.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from ..aws.table import Rows
from ..errors import THREAD_FAULTS
from ..filters import Test
from ..format import labels
from ..format.codec import Codec
from ..format.keys import Key, Thread
from ..format.rows import Head, Labels
from ..operation.context import Context
from .candidates import Candidate


@dataclass(frozen=True)
class Screen:
    """What the threads of a listing must have."""

    labels: Test | None
    is_owned: bool
    skips_idle: bool

    @property
    def admits_most(self) -> bool:
        """A guess. A filter that passes threads with no labels, as a rule, only hides a few."""
        return not self.skips_idle and (self.labels is None or self.labels({}))

    async def apply(
        self, context: Context, page: Sequence[Candidate]
    ) -> tuple[list[Candidate], Rows]:
        """The candidates that are left, and the rows that were read. One round trip at most."""
        try:
            rows = await context.table.get_many(k for one in page for k in self._keys(one.thread))
        except THREAD_FAULTS:
            return list(page), Rows({})

        def left() -> list[Candidate]:
            return [one for one in page if self._admits(context.codec, one.thread, rows)]

        return await asyncio.to_thread(left) if self.labels else left(), rows

    @property
    def _reads_root(self) -> bool:
        # A LABELS row can be left over from an earlier thread of the same id. It must not hide a
        # thread that has no labels, and only HEAD can tell. An owned thread has a row of its own.
        return self.skips_idle or bool(self.labels and self.labels({}) and not self.is_owned)

    def _keys(self, thread: Thread) -> list[Key]:
        return [thread.root_key] * self._reads_root + [thread.labels_key] * bool(self.labels)

    def _admits(self, codec: Codec, thread: Thread, rows: Rows) -> bool:
        try:
            root = rows.get(Head, thread.root_key)
            if self.skips_idle and root and not (root.may_have_work_left or root.lease):
                return False
            if self.labels is None:
                return True
            if (row := rows.get(Labels, thread.labels_key)) is None:
                return self.is_owned or self.labels({})
            is_left_over = self._reads_root and (root is None or root.labels != row.put)
            return is_left_over or self.labels(labels.unseal(codec, row.sealed).labels)
        except THREAD_FAULTS:
            return True
