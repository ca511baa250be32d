"""Real processes run real graphs, are killed with SIGKILL at random, and are resumed by others."""

import multiprocessing
import random
import time
from contextlib import suppress

from langgraph.checkpoint.memory import InMemorySaver

from tests.soak import worker
from tests.support.graphs import thread
from tests.support.world import new_world

PAST_A_LEASE = 300  # seconds from one worker's clock to the next's, however slowly each starts


def run(kills, from_seed):
    """Returns how many kills and finished runs there were, once there were at least `kills`."""
    rng, expected = random.Random(from_seed), worker.finish(InMemorySaver(), "undisturbed")
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([worker.__name__])
    killed = runs = 0
    while killed < kills:
        runs += 1
        with new_world() as world:
            world.wire.limits.transaction_seconds = 0.002
            saver = world.saver(s3=True, ttl_seconds=86_400)
            acknowledged, before = [], killed
            while _kill_one(processes, world, rng, acknowledged, PAST_A_LEASE * (killed - before)):
                killed += 1
            assert all(saver.get_tuple(config) for config in acknowledged)
            state = worker.graph(saver).get_state(thread())
            assert (worker.digest(state.values), state.next) == (expected, ())
    return killed, runs


def _kill_one(processes, world, rng, acknowledged, seconds_later):
    """Runs a worker and kills it at one of its requests, or a moment after. False if it ended."""
    receiving, sending = processes.Pipe(duplex=False)
    durability = rng.choice(["sync", "async", "async", "exit"])
    arguments = sending, world.url, world.table, world.bucket, "t", durability, seconds_later
    process = processes.Process(target=worker.work, args=arguments)
    when, pause = rng.choice(["before", "after", "later"]), rng.uniform(0, 0.02)

    def kill(call, forward):
        reply = forward() if when == "after" else None
        time.sleep(pause if when == "later" else 0)
        process.kill()
        return forward() if when == "later" else reply

    world.wire.inject(kill, skip=rng.randrange(60))
    process.start()
    sending.close()
    with suppress(EOFError, OSError):
        while True:
            acknowledged.append(receiving.recv())
    process.join()
    world.wire.heal()
    assert process.exitcode in (0, -9)
    return process.exitcode == -9
