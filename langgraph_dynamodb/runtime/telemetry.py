"""An OpenTelemetry span and metrics for each operation, if the API is installed.

Both hold counts only: no content, and no thread's id.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.metrics import Counter, Histogram

_NAME = "langgraph_dynamodb"
# The fields of `Usage` that are reported, each with its unit and description.
_COUNTS = {
    "requests": ("{request}", "Requests sent to DynamoDB and S3, retries included."),
    "retries": ("{request}", "Requests that were sent again."),
    "conflicts": ("{request}", "Requests refused because another was using the same row."),
    "throttles": ("{request}", "Requests refused for want of capacity."),
    "bytes_written": ("By", "Bytes of values written, after compression."),
    "bytes_read": ("By", "Bytes of values read, before decompression."),
    "read_units": ("{unit}", "Read units that DynamoDB says it billed."),
    "write_units": ("{unit}", "Write units that DynamoDB says it billed."),
    "waits": ("{run}", "Runs and leases that found their thread held."),
    "stalls": ("{run}", "Runs that were drained, or whose worker was found to have died."),
    "cancellations": ("{run}", "Runs and leases that `cancel` ended."),
}
# The SDK's own buckets are meant for milliseconds, and would put nearly every call in the first.
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


@dataclass
class Usage:
    requests: int = 0
    retries: int = 0
    conflicts: int = 0
    throttles: int = 0
    bytes_written: int = 0
    bytes_read: int = 0
    read_units: float = 0
    write_units: float = 0
    waits: int = 0
    stalls: int = 0
    cancellations: int = 0
    is_reported: bool = False  # so requests should ask what they were billed
    # Makes the operation's span the current one, for a request. It cannot be current throughout,
    # because each step of a listing runs in a context of its own.
    in_span: Callable[[], AbstractContextManager[object]] = nullcontext


@cache
def _instruments() -> tuple[Histogram, dict[str, Counter]] | None:
    """They follow a meter provider that is set later, so they are made only once."""
    try:
        from opentelemetry import metrics
    except ImportError:
        return None
    meter = metrics.get_meter(_NAME)
    named = f"{_NAME}.duration", "s", "How long an operation took, with its retries."
    try:
        duration = meter.create_histogram(*named, explicit_bucket_boundaries_advisory=_SECONDS)
    except TypeError:  # APIs before 1.30 take no advice, and another library may have pinned one
        duration = meter.create_histogram(*named)
    counters = {name: meter.create_counter(f"{_NAME}.{name}", *_COUNTS[name]) for name in _COUNTS}
    return duration, counters


@contextmanager
def measured(operation: str, table_name: str) -> Iterator[Usage]:
    if (instruments := _instruments()) is None:
        yield Usage()
        return
    from opentelemetry import trace

    (duration, counters), usage, began = instruments, Usage(is_reported=True), time.perf_counter()
    attributes = {
        "db.system.name": "aws.dynamodb",
        "db.collection.name": table_name,
        "db.operation.name": operation,
    }
    span = trace.get_tracer(_NAME).start_span(
        f"{_NAME}.{operation}", kind=trace.SpanKind.CLIENT, attributes=attributes
    )
    usage.in_span = partial(
        trace.use_span, span, record_exception=False, set_status_on_exception=False
    )
    failure = {}
    try:
        yield usage
    except Exception as error:
        # Only the type is recorded, because a serializer's error can quote the graph's state.
        failure = {"error.type": type(error).__name__}
        span.set_status(trace.StatusCode.ERROR)
        raise
    finally:
        duration.record(time.perf_counter() - began, attributes | failure)
        counts = {name: getattr(usage, name) for name in _COUNTS}
        for name in filter(counts.get, counts):
            counters[name].add(counts[name], attributes)
        span.set_attributes({f"{_NAME}.{name}": count for name, count in counts.items()} | failure)
        span.end()
