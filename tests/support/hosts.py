"""Ways in which a saver's surroundings differ from a test's: clocks, caches and wrappers."""

import time
from contextlib import contextmanager
from unittest import mock

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.base import id as ids

from langgraph_dynamodb.operation import cache


@contextmanager
def clock_off_by(seconds):
    """Runs the block as on another host. LangGraph's ids and the saver's times both shift."""
    now, now_ns = time.time, time.time_ns
    with (
        mock.patch.object(time, "time", lambda: now() + seconds),
        mock.patch.object(time, "time_ns", lambda: now_ns() + int(seconds * 1e9)),
        mock.patch.object(ids, "_last_v6_timestamp", None),
    ):
        yield


def remembering(count):
    """Shrinks every cache, so that a few other threads make a process forget one."""
    return mock.patch.object(cache, "_MOST_ENTRIES", count)


class Wrapper(BaseCheckpointSaver):
    """Forwards only the basic methods, as LangGraph's Agent Server does."""

    def __init__(self, inner):
        super().__init__(serde=inner.serde)
        for name in ("get_tuple", "list", "put", "put_writes"):
            setattr(self, name, getattr(inner, name))
            setattr(self, f"a{name}", getattr(inner, f"a{name}"))
        self.get_next_version = inner.get_next_version
