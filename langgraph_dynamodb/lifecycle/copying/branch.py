"""Narrows a snapshot to what the thread was at one checkpoint of its root graph.

Invariant: a branch holds that checkpoint and what led to it, and nothing else.

1. Of the root graph it keeps the checkpoint and its ancestors.
2. A subgraph's checkpoint names the root checkpoint that called it. Of each subgraph it keeps the
   last checkpoint that was made on the way to the chosen one, and the ancestors of that.
3. The last checkpoint of each namespace loses its pending writes, which are the start of what came
   next. A checkpoint at which the thread forked keeps only those that a delta channel needs, since
   the others may belong to another of its children.
4. It keeps the payloads that these checkpoints are built from, and each transcript ends where they
   leave it.
5. A shared value holds content of the checkpoint that it was stored for, or of that one's writes.
   Unless all of that is kept, the value stays behind, and a row that used a part of it is sealed
   again with that part inside.
"""

from __future__ import annotations

import asyncio
from bisect import bisect
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ...content import sharing
from ...content.metadata import metadata_of
from ...errors import InvalidInputError, brief
from ...format import expiry
from ...format.keys import TICKS_PER_SECOND, Address, Thread, remembers
from ...format.rows import (
    CopiedRow,
    Head,
    Meta,
    Payload,
    Row,
    Shared,
    TranscriptEnd,
    Write,
    payload_key,
)
from ...format.rows.kinds import Kind
from ...format.sharing.sealer import Sealer
from ...operation.context import Context
from ..subgraph_calls import callers_of
from .snapshot import Moment, Snapshot, digest_of, snapshot

Checkpoints = Mapping[str, Meta]  # of one namespace, by id


@dataclass(frozen=True)
class _Branch(Snapshot):
    checkpoint_id: str
    kept: Mapping[Address, Meta]
    # The checkpoints that lose writes, each with the channels whose writes it keeps.
    trimmed: Mapping[Address, Sequence[str]]
    payloads: set[str]  # by `put`
    values: set[str]  # by name
    transcript_ends: Mapping[tuple[str, str], int]  # by namespace and transcript

    async def _stored(self, kind: Kind) -> AsyncIterator[Row]:
        if kind.row is Head:
            for _, head in sorted(self.moment.heads.items()):
                yield head
            return
        async for row in super()._stored(kind):
            if narrowed := self._narrowed(row):
                yield narrowed

    def _narrowed(self, row: Row) -> Row | None:
        match row:
            case Meta() | Write() if row.address not in self.kept:
                return None
            case Meta():
                uses = tuple(use for use in row.uses if use.name in self.values)
                # Here no other checkpoint came between it and its parent.
                return replace(row, uses=uses, previous=None if row.previous else row.previous)
            case Write() if row.address in self.trimmed:
                return row if row.channels.overlaps(self.trimmed[row.address]) else None
            case Payload():
                return row if row.put in self.payloads else None
            case TranscriptEnd():
                last = self.transcript_ends.get((row.namespace, row.transcript_id))
                return None if last is None else replace(row, last=last)
        return row

    async def _portable(self, row: CopiedRow) -> CopiedRow | None:
        if isinstance(row, Payload | Write) and any(u.name not in self.values for u in row.uses):
            codec, content = self.context.codec, await sharing.read(self.context, row)
            sealed = await asyncio.to_thread(
                lambda: Sealer(codec).seal("A row of the branch", codec.unseal(*content))
            )
            row = replace(row, blob=sealed.blob, uses=())
        return await super()._portable(row)

    async def _is_unchanged(self) -> bool:
        metas = [replace(m, blob=b"") async for m in self.metas() if m.address in self.kept]
        return digest_of(self.state.thread, metas, self.checkpoint_id) == self.digest


async def branch(context: Context, thread: Thread, checkpoint_id: str) -> Snapshot:
    whole = await snapshot(context, thread)
    stored: dict[str, dict[str, Meta]] = defaultdict(dict)
    callers: dict[Address, str] = {}
    if whole and not whole.moment.reads_as_empty(""):
        async for meta in whole.metas():
            stored[meta.address.namespace][meta.address.id] = replace(meta, blob=b"")
            if meta.address.namespace and not meta.pruned:
                above = callers_of(meta, await metadata_of(context, meta))
                callers[meta.address] = (above[-1] if above else meta.address).id
    chosen = stored[""].get(checkpoint_id)
    if not (whole and chosen and expiry.is_visible(chosen, whole.now)):
        raise InvalidInputError(
            f"Thread {brief(thread.id)} has no checkpoint {brief(checkpoint_id)} in its root "
            "graph, so nothing was copied. It may have been pruned, or have expired. "
            "get_state_history lists those that it has."
        )

    way = _Way(stored[""], chosen)
    lines = {"": way.line}
    for name in stored.keys() - {""}:
        if not whole.moment.reads_as_empty(name) and (last := way.last_of(stored[name], callers)):
            lines[name] = _with_ancestors(stored[name], last)
    return await _of_lines(whole, stored, lines)


class _Way:
    """The root checkpoints that lead to the chosen one, and the subgraph calls between them."""

    def __init__(self, roots: Checkpoints, chosen: Meta) -> None:
        self.line = _with_ancestors(roots, chosen)
        self._roots, self._ids, self._children = roots, sorted(roots), _children(roots)
        self._places = {meta.address.id: place for place, meta in enumerate(self.line)}

    def last_of(self, subgraph: Checkpoints, callers: Mapping[Address, str]) -> Meta | None:
        """The checkpoint that was the subgraph's latest when the chosen one was stored."""
        intact = [meta for meta in subgraph.values() if meta.address in callers]
        places = {m.address.id: self._place_after(m, callers[m.address]) for m in intact}
        earlier = {id_: place for id_, place in places.items() if place is not None}
        if ends := earlier.keys() - {subgraph[id_].parent for id_ in earlier}:
            return subgraph[max(ends, key=lambda id_: (earlier[id_], id_))]
        chosen, oldest = self.line[-1].address, intact[-1] if intact else None
        is_cut = oldest and oldest.parent and oldest.address.id > chosen.id
        if oldest and is_cut and remembers(oldest.address.namespace):
            raise InvalidInputError(
                f"The subgraph {brief(oldest.address.namespace)} of thread "
                f"{brief(chosen.thread.id)} no longer has its memory from as early as checkpoint "
                f"{brief(chosen.id)}, so nothing was copied. Choose a later checkpoint."
            )
        return None

    def _place_after(self, meta: Meta, caller: str) -> int | None:
        """The place in `line` of the root checkpoint that this one of a subgraph led to."""
        first = self.line[0]
        if caller not in self._roots:
            # It was pruned, or has expired, or durability="exit" never stored it.
            if caller < first.address.id and first.parent:
                return 0
            if not expiry.is_visible(meta, first.created / TICKS_PER_SECOND):
                return None  # it belongs to an earlier conversation under the same thread id
            following = self._ids[bisect(self._ids, caller) :]
            return self._places.get(following[0]) if following else None
        place = self._places.get(caller, len(self.line)) + 1
        if place >= len(self.line):
            return None
        # Ids come from the clocks of different hosts, so they decide only where nothing else can.
        children = self._children[caller]
        led_to = next((child for child in children if child > meta.address.id), None)
        return place if len(children) == 1 or led_to == self.line[place].address.id else None


def _with_ancestors(checkpoints: Checkpoints, last: Meta) -> list[Meta]:
    """Oldest first."""
    line: dict[str, Meta] = {}
    meta: Meta | None = last
    while meta and meta.address.id not in line:
        line[meta.address.id] = meta
        meta = checkpoints.get(meta.parent or "")
    return [*reversed(line.values())]


def _children(checkpoints: Checkpoints) -> dict[str | None, list[str]]:
    children: dict[str | None, list[str]] = defaultdict(list)
    for id_, meta in sorted(checkpoints.items()):
        children[meta.parent].append(id_)
    return children


async def _of_lines(
    whole: Snapshot, stored: Mapping[str, Checkpoints], lines: Mapping[str, list[Meta]]
) -> _Branch:
    """`lines` has the checkpoints to keep of each namespace, oldest first."""
    context, thread = whole.context, whole.state.thread
    kept = {meta.address: meta for line in lines.values() for meta in line}
    heads: dict[str, Head] = {}
    trimmed: dict[Address, Sequence[str]] = {}
    for name, line in lines.items():
        head = Head(thread, name) if name else whole.root
        greatest_id = max(meta.address.id for meta in line)
        heads[name] = replace(head, greatest_id=greatest_id).naming(line[-1])
        children = _children(stored[name])
        for meta, child in pairwise(line):
            if len(children[meta.address.id]) > 1:
                trimmed[meta.address] = [*child.needs]
        trimmed[line[-1].address] = []
    ends: dict[tuple[str, str], int] = {}
    for address, meta in kept.items():
        for transcript, last in meta.transcripts.values():
            key = address.namespace, transcript
            ends[key] = max(last, ends.get(key, 0))
    origins = {address.meta_key.sort for address in kept.keys() - trimmed.keys()}
    shared = context.table.rows(Shared, thread.span("SHARED"))
    values = {row.name async for row in shared if row.origin in origins}

    checkpoint_id = lines[""][-1].address.id
    listed = (m for metas in stored.values() for m in metas.values() if m.address in kept)
    moment = Moment(
        {name: head.greatest_id for name, head in heads.items()},
        heads,
        digest_of(thread, listed, checkpoint_id),
        whole.moment.expires,
    )
    payloads = await _payloads_of(context, kept.values())
    return _Branch(
        context,
        whole.state,
        whole.now,
        moment,
        checkpoint_id,
        kept,
        trimmed,
        payloads,
        values,
        ends,
    )


async def _payloads_of(context: Context, metas: Collection[Meta]) -> set[str]:
    """A checkpoint that was stored again leaves a payload, on which its child may be a patch."""
    puts = {meta.put for meta in metas}
    for meta in metas:
        put, depth = meta.parent_put, meta.chain.depth
        while put and depth and put not in puts:
            puts.add(put)
            depth -= 1
            key = payload_key(meta.thread, meta.generation, meta.chain.id, depth, put)
            row = await context.table.get(Payload, key)
            put = row.patches if row else None
    return puts
