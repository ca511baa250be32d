"""Looks across key prefixes, which nothing else does. Only an operator's tasks may use this.

A task that visits everything under a mistyped or forgotten key prefix finds nothing, and would
report success. A backup of nothing is then trusted until the day that it is needed.
"""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Literal

from ..aws.transport import Json
from ..errors import InvalidInputError
from ..format.keys import unescape
from ..operation.context import Context

_MARKS = {"thread": "THREAD", "item": "STORE"}
_MOST_NAMED = 3


async def partitions(context: Context, kind: Literal["thread", "item"]) -> AsyncIterator[str]:
    """The partition key of each row of a thread, or of the store, under any key prefix."""
    request: Json = {"ConsistentRead": True, "ProjectionExpression": "PK"}
    while True:
        page = await context.table.request("scan", **request)
        for item in page["Items"]:
            match item["PK"].get("S", "").split("#"):
                case [mark, _, _] if mark == _MARKS[kind]:
                    yield item["PK"]["S"]
        if "LastEvaluatedKey" not in page:
            return
        request["ExclusiveStartKey"] = page["LastEvaluatedKey"]


async def check_key_prefix(context: Context, kind: Literal["thread", "item"]) -> None:
    """Raises if the table has rows of this kind, and none of them is under our key prefix."""
    ours, others = context.settings.key_prefix, set[str]()
    async for partition in partitions(context, kind):
        if (prefix := unescape(partition.split("#")[1])) == ours:
            return
        others.add(prefix)
    if others:
        named = ", ".join(f"{prefix!r:.80}" for prefix in sorted(others)[:_MOST_NAMED])
        more = f" and {len(others) - _MOST_NAMED:,} more" if len(others) > _MOST_NAMED else ""
        raise InvalidInputError(
            f"is {ours!r:.80}, which has no {kind}. The table's {kind}s are under {named}{more}.",
            option="key_prefix",
            remedy="Give the one that your application uses.",
        )
