"""Time. CPU time is the process's own; wall time includes the emulator's, so read its ratios."""

from __future__ import annotations

import asyncio
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from statistics import median
from typing import Any
from unittest import mock

import boto3
from botocore.client import BaseClient
from langgraph.checkpoint.base import copy_checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from .report import Figures, show
from .rig import NETWORK, Rig, Server, thread
from .workloads import Agent


def timed(action: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    """In milliseconds."""
    start = clock()
    action()
    return (clock() - start) * 1000


@contextmanager
def own_clock() -> Iterator[Callable[[], float]]:
    """The CPU time of all threads, less what they spent inside botocore."""
    spent: list[float] = []
    call = BaseClient._make_api_call

    def counted(*arguments: Any) -> Any:
        start = time.thread_time()
        try:
            return call(*arguments)
        finally:
            spent.append(time.thread_time() - start)

    with mock.patch.object(BaseClient, "_make_api_call", counted):
        yield lambda: time.process_time() - sum(spent)


class _Recorder(InMemorySaver):
    def __init__(self) -> None:
        super().__init__()
        self.puts: list[tuple[Any, ...]] = []

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        self.puts.append((config, copy_checkpoint(checkpoint), metadata, new_versions))
        return super().put(config, checkpoint, metadata, new_versions)


def cpu(server: Server, turns: int = 100, sampled: int = 25) -> None:
    """CPU time for a put and a get at 100 turns, beside the serializer's own."""
    agent, recorder, rig = Agent(), _Recorder(), Rig(server)
    agent.talk(agent.on(recorder), turns)
    with rig.saver() as saver, rig.saver(cache_bytes=0) as cold, own_clock() as clock:
        for arguments in recorder.puts[:-sampled]:
            saver.put(*arguments)

        def sample(arguments: tuple[Any, ...]) -> Figures:
            state = arguments[1]
            typed = saver.serde.dumps_typed(state)
            actions = {
                "serialize": partial(saver.serde.dumps_typed, state),
                "deserialize": partial(saver.serde.loads_typed, typed),
                "put": partial(saver.put, *arguments),
                "warm get": partial(saver.get_tuple, thread()),
                "cold get": partial(cold.get_tuple, thread()),
            }
            return {name: timed(action, clock) for name, action in actions.items()}

        samples = [sample(arguments) for arguments in recorder.puts[-sampled:]]
    ms = {name: median(sample[name] for sample in samples) for name in samples[0]}
    floor = ms["serialize"] + ms["deserialize"]
    ratios = {f"(put + {get}) / serializer": (ms["put"] + ms[get]) / floor for get in [*ms][-2:]}
    show("cpu, botocore aside", {"ms": ms})
    show("", {"ratio": ratios})


_IMPORT = """
import sys, threading, time
import boto3, langgraph.checkpoint.base
start = time.process_time()
import langgraph_dynamodb
extras = {"aioboto3", "aiobotocore", "flask", "moto", "opentelemetry", "typer"}
print(time.process_time() - start, threading.active_count() - 1, len(extras & {*sys.modules}))
"""


def importing(server: Server) -> None:
    """What importing the package adds to importing boto3 and LangGraph."""
    outputs = [subprocess.check_output([sys.executable, "-c", _IMPORT]) for _ in range(3)]
    seconds, threads, extras = min([*map(float, output.split())] for output in outputs)
    figures = {"CPU ms": seconds * 1000, "threads started": threads, "extras loaded": extras}
    show("import", {"ours": figures})


def transports(server: Server, conversations: int = 200, turns: int = 2) -> None:
    """200 conversations at once on boto3 and on aioboto3, which must be installed."""
    import aioboto3

    async def run(session: Any) -> Figures:
        rig, agent = Rig(server), Agent()
        rig.configure(delay=NETWORK, billing=False)
        with rig.saver(session=session) as saver:
            app = agent.on(saver)

            async def converse(number: int) -> None:
                for _ in range(turns):
                    state = await app.ainvoke(agent.question(), thread(number))
                assert len(state["messages"]) == 4 * turns

            await converse(-1)
            rig.take()
            wall, cpu = time.perf_counter(), time.process_time()
            await asyncio.gather(*map(converse, range(conversations)))
            done = conversations * turns
            return {
                "turns per second": done / (time.perf_counter() - wall),
                "CPU ms per turn": (time.process_time() - cpu) / done * 1000,
                "requests per turn": rig.take().requests / done,
                "OS threads": threading.active_count(),
            }

    sessions = {"boto3": boto3.Session(), "aioboto3": aioboto3.Session()}
    show("transports", {name: asyncio.run(run(session)) for name, session in sessions.items()})
