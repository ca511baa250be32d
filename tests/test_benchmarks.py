"""The benchmarks' meter reports what the emulator served. `tests/local` checks the rules."""

import secrets

import boto3
import pytest

from benchmarks.meter import Meter, round_trips
from langgraph_dynamodb import DynamoDBSaver
from langgraph_dynamodb.local import bill, emulator
from tests.support.graphs import noise, put, thread, values


@pytest.fixture
def metered():
    meters = []

    def around(app):
        meters.append(Meter(app))
        return meters[0]

    with (
        emulator.running(around) as server,
        DynamoDBSaver(
            secrets.token_hex(8),
            session=boto3.Session(**emulator.CREDENTIALS),
            boto_config=emulator.CONFIG,
            endpoint_url=server.url,
            cache_bytes=0,
        ) as saver,
    ):
        saver.setup()
        yield meters[0], saver


def test_the_meter_gives_the_bill_since_it_was_last_asked(metered):
    meter, saver = metered
    put(saver, thread(), {"file": noise(20 * 1024)})
    assert 20 < meter.take().write_units < 20 + 15
    saver.get_tuple(thread())
    read = meter.take()
    assert read.write_units == 0 and 20 / 4 < read.read_units < 20 / 4 + 10
    assert read.dollars == pytest.approx(read.read_units * 0.125e-6)


def test_a_rehearsed_read_is_answered_once_without_the_emulator(metered):
    meter, saver = metered
    put(saver, thread(), {"n": 1})
    meter.configure(0, False)
    meter.rehearse()
    saver.get_tuple(thread())
    meter.replay()
    rehearsed = bill(saver)
    assert values(saver, thread()) == {"n": 1}
    assert (bill(saver), meter.unrehearsed()) == (rehearsed, 0)
    saver.get_tuple(thread())
    assert meter.unrehearsed() == (bill(saver) - rehearsed).requests.total() > 0


def test_requests_that_overlap_are_one_round_trip():
    assert round_trips([(0, 2), (1, 3), (3, 4), (3.5, 5), (5, 6)]) == 3
