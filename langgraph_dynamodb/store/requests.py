"""LangGraph's operations, checked. A batch with a bad one is refused before any of it is done."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from langgraph.store.base import (
    GetOp,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    MatchCondition,
    PutOp,
    SearchOp,
    get_text_at_path,
    validate_op_namespace,
)

from .. import filters
from ..checks import checked_count, checked_text, several
from ..errors import InvalidInputError
from ..format import surrogates
from ..format.store.keys import Namespace, Place, Subtree, check_length
from ..format.store.values import Content
from .options import Index, checked_fields, checked_lifetime
from .times import Version

Order = Literal["newest", "key"]


@dataclass(frozen=True)
class Get:
    place: Place
    refresh: bool


@dataclass(frozen=True)
class Search:
    subtree: Subtree
    test: filters.Test | None
    query: str | None
    order: Order
    offset: int
    end: int  # the offset plus the limit
    refresh: bool


@dataclass(frozen=True)
class Listing:
    subtree: Subtree  # no namespace outside it can match
    conditions: tuple[MatchCondition, ...]
    max_depth: int | None
    offset: int
    end: int


@dataclass(frozen=True)
class Write:
    place: Place
    content: Content | None  # None deletes the item
    texts: list[str] = field(default_factory=list)  # to be embedded
    lifetime: int | None = None
    replaces: Literal["anything", "nothing"] | Version = "anything"


Request = Get | Search | Listing | Write


def checked_subtree(key_prefix: str, prefix: Any) -> Subtree:
    if not isinstance(prefix, tuple | list):  # a string would pass for a label for each letter
        raise InvalidNamespaceError(
            f"A namespace must be a tuple of labels, like ('users', 'ada'), not {prefix!r:.60}."
        )
    namespace: Namespace = tuple(prefix)
    validate_op_namespace(SearchOp(namespace))
    check_length(tuple(checked_text("A namespace's label", label) for label in namespace))
    return Subtree(key_prefix, namespace)


def checked_batch(
    key_prefix: str, index: Index | None, ops: Iterable[Any], order: Order = "newest"
) -> list[Request]:
    def checked(op: Any) -> Request:
        match op:
            case GetOp():
                return Get(checked_place(key_prefix, op.namespace, op.key), op.refresh_ttl)
            case PutOp():
                return checked_write(key_prefix, index, op)
            case SearchOp():
                return _search(key_prefix, index, op, order)
            case ListNamespacesOp():
                return _listing(key_prefix, op)
        raise InvalidInputError(
            f"must be GetOp, PutOp, SearchOp or ListNamespacesOp, not {type(op).__name__}.",
            option="ops",
        )

    return [checked(op) for op in several("ops", ops)]


def checked_write(key_prefix: str, index: Index | None, op: PutOp) -> Write:
    place = checked_place(key_prefix, op.namespace, op.key)
    if op.value is None:
        return Write(place, None)
    if not place.namespace:
        raise InvalidNamespaceError("Namespace cannot be empty.")
    if not isinstance(op.value, Mapping):
        raise InvalidInputError(f"must be a dict, not {type(op.value).__name__}.", option="value")
    fields = (
        op.index if op.index is None or op.index is False else checked_fields("index", op.index)
    )
    content = Content(surrogates.joined(dict(op.value)), fields)
    return Write(place, content, texts_of(index, place, content), checked_lifetime("ttl", op.ttl))


def conditional(write: Write, expected: object) -> Write:
    """The same write, if the item is still `expected`. None expects that there is no item."""
    if expected is None:
        return replace(write, replaces="nothing")
    if not isinstance(expected, Item):
        raise InvalidInputError(
            f"must be an item from get or search, or None, not {type(expected).__name__}.",
            option="if_unchanged",
        )
    if (expected.namespace, expected.key) != (write.place.namespace, write.place.id):
        raise InvalidInputError(f"is another item than {write.place}.", option="if_unchanged")
    return replace(write, replaces=Version.of(expected))


def texts_of(index: Index | None, place: Place, content: Content) -> list[str]:
    if index is None or content.fields is False:
        return []
    paths = index.fields if content.fields is None else content.fields
    try:
        texts = [text for path in paths for text in get_text_at_path(content.value, path)]
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(
            f"The fields to embed of {place} are not JSON ({type(error).__name__}).",
            remedy="Name the fields that hold text, or pass index=False.",
        ) from error
    return list(dict.fromkeys(texts))


def checked_place(key_prefix: str, namespace: Any, key: object) -> Place:
    labels = checked_subtree(key_prefix, namespace).namespace
    check_length(labels, name := checked_text("key", str(key)))
    return Place(key_prefix, labels, name)


def _page(op: SearchOp | ListNamespacesOp) -> tuple[int, int]:
    offset, limit = checked_count("offset", op.offset, 0), checked_count("limit", op.limit, 0)
    return (offset, offset + limit) if limit else (0, 0)


def _search(key_prefix: str, index: Index | None, op: SearchOp, order: Order) -> Search:
    if order not in ("newest", "key"):
        raise InvalidInputError(f"must be 'newest' or 'key', not {order!r:.40}.", option="order")
    op = op._replace(query=surrogates.joined(op.query), filter=surrogates.joined(op.filter))
    if op.query is not None and checked_text("query", op.query) and order == "key":
        raise InvalidInputError("cannot be 'key' beside a query, which ranks.", option="order")
    query = op.query if op.query and index else None
    subtree, test = checked_subtree(key_prefix, op.namespace_prefix), filters.compiled(op.filter)
    return Search(subtree, test, query, order, *_page(op), op.refresh_ttl)


def _listing(key_prefix: str, op: ListNamespacesOp) -> Listing:
    conditions, fixed = [], Subtree(key_prefix, ())
    for kind, given in op.match_conditions or ():
        if kind not in ("prefix", "suffix"):
            raise InvalidInputError("must be 'prefix' or 'suffix'.", option="match_type")
        path = checked_subtree(key_prefix, (given,) if isinstance(given, str) else given).namespace
        conditions.append(MatchCondition(kind, path))
        literal = path[: (*path, "*").index("*")]
        if kind == "prefix" and len(literal) > len(fixed.namespace):
            fixed = Subtree(key_prefix, literal)
    depth = None if op.max_depth is None else checked_count("max_depth", op.max_depth, 0)
    return Listing(fixed, tuple(conditions), depth, *_page(op))
