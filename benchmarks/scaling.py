"""Whether storage, reads and memory follow the job as one thread grows."""

from __future__ import annotations

import operator
import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Annotated, Any, TypedDict

from langgraph.graph import START, StateGraph

from .memory import peak
from .report import Figures, cost, reading, show
from .rig import Rig, Server, thread
from .text import Text
from .workloads import Agent, put, values

_PIECE = 20_000


class _Files(TypedDict):
    files: Annotated[dict, operator.or_]


def _writer(make: Callable[[], object]) -> StateGraph[Any]:
    """Adds one file in each run."""

    def write(state: _Files) -> _Files:
        return {"files": {f"file {len(state['files'])}": make()}}

    return StateGraph(_Files).add_node(write).add_edge(START, "write")


def _grow(rig: Rig, step: Callable[[Any], object], marks: Sequence[int]) -> dict[str, Figures]:
    columns, done = {}, 0
    with rig.saver() as saver:
        for mark in marks:
            for _ in range(mark - done):
                step(saver)
            done, figures = mark, cost(rig.take(), rig.stored())
            state, bill = rig.cold(lambda saver: values(saver, thread()))
            assert len(state["files"]) == mark
            multiple = 1024 * figures["KB stored"] / (mark * _PIECE)
            columns[f"{mark:,}"] = {"stored / state": multiple, **reading("resume", bill)}
    return columns


def gaining(server: Server, marks: Sequence[int] = (40, 300, 400, 800, 3000)) -> None:
    """What a thread stores, as a multiple of its state, when each put adds 20 KB of noise."""
    draw, files, configs = random.Random(0), list[bytes](), [thread()]

    def step(saver: Any) -> None:
        files.append(draw.randbytes(_PIECE))
        configs.append(put(saver, configs.pop(), files=files))

    show("puts", _grow(Rig(server), step, marks))


def workspace(server: Server, marks: Sequence[int] = (30, 100, 200, 300)) -> None:
    """The same when each turn of a graph adds a file: by a node, or by a subgraph that gets all."""
    make = partial(random.Random(0).randbytes, _PIECE)
    outer = StateGraph(_Files).add_node("helper", _writer(make).compile()).add_edge(START, "helper")

    def turn(graph: StateGraph[Any], saver: Any) -> None:
        graph.compile(checkpointer=saver).invoke({"files": {}}, thread())

    for title, graph in {"turns of a node": _writer(make), "turns of a subgraph": outer}.items():
        show(title, _grow(Rig(server), partial(turn, graph), marks))


def workers(server: Server, turns: int = 80, last: int = 20) -> None:
    """Read units to resume a chat whose turns go to two, or five, workers in rotation."""

    def rotate(count: int) -> Figures:
        rig, agent, units = Rig(server), Agent(), []
        with ExitStack() as stack:
            apps = [agent.on(stack.enter_context(rig.saver())) for _ in range(count)]
            for turn in range(turns):
                rig.take()
                messages = agent.talk(apps[turn % count])
                units.append(rig.take().read_units)
        assert len(messages) == 4 * turns
        return {"median": median(units[-last:]), "most": max(units[-last:])}

    show("read units of a turn", {f"{count} workers": rotate(count) for count in (2, 5)})


def rewriting(server: Server, lengths: Sequence[int] = (25, 100)) -> None:
    """Peak memory to rewrite a thread whose checkpoints have 500 KB each."""
    draw, text = random.Random(0), Text().code(500_000)

    def measure(make: Callable[[], object], length: int) -> float:
        rig, config = Rig(server), thread()
        rig.configure(billing=False)
        with rig.saver() as saver:
            for step in range(length):
                config = put(saver, config, content=make(), step=step)
        with rig.saver() as saver:
            saver.get_tuple(thread())
            most = peak(lambda: saver.rewrite(["t"]))
            assert sum(1 for _ in saver.list(thread())) == length
        return most

    makers = {"the same text": lambda: text, "new noise": partial(draw.randbytes, 500_000)}
    for title, make in makers.items():
        show(title, {f"{n} checkpoints": {"peak MB": measure(make, n)} for n in lengths})
