"""Carries our own objects in a run's config, and reads what LangGraph has put there.

LangGraph copies a run's `configurable` into that of each task and subgraph, and passes it to every
call of the saver. A key that starts with `__pregel_` is left out of metadata and of debug output.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig

_OURS = "__pregel_dynamodb_runs"
TASK_ID, RUNTIME, RESUME_MAP = "__pregel_task_id", "__pregel_runtime", "__pregel_resume_map"


def carried(config: RunnableConfig | None) -> tuple[Any, ...]:
    return tuple(_options(config).get(_OURS, ()))


def carry(config: RunnableConfig, things: tuple[Any, ...]) -> None:
    """Changes the config in place, so it must be LangGraph's own copy and not the user's."""
    config["configurable"][_OURS] = things


def is_of_root_loop(config: RunnableConfig) -> bool:
    """Whether this is the config of an `invoke` or a `stream` itself, and not of its nodes."""
    options = _options(config)
    return getattr(options.get(RUNTIME), "control", None) is not None and TASK_ID not in options


def is_from_graph(config: RunnableConfig) -> bool:
    """Whether LangGraph made this config. A program that calls the saver makes a simpler one."""
    return "recursion_limit" in config


def context_of(config: RunnableConfig) -> object:
    """What the run was given as its `context`."""
    return getattr(_options(config).get(RUNTIME), "context", None)


def run_id(config: RunnableConfig) -> object:
    """What the metadata of the run's checkpoints will call it."""
    return (config.get("metadata") or {}).get("run_id") or _options(config).get("run_id")


def _options(config: RunnableConfig | None) -> Mapping[str, Any]:
    return (config or {}).get("configurable") or {}
