"""The time that a saver adds to a turn, as its user waits for it. Run these on an idle machine.

The emulator takes tens of milliseconds for one query of a long thread, which would drown the rest.
So each turn's reads are rehearsed, and the meter repeats those replies until something is written.
The savers take turns, so that noise falls on all alike.
"""

from __future__ import annotations

import json
import random
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from statistics import median
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver

from .contest import Contest
from .report import Figures, show
from .rig import AWS, NETWORK, OURS, Rig, thread
from .speed import timed
from .workloads import Agent

_THINK = 0.3  # seconds that the model takes
_ELSEWHERE = thread("reading this opens the connections to the table and the bucket")
_NEW_PROCESS = sys.executable, "-m", "benchmarks.first_turn"


def wait(contest: Contest, past: int = 50, rounds: int = 12) -> None:
    """The time that each saver adds to a turn of a long chat, with a model that takes time."""
    rigs, memory = _rigs(contest, contest.savers), InMemorySaver()
    agents = {kind: Agent() for kind in (*rigs, "memory")}
    agents["memory"].talk(agents["memory"].on(memory), past)
    for kind, rig in rigs.items():
        with rig.saver() as saver:
            agent, large = agents[kind], {"document": random.Random(0).randbytes(500_000)}
            agent.talk(app := agent.on(saver), past)
            app.invoke(agent.question() | large, _ELSEWHERE, durability="exit")
    _leave_out_the_emulators_reads(contest)
    samples: dict[str, list[Figures]] = defaultdict(list)
    for _ in range(rounds):
        # Twice, because each saver's thread also gains two turns.
        floor = min(_turn(agents["memory"], memory, memory) for _ in range(2))
        for kind, rig in rigs.items():
            with rig.saver() as saver, rig.saver() as other:
                cold = _turn(agents[kind], saver, other) - floor
                warm = _turn(agents[kind], saver, saver) - floor
            samples[kind].append({"has not seen the thread": cold, "ran the last turn": warm})
    show(f"ms added, median of {rounds}", {kind: _medians(samples[kind]) for kind in rigs})


def _turn(agent: Agent, saver: Any, rehearser: Any) -> float:
    saver.get_tuple(_ELSEWHERE)
    rehearser.get_tuple(thread())
    app, agent.think = agent.on(saver), _THINK
    return timed(lambda: agent.talk(app))


def cold_start(contest: Contest, past: int = 50, rounds: int = 7) -> None:
    """A new process, from its first import to the end of its first turn, as on Lambda."""
    kinds = [kind for kind in contest.savers if kind in (OURS, AWS)]
    for title, has_bucket, turns in (
        ("no bucket, new thread", False, 0),
        ("a bucket, new thread", True, 0),
        (f"a bucket, {past} turns", True, past),
    ):
        rigs = _rigs(contest, kinds)
        for rig in rigs.values() if turns else ():
            with rig.saver() as saver:
                (agent := Agent()).talk(agent.on(saver), turns)
        _leave_out_the_emulators_reads(contest)
        samples: dict[str, list[Figures]] = defaultdict(list)
        for number in range(rounds):
            for kind, rig in rigs.items():
                thread_id = "t" if turns else str(number)
                with rig.saver() as rehearser:
                    rehearser.get_tuple(thread(thread_id))
                rig.take()
                given = [kind, rig.name, rig.name if has_bucket else "", thread_id, str(_THINK)]
                figures = json.loads(subprocess.check_output([*_NEW_PROCESS, *given]))
                assert figures.pop("messages") == (4 * turns + 2 * number if turns else 0) + 2
                samples[kind].append(figures | {"S3 GETs": rig.take().operations["S3.GET"]})
        show(title, {kind: _medians(samples[kind]) for kind in rigs})


def _rigs(contest: Contest, kinds: Iterable[str]) -> dict[str, Rig]:
    return {kind: Rig(contest.server, kind, erase=n == 0) for n, kind in enumerate(kinds)}


def _leave_out_the_emulators_reads(contest: Contest) -> None:
    contest.server.ask("configure", NETWORK, False)
    contest.server.ask("repeat_reads")


def _medians(samples: list[Figures]) -> Figures:
    return {name: median(sample[name] for sample in samples) for name in samples[0]}
