"""Copies and pickles of a saver or a store. Its settings travel, and its connections do not.

| | Connections and cache | Session, serializer, fallback and embedder |
|---|---|---|
| `copy.copy` | shared | the same objects |
| `copy.deepcopy` | its own | the same objects |
| `pickle` | its own | made again |

Neither an SDK session nor LangGraph's serializer can be pickled as it is, so each is replaced by
the call that makes it again.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from .errors import InvalidInputError
from .runner import Connections, Runner
from .settings import Settings

# The attributes that hold the user's own objects, which may have connections too.
_BORROWED = {"_settings", "serde", "_fallback", "index_config", "_index"}


class Copyable:
    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        return clone

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = clone = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Connections):
                setattr(clone, name, Connections(value.settings))
            elif isinstance(value, Runner):
                connections = Connections(value.connections.settings)
                setattr(clone, name, replace(value, connections=connections))
            elif name not in _BORROWED:
                setattr(clone, name, copy.deepcopy(value, memo))
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return _all_picklable(vars(self))


@dataclass(frozen=True)
class _Recipe:
    """Unpickles as what `make` returns."""

    make: Callable[..., Any]
    options: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(self.make, **self.options), ()


def _all_picklable(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: _picklable(value) for name, value in attributes.items()}


def _picklable(value: Any) -> Any:
    if isinstance(value, Runner):
        return _Recipe(Runner, _all_picklable(vars(value)))
    if isinstance(value, Connections):
        return _Recipe(Connections, {"settings": _picklable(value.settings)})
    if isinstance(value, Settings):
        session = value.session and _session_recipe(value.session)
        return _Recipe(Settings, vars(value) | {"session": session})
    if isinstance(value, EncryptedSerializer):
        (clone := copy.copy(value)).serde = _picklable(value.serde)
        return clone
    if isinstance(value, JsonPlusSerializer) and not value._custom_unpack_ext_hook:
        kept = {name: one for name, one in vars(value).items() if name != "_unpack_ext_hook"}
        return _Recipe(_serializer, {"kind": type(value), "attributes": kept})
    return value


def _serializer(kind: type[JsonPlusSerializer], attributes: dict[str, Any]) -> JsonPlusSerializer:
    serde = object.__new__(kind)
    allowed = attributes["_allowed_msgpack_modules"]
    JsonPlusSerializer.__init__(serde, allowed_msgpack_modules=allowed)
    vars(serde).update(attributes)
    return serde


def _session_recipe(session: Any) -> _Recipe:
    """Keys that were passed to the session travel. Any others are looked up again."""
    core = session._session
    options = {
        "region_name": session.region_name,
        "profile_name": core.instance_variables().get("profile"),
    }
    found = core._credentials  # not `get_credentials`, which would start a search
    if found and found.method == "explicit":
        options["aws_access_key_id"] = found.access_key
        options["aws_secret_access_key"] = found.secret_key
        options["aws_session_token"] = found.token
    elif found and found.method not in _standard_sources(core):
        # To drop them would let the copy act as someone else, perhaps in another account.
        raise InvalidInputError(
            "has credentials that your own code fetches, so it cannot be pickled.",
            option="session",
            remedy="Make the saver or store in the process that uses it.",
        )
    return _Recipe(type(session), options)


def _standard_sources(core: Any) -> set[str]:
    providers = core.get_component("credential_provider").providers
    return {p.METHOD for p in providers if type(p).__module__.endswith("botocore.credentials")}
