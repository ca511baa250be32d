"""The private types in LangGraph's checkpoints, and the names of its reserved channels.

If a type is missing, a class that has no instances stands in for it. Values of whatever replaced
it are then stored like any other value.
"""

import sys
from typing import TYPE_CHECKING

from langgraph.checkpoint.serde import types

ERROR, INTERRUPT, RESUME, TASKS = "__error__", "__interrupt__", "__resume__", "__pregel_tasks"
NULL_TASK = "00000000-0000-0000-0000-000000000000"  # whose writes are those of a `Command`


def is_refused_answer(error: object) -> bool:
    """Whether a task failed because its answer did not fit the question's `response_schema`."""
    is_invalid = getattr(sys.modules.get("langgraph.errors"), "is_invalid_resume", None)
    return bool(is_invalid and isinstance(error, BaseException) and is_invalid(error))


class Missing:
    def __init__(self, *_: object) -> None:
        raise ImportError(
            "This version of LangGraph lacks a type that the stored data needs. Upgrade "
            "langgraph-dynamodb, or go back to the LangGraph that wrote the thread."
        )


if TYPE_CHECKING:
    from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot
    from langgraph.checkpoint.serde.types import _Transcript as Transcript
    from langgraph.checkpoint.serde.types import _TranscriptEntry as TranscriptEntry
    from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
    from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite
else:
    DeltaSnapshot = getattr(types, "_DeltaSnapshot", Missing)
    Transcript = getattr(types, "_Transcript", Missing)
    TranscriptEntry = getattr(types, "_TranscriptEntry", Missing)
    TranscriptRef = getattr(types, "_TranscriptRef", Missing)
    TranscriptWrite = getattr(types, "_TranscriptWrite", Missing)

__all__ = [
    "ERROR",
    "INTERRUPT",
    "NULL_TASK",
    "RESUME",
    "TASKS",
    "DeltaSnapshot",
    "Missing",
    "Transcript",
    "TranscriptEntry",
    "TranscriptRef",
    "TranscriptWrite",
    "is_refused_answer",
]
