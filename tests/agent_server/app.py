"""The graphs that the server runs. Its saver and store are those of docs/agent-server.md."""

import asyncio
import os
from typing import Annotated, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.config import get_config, get_store
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import interrupt


def extend(state, updates):
    return [*state, *add_messages([], [item for update in updates for item in update])]


async def hang(thread_id):
    """Makes a folder that is named for the thread, and waits until the test removes it."""
    await asyncio.to_thread(os.mkdir, thread_id)
    while await asyncio.to_thread(os.path.exists, thread_id):
        await asyncio.sleep(0.05)


async def answer(state):
    text = state["messages"][-1].content
    if text == "pay":
        text = interrupt("pay?")
    elif text == "hang":
        await hang(get_config()["configurable"]["thread_id"])
    elif text == "remember":
        await get_store().aput(("ada",), "likes", {"tea": True})
    return {"messages": [{"role": "ai", "content": f"re: {text}"}]}


def chat(channel):
    graph = StateGraph(TypedDict("State", {"messages": Annotated[list, channel]}))
    return graph.add_node(answer).add_edge(START, "answer").compile()


plain = chat(add_messages)
delta = chat(DeltaChannel(extend, snapshot_frequency=1000))
transcript = chat(TranscriptChannel)
nested = (
    StateGraph(TypedDict("Outer", {"messages": Annotated[list, add_messages]}))
    .add_node("inner", plain)
    .add_edge(START, "inner")
    .compile()
)
