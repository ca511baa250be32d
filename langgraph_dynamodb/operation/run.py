"""One `invoke` or `stream` on one thread, from its first read to its end.

A `Run` travels in LangGraph's config, so every call that the run makes finds it, and it lives
exactly as long as the run does. It is in no cache. `runs/` begins and ends it.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ..errors import DynamoDBSaverError
from ..format.keys import Address, Thread
from ..settings import Settings
from .cache import KnownCheckpoint


@dataclass(eq=False, repr=False)
class Run:
    settings: Settings
    thread: Thread
    generation: int = 0  # the one that it found. It ends if the thread is deleted.
    erased_at: int | None = None  # when its owner had last been erased, as the run began
    known: dict[Address, KnownCheckpoint] = field(default_factory=dict)
    error: DynamoDBSaverError | None = None  # why it may store nothing more
    is_erased: bool = False  # its owner was erased before the thread had become theirs
    is_listed: bool = False  # it has moved the thread to the top of its owner's listing
    has_asked: bool = False  # one of its tasks waits for an answer
    is_ending: bool = False  # its last put has begun, or it has paused, so no put will follow

    def is_on(self, settings: Settings, thread_id: object) -> bool:
        """A node's config may be passed to another saver, or name another thread."""
        names = "table_name", "endpoint_url", "region_name", "session", "key_prefix"
        is_same_table = all(getattr(settings, n) == getattr(self.settings, n) for n in names)
        return is_same_table and str(thread_id) == self.thread.id

    def __deepcopy__(self, _: object) -> Run:
        return self
