"""What DynamoDB does under load and the emulators never do. Each is off until a test sets it."""

import json
import math
import re
import threading
import time
from collections import Counter

from werkzeug import Response

from tests.support.contract import item_size

_SINGLE_WRITES = ("PutItem", "UpdateItem", "DeleteItem")


class Limits:
    def __init__(self):
        # How long a transaction holds its items, those that it only checks too. Meanwhile any
        # other write or transaction that names one of them is refused.
        self.transaction_seconds = None
        # The write units that a partition takes in a second. It can save up one second's worth.
        self.units_per_second = None
        # The rows from which an index answers, in place of the table's. See `World.stale_index`.
        self.indexed_rows = None
        self.refusals = Counter()  # of "conflicts" and "throttles"
        self._held = {}  # by item, the token of its transaction
        self._empty_at = {}  # by partition, when it ran out of units, or will have repaid them
        self._lock = threading.Lock()

    def serve(self, operation, request, forward):
        """`forward` has the emulator carry out the request, or the one that it is given."""
        if self.indexed_rows is not None and operation == "Query" and "IndexName" in request:
            return _reply(_query(self.indexed_rows, request))
        if self.transaction_seconds is None and self.units_per_second is None:
            return forward()
        if operation.startswith("Transact"):
            return self._transaction(operation, request, forward)
        if operation == "BatchWriteItem":
            return self._batch(request, forward)
        if operation in _SINGLE_WRITES:
            with self._lock:
                (reason,) = self._reasons_to_refuse([request], 1)
            if reason:
                return _reply({"__type": f"{reason}Exception", "message": reason}, 400)
        return forward()

    def transactions(self):
        """The tokens of those that hold items now."""
        with self._lock:
            return set(self._held.values())

    def _transaction(self, operation, request, forward):
        actions = [action for entry in request["TransactItems"] for action in entry.values()]
        token, rate = request.get("ClientRequestToken"), 2 * (operation == "TransactWriteItems")
        with self._lock:
            if token and token in self._held.values():
                return _reply({"__type": "TransactionInProgressException"}, 400)
            reasons = self._reasons_to_refuse(actions, rate)
            if any(reasons):
                codes = [{"Code": reason or "None"} for reason in reasons]
                refusal = {"__type": "TransactionCanceledException", "CancellationReasons": codes}
                return _reply(refusal, 400)
            held = [*map(_item, actions)] if token and self.transaction_seconds else []
            self._held |= dict.fromkeys(held, token)
        try:
            time.sleep(self.transaction_seconds or 0)
            return forward()
        finally:
            with self._lock:
                for item in held:
                    self._held.pop(item, None)

    def _batch(self, request, forward):
        ((table, entries),) = request["RequestItems"].items()
        taken, left = [], []
        with self._lock:
            for entry in entries:
                (action,) = entry.values()
                (refused,) = self._reasons_to_refuse([action | {"TableName": table}], 1)
                (left if refused else taken).append(entry)
        if not left:
            return forward()
        if not taken:
            return _reply({"__type": "ProvisionedThroughputExceededException"}, 400)
        reply = json.loads(forward(request | {"RequestItems": {table: taken}}).data)
        return _reply(reply | {"UnprocessedItems": {table: left}})

    def _reasons_to_refuse(self, actions, rate):
        """One for each action. If there is none, the units are taken, on credit if need be."""
        now, reasons = time.monotonic(), []
        for item in map(_item, actions):
            is_empty = self.units_per_second and rate and self._empty_at.get(item[:2], now) > now
            throttle = "ProvisionedThroughputExceeded" if is_empty else None
            reasons.append("TransactionConflict" if item in self._held else throttle)
        if any(reasons):
            self.refusals["conflicts" if "TransactionConflict" in reasons else "throttles"] += 1
        elif self.units_per_second:
            for action in actions:  # a row that is named by its key counts as a small one
                units = rate * math.ceil(item_size(action.get("Item") or action["Key"]) / 1024)
                since = max(self._empty_at.get(_item(action)[:2], -math.inf), now - 1)
                self._empty_at[_item(action)[:2]] = since + units / self.units_per_second
        return reasons


def _item(action):
    row = action.get("Item") or action["Key"]
    return action["TableName"], str(row.get("PK")), str(row.get("SK"))


def _reply(content, status=200):
    return Response(json.dumps(content), status)


def _query(rows, request):
    """Serves `IPK = :a AND ISK BETWEEN :b AND :c`, on an index that holds keys only."""
    labels = re.findall(r":\w+", request["KeyConditionExpression"])
    partition, low, high = (request["ExpressionAttributeValues"][label]["S"] for label in labels)
    names, is_descending = ("ISK", "PK", "SK", "IPK"), not request.get("ScanIndexForward", True)

    def position(entry):
        return [entry[name]["S"] for name in names]

    entries = [
        {name: row[name] for name in names}
        for row in rows
        if row["IPK"]["S"] == partition and low <= row["ISK"]["S"] <= high
    ]
    if start := request.get("ExclusiveStartKey"):
        entries = [
            e for e in entries if e != start and (position(e) < position(start)) == is_descending
        ]
    page = sorted(entries, key=position, reverse=is_descending)[: request.get("Limit")]
    more = {"LastEvaluatedKey": page[-1]} if len(page) == request.get("Limit") else {}
    return {"Items": page, "Count": len(page), **more}
