"""What the kinds of row share when they turn into DynamoDB attributes, and back."""

from __future__ import annotations

import json
import re
from typing import Any, TypeVar

from ..keys import (
    IndexKind,
    Thread,
    index_position,
    namespace_part,
    unescape,
)
from .blobs import Blob, Remote, Use

Item = dict[str, Any]  # our attributes are str, int or bytes
T = TypeVar("T")

# A stored name becomes part of an object's key, so it must not be able to act as a path.
_NAME = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9_.-]*|\.[A-Za-z0-9_.-]{2,}")
_FOLDER = re.compile(rf"({_NAME.pattern})(/({_NAME.pattern}))?")  # a table, and its region


def blob_attributes(blob: Blob) -> Item:
    return {"remote": as_json(blob)} if isinstance(blob, Remote) else {"data": blob}


def use_attributes(uses: tuple[Use, ...]) -> Item:
    return {"format": 2, "uses": as_json(uses)} if uses else {}


def index_attributes(thread: Thread, kind: IndexKind, when: int | None) -> Item:
    """The keys that give a row an entry in the index. A row with no time gets no entry."""
    return (
        {} if when is None else {"IPK": thread.index_partition(kind), "ISK": index_position(when)}
    )


def long_namespace(namespace: str) -> str | None:
    """The namespace, if it is so long that the sort key has only its hash."""
    return namespace if namespace_part(namespace).startswith("$~") else None


def as_json(value: Any) -> str | None:
    return json.dumps(value, separators=(",", ":")) if value else None


def typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError
    return value


class Reader:
    """An item's attributes, each checked for its type."""

    def __init__(self, item: Item) -> None:
        self._item = item

    def need(self, name: str, kind: type[T]) -> T:
        return typed(self._item[name], kind)

    def get(self, name: str, kind: type[T]) -> T | None:
        return self.need(name, kind) if name in self._item else None

    @property
    def thread(self) -> Thread:
        return Thread.of_partition(self.need("PK", str))

    def json(self, name: str) -> object:
        return json.loads(self.get(name, str) or "null")

    def mapping(self, name: str) -> dict[str, Any]:
        return typed(json.loads(text), dict) if (text := self.get(name, str)) else {}

    def namespace(self, part: str) -> str:
        return self.need("ns", str) if part.startswith("$~") else unescape(part)

    def indexed_at(self) -> int | None:
        return int(self.need("ISK", str).partition("#")[0]) if "ISK" in self._item else None

    def remote(self, name: str) -> Remote | None:
        match json.loads(text) if (text := self.get(name, str)) else None:
            case None:
                return None
            case [str() | None as folder, int(generation), str(blob), int(size), str(digest)]:
                if _NAME.fullmatch(blob) and (folder is None or _FOLDER.fullmatch(folder)):
                    return Remote(folder, generation, blob, size, digest)
        raise ValueError

    def blob(self) -> Blob:
        return self.remote("remote") or self.need("data", bytes)

    def uses(self) -> tuple[Use, ...]:
        def checked(entry: Any) -> Use:
            match entry:
                case [str(name), int(size), str() | None as folder, int() | None as ttl]:
                    if _NAME.fullmatch(name) and (folder is None or _FOLDER.fullmatch(folder)):
                        return Use(name, size, folder, ttl)
            raise ValueError

        return tuple(map(checked, typed(json.loads(self.get("uses", str) or "[]"), list)))
