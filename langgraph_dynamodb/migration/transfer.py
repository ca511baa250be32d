"""Converts another saver's thread into rows in staging, and checks that they read back."""

from __future__ import annotations

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint, CheckpointTuple, PendingWrite

from ..checkpoints.versions import as_text
from ..content import blobs, lineage
from ..content.chains import Chains
from ..content.lineage import Prepared
from ..errors import StorageError, brief
from ..format import frames, labels, sections, transcripts, writes
from ..format.codec import Codec, Typed
from ..format.keys import Address, checked_id, checked_namespace, metas_of, ticks, ticks_in_id
from ..format.labels import Details
from ..format.payloads import Sections, State
from ..format.rows import CopiedRow, Head, Labels, Meta, Pointer, TranscriptEnd, Write
from ..format.sections import TRANSCRIPT, ChannelHistory
from ..format.sharing.sealer import Sealer
from ..format.writes import Entry, Pending
from ..langgraph_internals.types import TranscriptRef, TranscriptWrite
from ..lifecycle.staging import Staging
from ..operation.context import Context
from ..operation.retry import Stale
from ..runtime import clock
from ..runtime.concurrency import batches
from ..runtime.ids import new_id
from ..thread.heads import details
from .belongings import Belongings
from .source import SourceSaver


class Transfer:
    def __init__(
        self,
        context: Context,
        source: SourceSaver,
        thread_id: Any,
        staging: Staging,
        belongings: Belongings,
    ) -> None:
        self._context, self._source, self._thread_id = context, source, thread_id
        self._staging, self._thread = staging, staging.control.thread
        self._metas: dict[Address, Meta] = {}
        self._last: tuple[Address, State] | None = None
        self._ends: dict[tuple[str, str], int] = {}
        self._belongings = belongings
        self._written = 0  # a sum of digests, so that order does not matter

    async def run(self, checkpoints: Sequence[tuple[str, str]]) -> None:
        self._staging.go_by_lifetime(Head(self._thread, "", lifetime=self._belongings.lifetime))
        for namespace, checkpoint_id in checkpoints:
            if (found := await self._source.get(self._thread_id, namespace, checkpoint_id)) is None:
                raise Stale(self._thread)
            names = checked_namespace(namespace), checked_id("checkpoint_id", checkpoint_id)
            await self._add(Address(self._thread, *names), found)
        for (namespace, name), last in self._ends.items():
            await self._staging.add(TranscriptEnd(self._thread, namespace, name, 0, last))
        heads = {name: await self._head(name, last) for name, last in dict(checkpoints).items()}
        if self._belongings != Belongings() or not heads:
            heads.setdefault("", Head(self._thread, ""))
        for namespace, head in heads.items():
            for row in [head] if namespace else await self._root_rows(head):
                await self._staging.add(row)
        await self._staging.flush()
        if await self._read_back() != self._written:
            raise StorageError(
                f"Thread {brief(self._thread.id)} did not read back as it was written, so it was "
                "not moved. Run the migration again."
            )

    async def _head(self, namespace: str, greatest_id: str) -> Head:
        """The source says which checkpoint is its latest, since it may not go by ids either."""
        found = await self._source.get(self._thread_id, namespace)
        address = Address(self._thread, namespace, found.checkpoint["id"] if found else greatest_id)
        if address not in self._metas:
            raise Stale(self._thread)
        return Head(self._thread, namespace, greatest_id=greatest_id).naming(self._metas[address])

    async def _root_rows(self, head: Head) -> list[CopiedRow]:
        given, said = self._belongings, self._belongings.details
        times = [meta.created for meta in self._metas.values()] or [given.created or 0]
        head = replace(
            head,
            created=given.created or min(times),
            lifetime=given.lifetime,
            is_disowned=given.is_disowned,
        )
        if said == Details() and head.address:
            return [head]
        sealed = await asyncio.to_thread(labels.seal, self._context.codec, said)
        row = Labels(self._thread, 0, new_id(), sealed, max(times))
        head = replace(head, labels=row.put)
        return [
            details.owned_by(replace(head, active=max(times)), said.owner) if said.owner else head,
            row,
        ]

    async def _add(self, address: Address, found: CheckpointTuple) -> None:
        prepared = await self._prepare(address, found)
        meta, payload = prepared.rows(prepared.encoded.sealed.blob)
        pending = found.pending_writes or []
        tasks = await asyncio.to_thread(_task_rows, self._context.codec, meta, pending)
        rows: list[CopiedRow] = [meta, payload, *tasks]
        for row in rows:
            await self._staging.add(row)
        self._metas[address] = replace(meta, blob=b"")
        self._last = address, prepared.encoded.state
        self._written += await asyncio.to_thread(
            _checkpoint_digest, meta, prepared.encoded.state.sections
        )
        self._written += sum(map(_task_digest, tasks))

    async def _prepare(self, address: Address, found: CheckpointTuple) -> Prepared:
        context, checkpoint = self._context, _with_text_versions(found.checkpoint)
        draft = await asyncio.to_thread(sections.draft, context.codec, checkpoint, found.metadata)
        parent_id = (found.parent_config or {}).get("configurable", {}).get("checkpoint_id") or None
        parent = self._metas.get(address.sibling(parent_id)) if parent_id else None
        needs = draft.needs(parent)
        content, pointers = dict(draft.sections), {}
        for channel, append in draft.appends.items():
            pointers[channel] = pointer = append.pointer
            content[TRANSCRIPT + channel] = await self._transcript(found.config, pointer)
            end = address.namespace, pointer.transcript_id
            self._ends[end] = max(pointer.head, self._ends.get(end, 0))
        meta = Meta(
            address=address,
            generation=0,
            put="",
            blob=draft.metadata,
            created=ticks_in_id(address.id) or ticks(clock.now()),
            chain=lineage.UNPLACED,
            values=draft.values,
            snapshots=draft.snapshots,
            parent=parent_id,
            needs=dict.fromkeys(needs, ""),
            transcripts=pointers,
        )
        if parent_id and parent is None:
            # The parent is gone, so the checkpoint is rebased on the history that the source gives.
            # If the source has none, the gap is kept, so that a read raises and is never short.
            histories = await self._histories(found.config, needs)
            if all(
                found_history.writes or found_history.seed for found_history in histories.values()
            ):
                return await lineage.rebase(context, None, meta, content, histories)
        follows = self._last is not None and parent is not None and self._last[0] == parent.address
        before = self._last[1] if self._last and follows else None
        return await lineage.build_on(context, None, meta, content, parent, before)

    async def _transcript(self, config: RunnableConfig, pointer: Pointer) -> Typed:
        entries = (await self._source.transcript(config, TranscriptRef(*pointer))).entries
        whole = TranscriptWrite(pointer.transcript_id, 0, pointer.head, entries)
        append = await asyncio.to_thread(transcripts.serialize, self._context.codec, whole)
        return transcripts.UNKNOWN_FORK, append.entries

    async def _histories(
        self, config: RunnableConfig, channels: Sequence[str]
    ) -> dict[str, ChannelHistory]:
        codec, histories = self._context.codec, {}
        for name, history in (await self._source.history(config, channels)).items():
            what = f"the history of channel {brief(name)}"
            pending = [Pending(task, name, codec.dump(what, v)) for task, _, v in history["writes"]]
            found_history = ChannelHistory(
                pending, codec.dump(what, history["seed"]) if "seed" in history else None
            )
            if isinstance(seed := history.get("seed"), TranscriptRef):
                entries = await self._transcript(config, pointer := Pointer(*seed))
                found_history = replace(found_history, transcript=(pointer, entries))
            histories[name] = found_history
        return histories

    async def _read_back(self) -> int:
        context, thread, total = self._context, self._thread, 0
        generation, chains = self._staging.control.generation, Chains(self._context)
        metas = context.table.rows(Meta, metas_of(thread), descending=True)
        async for page in batches((m async for m in metas if m.generation == generation), 16):
            await chains.fetch(page)
            for meta in page:
                read = replace(meta, blob=await blobs.read(context, thread, meta.blob))
                state = await chains.state(meta)
                total += await asyncio.to_thread(_checkpoint_digest, read, state.sections)
        async for row in context.table.rows(Write, thread.span("WRITE")):
            if row.generation == generation:
                total += _task_digest(
                    replace(row, blob=await blobs.read(context, thread, row.blob))
                )
        return total


def _with_text_versions(checkpoint: Checkpoint) -> Checkpoint:
    def converted(versions: Mapping[str, Any]) -> dict[str, Any]:
        return {channel: as_text(version) for channel, version in versions.items()}

    seen = {node: converted(v) for node, v in checkpoint.get("versions_seen", {}).items()}
    versions = converted(checkpoint.get("channel_versions", {}))
    return cast(Checkpoint, {**checkpoint, "channel_versions": versions, "versions_seen": seen})


def _task_rows(codec: Codec, meta: Meta, pending: Sequence[PendingWrite]) -> list[Write]:
    tasks: dict[str, list[Entry]] = defaultdict(list)
    results: dict[str, int] = defaultdict(int)
    for order, (task_id, channel, value) in enumerate(pending):
        task = checked_id("task_id", task_id)
        position = WRITES_IDX_MAP.get(channel, results[task])
        results[task] += position >= 0
        typed = codec.dump(f"a write to channel {brief(channel)}", value)
        tasks[task].append(Entry(position, writes.made_up_path(order), channel, typed))
    return [
        Write(
            address=meta.address,
            task_id=task,
            generation=0,
            put=new_id(),
            blob=writes.seal(Sealer(codec), writes.merge([], entries)).blob,
            channels=writes.channels_of(entries, [] if entries[-1].position >= 0 else entries),
            waiting=writes.is_waiting(entries, entries, False),
            indexed_at=meta.created if writes.is_waiting(entries, entries, False) else None,
        )
        for task, entries in tasks.items()
    ]


def _checkpoint_digest(meta: Meta, content: Sections) -> int:
    return _digest([meta.key, meta.parent, meta.blob, sorted(content.items())])


def _task_digest(row: Write) -> int:
    return _digest([row.key, row.blob])


def _digest(tree: Any) -> int:
    return int.from_bytes(hashlib.sha256(frames.pack(tree)).digest())
