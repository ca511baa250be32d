import asyncio
import contextvars
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.types import Command

from langgraph_dynamodb import InvalidInputError, ThreadBusyError
from tests.support import wire as faults
from tests.support.graphs import chat, put, said, say, thread


def test_a_double_click_approves_once(world):
    say(chat(world.saver()), "pay")
    together, resumed = threading.Barrier(2), []

    def click(saver):
        together.wait()
        with saver.lease("t", wait_seconds=60):
            if chat(saver).get_state(thread()).interrupts:
                resumed.append(chat(saver).invoke(Command(resume="yes"), thread()))

    with ThreadPoolExecutor() as pool:
        list(pool.map(click, [world.saver(), world.saver()]))

    assert len(resumed) == 1
    assert said(chat(world.saver())) == ["pay", "approved: yes", "quoted"]
    assert not any("lease" in row for row in world.rows())


async def test_others_are_refused_until_it_is_released_even_by_an_error(world, saver):
    with pytest.raises(KeyError):
        async with saver.alease("t"):
            for rival in (saver, world.saver()):
                with pytest.raises(ThreadBusyError), rival.lease("t", wait_seconds=0.05):
                    pass
            with saver.lease("another thread"):
                raise KeyError
    async with world.saver().alease("t"):
        assert ["lease" in row for row in world.rows()] == [True]


def test_it_renews_itself(world, saver, wire, clock):
    with saver.lease("t", ttl_seconds=0.3):
        clock.advance(100)
        renewals = wire.inject(lambda call, forward: forward(), "PutItem", times=3)
        while len(renewals) < 3:
            time.sleep(0.02)
        with pytest.raises(ThreadBusyError), world.saver().lease("t"):
            pass


@pytest.mark.parametrize("rival", ["same saver", "another"])
def test_a_holder_whose_lease_lapsed_and_was_taken_cannot_write(world, saver, clock, frozen, rival):
    other = saver if rival == "same saver" else world.saver()
    elsewhere = contextvars.Context()
    with saver.lease("t"):
        config = put(saver, thread(), metadata={"step": 0})
        clock.advance(31)
        taken = other.lease("t")
        elsewhere.run(taken.__enter__)
        with pytest.raises(ThreadBusyError, match="lapsed"):
            say(chat(saver), "hi")
        with pytest.raises(ThreadBusyError, match="lapsed"):
            saver.put_writes(config, [("n", 1)], "task")
    elsewhere.run(put, other, config)  # the first holder's release left this lease alone
    elsewhere.run(taken.__exit__, None, None, None)
    assert (len(world.rows("META")), world.rows("WRITE")) == (2, [])


async def test_the_fence_reaches_a_thread_that_has_no_copy_of_the_context(
    world, saver, clock, frozen
):
    async with saver.alease("t"):
        clock.advance(31)
        with world.saver().lease("t"), pytest.raises(ThreadBusyError):
            await asyncio.get_running_loop().run_in_executor(None, put, saver, thread())


def test_a_lost_reply_does_not_lock_out_the_taker(saver, wire):
    hit = wire.inject(faults.lose_reply, "PutItem")
    with saver.lease("t"):
        assert put(saver, thread())
    assert hit


@pytest.mark.parametrize(
    "option", [{"ttl_seconds": 0}, {"wait_seconds": -1}, {"wait_seconds": "1"}]
)
def test_bad_options_are_named(saver, option):
    with pytest.raises(InvalidInputError, match=next(iter(option))), saver.lease("t", **option):
        pass


@pytest.mark.one_transport
@pytest.mark.parametrize("moment", ["as it is granted", "at every await"])
async def test_a_cancelled_caller_leaves_no_lease_behind(world, saver, moment):
    async def worker():
        async with saver.alease("t"):
            await asyncio.Event().wait()

    task = asyncio.create_task(worker())
    await asyncio.sleep(0)
    while not world.rows("HEAD"):  # this loop is blocked, so the worker hears nothing
        pass
    await (asyncio.sleep(0.1) if moment == "at every await" else blocked(0.1))
    while task.cancel():
        await asyncio.sleep(0)
    async with world.saver().alease("t", wait_seconds=5):
        assert task.cancelled()


async def blocked(seconds):
    threading.Event().wait(seconds)
