"""What one process remembers between calls. All of it is bounded.

This is where a put finds its parent and its HEAD row without reading them. Two rules keep the cache
harmless. What it holds is never an answer by itself: a read or a condition confirms it. And
whatever it has forgotten is read from the table again, never guessed. What a run must not forget is
in `Run`.
"""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from ..format.keys import Address, Thread
from ..format.payloads import State
from ..format.rows import Channels, Control, Head, Meta, Use, Write
from ..format.store.keys import Place, Subtree

K = TypeVar("K")
V = TypeVar("V")

_MOST_ENTRIES = 2000


class LruCache(Generic[K, V]):
    """The most recently used entries, up to a count and a total weight.

    The capacity grows until it would hold `at_least` entries like the heaviest.
    """

    def __init__(
        self, capacity: int = 0, weigh: Callable[[V], int] = lambda _: 0, at_least: int = 0
    ) -> None:
        self._at_least = at_least
        self._entries: OrderedDict[K, V] = OrderedDict()
        self._room, self._capacity, self._weigh = capacity, capacity, weigh

    def get(self, key: K) -> V | None:
        if key in self._entries:
            self._entries.move_to_end(key)
        return self._entries.get(key)

    def put(self, key: K, value: V) -> V:
        self.drop(key)
        weight = self._weigh(value)
        growth = max(self._at_least * weight - self._capacity, 0)
        self._room, self._capacity = self._room + growth, self._capacity + growth
        if weight <= self._capacity:
            self._entries[key] = value
            self._room -= weight
        while self._room < 0 or len(self._entries) > _MOST_ENTRIES:
            self.drop(next(iter(self._entries)))
        return value

    def drop(self, key: K) -> None:
        if key in self._entries:
            self._room += self._weigh(self._entries.pop(key))

    def drop_where(self, matches: Callable[[K], bool]) -> None:
        for key in [key for key in self._entries if matches(key)]:
            self.drop(key)


class Task(NamedTuple):
    """A WRITE row that is known to be stored."""

    channels: Channels
    generation: int
    ttl: int | None
    waiting: bool
    run: int


@dataclass
class KnownCheckpoint:
    """A checkpoint that a run, or this process outside any run, has read, stored or written to."""

    meta: Meta | None = None  # without its metadata
    tasks: dict[str, Task] = field(default_factory=dict)
    is_inherited: bool = False  # the run has read it, and did not store it
    halted: bool = False  # a task was interrupted or failed, so no put may follow
    # Transactions on one row cancel each other, so those about this checkpoint take turns.
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    def note_meta(self, meta: Meta) -> None:
        if self.meta and self.meta.generation != meta.generation:
            self.tasks.clear()
        self.meta = replace(meta, blob=b"")

    def note(self, row: Write) -> None:
        self.tasks[row.task_id] = Task(row.channels, row.generation, row.ttl, row.waiting, row.run)


@dataclass
class Sharing:
    """What this process knows of one generation's shared values. Their bytes are in `states`."""

    known: dict[str, Use] = field(default_factory=dict)  # by name, the most recently used last
    retired: dict[str, None] = field(default_factory=dict)  # those that a removal has marked
    # Those that a call is storing. Each event is set when that call has ended, however it did.
    arriving: dict[str, asyncio.Event] = field(default_factory=dict)
    sealing: asyncio.Lock = field(default_factory=asyncio.Lock)
    checking: asyncio.Lock = field(default_factory=asyncio.Lock)


class KnownVectors(NamedTuple):
    """The content of one of the store's VECTOR rows, decoded."""

    place: Place
    put: str
    floats: bytes


class KnownEmbeddings(NamedTuple):
    """What a search found under a prefix. `store/search/embeddings.py` says how it is confirmed."""

    rows: list[KnownVectors]
    size: int
    least_size: int  # with less than this, to confirm them would cost more than to read them


class Cache:
    def __init__(self, cache_bytes: int, least_states: int = 0) -> None:
        # By thread and put. A payload never changes, so an entry is current if a META names it.
        # Shared values are here too, by name, each as a state with one section.
        self.states: LruCache[tuple[Thread, str], State] = LruCache(
            cache_bytes, lambda state: state.size + 256 * len(state.sections), least_states
        )
        self.embeddings: LruCache[Subtree, KnownEmbeddings] = LruCache(
            cache_bytes, lambda known: known.size
        )
        self.controls: LruCache[Thread, Control] = LruCache()
        # By thread and chain: the depth and the put of the state that was last added to `states`.
        self.chain_ends: LruCache[tuple[Thread, str], tuple[int, str]] = LruCache()
        # By run id: how far back, in ticks, `delete_for_runs` read the index to find that run.
        self.rolled_back: LruCache[str, int] = LruCache()
        self.migrated: LruCache[Thread, bool] = LruCache()
        self.migrating: WeakValueDictionary[Thread, asyncio.Lock] = WeakValueDictionary()
        self._known: LruCache[Address, KnownCheckpoint] = LruCache()
        # By thread and namespace. One with no `put` says that the namespace was found empty.
        self.heads: LruCache[tuple[Thread, str], Head] = LruCache()
        # Each thread's root HEAD row as last seen, for its owner and its TTL.
        self.roots: LruCache[Thread, Head] = LruCache()
        # The lifetimes that the bucket has rules for, and when they were read.
        self.lifetimes: tuple[float, list[int]] | None = None
        self._sharing: LruCache[tuple[Thread, int], Sharing] = LruCache()

    def note_state(self, meta: Meta, state: State) -> State:
        self.chain_ends.put((meta.thread, meta.chain.id), (meta.chain.depth, meta.put))
        return self.states.put((meta.thread, meta.put), state)

    def sharing(self, thread: Thread, generation: int) -> Sharing:
        return self._sharing.get(key := (thread, generation)) or self._sharing.put(key, Sharing())

    def known(self, address: Address) -> KnownCheckpoint:
        return self._known.get(address) or self._known.put(address, KnownCheckpoint())

    def meta(self, address: Address) -> Meta | None:
        known = self._known.get(address)
        return known.meta if known else None

    def latest(self, thread: Thread, namespace: str) -> Meta | None:
        """The checkpoint that was the head when this process last read or moved it."""
        head = self.heads.get((thread, namespace))
        return self.meta(head.address) if head and head.address else None

    def note_head(self, head: Head) -> Head:
        if not head.namespace:
            self.roots.put(head.thread, head)
        return self.heads.put((head.thread, head.namespace), head)
