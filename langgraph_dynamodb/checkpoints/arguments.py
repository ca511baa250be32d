"""Checks what callers pass, and converts between their configs and our addresses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig

from ..checks import several
from ..errors import InvalidInputError
from ..format.keys import Address, Thread, checked_id, checked_namespace
from ..format.rows import Meta
from ..operation.context import Context


def configurable(config: object, field: str = "config") -> Mapping[str, Any]:
    found = config.get("configurable", {}) if isinstance(config, Mapping) else None
    if not isinstance(found, Mapping):
        raise InvalidInputError(
            f"{field} must be a dictionary like {{'configurable': {{'thread_id': ...}}}}."
        )
    return found


def checkpoint_id(config: object, field: str = "config") -> str | None:
    given = configurable(config, field).get("checkpoint_id")
    if field == "before" and isinstance(config, Mapping):  # the Agent Server passes it flat
        given = given or config.get("checkpoint_id")
    given = str(given) if isinstance(given, ParentId) else given
    return None if given is None or given == "" else checked_id("checkpoint_id", given)


def config_of(context: Context, address: Address) -> RunnableConfig:
    return {
        "configurable": {
            "thread_id": address.thread.id,
            "checkpoint_ns": address.namespace,
            "checkpoint_id": address.id,
            **context.owner_entry,
        }
    }


def is_deliberate(config: RunnableConfig, metadata: Mapping[str, Any]) -> bool:
    """Whether the caller asked for a fork.

    LangGraph copies `checkpoint_id` into the config's metadata only if the caller named one.
    """
    named = (config.get("metadata") or {}).get("checkpoint_id")
    return bool(named) or metadata.get("source") == "fork"


def threads(context: Context, thread_ids: object) -> dict[Thread, Any]:
    """Each with its id as it was given, which is how another saver may know it."""
    return {context.thread(given): given for given in several("thread_ids", thread_ids)}


def applies_ttl(context: Context, apply_ttl: object) -> bool:
    """Whether a rewrite or a restore gives threads the saver's TTL. To have none is no request."""
    if not isinstance(apply_ttl, bool | None):
        raise InvalidInputError("must be True, False or None.", option="apply_ttl")
    return context.settings.ttl_seconds is not None if apply_ttl is None else apply_ttl


def checked_filter(filter: object) -> Mapping[str, Any]:
    if not isinstance(filter, Mapping | None):
        raise InvalidInputError("filter must be a dictionary of metadata keys and values.")
    return filter or {}


def matches(metadata: Mapping[str, Any], filter: Mapping[str, Any]) -> bool:
    return all(metadata.get(key) == wanted for key, wanted in filter.items())


def locate(context: Context, config: RunnableConfig) -> tuple[Thread, str, str | None]:
    """The thread, the namespace and, if there is one, the checkpoint's id."""
    options = configurable(config)
    namespace = checked_namespace(options.get("checkpoint_ns") or "")
    named = checkpoint_id(config)
    return context.thread(options.get("thread_id")), namespace, named


class ParentId(str):
    """The id of a parent from which `child` rebuilds a delta channel. See `parent_walk`.

    It equals the plain id, and becomes one when it is serialized.
    """

    child: Meta

    def __deepcopy__(self, _: object) -> ParentId:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def parent_config_of(context: Context, meta: Meta) -> RunnableConfig | None:
    if (parent := meta.parent_address) is None:
        return None
    config = config_of(context, parent)
    if meta.needs:
        marked = config["configurable"]["checkpoint_id"] = ParentId(parent.id)
        marked.child = replace(meta, blob=b"")
    return config


def calling_root(address: Address, metadata: Mapping[str, Any]) -> Address | None:
    """For a subgraph's checkpoint, the root checkpoint in whose step the subgraph runs."""
    callers = metadata.get("parents")
    if address.namespace and isinstance(callers, Mapping) and callers:
        return Address(address.thread, "", str(callers.get("")))
    return None
