"""Finds whom a call with a config is made for. It must run in the caller's own thread or task.

With `owner_key`, every such call needs an owner, unless the view is trusted. LangGraph drops ours
from two kinds of config: that of a subgraph's state, and that of a child graph on another thread.
So a call that names none inherits the owner of the run or the `get_state` that makes it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from ..checkpoints.arguments import configurable
from ..errors import NoOwnerError, ThreadOwnerError, brief
from ..format.owners import checked_owner
from ..langgraph_internals import callers, configs
from ..settings import Settings


def owner_of_call(settings: Settings, config: RunnableConfig) -> object:
    """The owner as it was given, which may be a number or a UUID. None is the application."""
    key, confined = settings.owner_key, settings.owner
    if key is None:
        return confined
    _require_agreement(settings, config, key)
    given = _named(config, key)
    if confined and given is not None and _text(key, given) != confined:
        raise ThreadOwnerError(
            f"The config's {brief(key)} names another owner than the one that this view is for."
        )
    if given is not None or confined or settings.is_trusted:
        return confined if given is None else given
    if (
        inherited := next((one for one in _inherited(config, key) if one is not None), None)
    ) is None:
        raise NoOwnerError(
            f"The config names no owner as {brief(key)}, in configurable, metadata or context.",
            remedy="Check that a user is signed in, and that the key is spelt so. To read with a "
            "config that cannot name one, as users of context must, use saver.scoped(owner=...). "
            "For the application's own work and for the Agent Server, use "
            "saver.scoped(trusted=True).",
        )
    return inherited


def _named(config: RunnableConfig, key: str) -> object:
    return next((one for one in _mentions(config, key) if one is not None), None)


def _mentions(config: RunnableConfig, key: str) -> Iterator[object]:
    for place in (configurable(config), config.get("metadata"), configs.context_of(config)):
        found = place.get(key, ...) if isinstance(place, Mapping) else getattr(place, key, ...)
        if found is not ...:
            yield found


def _require_agreement(settings: Settings, config: RunnableConfig, key: str) -> None:
    """A config that the saver returned names its owner, which must not outvote who is signed in."""
    names = {None if one is None else _text(key, one) for one in _mentions(config, key)}
    if len(names - {None} if settings.owner or settings.is_trusted else names) > 1:
        raise ThreadOwnerError(
            f"The config's configurable, metadata and context name different owners as "
            f"{brief(key)}, or one of them has None."
        )


def _text(key: str, given: object) -> str:
    return checked_owner(f"The config's {brief(key)}", given)


def _inherited(config: RunnableConfig, key: str) -> Iterator[object]:
    node = var_child_runnable_config.get()
    yield from (run.owner for run in configs.carried(config))
    yield from (_named(shown, key) for shown in callers.configs_being_shown())
    yield from (run.owner for run in configs.carried(node))
    yield _named(node, key) if node else None
