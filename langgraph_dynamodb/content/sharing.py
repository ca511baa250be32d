"""Stores each large value once in a thread, and reads the rows that are made from such values.

Invariant: a row uses only values of its own thread and generation, which live at least as long as
it does, and which no removal had marked when it landed.

1. Seal the row against the values that this process has stored or read. One that it does not know
   costs a copy, and nothing else.
2. If the row would use a value that another call is still storing, wait for that call and seal
   again. LangGraph often hands one value to `put` and `put_writes` at the same moment.
3. Upload the new values, each under a name of its own.
4. Add to the row's transaction a SHARED row for each new value, and a check that the SHARED row of
   each other value is there and unmarked. So a value counts only once a row uses it, and a failed
   call can still remove its own uploads. `lifecycle/shared_values.py` has the other half: removal.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import TypeVar

from ..aws.expressions import equal, lacks
from ..aws.table import Action, Check, Put
from ..format import expiry
from ..format.keys import Address, Thread
from ..format.payloads import State
from ..format.rows import Blob, Meta, Payload, Remote, Shared, Use, Write
from ..format.rows.shared import shared_key
from ..format.sharing.sealer import LARGE, Sealed, Sealer, Value, unseal_value
from ..operation.context import Context
from ..runtime import clock
from ..runtime.concurrency import both, each
from ..runtime.ids import new_id
from . import blobs

T = TypeVar("T")
Content = tuple[bytes, list[bytes]]  # a row's blob, and the shared values that it refers to

_MOST_KNOWN = 32
_QUICK_BYTES = 128 * 1024  # sealed in about the time that it takes to hand the work to a thread


async def read_all(
    context: Context, rows: Sequence[Payload | Write], early: Mapping[Remote, bytes] | None = None
) -> list[Content]:
    """`early` has blobs that the caller has fetched already."""
    wanted = {(row.thread, use.remote(row.generation)): use for row in rows for use in row.uses}

    async def load(where: tuple[Thread, Remote]) -> bytes:
        thread, remote = where
        if (data := _cached(context, thread, remote.name)) is None:
            sealed = (early or {}).get(remote) or await blobs.read(context, thread, remote)
            data = await asyncio.to_thread(unseal_value, context.codec, sealed)
        _note(context, thread, remote.generation, wanted[where], data)
        return data

    if not wanted:
        return [(sealed, []) for sealed in await blobs.read_all(context, rows)]
    own, loaded = await both(blobs.read_all(context, rows), each(load, wanted))
    values = dict(zip(wanted, loaded, strict=True))
    return [
        (sealed, [values[row.thread, use.remote(row.generation)] for use in row.uses])
        for row, sealed in zip(rows, own, strict=True)
    ]


async def read(context: Context, row: Payload | Write) -> Content:
    return (await read_all(context, [row]))[0]


def uncached(context: Context, meta: Meta) -> list[Remote]:
    """The blobs of the shared values that a read of this checkpoint will have to fetch."""
    missing = (use for use in meta.uses if _cached(context, meta.thread, use.name) is None)
    return [use.remote(meta.generation) for use in missing]


def retire(context: Context, thread: Thread, generation: int, names: Iterable[str]) -> None:
    """Stops this process from using these values, even if it reads them again."""
    sharing = context.cache.sharing(thread, generation)
    for name in names:
        sharing.known.pop(name, None)
        sharing.retired[name] = None
    while len(sharing.retired) > 100 * _MOST_KNOWN:
        del sharing.retired[next(iter(sharing.retired))]


def _cached(context: Context, thread: Thread, name: str) -> bytes | None:
    held = context.cache.states.get((thread, name))
    return held.sections[""][1] if held else None


def _note(context: Context, thread: Thread, generation: int, use: Use, data: bytes) -> None:
    sharing = context.cache.sharing(thread, generation)
    context.cache.states.put((thread, use.name), State({"": ("", data)}))
    if use.name not in sharing.retired:
        sharing.known.pop(use.name, None)
        sharing.known[use.name] = use
        if len(sharing.known) > _MOST_KNOWN:
            del sharing.known[next(iter(sharing.known))]


class RowUploads(blobs.Uploads):
    """One attempt's blobs, and the shared values that its row uses. `commit` takes it."""

    def __init__(self, context: Context, origin: Address, generation: int, ttl: int | None) -> None:
        super().__init__(context, origin.thread, generation, ttl)
        self._origin = origin
        # Pending writes live one window longer than their checkpoint, and use its values too.
        window = partial(expiry.row_ttl, origin.thread, context.settings.ttl_seconds, clock.now())
        self._value_ttl = window(ahead=1) if ttl == window() else ttl
        self._sharing = context.cache.sharing(origin.thread, generation)
        self._new: dict[str, bytes] = {}
        self._ended = asyncio.Event()
        self.uses: tuple[Use, ...] = ()
        self.has_landed = False

    async def __aexit__(self, *details: object) -> None:
        for name in self._new:
            self._sharing.arriving.pop(name, None)
            if not self.has_landed:
                self._sharing.known.pop(name, None)
                self._context.cache.states.drop((self._origin.thread, name))
        self._ended.set()
        await super().__aexit__(*details)

    async def seal(
        self, size: int, make: Callable[[Sealer], T], sealed_of: Callable[[T], Sealed]
    ) -> T:
        """Calls `make`, whose content has `size` bytes, with a sealer that knows what is stored."""
        context, sharing = self._context, self._sharing
        if size < LARGE:
            return await sealed_by(Sealer(context.codec), size, make)
        while True:
            async with sharing.sealing:
                known = self._usable()
                made = await sealed_by(Sealer(context.codec, [*known], new_id()), size, make)
                values = sealed_of(made).values
                awaited = [sharing.arriving[v.name] for v in values if v.name in sharing.arriving]
                # A value that failed to arrive while this was sealing is no longer known.
                if not awaited and all(v.name in sharing.known for v in values if v in known):
                    self._take(sealed_of(made), known)
                    return made
            del made, values
            for ended in awaited:
                await ended.wait()

    async def place_row(self, sealed: Sealed) -> Blob:
        async def upload(use: Use) -> None:
            await self.upload(use.remote(self._generation), self._new[use.name], use.ttl)

        if not self._new:
            return await self.place(sealed.blob)
        new = [use for use in self.uses if use.name in self._new]
        return (await both(self.place(sealed.blob), each(upload, new)))[0]

    @property
    def actions(self) -> list[Action]:
        """One for each of `uses`."""
        thread, generation, origin = self._origin.thread, self._generation, self._origin.meta_key
        is_there = equal("gen", generation) & lacks("pruned")
        return [
            Put(Shared(thread, generation, u.name, u.remote(generation), origin.sort, ttl=u.ttl))
            if u.name in self._new
            else Check(shared_key(thread, generation, u.name), is_there)
            for u in self.uses
        ]

    def turn(self) -> AbstractAsyncContextManager[object]:
        """Transactions that check one row cancel each other, so those of a thread take turns."""
        return self._sharing.checking if len(self.uses) > len(self._new) else nullcontext()

    def note_unmet(self, places: Collection[int]) -> None:
        gone = [use.name for place, use in enumerate(self.uses) if place in places]
        retire(self._context, self._origin.thread, self._generation, gone)

    def _usable(self) -> dict[Value, Use]:
        context, thread = self._context, self._origin.thread
        return {
            Value(use.name, data, use.size): use
            for use in self._sharing.known.values()
            if not expiry.outlives(self._ttl, use.ttl)
            and (data := _cached(context, thread, use.name))
        }

    def _take(self, sealed: Sealed, known: Mapping[Value, Use]) -> None:
        context, thread = self._context, self._origin.thread
        self._new = {value.name: blob for value, blob in sealed.new}
        self.uses = tuple(
            known.get(value)
            or Use(value.name, value.size, blobs.folder_for(context, value.size), self._value_ttl)
            for value in sealed.values
        )
        for use, value in zip(self.uses, sealed.values, strict=True):
            _note(context, thread, self._generation, use, value.data)
        self._sharing.arriving |= dict.fromkeys(self._new, self._ended)


async def sealed_by(sealer: Sealer, size: int, make: Callable[[Sealer], T]) -> T:
    # A cipher is the user's code, which may block.
    if sealer.codec.cipher is None and size <= _QUICK_BYTES:
        return make(sealer)
    return await asyncio.to_thread(make, sealer)
