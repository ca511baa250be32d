import sys

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from langgraph_dynamodb import InvalidInputError, ThreadBusyError, local
from langgraph_dynamodb.runtime import telemetry
from tests.archive import runs
from tests.support import wire as faults
from tests.support.graphs import begin_run, chat, noise, put, say, thread
from tests.support.world import session


@pytest.fixture
def spans(monkeypatch, saver):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    return exporter.get_finished_spans


def count(span, name):
    return span.attributes[f"langgraph_dynamodb.{name}"]


def test_each_operation_is_a_span_with_its_counts_under_the_callers(world, saver, wire, spans):
    begin_run(saver, wire)
    wire.inject(faults.refuse("ThrottlingException"))
    billed = faults.edit_reply(lambda reply: reply.update(ConsumedCapacity=[{"CapacityUnits": 16}]))
    wire.inject(billed, "TransactWriteItems")
    with trace.get_tracer("app").start_as_current_span("request"):
        put(saver, thread(), {"secret": noise(5000)})
        list(world.saver().list(thread()))

    stored, listed, request = spans()[-3:]
    assert (stored.name, listed.name) == (
        "langgraph_dynamodb.put",
        "langgraph_dynamodb.list_checkpoints",
    )
    assert stored.parent.span_id == listed.parent.span_id == request.context.span_id
    assert [count(stored, name) for name in ("requests", "retries", "write_units")] == [2, 1, 16]
    assert 5000 < count(stored, "bytes_written") <= count(listed, "bytes_read") < 6000
    assert count(listed, "read_units") > 0
    assert all(call.body["ReturnConsumedCapacity"] == "TOTAL" for call in wire.take())


def test_a_span_that_the_sdk_begins_is_a_child_of_its_operations(world, spans):
    def as_instrumentation_does(model, **_):
        trace.get_tracer("sdk").start_span(model.name).end()

    events = session(world.transport).events
    events.register("before-call", as_instrumentation_does)
    try:
        saver = world.saver(s3=0, setup=False)
        put(saver, thread(), {"text": "hi"})
        list(saver.list(thread()))
    finally:
        events.unregister("before-call", as_instrumentation_does)

    names = {span.context.span_id: span.name for span in spans()}
    pairs = {(span.parent and names[span.parent.span_id], span.name) for span in spans()}
    assert ("langgraph_dynamodb.put", "PutObject") in pairs
    assert ("langgraph_dynamodb.list_checkpoints", "Query") in pairs
    assert all(parent or name.startswith("langgraph_dynamodb.") for parent, name in pairs)


def test_a_failure_is_recorded_without_content(saver, spans):
    with pytest.raises(InvalidInputError):
        put(saver, thread("private"), {"private": object()})
    (span,) = spans()
    assert span.status.status_code == trace.StatusCode.ERROR
    assert "private" not in span.to_json()


@pytest.fixture
def points(monkeypatch, saver):
    """Gives a metric's data points by operation. No span is recorded."""
    provider = MeterProvider([reader := InMemoryMetricReader()])
    monkeypatch.setattr(metrics, "get_meter", provider.get_meter)
    telemetry._instruments.cache_clear()

    def points(name):
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        (metric,) = [one for one in scope.metrics if one.name == f"langgraph_dynamodb.{name}"]
        return {point.attributes["db.operation.name"]: point for point in metric.data.data_points}

    yield points
    telemetry._instruments.cache_clear()


def test_metrics_add_up_the_savers_and_the_stores_operations(world, saver, wire, points):
    wire.inject(faults.refuse("ThrottlingException"), "TransactWriteItems")
    wire.inject(faults.cancel("None", "TransactionConflict"), "TransactWriteItems", times=2)
    billed = faults.edit_reply(lambda reply: reply.update(ConsumedCapacity=[{"CapacityUnits": 16}]))
    wire.inject(billed, "TransactWriteItems", times=None)
    for name in "ab":
        put(saver, thread(name), {"secret": noise(5000)})
    sent = wire.take()
    store = world.store(setup=False)
    store.put(("ada",), "likes", {"tea": True})
    store.get(("ada",), "likes")

    names = ("requests", "retries", "conflicts", "throttles", "write_units")
    assert [points(name)["put"].value for name in names] == [len(sent), 3, 2, 1, 32]
    assert all(call.body["ReturnConsumedCapacity"] == "TOTAL" for call in sent)
    assert 10_000 < points("bytes_written")["put"].value < 12_000
    assert {name: point.count for name, point in points("duration").items()} == {
        "put": 2,
        "store_batch": 2,
    }
    assert points("bytes_read")["store_batch"].value > 0


@pytest.mark.moto
def test_the_emulator_reports_the_units_that_it_bills(world, saver, points):
    before = local.bill(saver)
    put(saver, thread(), {"file": noise(200 * 1024)})
    world.saver().get_tuple(thread())
    spent = local.bill(saver) - before
    assert sum(totals(points("write_units")).values()) == spent.write_units > 200
    assert sum(totals(points("read_units")).values()) == spent.read_units > 200 / 4


def totals(points):
    return {operation: point.value for operation, point in points.items()}


def test_a_run_that_finds_its_thread_held_counts_as_one_wait(world, clock, points):
    runs.leased(world, "t", clock)
    with pytest.raises(ThreadBusyError):
        say(chat(world.saver(wait_seconds=0.2)), "again")
    assert totals(points("waits")) == {"start_run": 1}


def test_a_stall_counts_when_its_run_is_drained_or_another_finds_it_dead(
    world, saver, clock, points
):
    with pytest.raises(SystemExit):
        say(runs.answering(saver, sys.exit), "hi", thread("drained"))
    runs.stalled(world, "dead", clock)
    runs.stalled(world, "dead too", clock)
    for name in ("drained", "dead"):
        chat(saver).invoke(None, thread(name))
    with saver.lease("dead too"):
        chat(saver).invoke(None, thread("dead too"))
    assert totals(points("stalls")) == {"end_run": 1, "start_run": 1, "acquire_lease": 1}


def test_a_cancellation_counts_only_if_it_ended_something(world, saver, clock, points):
    runs.cancelled(world, "t", clock)
    assert not saver.cancel("t")
    assert totals(points("cancellations")) == {"cancel": 1}
    assert points("duration")["cancel"].count == 2


def test_a_failures_duration_has_its_type_and_no_content(world, saver, points):
    with pytest.raises(InvalidInputError) as raised:
        put(saver, thread("private"), {"private": object()})
    assert dict(points("duration")["put"].attributes) == {
        "db.system.name": "aws.dynamodb",
        "db.collection.name": world.table,
        "db.operation.name": "put",
        "error.type": raised.type.__name__,
    }
