"""The time that a saver adds to a turn, as its user waits for it. Run these on an idle machine.

The emulator takes tens of milliseconds for one query of a long thread, which would drown the rest.
So each turn's reads are rehearsed, and the meter answers the turn itself with those replies.
The savers take turns, so that noise falls on all alike.
"""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
from collections import defaultdict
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
    rigs, memory = _rigs(contest), InMemorySaver()
    agents = {kind: Agent() for kind in (*rigs, "memory")}
    agents["memory"].talk(agents["memory"].on(memory), past)
    for kind, rig in rigs.items():
        with rig.saver() as saver:
            agents[kind].talk(agents[kind].on(saver), past)
            _store_document(agents[kind], saver, _ELSEWHERE)
    contest.server.ask("configure", NETWORK, False)
    samples: dict[str, list[Figures]] = defaultdict(list)
    for _ in range(rounds):
        # Twice, because each saver's thread also gains two turns.
        floor = min(_turn(agents["memory"], memory) for _ in range(2))
        for kind, rig in rigs.items():
            figures = {}
            with rig.saver() as saver, rig.saver() as other:
                for title, rehearser in (("cold", other), ("warm", saver)):
                    saver.get_tuple(_ELSEWHERE)
                    _rehearse(rig, rehearser, thread())
                    figures[f"{title}: ms added"] = _turn(agents[kind], saver) - floor
                    figures[f"{title}: reads not rehearsed"] = rig.server.ask("unrehearsed")
            samples[kind].append(figures)
    show(f"a turn, median of {rounds}", {kind: _medians(samples[kind]) for kind in rigs})


def _turn(agent: Agent, saver: Any) -> float:
    app, agent.think = agent.on(saver), _THINK
    return timed(lambda: agent.talk(app))


def cold_start(contest: Contest, rounds: int = 7) -> None:
    """A new process, from its first import to the end of its first turn, as on Lambda."""
    for title, has_bucket, is_new in (
        ("no bucket, a new thread", False, True),
        ("a bucket, a new thread", True, True),
        ("a thread in the bucket", True, False),
    ):
        rigs = _rigs(contest)
        contest.server.ask("configure", NETWORK, False)
        samples: dict[str, list[Figures]] = defaultdict(list)
        for number in range(rounds):
            for kind, rig in rigs.items():
                samples[kind].append(_first_turn(rig, str(number), has_bucket, is_new))
        show(title, {kind: _medians(samples[kind]) for kind in rigs})


def _first_turn(rig: Rig, thread_id: str, has_bucket: bool, is_new: bool) -> Figures:
    if not is_new:
        with rig.saver() as saver:
            _store_document(Agent(), saver, thread(thread_id))
    with rig.saver() as rehearser:
        _rehearse(rig, rehearser, thread(thread_id))
    rig.take()
    given = rig.kind, rig.name, rig.name if has_bucket else "", thread_id, str(_THINK)
    # An installed package has its bytecode, so a checkout must be allowed to keep its own.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    figures = json.loads(subprocess.check_output([*_NEW_PROCESS, *given], env=environment))
    assert figures.pop("messages") == (2 if is_new else 6)
    assert bool(rig.take().operations["S3.GET"]) is not is_new
    return figures | {"reads not rehearsed": rig.server.ask("unrehearsed")}


def _store_document(agent: Agent, saver: Any, config: Any) -> None:
    """One turn that carries 500 KB, which both savers put in the bucket."""
    large = {"document": random.Random(0).randbytes(500_000)}
    agent.on(saver).invoke(agent.question() | large, config, durability="exit")


def _rigs(contest: Contest) -> dict[str, Rig]:
    """Both savers with their defaults, so AWS's does not compress."""
    kinds = [kind for kind in contest.savers if kind in (OURS, AWS)]
    return {kind: Rig(contest.server, kind, erase=n == 0) for n, kind in enumerate(kinds)}


def _rehearse(rig: Rig, saver: Any, config: Any) -> None:
    rig.server.ask("rehearse")
    saver.get_tuple(config)
    rig.server.ask("replay")


def _medians(samples: list[Figures]) -> Figures:
    return {name: median(sample[name] for sample in samples) for name in samples[0]}
