"""Slows the writes to a partition down to what it takes, once it has throttled one.

A partition takes 1,000 write units a second. A copy, a deletion or a wide fan-out can offer many
times that, and then retries alone would starve some requests until their budgets ran out. So from
the first throttle, writes to that partition go out in turn at that rate, until it has been idle for
a while. A partition that never throttles is never slowed, and no request is sized until one does.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from .transport import Json

UNITS_PER_SECOND = 1000
_BURST_SECONDS = 0.05  # credit that light traffic can use without waiting
_IDLE_SECONDS = 5


@dataclass
class _Partition:
    paid_until: float  # when the partition will have earned the units that were sent to it
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    def charge(self, units: float) -> None:
        since = max(self.paid_until, time.monotonic() - _BURST_SECONDS)
        self.paid_until = since + units / UNITS_PER_SECOND


class Pace:
    def __init__(self) -> None:
        self._throttled: dict[str, _Partition] = {}
        self._tidied_at = time.monotonic()

    def note_throttle(self, operation: str, request: Json) -> None:
        for key in _write_units(operation, request):
            self._throttled.setdefault(key, _Partition(time.monotonic()))

    def note_reply(self, operation: str, request: Json, reply: Json) -> None:
        """Only the reply to a batch of deletions tells how large the rows were."""
        if operation != "batch_write_item":
            return
        if left_over := reply.get("UnprocessedItems"):
            self.note_throttle(operation, {"RequestItems": left_over})
        estimates = _write_units(operation, request) if self._throttled else Counter()
        consumed = sum(entry.get("CapacityUnits", 0) for entry in reply.get("ConsumedCapacity", []))
        for key in estimates.keys() & self._throttled.keys():
            self._throttled[key].charge(estimates[key] * max(consumed / estimates.total() - 1, 0))

    def slows(self, operation: str, request: Json) -> bool:
        if not self._throttled:
            return False
        self._forget_idle(time.monotonic())
        return any(key in self._throttled for key in _write_units(operation, request))

    async def wait(self, operation: str, request: Json, is_futile: Callable[[], bool]) -> float:
        """Returns when the request may be sent, with the seconds that it waited."""
        began = time.monotonic()
        for key, units in _write_units(operation, request).items():
            if partition := self._throttled.get(key):
                async with partition.turn:
                    if is_futile():
                        return 0
                    partition.charge(units)
                    while (seconds := partition.paid_until - time.monotonic()) > 0:
                        await asyncio.sleep(seconds)
        return time.monotonic() - began

    def _forget_idle(self, now: float) -> None:
        if now > self._tidied_at + 1:
            self._tidied_at, known = now, self._throttled.items()
            self._throttled = {k: p for k, p in known if now < p.paid_until + _IDLE_SECONDS}


def _write_units(operation: str, request: Json) -> Counter[str]:
    """By partition key. A row that is named by its key alone counts as a small one."""
    units: Counter[str] = Counter()
    for action in _actions(operation, request):
        row = action.get("Item") or action["Key"]
        size = sum(len(name) + len(*value.values()) for name, value in row.items())
        size += sum(len(*v.values()) for v in action.get("ExpressionAttributeValues", {}).values())
        factor = 2 if operation == "transact_write_items" else 1
        units[row["PK"]["S"]] += factor * math.ceil(size / 1024)
    return units


def _actions(operation: str, request: Json) -> Iterator[Json]:
    if operation in ("put_item", "update_item", "delete_item"):
        yield request
    elif operation == "transact_write_items":
        for entry in request["TransactItems"]:
            yield from entry.values()
    elif operation == "batch_write_item":
        for entries in request["RequestItems"].values():
            for entry in entries:
                yield from entry.values()
