"""The HEAD row, which names the latest checkpoint of one namespace of a thread.

The root namespace's also holds what a put or a listing must know about the thread as a whole. It
can exist before the first checkpoint, if the thread was given labels, an owner or a TTL, or is
leased.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, cast, get_args

from ..keys import (
    TICKS_PER_SECOND,
    Address,
    Key,
    OwnerIndex,
    Thread,
    index_position,
    namespace_part,
)
from .attributes import Item, Reader, as_json, index_attributes, long_namespace
from .meta import Meta

# Why a thread has work left. While a run is under way, it is what will hold if the worker dies.
Outcome = Literal["stalled", "stopped", "error"]


class Lease(NamedTuple):
    holder: str
    since: int  # milliseconds
    until: int  # milliseconds. With 0 it keeps nobody out, but its holder may still go on.


class Earlier(NamedTuple):
    """How the thread stood before its latest run, for a rollback of that run."""

    run_id: str  # as a digest
    outcome: Outcome | None
    stalls: int
    active: int | None


@dataclass(frozen=True)
class Head:
    """A namespace that has no such row has these defaults, with `put` None."""

    thread: Thread
    namespace: str
    generation: int = 0
    put: str | None = None  # drawn anew whenever this row is written
    checkpoint_id: str | None = None  # None if the namespace has no latest checkpoint
    checkpoint_put: str | None = None  # the `put` of that checkpoint's META row
    visible_until: int | None = None  # as in that META row
    # The greatest id that the namespace has had. A row with a greater one came after this row.
    greatest_id: str = ""
    ttl: int | None = None  # the greatest in the namespace, so that this row outlasts the others
    # The number of the latest run to take the lease, or in a subgraph to write there. Numbers rise.
    run: int = 0

    # Only the root namespace's has these.
    owner: str | None = None  # as a digest
    labels: str | None = None  # the `put` of the thread's LABELS row, if it has one
    lifetime: int | None = None  # seconds, in place of the saver's TTL. 0 is for ever.
    created: int | None = None  # ticks
    active: int | None = None  # ticks, when an owned thread's latest run began or paused
    is_finished: bool = False  # the head has no task left, so none is waiting or has failed
    puts: int = 0  # since `keep_last` last pruned the thread
    is_disowned: bool = False  # it was left with no owner on purpose, whatever its metadata says
    lease: Lease | None = None
    unfenced: int = 0  # runs from this number on did not end cleanly, and may still send writes
    cancelled: str | None = None  # the holder whose lease `cancel` last ended
    outcome: Outcome | None = None
    stalls: int = 0  # not counting a run whose lease is still in this row
    earlier: Earlier | None = None

    @property
    def key(self) -> Key:
        return self.thread.key("HEAD", namespace_part(self.namespace))

    @property
    def address(self) -> Address | None:
        if self.checkpoint_id is None:
            return None
        return Address(self.thread, self.namespace, self.checkpoint_id)

    def has_lapsed(self, now: float) -> bool:
        return self.visible_until is not None and self.visible_until <= now * 1000

    def is_visible(self, now: float) -> bool:
        return self.checkpoint_id is not None and not self.has_lapsed(now)

    def is_listed(self, now: float) -> bool:
        """Whether the thread has a latest checkpoint, or was given labels or an owner without one.

        A first run gives the thread its owner too, but no `created` until it stores a checkpoint.
        """
        return bool(self.checkpoint_id or (self.labels and self.created)) and not self.has_lapsed(
            now
        )

    def is_held(self, now: float) -> bool:
        return self.lease is not None and now * 1000 < self.lease.until

    def stalls_at(self, now: float) -> int:
        has_died = self.lease is not None and 0 < self.lease.until <= now * 1000
        return self.stalls + (has_died and self.outcome == "stalled")

    def freed(self, now: float) -> Head:
        """Without the lease of a holder that did not give it back."""
        if self.lease is None:
            return self
        unfenced = self.unfenced or self.run
        return replace(self, lease=None, unfenced=unfenced, stalls=self.stalls_at(now))

    @property
    def running_since(self) -> int | None:
        """In ticks, if a run is under way or has stalled. The row then has an index entry."""
        if self.lease and self.lease.until:
            return self.lease.since * TICKS_PER_SECOND // 1000
        return self.run * TICKS_PER_SECOND // 1000 if self.outcome == "stalled" else None

    @property
    def may_have_work_left(self) -> bool:
        return self.checkpoint_id is not None and not self.is_finished

    @property
    def is_tracked(self) -> bool:
        """Whether an owned thread is idle unless this row has an index entry.

        Without leases, each run would pay to add and drop the entry. So such a row gets none.
        """
        return bool(self.run) or not self.may_have_work_left

    def _index_entry(self) -> Item:
        since = self.running_since
        if self.owner is None:
            return index_attributes(self.thread, "RUNNING", since)
        keys = OwnerIndex(self.thread.prefix, self.owner)
        if since is not None:
            return {"IPK": keys.running, "ISK": index_position(since) + keys.mark}
        if self.is_tracked and self.may_have_work_left:
            return {"IPK": keys.unfinished, "ISK": index_position(self.active or 0)}
        return {}

    def without_runs(self) -> Head:
        """As a copy or a backup has it. No worker must take it for one that it should resume."""
        bare = replace(self, run=0, lease=None, unfenced=0, cancelled=None)
        return replace(bare, outcome=None, stalls=0, earlier=None)

    def as_of(self, now: float) -> Head:
        """Once this row's `ttl` has passed, the thread's id is free for anyone to use."""
        if self.ttl is None or now < self.ttl:
            return self
        return replace(self, owner=None, labels=None, lifetime=None, created=None, active=None)

    def names(self, meta: Meta) -> bool:
        """Whether this is the head, and its META row has not been written again since."""
        named = self.checkpoint_id, self.checkpoint_put, self.generation
        return named == (meta.address.id, meta.put, meta.generation)

    def naming(self, meta: Meta | None) -> Head:
        head = self
        if self.checkpoint_id != (meta and meta.address.id):
            head = replace(self, is_finished=False, outcome=None, stalls=0)
        if meta is None:
            return replace(head, checkpoint_id=None, checkpoint_put=None)
        return replace(
            head,
            generation=max(self.generation, meta.generation),
            checkpoint_id=meta.address.id,
            checkpoint_put=meta.put,
            visible_until=meta.visible_until,
            greatest_id=max(self.greatest_id, meta.address.id),
        )

    def attributes(self) -> Item:
        added_in_3 = {
            "run": self.run or None,
            "lease": as_json(self.lease),
            "unfenced": self.unfenced or None,
            "cancelled": self.cancelled,
            "outcome": self.outcome,
            "stalls": self.stalls or None,
            "earlier": as_json(self.earlier),
            "disowned": int(self.is_disowned) or None,
        }
        return {
            **added_in_3,
            **self._index_entry(),
            "format": 3 if any(added_in_3.values()) else 2,
            "gen": self.generation,
            "ns": long_namespace(self.namespace),
            "put": self.put,
            "checkpoint": self.checkpoint_id,
            "checkpoint_put": self.checkpoint_put,
            "visible_until": self.visible_until,
            "greatest": None if self.greatest_id in ("", self.checkpoint_id) else self.greatest_id,
            "owner": self.owner,
            "labels": self.labels,
            "lifetime": self.lifetime,
            "created": self.created,
            "active": self.active,
            "finished": int(self.is_finished) or None,
            "puts": self.puts or None,
        }

    @classmethod
    def decode(cls, read: Reader, namespace: str) -> Head:
        checkpoint_id = read.get("checkpoint", str)
        return cls(
            thread=read.thread,
            namespace=read.namespace(namespace),
            generation=read.need("gen", int),
            put=read.get("put", str),
            checkpoint_id=checkpoint_id,
            checkpoint_put=read.get("checkpoint_put", str),
            visible_until=read.get("visible_until", int),
            greatest_id=read.get("greatest", str) or checkpoint_id or "",
            ttl=read.get("ttl", int),
            owner=read.get("owner", str),
            labels=read.get("labels", str),
            lifetime=read.get("lifetime", int),
            created=read.get("created", int),
            active=read.get("active", int),
            is_finished=bool(read.get("finished", int)),
            puts=read.get("puts", int) or 0,
            is_disowned=bool(read.get("disowned", int)),
            run=read.get("run", int) or 0,
            lease=_lease(read.json("lease")),
            unfenced=read.get("unfenced", int) or 0,
            cancelled=read.get("cancelled", str),
            outcome=_outcome(read.get("outcome", str)),
            stalls=read.get("stalls", int) or 0,
            earlier=_earlier(read.json("earlier")),
        )


def _lease(fields: object) -> Lease | None:
    match fields:
        case None:
            return None
        case [str(holder), int(since), int(until)]:
            return Lease(holder, since, until)
    raise ValueError


def _outcome(text: object) -> Outcome | None:
    if text not in (None, *get_args(Outcome)):
        raise ValueError
    return cast(Outcome | None, text)


def _earlier(fields: object) -> Earlier | None:
    match fields:
        case None:
            return None
        case [str(run_id), outcome, int(stalls), int() | None as active]:
            return Earlier(run_id, _outcome(outcome), stalls, active)
    raise ValueError
