"""The WRITE row: the pending writes of one task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..keys import (
    Address,
    IndexKind,
    Key,
    Thread,
    unescape,
)
from .attributes import (
    Item,
    Reader,
    as_json,
    blob_attributes,
    index_attributes,
    long_namespace,
    use_attributes,
)
from .blobs import Blob, Channels, Use

# The task id of a row with no entries, which a run leaves when it takes over from another.
TAKEOVER = "takeover"
# How many runs in a row can be taken back from one row. Each keeps the row's earlier entries.
UNDO_DEPTH = 10
# In the place of the id of a run that was deleted when its step was no longer the latest.
DELETED_RUN = "deleted"


class Undo(NamedTuple):
    """How a row stood before a run changed it. Its blob has the entries of that time too."""

    run_id: str  # as a digest
    existed: bool | None = False  # None if that is no longer kept
    waiting: bool = False
    failed: bool = False
    indexed_at: int | None = None
    run: int = 0


@dataclass(frozen=True)
class Write:
    """One task's pending writes."""

    address: Address
    task_id: str
    generation: int
    put: str
    blob: Blob
    channels: Channels
    waiting: bool = False  # the task is interrupted and has not finished since
    indexed_at: int | None = None
    ttl: int | None = None
    uses: tuple[Use, ...] = ()  # the shared values that its blob refers to, by their places here
    run: int = 0  # the number of the run that wrote it, if that had the lease
    adopted: int = 0  # the number of the latest run that has taken it over
    undo: tuple[Undo, ...] = ()  # the latest run's first

    @property
    def number(self) -> int:
        """No run with a lower number may change the row."""
        return max(self.run, self.adopted)

    @property
    def thread(self) -> Thread:
        return self.address.thread

    @property
    def key(self) -> Key:
        return self.address.write_key(self.task_id)

    def attributes(self) -> Item:
        kind: IndexKind = "WAITING" if self.waiting else "CHANGED"
        of_runs = {
            "run": self.run or None,
            "adopted": self.adopted or None,
            "undo": as_json([field for note in self.undo for field in note]),
        }
        return {
            **of_runs,
            **blob_attributes(self.blob),
            **use_attributes(self.uses),
            **index_attributes(self.thread, kind, self.indexed_at),
            **({"format": 3} if any(of_runs.values()) else {}),
            "gen": self.generation,
            "ns": long_namespace(self.address.namespace),
            "put": self.put,
            "channels": self.channels.marks or None,
        }

    @classmethod
    def decode(cls, read: Reader, namespace: str, checkpoint_id: str, task: str) -> Write:
        return cls(
            address=Address(read.thread, read.namespace(namespace), unescape(checkpoint_id)),
            task_id=unescape(task),
            generation=read.need("gen", int),
            put=read.need("put", str),
            blob=read.blob(),
            channels=Channels(read.get("channels", bytes) or b""),
            waiting=read.get("IPK", str) == read.thread.index_partition("WAITING"),
            indexed_at=read.indexed_at(),
            ttl=read.get("ttl", int),
            uses=read.uses(),
            run=read.get("run", int) or 0,
            adopted=read.get("adopted", int) or 0,
            undo=_undo(read.json("undo")),
        )


def counted(rows: Sequence[Write]) -> list[Write]:
    """One checkpoint's rows, less those that an earlier run sent after a takeover."""
    least = max((row.adopted for row in rows if row.task_id == TAKEOVER), default=0)
    tasks = (row for row in rows if not (row.task_id == TAKEOVER and row.adopted))
    return [row for row in tasks if row.run == 0 or row.number >= least]


def _undo(fields: object) -> tuple[Undo, ...]:
    match fields:
        case None | []:
            return ()
        case [
            str(run_id),
            bool() | None as existed,
            bool(waiting),
            bool(failed),
            int() | None as at,
            int(run),
            *earlier,
        ] if len(earlier) <= UNDO_DEPTH * len(Undo._fields):
            return Undo(run_id, existed, waiting, failed, at, run), *_undo(earlier)
    raise ValueError
