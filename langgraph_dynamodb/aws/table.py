"""Reads and writes rows, and hides DynamoDB's paging, batch limits and wire format.

Every read is strongly consistent, except those of an index.
"""

from __future__ import annotations

import logging
import secrets
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from ..errors import StorageError, brief, damaged
from ..format import items
from ..format.items import Item
from ..format.keys import Key, Span, partition_prefix
from ..format.rows import Row
from ..format.store.rows import StoreRow
from ..runtime.concurrency import each
from .client import Backoff, Client
from .expressions import Expression, assign, from_wire, key_range, only, render, starts, to_wire
from .failures import ConditionError
from .transport import Json

R = TypeVar("R", bound=Row | StoreRow)
logger = logging.getLogger("langgraph_dynamodb")

TABLE_KEYS = ("PK", "SK")
INDEX_KEYS = ("IPK", "ISK")
_READS = {"get_item", "batch_get_item", "transact_get_items", "query", "scan"}
_ACROSS_TABLES = {
    "batch_get_item",
    "batch_write_item",
    "transact_get_items",
    "transact_write_items",
}
_MARKS = ("format", "gen", "sum")  # what `items.is_ours` looks at
_LARGEST_PAGE = 1000  # a megabyte of small rows takes many times that once it is parsed


class Put(NamedTuple):
    row: Row | StoreRow
    condition: Expression | None = None


class Check(NamedTuple):
    key: Key
    condition: Expression


class Update(NamedTuple):
    key: Key
    change: Expression
    condition: Expression | None = None


class Delete(NamedTuple):
    key: Key
    condition: Expression | None = None


Action = Put | Check | Update | Delete
_IN_TRANSACTION = {Put: "Put", Check: "ConditionCheck", Update: "Update", Delete: "Delete"}


class Page(NamedTuple):
    items: list[Item]
    rest: Span | None  # what is still to be read


class IndexEntry(NamedTuple):
    """An entry of the index. The row that it names may have changed or gone."""

    position: str
    key: Key

    @classmethod
    def of(cls, item: Item) -> IndexEntry:
        return cls(item["ISK"], Key(item["PK"], item["SK"]))

    @property
    def ticks(self) -> int:
        return int(self.position.partition("#")[0])


@dataclass(frozen=True)
class Table:
    client: Client

    @property
    def name(self) -> str:
        return self.client.settings.table_name

    def hurried(self) -> Table:
        """The table with a short retry budget, for cleanup after a call has spent its own."""
        return Table(replace(self.client, is_hurried=True))

    def urgent(self) -> Table:
        """The table for a request that must not wait behind others, such as a lease's renewal."""
        return Table(replace(self.client, is_urgent=True))

    async def request(
        self,
        operation: str,
        *,
        settle: bool = False,
        backoff: Backoff | None = None,
        **parameters: Any,
    ) -> Json:
        """Sends any of the SDK's operations to this table. `Client.request` has the options."""
        if operation not in _ACROSS_TABLES:
            parameters = {"TableName": self.name} | parameters
        return await self.client.request("dynamodb", operation, parameters, settle, backoff)

    async def get(self, kind: type[R], key: Key) -> R | None:
        reply = await self._metered("get_item", Key=_key(key), ConsistentRead=True)
        found = self._ours([reply["Item"]] if "Item" in reply else [])
        return decode_as(kind, found[0]) if found else None

    async def get_many(self, keys: Iterable[Key]) -> Rows:
        async def get(chunk: list[Key]) -> list[Json]:
            request = {"Keys": [_key(key) for key in chunk], "ConsistentRead": True}
            replies = await self._batch("batch_get_item", request, "UnprocessedKeys")
            return [i for r in replies for found in r.get("Responses", {}).values() for i in found]

        return self._by_key(await each(get, _chunks(keys, 100)))

    async def get_settled(self, keys: Iterable[Key]) -> Rows:
        """Reads in a transaction: no other read waits for one that is writing these rows."""

        async def get(chunk: list[Key]) -> list[Json]:
            gets = [{"Get": {"TableName": self.name, "Key": _key(key)}} for key in chunk]
            reply = await self._metered("transact_get_items", TransactItems=gets)
            return [found["Item"] for found in reply["Responses"] if "Item" in found]

        return self._by_key(await each(get, _chunks(keys, 10)))  # ten rows stay under 4 MB

    async def wait_for(self, key: Key) -> None:
        """Returns once no transaction is writing this row.

        Other reads can see half of one, and it can stall for seconds. So call this before taking
        a row for lost, and look again.
        """
        await self.get_settled([key])

    def _by_key(self, chunks: list[list[Json]]) -> Rows:
        found = self._ours(item for chunk in chunks for item in chunk)
        return Rows({Key(item["PK"], item["SK"]): item for item in found})

    async def rows(
        self,
        kind: type[R],
        span: Span,
        *,
        descending: bool = False,
        first_page: int | None = _LARGEST_PAGE,
    ) -> AsyncIterator[R]:
        """`first_page=None` sets no limit on pages: fewer round trips, for more memory."""
        async for item in self.items(span, descending=descending, first_page=first_page):
            yield decode_as(kind, item)

    async def all(self, kind: type[R], span: Span) -> list[R]:
        return [row async for row in self.rows(kind, span, first_page=None)]

    async def items(
        self,
        span: Span,
        *names: str,
        descending: bool = False,
        first_page: int | None = _LARGEST_PAGE,
    ) -> AsyncIterator[Item]:
        """Yields rows undecoded, so damaged ones too. `names` limits the attributes fetched."""
        request = render(KeyCondition=key_range(TABLE_KEYS, *span), Projection=_narrowed(names))
        request |= {"ConsistentRead": True, "ScanIndexForward": not descending}
        async for page in self._pages("query", request, first_page):
            for item in self._ours(page):
                yield item

    async def page(self, span: Span, *names: str, limit: int = _LARGEST_PAGE) -> Page:
        """The start of a span, in one request, for a reader that chooses where to go on."""
        request = render(KeyCondition=key_range(TABLE_KEYS, *span), Projection=_narrowed(names))
        request |= {"ConsistentRead": True, "Limit": min(limit, _LARGEST_PAGE)}
        reply = await self._metered("query", **request)
        # No key of ours is another with only "#" added, and no other character sorts below that.
        last = from_wire(reply.get("LastEvaluatedKey", {})).get("SK")
        rest = span._replace(low=f"{last}#") if last and last < span.high else None
        return Page(self._ours(reply["Items"]), rest)

    async def nearest(
        self, index_name: str, vector: tuple[float, ...], where: Expression, count: int
    ) -> list[tuple[Key, float]]:
        """The rows that a vector index finds closest, with their distances. It may lag."""
        request = render(SearchCondition=where) | {"IndexName": index_name, "TopK": count}
        request["SearchVector"] = to_wire({"vector": vector})["vector"]["L"]
        hits = (await self._metered("search_vectors", **request))["SearchResults"]
        found = [(from_wire(hit["Item"]), hit["Score"]) for hit in hits]
        return [(Key(item["PK"], item["SK"]), distance) for item, distance in found]

    async def scan(self, where: Expression | None, *names: str) -> AsyncIterator[Item]:
        """The items under our key prefix, in no order."""
        ours = starts("PK", partition_prefix(self.client.settings.key_prefix))
        request = render(Filter=ours & where if where else ours, Projection=_narrowed(names))
        async for page in self._pages("scan", request | {"ConsistentRead": True}, None):
            for item in self._ours(page):
                yield item

    async def index_entries(
        self, partition: str, lowest: str, highest: str, first_page: int
    ) -> AsyncIterator[IndexEntry]:
        """One partition of the index, newest first."""
        request = render(KeyCondition=key_range(INDEX_KEYS, partition, lowest, highest))
        request |= {"IndexName": self.client.settings.index_name, "ScanIndexForward": False}
        async for page in self._pages("query", request, first_page):
            for item in page:
                yield IndexEntry.of(from_wire(item))

    async def put(
        self, row: Row | StoreRow, condition: Expression | None = None, *, settle: bool = False
    ) -> None:
        await self._metered("put_item", settle=settle, **self._action(Put(row, condition)))

    async def transact(self, actions: Sequence[Action], *, settle: bool = False) -> None:
        """All or nothing. The token is drawn once, so a retry cannot apply it twice."""
        name = {"TableName": self.name}
        entries = [{_IN_TRANSACTION[type(one)]: name | self._action(one)} for one in actions]
        token = secrets.token_hex(18)
        checked = [one.key for one in actions if isinstance(one, Check)]
        named = (one.row.key if isinstance(one, Put) else one.key for one in actions)
        async with self.client.traffic.turn(checked, named):
            await self._metered(
                "transact_write_items",
                settle=settle,
                TransactItems=entries,
                ClientRequestToken=token,
            )

    async def set(self, key: Key, name: str, value: str | int, condition: Expression) -> bool:
        """Sets one attribute. False if the condition does not hold."""
        update = render(Update=assign(name, value), Condition=condition)
        return await self._if_met("update_item", key, update)

    async def delete(self, key: Key, condition: Expression) -> bool:
        return await self._if_met("delete_item", key, render(Condition=condition))

    async def delete_many(self, keys: Iterable[Key]) -> None:
        """Unconditional, so only for rows whose keys are never used again."""

        async def delete(chunk: list[Key]) -> None:
            request = [{"DeleteRequest": {"Key": _key(key)}} for key in chunk]
            await self._batch("batch_write_item", request, "UnprocessedItems")

        await each(delete, _chunks(keys, 25))

    async def _if_met(self, operation: str, key: Key, expressions: Json) -> bool:
        try:
            await self._metered(operation, Key=_key(key), **expressions)
        except ConditionError:
            return False
        return True

    def _action(self, action: Action) -> Json:
        if isinstance(action, Update):
            written = (term for term in action.change.terms if isinstance(term, bytes))
            self.client.usage.bytes_written += max(map(len, written), default=0)
            expressions = render(Update=action.change, Condition=action.condition)
            return {"Key": _key(action.key), **expressions}
        if isinstance(action, Check | Delete):
            return {"Key": _key(action.key), **render(Condition=action.condition)}
        item = items.encode(action.row)
        self.client.usage.bytes_written += len(item.get("data", b""))
        return {"Item": to_wire(item), **render(Condition=action.condition)}

    def _ours(self, page: Iterable[Json]) -> list[Item]:
        ours = []
        for item in map(from_wire, page):
            if not items.is_of_cache(item):  # an entry of a newer format is only a miss
                items.check_format(item)
            if items.is_ours(item):
                ours.append(item)
                if isinstance(data := item.get("data"), bytes):
                    self.client.usage.bytes_read += len(data)
            else:
                where = brief(str(item.get("SK"))), brief(str(item.get("PK")))
                logger.warning("Skipped row %s of %s: this library did not write it.", *where)
        return ours

    async def _pages(
        self, operation: str, request: Json, limit: int | None
    ) -> AsyncIterator[list[Json]]:
        """Pages start at `limit` rows and grow, for readers that may need only the first few."""
        while True:
            reply = await self._metered(operation, **request, **{"Limit": limit} if limit else {})
            yield reply["Items"]
            if "LastEvaluatedKey" not in reply:
                return
            request = request | {"ExclusiveStartKey": reply["LastEvaluatedKey"]}
            limit = limit and min(4 * limit, _LARGEST_PAGE)

    async def _batch(self, operation: str, request: object, left_over: str) -> list[Json]:
        remaining: Json = {self.name: request}
        replies, backoff = [], self.client.backoff()
        while True:
            reply = await self._metered(operation, backoff=backoff, RequestItems=remaining)
            replies.append(reply)
            sent, remaining = remaining, reply.get(left_over, {})
            if not remaining:
                return replies
            if _count(remaining) < _count(sent):
                backoff = self.client.backoff()  # a reply also stops short at a partition's 1 MB
            if not await backoff.pause():
                raise StorageError(
                    f"The table {self.name!r} kept throttling a batch: "
                    "raise its capacity, or try again later."
                )
            self.client.usage.retries += 1

    async def _metered(self, operation: str, **request: Any) -> Json:
        """A request for rows, whose capacity units are added to the call's usage."""
        usage = self.client.usage
        if usage.is_reported or operation == "batch_write_item":  # `pacing.py` needs to know
            request["ReturnConsumedCapacity"] = "TOTAL"
        reply = await self.request(operation, **request)
        consumed = reply.get("ConsumedCapacity", [])
        for entry in consumed if isinstance(consumed, list) else [consumed]:
            if operation in _READS:
                usage.read_units += entry.get("CapacityUnits", 0)
            else:
                usage.write_units += entry.get("CapacityUnits", 0)
        return reply


@dataclass(frozen=True)
class Rows:
    """The result of a batch of gets."""

    found: dict[Key, Item]

    def get(self, kind: type[R], key: Key) -> R | None:
        return decode_as(kind, self.found[key]) if key in self.found else None


def decode_as(kind: type[R], item: Item) -> R:
    row = items.decode_stored(item) if items.is_of_store(item) else items.decode(item)
    if not isinstance(row, kind):
        raise damaged(f"row {brief(item['SK'])} is of the wrong kind")
    return row


def _count(batch: Json) -> int:
    return sum(len(part["Keys"] if isinstance(part, dict) else part) for part in batch.values())


def _key(key: Key) -> Json:
    return to_wire(dict(zip(TABLE_KEYS, key, strict=True)))


def _narrowed(names: Sequence[str]) -> Expression | None:
    return only(*dict.fromkeys([*TABLE_KEYS, *_MARKS, *names])) if names else None


def _chunks(keys: Iterable[Key], size: int) -> list[list[Key]]:
    distinct = list(dict.fromkeys(keys))
    return [distinct[start : start + size] for start in range(0, len(distinct), size)]
