"""`together` decides what a failure or a cancellation does to requests that run side by side."""

import asyncio

import pytest

from langgraph_dynamodb.runtime.concurrency import both, together

pytestmark = pytest.mark.one_transport


async def fail():
    raise KeyError("first") from OSError("cause")


async def fail_when_cancelled(ended):
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(0.01)
        ended.append(True)
        raise ValueError("second")


async def test_results_come_in_the_order_of_the_work():
    assert await together([asyncio.sleep(0.01, "a"), asyncio.to_thread(str, "b")]) == ["a", "b"]


async def test_the_first_failure_is_raised_bare_once_the_rest_have_ended():
    ended = []
    with pytest.raises(KeyError) as raised:
        await both(both(fail_when_cancelled(ended), asyncio.Event().wait()), fail())
    assert ended == [True]
    assert isinstance(raised.value.__cause__, OSError)
    assert asyncio.current_task().cancelling() == 0


async def test_a_cancellation_outranks_a_failure_and_leaves_cleanup_undisturbed():
    ended = []

    async def call():
        try:
            await both(fail_when_cancelled(ended), asyncio.Event().wait())
        except asyncio.CancelledError:
            with pytest.raises(KeyError):
                await both(fail(), asyncio.Event().wait())
            ended.append(await asyncio.sleep(0.01, "cleanup"))
            raise

    task = asyncio.create_task(call())
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert ended == [True, "cleanup"]
