"""Sees that a read is the first of a run, and attaches a `Run` to the run's config.

All of this happens in the caller's own thread or task, since only its stack shows who is calling.
"""

from __future__ import annotations

import logging
from functools import cache

from langchain_core.runnables import RunnableConfig

from ..checkpoints.arguments import configurable
from ..format.keys import Thread, run_digest
from ..langgraph_internals import callers, configs
from ..operation.caller import Caller
from ..operation.run import Run, RunKind
from ..settings import Settings

logger = logging.getLogger("langgraph_dynamodb")


def run_starting(
    settings: Settings, config: RunnableConfig, current: Run | None, *, is_sync: bool
) -> Run | None:
    """`current` is the run on this thread that the config carries already."""
    loop = callers.starting_loop()
    kind: RunKind
    if loop and not loop.is_nested:
        if current and loop.is_same(current.loop):  # a wrapper is repeating a read that failed
            return None if current.has_begun else current
        kind = "graph"
    elif callers.is_starting_edit():
        kind = "edit"
    elif current or not (loop or configs.is_of_root_loop(config)):
        return None
    else:
        kind = "nested" if loop else "hidden"
    if kind == "hidden" and settings.on_conflict != "fork":
        _warn_once()

    caller, run_id = Caller.current(is_sync=is_sync), configs.run_id(config)
    run = Run(
        kind,
        settings,
        Thread.named(settings.key_prefix, configurable(config).get("thread_id")),
        caller,
        loop if kind == "graph" else None,
        outer=(*configs.carried(config), *configs.carried(caller.node)),
        run_id=run_digest(run_id) if run_id else None,
        is_unmarked=kind == "graph" and not configs.is_of_root_loop(config),
    )
    carried = (run, *configs.carried(config))
    configs.carry(config, carried)
    if loop:
        loop.carry(carried)
    return run


@cache
def _warn_once() -> None:
    logger.warning(
        "The saver cannot see LangGraph's runs begin and end, so they take no lease. Of two that "
        "overlap on one thread, the earlier raises ThreadChangedError. The cause is a wrapper that "
        "calls the saver from another thread or task, or a newer LangGraph than we know."
    )
