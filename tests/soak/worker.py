"""A process that runs one thread's graph to its end, from wherever the table says it is.

It finds a thread that an earlier process left by the manual's recovery loop.
It reports each checkpoint that was acknowledged.
"""

import hashlib
import operator
from contextlib import suppress
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_dynamodb import DynamoDBSaver, S3Offload, ThreadBusyError
from tests.support.graphs import extend, noise, thread
from tests.support.hosts import clock_off_by

ROUNDS = 4


class State(TypedDict):
    round: int
    files: Annotated[list, operator.add]
    log: Annotated[list, DeltaChannel(extend, snapshot_frequency=5)]
    messages: Annotated[list, TranscriptChannel]


def digest(state):
    """Every step depends on all that came before, so a loss anywhere changes the end."""
    seen = state["round"], state["files"], state["log"], [m.content for m in state["messages"]]
    return hashlib.sha256(repr(seen).encode()).hexdigest()


def graph(saver):
    inner = StateGraph(TypedDict("Inner", {"text": str}))
    inner.add_sequence([(name, lambda state: {"text": state["text"][::-1][1:]}) for name in "xy"])
    inner = inner.add_edge(START, "x").compile()

    def left(state):
        return {"log": [f"left {digest(state)}"], "files": [noise(3000, digest(state))]}

    def right(state):
        return {"log": [inner.invoke({"text": digest(state)})["text"]]}

    def join(state):
        answer = interrupt("go on?") if state["round"] == 1 else ""
        message = AIMessage(answer + digest(state), id=f"m{state['round']}")
        return {"round": state["round"] + 1, "messages": [message]}

    def again(state):
        return ["left", "right"] if state["round"] < ROUNDS else END

    outer = StateGraph(State).add_node(left).add_node(right).add_node(join)
    outer.add_conditional_edges(START, again).add_edge(["left", "right"], "join")
    return outer.add_conditional_edges("join", again).compile(checkpointer=saver)


def finish(saver, name, durability="async"):
    app, config = graph(saver), thread(name)
    # With durability="exit", LangGraph first stores an empty checkpoint, which it cannot resume.
    if not ((saved := saver.get_tuple(config)) and saved.checkpoint["channel_versions"]):
        state = app.invoke({"round": 0, "files": []}, config, durability=durability)
    else:
        state = app.invoke(None, config, durability=durability)
    if "__interrupt__" in state:
        state = app.invoke(Command(resume="yes"), config, durability=durability)
    return digest(state)


def recover(saver, app, durability):
    """Resumes each stalled thread that no other worker has, and returns what those runs did."""
    results = []
    for found in saver.list_threads(status="stalled"):
        with suppress(ThreadBusyError), saver.lease(found.thread_id, if_version=found.version):
            results.append(app.invoke(None, thread(found.thread_id), durability=durability))
    return results


def work(pipe, url, table, bucket, name, durability, seconds_later):
    class Reporting(DynamoDBSaver):
        def put(self, *arguments):
            config = super().put(*arguments)
            pipe.send(config)
            return config

    s3 = S3Offload(bucket, endpoint_url=url, threshold_bytes=4000)
    saver = Reporting(table, endpoint_url=url, s3=s3, ttl_seconds=86_400)
    with clock_off_by(seconds_later):
        recover(saver, graph(saver), durability)
        found = saver.get_thread(name)
        assert found is None or found.status in ("idle", "interrupted"), found
        finish(saver, name, durability)
