"""Rows as DynamoDB items, and back.

Invariant: an item decodes to the row that was encoded, or raises. The checksum covers the keys and
every attribute except `ttl`, `visible_until` and `pruned`, which are changed in place.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar

from ..errors import UnsupportedFormatError, brief, damaged
from . import frames
from .rows import Meta, Row
from .rows.attributes import Reader
from .rows.kinds import KINDS, kind_at
from .store import rows as store_rows
from .store.cache_keys import CACHE_MARK
from .store.keys import PARTITION_MARK
from .store.rows import StoreRow

Item = dict[str, Any]  # our attributes are str, int or bytes
R = TypeVar("R")

FORMAT = 3  # the newest that this release reads
_CHECKED = frozenset(
    {"PK", "SK", "IPK", "ISK", "format", "gen", "put", "ns", "data", "remote"}
).union(*(kind.checked.split() for kind in KINDS))


def is_ours(item: Item) -> bool:
    """Either sign is enough: a row of ours that lost the other is damaged, not someone else's."""
    is_marked = "format" in item and ("gen" in item or is_of_store(item))
    return isinstance(item.get("sum"), bytes) or is_marked


def is_of_store(item: Item) -> bool:
    """Whether it is one of the store's kinds of row, which the cache uses too."""
    return str(item.get("PK")).startswith((PARTITION_MARK, CACHE_MARK))


def is_of_cache(item: Item) -> bool:
    return str(item.get("PK")).startswith(CACHE_MARK)


def check_format(item: Item) -> None:
    newest = store_rows.FORMAT if is_of_store(item) else FORMAT
    if isinstance(found := item.get("format"), int) and found > newest:
        raise UnsupportedFormatError(
            f"A row is in format {found}, and this release reads up to format {newest}. "
            "Upgrade langgraph-dynamodb."
        )


def encode(row: Row | StoreRow) -> Item:
    """A row is stamped with format 1 unless its attributes say that it needs a later one."""
    attributes = {"PK": row.key.partition, "SK": row.key.sort, "format": 1, "ttl": row.ttl}
    if isinstance(row, StoreRow):
        attributes["format"] = 2
    attributes |= row.attributes()
    # A folder with a region came with format 3. A META row's format 1 also tells how to read it.
    has_region = any("/" in str(attributes.get(name)) for name in ("remote", "keyframe", "uses"))
    if has_region and not (isinstance(row, Meta) and row.format == 1):
        attributes["format"] = 3
    item = {name: value for name, value in attributes.items() if value is not None}
    return item | {"sum": checksum(item)}


def decode(item: Item) -> Row:
    return _decoded(item, _thread_row)


def decode_stored(item: Item) -> StoreRow:
    """Decodes a row of the store's partitions."""
    return _decoded(item, _store_row)


def _thread_row(item: Item) -> Row:
    if (kind := kind_at(item["SK"])) is None:
        raise ValueError
    parts = item["SK"].split("#")[len(kind.prefix.rstrip("#").split("#")) :]
    return kind.row.decode(Reader(item), *parts)


def _store_row(item: Item) -> StoreRow:
    return store_rows.KINDS[item["SK"].partition("#")[0]].decode(Reader(item))


def _decoded(item: Item, read: Callable[[Item], R]) -> R:
    check_format(item)
    fault = "fails its checksum"
    try:
        if item.get("sum") == checksum(item):
            fault = "is malformed"
            return read(item)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        fault = "is malformed"
    raise damaged(f"row {brief(str(item.get('SK')))} of {brief(str(item.get('PK')))} {fault}")


def checksum(item: Item) -> bytes:
    checked = store_rows.CHECKED if is_of_store(item) else _CHECKED
    covered = [[name, item[name]] for name in sorted(checked.intersection(item))]
    return hashlib.sha256(frames.pack(covered)).digest()[:8]
