"""Whether the savings hold on other shapes of state and longer threads, and where blobs belong."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any

from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph.message import add_messages

from . import workloads
from .comparison import carried
from .contest import Contest
from .memory import peak
from .report import MB, Bill, Figures, cost, reading, show
from .rig import AWS_GZIP, NETWORK, OURS, Rig, Server, thread
from .speed import timed
from .text import Text
from .workloads import Agent


def shapes(contest: Contest) -> None:
    """Cost with encryption, edits, trimming and incompressible state."""
    show("encrypted", contest.run("encrypted", encrypted, [OURS]))  # AWS's takes no serializer
    for workload in (edited, trimmed, incompressible):
        show(workload.__name__, contest.run(workload.__name__, workload, (OURS, AWS_GZIP)))


def _converse(rig: Rig, agent: Agent, turns: int, **options: Any) -> Figures:
    with rig.saver(**options) as saver:
        messages = agent.talk(agent.on(saver), turns)
    bill = rig.take()
    with rig.saver(**options) as saver:
        assert workloads.values(saver, thread())["messages"] == messages
    return cost(bill, rig.stored())


def encrypted(rig: Rig) -> Figures:
    serde = EncryptedSerializer.from_pycryptodome_aes(key=bytes(16))
    return _converse(rig, Agent(), 100, serde=serde)


def trimmed(rig: Rig) -> Figures:
    """Keeps the last 80 messages."""
    return _converse(rig, Agent(lambda old, new: add_messages(old, new)[-80:]), 100)


def incompressible(rig: Rig) -> Figures:
    return carried(rig, Agent(), random.Random(0).randbytes(20 * MB), turns=4)


def edited(rig: Rig, steps: int = 100) -> Figures:
    text = Text()
    files = {f"file {number}": text.prose(1000) for number in range(200)}
    with rig.saver() as saver:
        app = workloads.editor(steps).compile(checkpointer=saver)
        state = app.invoke({"n": 0, "files": files}, thread())
    bill = rig.take()
    with rig.saver() as saver:
        assert workloads.values(saver, thread())["files"] == state["files"] != files
    return cost(bill, rig.stored())


def churn(server: Server, steps: int = 50) -> None:
    """State that changes wholly at each step, beside the same states stored as keyframes."""
    text, draw = Text(), random.Random(0)

    def record() -> dict[str, Any]:
        score, words = draw.random(), text.prose(draw.randrange(20, 60))
        return {"score": score, "text": words, "source": "https://example.com/library/documents"}

    def store(states: list[Any], *, chained: bool) -> Figures:
        rig, config = Rig(server), thread()
        with rig.saver() as saver:
            for number, state in enumerate(states):  # a thread's first checkpoint is a keyframe
                config = workloads.put(saver, config if chained else thread(number), state=state)
        bill = rig.take()
        with rig.saver() as saver:
            assert workloads.values(saver, config)["state"] == states[-1]
        return cost(bill, rig.stored())

    makers: dict[str, Callable[[], Any]] = {
        "20 KB of text": lambda: text.code(20_000),
        "20 KB of noise": lambda: draw.randbytes(20_000),
        "200 records": lambda: [record() for _ in range(200)],
    }
    for title, make in makers.items():
        run = partial(store, [make() for _ in range(steps)])
        show(title, {"as stored": run(chained=True), "keyframes": run(chained=False)})


def growth(server: Server, marks: Sequence[int] = (100, 300, 1000)) -> None:
    """How a turn's cost and a resume's time and memory grow up to 1,000 turns."""
    rig, agent, columns = Rig(server), Agent(), {}
    done, units = 0, 0.0
    with rig.saver() as saver, rig.saver(cache_bytes=0) as cold:
        app, resume = agent.on(saver), partial(cold.get_tuple, thread())
        for turns in marks:
            rig.take()
            messages = agent.talk(app, turns - done)
            done, units = turns, units + rig.take().write_units
            state, bill = rig.cold(lambda saver: workloads.values(saver, thread()))
            assert len(messages) == 4 * turns and state["messages"] == messages
            columns[f"{turns} turns"] = {
                "state, MB": len(saver.serde.dumps_typed(messages)[1]) / MB,
                "write units per turn": units / turns,
                "KB stored": rig.stored().kilobytes,
                **reading("resume", bill),
                "resume: CPU ms": median(timed(resume, time.process_time) for _ in range(5)),
                "resume: peak MB": peak(resume),
            }
    show("growth", columns)


def threshold(server: Server, kilobytes: Sequence[int] = (4, 8, 16, 32, 64, 128, 350)) -> None:
    """Cost and time for each S3 threshold, with tool results of 1 to 256 KB."""

    def run(limit: int, turns: int = 27) -> Figures:
        sizes = [1024 * 2 ** (turn % 9) for turn in range(turns)]
        random.Random(0).shuffle(sizes)
        rig, agent = Rig(server, threshold=limit * 1024), Agent(result_size=sizes.pop)
        rig.configure(delay=NETWORK)
        writing, resuming, bill, resumes = 0.0, 0.0, Bill(), Bill()
        with rig.saver() as saver, rig.saver(cache_bytes=0) as cold:
            app = agent.on(saver)
            for _ in range(turns):
                writing += timed(partial(agent.talk, app, durability="sync"))
                bill += rig.take()
                resuming += timed(partial(cold.get_tuple, thread()))
                resumes += rig.take()
            assert len(workloads.values(cold, thread())["messages"]) == 4 * turns
        return {
            "$ per 1000": bill.dollars * 1000,
            "storage, $ per 1000 a month": rig.stored().dollars_a_month * 1000,
            "S3 PUTs": bill.operations["S3.PUT"],
            "S3 GETs per resume": resumes.operations["S3.GET"] / turns,
            "ms per turn": writing / turns,
            "ms per resume": resuming / turns,
        }

    show("threshold", {f"{limit} KB": run(limit) for limit in kilobytes})
