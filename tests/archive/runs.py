"""Leaves threads as runs leave them that died, were cancelled or were taken over."""

import threading

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph

from langgraph_dynamodb import RunCancelledError, ThreadChangedError
from langgraph_dynamodb.thread.lease import RUN_SECONDS
from tests.support import wire as faults
from tests.support.graphs import chat, chat_state, say, thread


def answering(saver, action):
    """Like `chat`, and calls `action` in its node."""

    def answer(state):
        action()
        return {"messages": [AIMessage(f"re: {state['messages'][-1].content}")]}

    graph = StateGraph(chat_state("plain")).add_node(answer).add_edge(START, "answer")
    return graph.compile(checkpointer=saver)


def leased(world, name, clock):
    """The table as it is in the middle of a run. That run's worker sends nothing more."""
    thaws = []
    app = answering(world.saver(), lambda: thaws.append(world.freeze()))
    say(app, "hi", thread(name), durability="sync")
    thaws[0]()


def stalled(world, name, clock):
    leased(world, name, clock)
    clock.advance(RUN_SECONDS + 1)


def cancelled(world, name, clock):
    app = answering(world.saver(), lambda: world.saver().cancel(name))
    with pytest.raises(RunCancelledError):
        say(app, "hi", thread(name), durability="sync")


def taken_over(world, name, clock):
    """The answer to "hi" is stored only after another run has taken the thread and said "next"."""
    successor, both_sent, is_taken = world.saver(), threading.Event(), threading.Event()

    def take_over():
        assert both_sent.wait(60)
        successor.cancel(name)
        say(chat(successor), "next", thread(name))
        is_taken.set()

    def wait_for_the_takeover():
        both_sent.set()
        assert is_taken.wait(60)

    def hold_back_the_step():
        """LangGraph sends the task's write and the next checkpoint side by side."""
        world.wire.inject(faults.before(wait_for_the_takeover), "TransactWriteItems")
        world.wire.inject(
            faults.before(take_over), lambda c: c.op == "PutItem" and c.touches("WRITE")
        )

    with pytest.raises(ThreadChangedError):
        say(answering(world.saver(), hold_back_the_step), "hi", thread(name), durability="sync")


def only_leased(world, name, clock):
    """A worker took the lease of a new thread, and stored nothing else."""
    with world.saver().lease(name):
        thaw = world.freeze()
    thaw()
