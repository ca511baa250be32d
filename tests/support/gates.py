"""Graphs whose nodes stop where a test tells them to, so that runs overlap in a known order."""

import operator
import threading
import time
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from tests.support.graphs import chat_state


class Log(TypedDict):
    log: Annotated[list, operator.add]


class Gate:
    """Stops the first caller until it is opened."""

    def __init__(self):
        self._reached, self._open = threading.Event(), threading.Event()

    def __call__(self):
        if not self._reached.is_set():
            self._reached.set()
            assert self._open.wait(60)

    def reached(self):
        assert self._reached.wait(60)

    def open(self):
        self._open.set()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def until_waiting(wire):
    """Returns once a run has begun to look at the HEAD row again and again."""
    wire.take()
    until(lambda: any(call.op == "GetItem" and call.touches("HEAD") for call in wire.calls))


def gated_chat(saver, gate=lambda: None, kind="plain", heard=None):
    def answer(state):
        text = state["messages"][-1].content
        if heard is not None:
            heard.append(text)
        gate()
        return {"messages": [AIMessage(f"re: {text}")]}

    graph = StateGraph(chat_state(kind)).add_node(answer).add_edge(START, "answer")
    return graph.compile(checkpointer=saver)


def steps(saver, *nodes, **options):
    """Runs the nodes, which are named a, b and c, one after another."""
    graph = StateGraph(Log).add_sequence(list(zip("abc", nodes, strict=False)))
    return graph.add_edge(START, "a").compile(checkpointer=saver, **options)


def logs(text, gate=lambda: None):
    def node(_):
        gate()
        return {"log": [text]}

    return node


def pays(amount, paid, gate=lambda: None):
    def node(_):
        answer = interrupt(f"pay ${amount}?")
        gate()
        if answer == "yes":
            paid.append(amount)
        return {"log": [f"${amount}: {answer}"]}

    return node
