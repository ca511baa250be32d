"""Which checkpoint of a namespace is the latest. No other module decides that.

Ids come from the clocks of different hosts, so their order proves nothing. Each namespace has a
HEAD row instead, which every put writes in its own transaction (see `changes`).

1. The latest checkpoint is the one that HEAD names: the *head*.
2. If the head has expired there is no latest, even if older checkpoints are still stored.
3. If the head's META row is missing, the thread is damaged.
4. If a removal has marked the head, the latest is what was the latest before it. The removal then
   moves HEAD there, so readers agree with it even if it is killed in between.
5. The head of a subgraph with `checkpointer=True` expires no sooner than the root's. It is renewed
   only once in a window (`checkpoints/writing/renewal.py`), and this rule covers the rest of it.

A namespace in format 1 has no such row, and is given one as it is loaded (`format_1`).
"""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from ...aws.table import Rows
from ...errors import damaged
from ...format import expiry
from ...format.keys import (
    TICKS_PER_SECOND,
    Address,
    Key,
    Span,
    Thread,
    metas_of,
    namespace_part,
    remembers,
    ticks_in_id,
)
from ...format.rows import Control, Head, Meta
from ...operation.context import Context
from ...operation.retry import Stale, retry_on_change
from ...runtime import clock
from ...runtime.concurrency import both
from ..state import ThreadState
from . import format_1

R = TypeVar("R", Head, Meta)


@dataclass(frozen=True)
class Namespace:
    """A thread's state, with the rows that settle the latest checkpoint of one namespace."""

    state: ThreadState
    head: Head
    greatest: Meta | None  # the META row with the greatest id, visible or not
    is_derived: bool = False  # `head` is not stored yet

    @classmethod
    async def of(
        cls,
        context: Context,
        state: ThreadState,
        name: str,
        head: Head | None,
        greatest: Meta | None,
    ) -> Namespace:
        head = state.head_of(name, head)
        derived = await format_1.derived_head(context, state, head, greatest)
        head = await _lasting_with_root(context, state, derived or head)
        return cls(state, head, greatest, derived is not None)

    @property
    def has_checkpoints(self) -> bool:
        return self.greatest is not None and self.state.has(self.greatest)


async def _lasting_with_root(context: Context, state: ThreadState, head: Head) -> Head:
    """Rule 5. A conversation that began after the subgraph had expired does not bring it back."""
    now, root = clock.now(), state.root
    if not (remembers(head.namespace) and head.has_lapsed(now)) or expiry.is_expired(head, now):
        return head
    if root.put is None:  # the state was loaded without it
        root = state.head_of("", await context.table.get(Head, root.key))
    stored_at = (ticks_in_id(root.checkpoint_id or "") or 0) / TICKS_PER_SECOND
    if root.checkpoint_id is None or root.visible_until is None or head.has_lapsed(stored_at):
        return head
    # HEAD has the greatest `ttl` of its namespace, so only META tells how long the head lasts.
    if not (head.address and (meta := await context.table.get(Meta, head.address.meta_key))):
        return head
    rows_until = (meta.ttl or math.inf) * 1000
    is_of_its_window = (head.visible_until or 0) < root.visible_until <= rows_until
    return replace(head, visible_until=root.visible_until) if is_of_its_window else head


def hides(head: Head, meta: Meta) -> bool:
    """Whether a checkpoint is left out of listings because its namespace reads as empty."""
    return meta.address.id <= head.greatest_id and not head.is_visible(clock.now())


def by_descending_id(context: Context, span: Span, first_page: int = 1000) -> AsyncIterator[Meta]:
    return context.table.rows(Meta, span, descending=True, first_page=first_page)


async def greatest_of(context: Context, thread: Thread, namespace: str) -> Meta | None:
    return await anext(by_descending_id(context, metas_of(thread, namespace), 1), None)


def keys_of(thread: Thread, namespace: str) -> list[Key]:
    """What a batch of gets must fetch for `from_rows`."""
    return [*ThreadState.keys(thread), Head(thread, namespace).key]


async def from_rows(
    context: Context, thread: Thread, namespace: str, rows: Rows, greatest: Meta | None
) -> Namespace:
    """Checks the owner. It also fills the cache, so that a put which follows needs no read."""
    state = await ThreadState.for_caller(context, thread, rows)
    stored = rows.get(Head, Head(thread, namespace).key)
    found = await Namespace.of(context, state, namespace, stored, greatest)
    if found.is_derived:
        context.cache.heads.drop((thread, namespace))
    else:
        context.cache.note_head(found.head)
    return found


async def read_with(
    context: Context, thread: Thread, namespace: str, more: Sequence[Key]
) -> tuple[Namespace, Rows]:
    """One round trip, which also fetches the rows with these keys."""
    greatest, rows = await both(
        greatest_of(context, thread, namespace),
        context.table.get_many([*keys_of(thread, namespace), *more]),
    )
    return await from_rows(context, thread, namespace, rows, greatest), rows


async def read(context: Context, thread: Thread, namespace: str) -> Namespace:
    return (await read_with(context, thread, namespace, []))[0]


async def latest(context: Context, found: Namespace, at: float | None = None) -> Meta | None:
    """The latest checkpoint, if it is visible now, or was at the time `at`.

    Call it under `retry_on_change`: a read can see HEAD before the rest of its transaction.
    """
    head, now = found.head, clock.now() if at is None else at
    if not (head.is_visible(now) and head.address):
        return None
    if (meta := await _fetch(context, found, head.address)) is None:
        again = await read(context, head.thread, head.namespace)
        if not again.state.has(head):
            return None
        if again.head != head:
            raise Stale(head.thread)
        await context.table.wait_for(head.address.meta_key)
        raise damaged(f"the latest {head.address} is missing")
    if meta.pruned:
        return await _before_marked(context, found, meta, now)
    return meta if expiry.is_visible(as_shown(head, meta), now) else None


def as_shown(head: Head, meta: Meta) -> Meta:
    """The row with the time at which readers lose it, which rule 5 may have put off."""
    is_lent = remembers(head.namespace) and head.address == meta.address
    return replace(meta, visible_until=head.visible_until) if is_lent else meta


async def _fetch(context: Context, found: Namespace, address: Address) -> Meta | None:
    meta = found.greatest
    if meta is None or meta.address != address or meta.put != found.head.checkpoint_put:
        meta = await context.table.get(Meta, address.meta_key)
    return meta if meta and found.state.has(meta) else None


async def _greatest_visible(context: Context, found: Namespace, now: float) -> Meta | None:
    span = metas_of(found.head.thread, found.head.namespace)
    metas = by_descending_id(context, span, 1)
    return await anext((meta async for meta in metas if found.state.shows(meta, now)), None)


async def _before_marked(context: Context, found: Namespace, head: Meta, now: float) -> Meta | None:
    """Undoes the puts of marked checkpoints, one by one. If that leads nowhere, ids decide."""
    meta: Meta | None = head
    visited: set[str] = set()
    while meta and meta.pruned and meta.address.id not in visited:
        visited.add(meta.address.id)
        if (earlier := meta.predecessor) == "":
            return None
        meta = await _fetch(context, found, meta.address.sibling(earlier)) if earlier else None
    if meta and expiry.is_visible(meta, now):
        return meta
    return await _greatest_visible(context, found, now)


class _Lookahead(Generic[R]):
    """A stream of rows whose next one can be seen without taking it."""

    def __init__(self, rows: AsyncIterator[R]) -> None:
        self._rows: AsyncIterator[R] = rows
        self._next: R | None = None

    async def peek(self) -> R | None:
        self._next = self._next or await anext(self._rows, None)
        return self._next

    async def take(self, namespace: str) -> AsyncIterator[R]:
        while (row := await self.peek()) and _namespace_of(row) == namespace:
            self._next = None
            yield row


def _namespace_of(row: Head | Meta) -> str:
    return row.namespace if isinstance(row, Head) else row.address.namespace


async def each_namespace(
    context: Context, state: ThreadState, first_page: int = 1000
) -> AsyncIterator[tuple[Namespace, AsyncIterator[Meta]]]:
    """Every namespace with its META rows by descending id, from two queries. The root is last."""
    thread = state.thread
    rows = context.table.rows(Head, thread.span("HEAD"), descending=True, first_page=first_page + 1)
    heads = _Lookahead(rows)
    metas = _Lookahead(by_descending_id(context, metas_of(thread), first_page))
    while upcoming := [row for row in await both(heads.peek(), metas.peek()) if row]:
        name = max(map(_namespace_of, upcoming), key=namespace_part)
        own = [row for row in upcoming if _namespace_of(row) == name]
        head = next((row for row in own if isinstance(row, Head)), None)
        greatest = next((row for row in own if isinstance(row, Meta)), None)
        yield await Namespace.of(context, state, name, head, greatest), metas.take(name)
        async for _ in heads.take(name):
            pass
        async for _ in metas.take(name):
            pass


async def visible_generation(context: Context, control: Control) -> int | None:
    """The generation of any latest checkpoint, sound or damaged, or of labels with none."""
    async for found, _ in each_namespace(context, ThreadState.without_root(control), first_page=1):
        if found.head.is_listed(clock.now()):
            return found.head.generation
    return None


async def is_in_use(context: Context, control: Control) -> bool:
    return await visible_generation(context, control) is not None


async def latest_first(
    context: Context, thread: Thread, namespace: str | None, before: str | None, first_page: int
) -> AsyncIterator[Meta]:
    """A thread's META rows in the order of a listing. The caller leaves out those that are hidden.

    In each namespace the head comes first, as if its id were the greatest, and the rest follow by
    descending id. `before` goes by that order too, so paging with it misses nothing.
    """
    if namespace is None:
        state = ThreadState.without_root(Control(thread))
        async for found, metas in each_namespace(context, state, first_page):
            async for meta in _in_order(context, found, metas, before):
                yield meta
        return
    whole = metas_of(thread, namespace)
    span = Address(thread, namespace, before).metas_back_to() if before else whole
    page = _Lookahead(by_descending_id(context, span, first_page))
    if before:
        _, found = await both(page.peek(), read(context, thread, namespace))
    else:
        greatest, rows = await both(page.peek(), context.table.get_many(keys_of(thread, namespace)))
        found = await from_rows(context, thread, namespace, rows, greatest)
    if before == found.head.checkpoint_id != found.head.greatest_id:
        page = _Lookahead(by_descending_id(context, whole, first_page))
    async for meta in _in_order(context, found, page.take(namespace), before):
        yield meta


async def _in_order(
    context: Context, found: Namespace, metas: AsyncIterator[Meta], before: str | None
) -> AsyncIterator[Meta]:
    found, first = await latest_patiently(context, found)
    if first is None:
        return
    if before is None or await _comes_after(context, found, first, before):
        yield as_shown(found.head, first)
    elif before == first.address.id:
        before = None
    async for meta in metas:
        if meta.address == first.address or meta.address.id > found.head.greatest_id:
            continue  # it was given already, or was stored after this listing began
        if before is None or meta.address.id < before:
            yield meta


async def _comes_after(context: Context, found: Namespace, head: Meta, before: str) -> bool:
    """Whether a listing has the head after the id `before`, which need not be a stored one."""
    if head.address.id >= before or before > found.head.greatest_id:
        return head.address.id < before
    greatest = await _greatest_visible(context, found, clock.now())
    return greatest is not None and greatest.address == head.address


async def latest_patiently(context: Context, found: Namespace) -> tuple[Namespace, Meta | None]:
    """As `latest`, for a caller that cannot start again. It reads the namespace anew if it must."""

    async def attempt(again: bool) -> tuple[Namespace, Meta | None]:
        now = await read(context, found.head.thread, found.head.namespace) if again else found
        return now, await latest(context, now)

    return await retry_on_change(attempt)
