"""Lists checkpoints: META rows from a partition, the index or a scan, loaded a page at a time."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from ..aws.expressions import starts
from ..aws.table import decode_as
from ..checks import checked_count
from ..content.chains import ChainName, Chains, chain_of
from ..content.metadata import metadata_of
from ..errors import THREAD_FAULTS, CorruptDataError, InvalidInputError, Remedy
from ..format import expiry
from ..format.items import Item
from ..format.keys import Address, Thread, checked_namespace, metas_of, owner_digest
from ..format.rows import Control, Head, Member, Meta, Remote, Write, counted
from ..format.rows.owners import members_of
from ..operation.context import Context
from ..operation.retry import retry_on_change
from ..runtime import clock
from ..runtime.concurrency import batches, both, each
from ..thread import heads
from ..thread.state import ThreadState
from . import arguments, index
from .confirmation import is_still_stored
from .tuples import assemble, read_tuple

logger = logging.getLogger("langgraph_dynamodb")

_PAGE = 100
_PAGE_BYTES = 8 * 1024 * 1024
_GAP = 20  # one query for writes may span this many checkpoints that are not wanted


@dataclass(frozen=True)
class _Wanted:
    thread: Thread | None
    namespace: str | None
    checkpoint_id: str | None
    before: str | None
    filter: Mapping[str, Any]

    def admits(self, meta: Meta) -> bool:
        address = meta.address
        return (
            self.namespace in (None, address.namespace)
            and self.checkpoint_id in (None, address.id)
            and expiry.is_visible(meta, clock.now())
        )


@dataclass(frozen=True)
class _Match:
    meta: Meta
    metadata: Any  # if the filter has had to decode it
    stretch: int  # matches of one stretch lie close together


async def list_checkpoints(
    context: Context,
    config: RunnableConfig | None,
    filter: Mapping[str, Any] | None,
    before: RunnableConfig | None,
    limit: int | None,
) -> AsyncIterator[CheckpointTuple]:
    options = arguments.configurable({} if config is None else config)
    if config is not None and options.get("thread_id") in (None, ""):
        # A config that forgot its thread must not list everyone's.
        raise InvalidInputError(
            "is missing. To list the checkpoints of every thread, pass None as the config.",
            option="thread_id",
            remedy=Remedy.NAME_THREAD,
        )
    namespace = options.get("checkpoint_ns")
    wanted = _Wanted(
        thread=None if config is None else context.thread(options.get("thread_id")),
        namespace=None if namespace is None else checked_namespace(namespace),
        checkpoint_id=arguments.checkpoint_id(config or {}),
        before=arguments.checkpoint_id(before or {}, "before"),
        filter=arguments.checked_filter(filter),
    )
    left = None if limit is None else checked_count("limit", limit, 0)
    if context.owner and wanted.thread:  # or a filter's matches would show in the refusal
        await ThreadState.load(context, wanted.thread)
    for each_wanted in await _within_view(context, wanted):
        matches, chains = _matches(context, each_wanted, _page_size(left)), Chains(context)
        while left != 0 and (page := await _next_page(matches, _page_size(left))):
            load = _load if each_wanted.thread else _load_despite_damage
            async for found in load(context, each_wanted, chains, page):
                left = left and left - 1
                yield found


async def _within_view(context: Context, wanted: _Wanted) -> list[_Wanted]:
    """On an owner's view, a listing of every thread is one listing for each of theirs."""
    if wanted.thread or context.owner is None:
        return [wanted]
    digest = owner_digest(context.owner)
    members = await context.table.all(Member, members_of(context.settings.key_prefix, digest))
    members.sort(key=lambda member: member.active, reverse=True)
    rows = await context.table.get_many(member.thread.root_key for member in members)
    owners = {m.thread: rows.found.get(m.thread.root_key, {}).get("owner") for m in members}
    return [replace(wanted, thread=thread) for thread, owner in owners.items() if owner == digest]


def _page_size(left: int | None) -> int:
    return min(left or _PAGE, _PAGE)


async def _metas(context: Context, wanted: _Wanted, first_page: int) -> AsyncIterator[Meta]:
    if wanted.thread and wanted.checkpoint_id is None:
        # One more than is needed, since the range ends on the checkpoint that `before` names.
        where = wanted.thread, wanted.namespace, wanted.before
        async for meta in heads.latest_first(context, *where, first_page + 1):
            yield meta
    else:
        async for meta in _unordered(context, wanted, first_page):
            if wanted.before is None or meta.address.id < wanted.before:
                yield meta


async def _unordered(context: Context, wanted: _Wanted, first_page: int) -> AsyncIterator[Meta]:
    """For a listing of one id, or of many threads, in which the head has no place of its own."""
    table = context.table
    if wanted.thread and wanted.checkpoint_id:
        span = metas_of(wanted.thread)
        if wanted.namespace is not None:
            address = Address(wanted.thread, wanted.namespace, wanted.checkpoint_id)
            span = address.metas_back_to(address.id)
        async for meta in heads.by_descending_id(context, span, first_page + 1):
            yield meta
    elif context.settings.index_name:
        index_entries = index.newest_checkpoints(context, first_page)
        async for batch in batches(index_entries, _PAGE if wanted.filter else first_page):
            rows = await table.get_many(entry.key for entry in batch)
            for entry in batch:
                found = _decoded(rows.found[entry.key]) if entry.key in rows.found else None
                if found and found.created == entry.ticks:
                    yield found
    else:
        async for item in table.scan(starts("SK", "META#")):
            if found := _decoded(item):
                yield found


async def _matches(context: Context, wanted: _Wanted, first_page: int) -> AsyncIterator[_Match]:
    rejected = 0
    async for meta in _metas(context, wanted, first_page):
        metadata = await _metadata(context, meta) if wanted.filter and wanted.admits(meta) else None
        if wanted.admits(meta) and (metadata is None or arguments.matches(metadata, wanted.filter)):
            yield _Match(meta, metadata, rejected // _GAP)
        else:
            rejected += 1


async def _metadata(context: Context, meta: Meta) -> Any:
    """None if it has to be read again, which `_load` does."""
    try:
        return await metadata_of(context, meta)
    except CorruptDataError:
        return None


async def _next_page(matches: AsyncIterator[_Match], size: int) -> list[_Match]:
    page: list[_Match] = []
    weights: dict[ChainName, int] = {}
    metadata = 0
    while len(page) < size and (match := await anext(matches, None)):
        page.append(match)
        meta = match.meta
        weights[chain_of(meta)] = max(weights.get(chain_of(meta), 0), meta.chain.weight)
        metadata += meta.blob.size if isinstance(meta.blob, Remote) else len(meta.blob)
        # One chain may be of any size: its checkpoints share it.
        if metadata + sum(weights.values()) - max(weights.values()) > _PAGE_BYTES:
            break
    return page


async def _writes(context: Context, page: Sequence[_Match]) -> dict[Address, list[Write]]:
    stretches = defaultdict(list)
    for match in page:
        address = match.meta.address
        stretches[address.thread, address.namespace, match.stretch].append(address)
    found: dict[Address, list[Write]] = {match.meta.address: [] for match in page}

    async def query(addresses: list[Address]) -> None:
        ids = [address.id for address in addresses]
        span = addresses[0].sibling(max(ids)).writes_back_to(min(ids))
        async for row in context.table.rows(Write, span, first_page=None):
            if row.address in addresses:
                found[row.address].append(row)

    await each(query, stretches.values())
    return {address: counted(rows) for address, rows in found.items()}


async def _load_despite_damage(
    context: Context, wanted: _Wanted, chains: Chains, page: Sequence[_Match]
) -> AsyncIterator[CheckpointTuple]:
    """Across threads, one that cannot be read is left out, with a warning."""
    given = set[tuple[object, ...]]()
    try:
        async for found in _load(context, wanted, chains, page):
            given.add(tuple(found.config["configurable"].values()))
            yield found
    except THREAD_FAULTS as error:
        if len(page) == 1:
            logger.warning("%s is left out of this listing: %s", page[0].meta.address, error)
            return
        for match in page:
            address = match.meta.address
            if (address.thread.id, address.namespace, address.id) not in given:
                async for found in _load_despite_damage(context, wanted, Chains(context), [match]):
                    yield found


def _decoded(item: Item) -> Meta | None:
    try:
        return decode_as(Meta, item)
    except CorruptDataError as error:
        logger.warning("A checkpoint is left out of this listing: %s", error)
        return None


async def _load(
    context: Context, wanted: _Wanted, chains: Chains, page: Sequence[_Match]
) -> AsyncIterator[CheckpointTuple]:
    metas = [match.meta for match in page]
    writes, _ = await retry_on_change(lambda _: both(_writes(context, page), chains.fetch(metas)))

    async def from_page(meta: Meta, metadata: Any) -> CheckpointTuple:
        state = await chains.state(meta)
        # LangGraph will ask for the history or the transcripts of each checkpoint that it lists.
        if meta.needs:
            context.cache.known(meta.address).note_meta(meta)
        if meta.transcripts:
            context.cache.note_state(meta, state)
        return await assemble(context, meta, writes[meta.address], state, metadata)

    # Across threads, nothing has yet left out the namespaces whose head has expired.
    head_keys = {m.key: Head(m.thread, m.address.namespace).key for m in metas if not wanted.thread}
    keys = [*(meta.key for meta in metas), *(meta.thread.control_key for meta in metas)]
    checked = wanted.thread if context.owner else None
    keys += ThreadState.keys(checked) if checked else []
    rows = await context.table.get_many([*keys, *head_keys.values()])
    if checked:
        await ThreadState.for_caller(context, checked, rows)
    for match in page:
        meta, address, found = match.meta, match.meta.address, None
        control = rows.get(Control, meta.thread.control_key) or Control(meta.thread)
        state = ThreadState.without_root(control)
        head = rows.get(Head, head_keys[meta.key]) if head_keys else None
        if state.has_ended(meta.generation) or (
            head and state.has(head) and heads.hides(head, meta)
        ):
            continue
        if is_still_stored(meta, state, rows):
            with suppress(CorruptDataError):  # it may be a race, and a read of its own will tell
                found = await from_page(match.meta, match.metadata)
        found = found or await read_tuple(context, address.thread, address.namespace, address.id)
        if found and arguments.matches(found.metadata, wanted.filter):
            yield found
