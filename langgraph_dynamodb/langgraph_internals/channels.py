"""What the names of a checkpoint's channels, and its metadata, say about it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata

from .types import TASKS, DeltaSnapshot, Missing

DELTA_COUNTERS = "counters_since_delta_snapshot"
_KNOWS_DELTAS = DELTA_COUNTERS in CheckpointMetadata.__annotations__ and not issubclass(
    DeltaSnapshot, Missing
)


def delta_channels(blank: frozenset[str], metadata: Mapping[str, Any]) -> frozenset[str]:
    """Of the channels that have a version and no value, those that are rebuilt from history.

    If LangGraph no longer says which they are, any of the graph's own may be one. To keep history
    that is not needed costs space, whereas to drop it would shorten a conversation.
    """
    if _KNOWS_DELTAS:
        return blank.intersection(metadata.get(DELTA_COUNTERS) or ())
    return frozenset(name for name in blank if not name.startswith(("__", "branch:", "join:")))


def is_finished(checkpoint: Checkpoint) -> bool:
    """Whether it is plain that no task starts from this checkpoint. False only costs a read.

    The graphs that LangGraph's builders make have a channel `__start__`, and start their tasks from
    channels with the names below. Any other graph may use any channel.
    """
    is_known = "__start__" in checkpoint.get("channel_versions", {})
    joins = (v for c, v in checkpoint["channel_values"].items() if c.startswith("join:"))
    is_joining = any(not isinstance(seen, list | set) or len(seen) > 0 for seen in joins)
    return is_known and not (is_joining or has_work_left(checkpoint))


def has_work_left(checkpoint: Checkpoint) -> bool:
    """Whether it is plain that a task starts from this checkpoint. A join does not show that."""
    values = checkpoint["channel_values"]
    return bool(values.get(TASKS)) or any(
        c == "__start__" or c.startswith("branch:") for c in values
    )
