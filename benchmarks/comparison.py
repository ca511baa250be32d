"""This saver beside AWS's, on the same graphs. Every workload checks what it reads back."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

from langgraph.types import Command

from . import workloads
from .contest import Contest
from .report import Bill, Figures, cost, reading, show
from .rig import AWS, AWS_GZIP, SAVERS, Rig, thread
from .workloads import CHANNELS, Agent

_MARKS = 1, 5, 10, 20, 50, 100  # the turns at which a chat's cost so far is shown


def comparison(contest: Contest) -> None:
    """Cost and round trips beside AWS's saver. Redraws docs/cost.png."""
    chats = {
        "default": contest.run("chat", partial(_chat, turn=_at_each_step)),
        "exit": contest.run("chat, exit", partial(_chat, turn=_at_exit)),
        "deferred": contest.run("chat, deferred", partial(_chat, turn=_deferred), (AWS, AWS_GZIP)),
    }
    for way, results in chats.items():
        show(f"chat, {way}", {kind: figures for kind, (figures, _) in results.items()})
    curves = {(kind, way): curve for way in chats for kind, (_, curve) in chats[way].items()}
    if chats["default"].keys() == chats["exit"].keys() == set(SAVERS):
        from .plot import draw  # only this needs matplotlib

        draw(curves)
    for workload in (serverless, document, subagents, delta, fan_out, tiny):
        show(workload.__name__, contest.run(workload.__name__, workload))


def _at_each_step(agent: Agent, saver: Any) -> list[Any]:
    return agent.talk(agent.on(saver))


def _at_exit(agent: Agent, saver: Any) -> list[Any]:
    return agent.talk(agent.on(saver), durability="exit")


def _deferred(agent: Agent, saver: Any) -> list[Any]:
    from langgraph_checkpoint_aws import DeferredCheckpointSaver

    deferred = DeferredCheckpointSaver(saver)
    with deferred.flush_on_exit():
        return agent.talk(agent.on(deferred))


def _chat(
    rig: Rig, turn: Callable[[Agent, Any], list[Any]], turns: int = 100
) -> tuple[Figures, list[float]]:
    """Also returns the dollars that 1,000 threads have cost by each turn."""
    agent, bills = Agent(), []
    with rig.saver() as saver:
        for _ in range(turns):
            messages = turn(agent, saver)
            bills.append(rig.take())
    state, resume = rig.cold(lambda saver: agent.on(saver).get_state(thread()))
    past, history = rig.cold(lambda saver: [*agent.on(saver).get_state_history(thread(), limit=50)])
    assert len(messages) == 4 * turns and len(past) == 50
    assert state.values["messages"] == past[0].values["messages"] == messages
    curve = [*accumulate((bill.dollars * 1000 for bill in bills), initial=0)]
    figures = cost(sum(bills, Bill()), rig.stored())
    figures |= {f"$ per 1000 by turn {mark}": curve[mark] for mark in _MARKS}
    return figures | reading("resume", resume) | reading("last 50", history), curve


def serverless(rig: Rig, turns: int = 30) -> Figures:
    """Every turn in a new saver, as on Lambda or behind a load balancer."""
    agent = Agent()
    for _ in range(turns):
        with rig.saver() as saver:
            messages = agent.talk(agent.on(saver))
    assert len(messages) == 4 * turns
    return cost(rig.take(), rig.stored())


def document(rig: Rig) -> Figures:
    agent = Agent()
    return carried(rig, agent, agent.text.code(2_000_000), turns=10)


def carried(rig: Rig, agent: Agent, content: str | bytes, turns: int) -> Figures:
    """A large channel that is written once and then only carried along."""
    with rig.saver() as saver:
        app = agent.on(saver)
        app.invoke({**agent.question(), "document": content}, thread())
        agent.talk(app, turns - 1)
    bill = rig.take()
    with rig.saver() as saver:
        assert workloads.values(saver, thread())["document"] == content
    return cost(bill, rig.stored())


def subagents(rig: Rig, turns: int = 10) -> Figures:
    """At each turn 200 KB of files go into a subgraph, and come back slightly edited."""
    agent = Agent()
    graph = workloads.delegator(agent.text)
    given = {"files": {f"{number}.py": agent.text.code(10_000) for number in range(20)}}
    with rig.saver() as saver:
        app = graph.compile(checkpointer=saver)
        for turn in range(turns):
            state = app.invoke(agent.question() | ({} if turn else given), thread())
    figures = cost(rig.take(), rig.stored())
    found, bill = rig.cold(lambda saver: graph.compile(checkpointer=saver).get_state(thread()))
    assert found.values == state and len(state["messages"]) == 2 * turns
    return figures | reading("resume", bill)


def delta(rig: Rig, turns: int = 48) -> Figures:
    """Resumes a DeltaChannel 92 updates after its last snapshot."""
    agent = Agent(CHANNELS["delta"])
    with rig.saver() as saver:
        messages = agent.talk(agent.on(saver), turns)
    figures = cost(rig.take(), rig.stored())
    state, bill = rig.cold(lambda saver: agent.on(saver).get_state(thread()))
    assert len(messages) == 4 * turns and state.values["messages"] == messages
    return figures | reading("resume", bill)


def fan_out(rig: Rig, width: int = 100) -> Figures:
    graph = workloads.fan_out(width)
    with rig.saver() as saver:
        graph.compile(checkpointer=saver).invoke({"results": []}, thread())
    figures = cost(rig.take(), rig.stored())
    _, bill = rig.cold(lambda saver: graph.compile(checkpointer=saver).get_state(thread()))
    with rig.saver() as saver:
        state = graph.compile(checkpointer=saver).invoke(Command(resume="yes"), thread())
    assert len(state["results"]) == width and state["results"][-1] == "yes"
    return figures | reading("resume", bill)


def tiny(rig: Rig, steps: int = 100) -> Figures:
    with rig.saver() as saver:
        state = workloads.counter(steps).compile(checkpointer=saver).invoke({"n": 0}, thread())
    assert state["n"] == steps
    return cost(rig.take(), rig.stored())
