"""The demo's agent. Run as a program, it is one of the demo's two workers.

A worker knows only where the table is, and finds its thread with `list_threads`. It reports what it
did as one line of JSON.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import boto3
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from ..local import emulator
from ..saver import DynamoDBSaver
from ..settings import S3Offload

INDEX = "recent"
LEASE_SECONDS = 2  # of the worker that is killed. A run's own lease would take 30 to lapse.
_PATIENCE_SECONDS = 60


@tool(response_format="content_and_artifact")
def fetch_invoice(order: int) -> tuple[str, bytes]:
    """Looks up an order's invoice, with its scan."""
    scan = os.urandom(500_000)  # as hard to compress as a real one
    return f"$49, charged twice. A {len(scan) // 1000} kB scan is attached.", scan


@tool
def refund(order: int, dollars: int) -> str:
    """Pays money back, once a person has agreed."""
    if interrupt(f"Refund ${dollars} on order {order}?") != "yes":
        return "Declined."
    return f"Refunded ${dollars}."


class ScriptedModel(BaseChatModel):
    """Replies from the conversation alone, so it works only if the saver restores all of it."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        match [message.text for message in messages if isinstance(message, ToolMessage)]:
            case []:
                reply = _calling("fetch_invoice", order=1042)
            case [_]:
                reply = _calling("refund", order=1042, dollars=49)
            case [*_, outcome]:
                reply = AIMessage(f"{outcome} Sorry about the double charge.")
        return ChatResult(generations=[ChatGeneration(message=reply)])


def _calling(name: str, **arguments: int) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": name}])


def build(
    saver: DynamoDBSaver, before_reply: Callable[[list[BaseMessage]], None] = lambda _: None
) -> Any:
    def model(state: MessagesState) -> dict[str, Any]:
        before_reply([*state["messages"]])
        return {"messages": [ScriptedModel().invoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node("model", model).add_node("tools", ToolNode([fetch_invoice, refund]))
    graph.add_edge(START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges("model", tools_condition).compile(checkpointer=saver)


def lines(messages: list[BaseMessage]) -> list[tuple[str, str]]:
    """Who said what."""

    def said(message: BaseMessage) -> str:
        for call in message.tool_calls if isinstance(message, AIMessage) else ():
            arguments = ", ".join(f"{name}={value}" for name, value in call["args"].items())
            return f"{call['name']}({arguments})"
        return message.text

    return [(message.type, said(message)) for message in messages]


def _report(*said: tuple[str, str]) -> None:
    print(json.dumps(said), flush=True)


def _approve(saver: DynamoDBSaver) -> None:
    """Answers the question, and hangs in the model's next call, where the demo kills it."""
    (waiting,) = saver.list_threads(interrupted=True)
    config: RunnableConfig = {"configurable": {"thread_id": waiting.thread_id}}
    before = build(saver).get_state(config).values["messages"]
    scans = [m.artifact for m in before if isinstance(m, ToolMessage) and m.artifact]

    def hang(messages: list[BaseMessage]) -> None:
        _report(
            ("inbox", f"{waiting.thread_id}: {waiting.interrupts[0].value}"),
            ("loaded", f"{len(before)} messages and the {len(scans[0]) // 1000} kB scan"),
            ("approver", "yes"),
            *lines(messages[len(before) :]),
        )
        sys.stdin.read()  # returns only if the demo itself has ended

    with saver.lease(waiting.thread_id, if_version=waiting.version, ttl_seconds=LEASE_SECONDS):
        build(saver, hang).invoke(Command(resume="yes"), config, durability="sync")


def _finish(saver: DynamoDBSaver) -> None:
    """Waits for a thread to stall, and resumes it."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (found := next(saver.list_threads(status="stalled"), None)) is None:
        if time.monotonic() > deadline:
            sys.exit("No thread has stalled.")
        time.sleep(0.1)
    config: RunnableConfig = {"configurable": {"thread_id": found.thread_id}}
    with saver.lease(found.thread_id, if_version=found.version):
        steps = list(build(saver).stream(None, config, stream_mode="updates"))
    updates = [(node, update) for step in steps for node, update in step.items()]
    _report(
        ("stalled", found.thread_id),
        *lines([message for _, update in updates for message in update["messages"]]),
        ("ran", f"only the work that was left: {', '.join(node for node, _ in updates)}"),
    )


def _work(role: str, url: str, table: str, bucket: str) -> None:
    with DynamoDBSaver(
        table,
        session=boto3.Session(**emulator.CREDENTIALS),
        endpoint_url=url,
        boto_config=emulator.CONFIG,
        s3=S3Offload(bucket, endpoint_url=url),
        index_name=INDEX,
    ) as saver:
        {"approve": _approve, "finish": _finish}[role](saver)


if __name__ == "__main__":
    _work(*sys.argv[1:])
