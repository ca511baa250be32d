"""Lists checkpoints: META rows from a partition, the index or a scan, loaded a page at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from ..aws.expressions import starts
from ..aws.table import decode_as
from ..checks import checked_count
from ..content.chains import ChainName, Chains, chain_of
from ..errors import CorruptDataError, InvalidInputError, Remedy
from ..format import expiry
from ..format.keys import Address, Thread, checked_namespace, metas_of
from ..format.rows import Control, Head, Meta, Remote, Write, counted
from ..operation.context import Context
from ..operation.retry import retry_on_change
from ..runtime import clock
from ..runtime.concurrency import batches, both, each
from ..thread import heads
from ..thread.state import ThreadState
from . import arguments, index
from .confirmation import is_still_stored
from .tuples import assemble, metadata_of, read_tuple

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
    matches, chains = _matches(context, wanted, _page_size(left)), Chains(context)
    while left != 0 and (page := await _next_page(matches, _page_size(left))):
        async for found in _load(context, wanted, chains, page):
            left = left and left - 1
            yield found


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
                if (found := rows.get(Meta, entry.key)) and found.created == entry.ticks:
                    yield found
    else:
        async for item in table.scan(starts("SK", "META#")):
            yield decode_as(Meta, item)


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
            context.cache.states.put((meta.thread, meta.put), state)
        return await assemble(context, meta, writes[meta.address], state, metadata)

    # Across threads, nothing has yet left out the namespaces whose head has expired.
    head_keys = {m.key: Head(m.thread, m.address.namespace).key for m in metas if not wanted.thread}
    keys = [*(meta.key for meta in metas), *(meta.thread.control_key for meta in metas)]
    checked = wanted.thread if context.owner else None
    keys += ThreadState.keys(checked) if checked else []
    rows = await context.table.get_many([*keys, *head_keys.values()])
    if checked:
        ThreadState.for_caller(context, checked, rows)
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
