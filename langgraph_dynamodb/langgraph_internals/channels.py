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

    def starts_task(channel: str, value: Any) -> bool:
        if channel == TASKS or channel.startswith("join:"):
            return not isinstance(value, list | set) or len(value) > 0
        return channel == "__start__" or channel.startswith("branch:")

    is_known = "__start__" in checkpoint.get("channel_versions", {})
    return is_known and not any(starts_task(*pair) for pair in checkpoint["channel_values"].items())
