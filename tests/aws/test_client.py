"""Which failures are retried, for how long, and what the user is told when they last."""

import asyncio
import json
import socket
import ssl
import struct
import threading
import time
import zlib
from datetime import UTC, datetime, timedelta

import boto3
import pytest
import urllib3
from botocore.config import Config
from botocore.credentials import RefreshableCredentials
from botocore.response import StreamingBody

from langgraph_dynamodb import StorageError
from langgraph_dynamodb.aws import client
from langgraph_dynamodb.local import emulator, server
from tests.support import wire as faults
from tests.support.graphs import chat, noise, put, say, thread, values
from tests.support.wire import Response


@pytest.mark.one_transport
def test_an_expired_token_is_retried_with_refreshed_credentials(world, wire):
    def fetch():
        expiry = (datetime.now(UTC) + timedelta(seconds=60)).isoformat()
        tokens.append(token := f"token-{len(tokens)}")
        return {"access_key": "a", "secret_key": "b", "token": token, "expiry_time": expiry}

    tokens, session = [], boto3.Session()
    session._session._credentials = RefreshableCredentials.create_from_metadata(fetch(), fetch, "")
    saver = world.saver(session=session)
    refused = wire.inject(faults.refuse("ExpiredTokenException"), "TransactWriteItems")

    assert values(world.saver(), put(saver, thread(), {"n": 1})) == {"n": 1}
    first, second = (call for call in wire.take() if call.op == "TransactWriteItems")
    assert [first] == refused
    assert first.headers["X-Amz-Security-Token"] != second.headers["X-Amz-Security-Token"]


def test_credentials_that_stay_expired_fail_after_three_attempts(saver, wire):
    attempts = wire.inject(faults.refuse("ExpiredTokenException"), "GetItem", times=None)
    with pytest.raises(StorageError, match="credentials have expired"):
        saver.get_tuple(thread(checkpoint_id="1"))
    assert len(attempts) == 3


def test_a_tls_error_in_the_body_of_an_object_is_retried(world, monkeypatch):
    put(world.saver(s3=0), thread(), {"n": 1})
    if world.transport == "boto3":
        body, errors = StreamingBody, [urllib3.exceptions.SSLError("bad record mac")]
    else:
        from aiobotocore.response import StreamingBody as body

        errors = [ssl.SSLError("bad record mac")]
    read = body.read

    def read_or_fail(self, *arguments, **options):
        if errors:
            raise errors.pop()
        return read(self, *arguments, **options)

    monkeypatch.setattr(body, "read", read_or_fail)
    assert values(world.saver(s3=0), thread()) == {"n": 1} and not errors


def test_an_upload_that_fails_after_the_whole_budget_is_tried_again(world, wire, impatient):
    saver = world.saver(s3=1000)
    hit = wire.inject(lambda call, forward: time.sleep(0.4), "PutObject")
    assert values(saver, put(saver, thread(), {"file": noise(5000)})) and hit


def test_a_write_whose_connection_is_reset_may_have_landed(world, wire, impatient, monkeypatch):
    """Every attempt is reset. One lands after the put has failed, and still finds its upload."""

    def reply_or_reset(self):
        try:
            return reply(self)
        except ConnectionError:
            linger = struct.pack("ii", 1, 0)
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            socket.close(self.connection.detach())
            raise

    reply, late, saver = server._Connection.handle_one_request, [], world.saver(s3=0)
    monkeypatch.setattr(server._Connection, "handle_one_request", reply_or_reset)
    wire.inject(lambda call, forward: late.append(forward), "TransactWriteItems", times=None)
    with pytest.raises(StorageError):
        put(saver, thread(), {"n": 1})
    late[0]()
    assert values(world.saver(s3=0), thread()) == {"n": 1}


def altered_in_transit(call, forward):
    """Hides the rows, in a reply that is still good JSON."""
    checksum = zlib.crc32(forward().get_data())
    return Response('{"Items": []}', headers={"x-amz-crc32": str(checksum)})


@pytest.mark.parametrize("fault", [altered_in_transit, lambda *_: Response("<html>")], ids="ab")
def test_a_damaged_reply_is_never_taken_for_an_empty_one(world, saver, wire, fault):
    saver.put_writes(config := put(saver, thread()), [("n", 1)], "task")
    hit = wire.inject(fault, lambda call: call.op == "Query" and call.touches("WRITE"))
    assert world.saver().get_tuple(config).pending_writes == [("task", "n", 1)] and hit


@pytest.mark.one_transport
def test_a_batch_that_cleans_up_after_a_failure_keeps_to_the_short_budget(world, wire, monkeypatch):
    def nothing_processed(call, forward):
        return Response(json.dumps({"UnprocessedItems": call.body["RequestItems"]}))

    monkeypatch.setattr("langgraph_dynamodb.aws.client.BUDGET_SECONDS", 2)
    monkeypatch.setattr(client._random, "uniform", max)
    saver = world.saver()
    wire.inject(faults.denied, "TransactWriteItems", times=None)
    batches = wire.inject(nothing_processed, "BatchWriteItem", times=None)
    with pytest.raises(StorageError, match="denied"):
        put(saver, thread(), {"file": noise(500_000)})
    assert 1 <= len(batches) <= 4  # pauses of 25, 50 and 100 ms, in a budget of 300


async def failures_of(calls):
    results = await asyncio.gather(*calls, return_exceptions=True)
    return sum(isinstance(result, StorageError) for result in results)


@pytest.mark.one_transport
def test_in_an_outage_later_calls_fail_at_their_first_attempt(saver, wire, monkeypatch, world):
    monkeypatch.setattr("langgraph_dynamodb.aws.client.BUDGET_SECONDS", 1)
    monkeypatch.setattr(client, "_LONGEST_PAUSE", 0.1)
    saver, config = world.saver(), put(saver, thread(), {"n": 1})
    attempts, counts = wire.inject(faults.refuse("InternalServerError", 500), times=None), []
    for _ in range(12):
        with pytest.raises(StorageError):
            saver.get_tuple(config)
        counts.append(len(attempts))
        attempts.clear()
    assert counts[0] > 3 and counts[6:] == [1] * 6

    wire.heal()
    assert values(saver, config) == {"n": 1}
    wire.inject(faults.hang_up)
    assert values(saver, config) == {"n": 1}  # and retries are back


async def test_calls_that_queue_for_a_hanging_service_fail_unsent(world, wire, impatient):
    over = threading.Event()
    config = emulator.CONFIG.merge(Config(read_timeout=0.4, max_pool_connections=4))
    saver, store = world.saver(boto_config=config), world.store(boto_config=config)
    attempts = wire.inject(lambda call, forward: over.wait(30) and None, times=None)
    reads = [saver.aget_tuple(thread(n, checkpoint_id="1")) for n in range(200)]
    reads += [store.aget(("notes",), str(n)) for n in range(200)]
    try:
        assert await failures_of(reads) == 400
    finally:
        over.set()
    assert len(attempts) <= 24


def says(code, message, status=400):
    return lambda *_: Response(json.dumps({"__type": code, "message": message}), status)


@pytest.mark.one_transport
@pytest.mark.parametrize(
    ("fault", "wanted", "unwanted"),
    [
        (says("ValidationException", "Item size has exceeded the maximum"), "Item size", "keys"),
        (says("ValidationException", "Size limit exceeded for Index Key"), "Size limit", "setup"),
        (says("ValidationException", "Missing the key id in the item"), "other keys", "setup"),
        (says("InvalidSignatureException", "Signature expired: 2020"), "clock", "renew"),
        (says("UnrecognizedClientException", "invalid token"), "region", "clock"),
        (says("AccessDeniedException", "KMS key access denied error"), "KMS key of", "IAM"),
        (says("AccessDeniedException", "explicit deny"), "any other policy", "add the action"),
        (says("RequestLimitExceeded", "account limit"), "quota", "capacity"),
        (faults.cancel("None", "ThrottlingError"), "1,000 write units", "network"),
        (faults.cancel("TransactionConflict"), "same data", "network"),
        (says("InternalServerError", "oops", 500), "AWS kept", "network"),
    ],
    ids=range(11),
)
def test_the_advice_fits_the_failure(saver, wire, monkeypatch, fault, wanted, unwanted):
    monkeypatch.setattr("langgraph_dynamodb.aws.client.BUDGET_SECONDS", 0.05)
    wire.inject(fault, "TransactWriteItems", times=None)
    with pytest.raises(StorageError, match=wanted) as caught:
        put(saver, thread())
    assert unwanted not in str(caught.value)


@pytest.mark.one_transport
def test_requests_pass_the_sdks_check_of_parameters_which_is_off_by_default(world, wire):
    config = emulator.CONFIG.merge(Config(parameter_validation=True))
    saver = world.saver(boto_config=config, s3=0, index_name="recent", ttl_seconds=3600)
    for _ in range(2):
        say(chat(saver), "a", thread())
    with saver.lease("t"):
        saver.copy_thread("t", "copy")
    saver.prune(["copy"])
    saver.delete_for_runs(["none"])
    saver.delete_thread("copy")

    assert [found.thread_id for found in saver.list_threads()] == ["t"]
    sent = {call.op for call in wire.history}
    assert sent >= faults.WRITES | {"CreateTable", "GetItem", "BatchGetItem", "Query", "Scan"}
