"""Real LangGraph graphs with scripted nodes."""

from __future__ import annotations

import operator
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import Send, interrupt

from .rig import thread
from .text import Text


def _extend(state: list[Any], updates: Sequence[list[Any]]) -> list[Any]:
    return [*state, *(item for update in updates for item in update)]


CHANNELS = {
    "plain": add_messages,
    "delta": DeltaChannel(_extend, snapshot_frequency=100),
    "transcript": TranscriptChannel,
}


class Agent:
    """Calls a tool and answers. A turn adds four messages (4.5 KB) and five checkpoints."""

    def __init__(
        self, channel: Any = add_messages, result_size: Callable[[], int] = lambda: 2500
    ) -> None:
        self.text, self._result_size = Text(), result_size
        self.think = 0.0  # seconds that each call of the model takes
        fields = {"messages": Annotated[list, channel], "document": Any}
        self._graph = StateGraph(TypedDict("State", fields))
        self._graph.add_node("model", self._model).add_node("tool", self._tool)
        self._graph.add_edge(START, "model").add_edge("tool", "model").add_conditional_edges(
            "model", lambda state: "tool" if state["messages"][-1].tool_calls else END
        )

    def on(self, saver: Any) -> Any:
        return self._graph.compile(checkpointer=saver)

    def question(self) -> dict[str, Any]:
        return {"messages": [HumanMessage(self.text.prose(200), id=str(uuid.uuid4()))]}

    def talk(self, app: Any, turns: int = 1, thread_id: object = "t", **options: Any) -> list[Any]:
        """The messages after these turns."""
        for _ in range(turns):
            state = app.invoke(self.question(), thread(thread_id), **options)
        return state["messages"]

    def _model(self, state: Any) -> Any:
        time.sleep(self.think)
        if isinstance(state["messages"][-1], HumanMessage):
            call = {"name": "read", "args": {"q": self.text.prose(40)}, "id": uuid.uuid4().hex}
            return {"messages": [AIMessage("", tool_calls=[call], id=str(uuid.uuid4()))]}
        return {"messages": [AIMessage(self.text.prose(900), id=str(uuid.uuid4()))]}

    def _tool(self, state: Any) -> Any:
        result = self.text.code(self._result_size())
        call_id = state["messages"][-1].tool_calls[0]["id"]
        return {"messages": [ToolMessage(result, tool_call_id=call_id, id=str(uuid.uuid4()))]}


def counter(steps: int) -> StateGraph[Any]:
    """The smallest state there is, where fixed costs show."""
    graph = StateGraph(TypedDict("State", {"n": int}))
    graph.add_node("add", lambda state: {"n": state["n"] + 1}).add_edge(START, "add")
    return graph.add_conditional_edges("add", lambda state: "add" if state["n"] < steps else END)


def editor(steps: int) -> StateGraph[Any]:
    """Each step rewrites another entry of the dictionary `files`, to another length."""
    text = Text()

    def edit(state: Any) -> Any:
        name = [*state["files"]][state["n"] * 37 % len(state["files"])]
        return {"n": state["n"] + 1, "files": {name: text.code(500 + 10 * state["n"])}}

    graph = StateGraph(TypedDict("State", {"n": int, "files": Annotated[dict, operator.or_]}))
    graph.add_node(edit).add_edge(START, "edit")
    return graph.add_conditional_edges("edit", lambda state: "edit" if state["n"] < steps else END)


class Workspace(TypedDict):
    messages: Annotated[list, add_messages]
    files: dict


def delegator(text: Text) -> StateGraph[Any]:
    """Calls a subagent with all of its files. That edits one of them, and reports."""

    def edit(state: Any) -> Any:
        name = [*state["files"]][len(state["messages"]) % len(state["files"])]
        return {"files": state["files"] | {name: state["files"][name] + text.code(300)}}

    def report(state: Any) -> Any:
        return {"messages": [AIMessage(text.prose(600), id=str(uuid.uuid4()))]}

    helper = StateGraph(Workspace).add_sequence([edit, report]).add_edge(START, "edit")
    return StateGraph(Workspace).add_node("helper", helper.compile()).add_edge(START, "helper")


def fan_out(width: int) -> StateGraph[Any]:
    """Parallel tasks. The last waits for approval, so the others' writes stay pending."""
    text = Text()
    pieces = [text.prose(400) for _ in range(width)]

    def work(number: int) -> Any:
        return {"results": [interrupt("approve?") if number == width - 1 else pieces[number]]}

    graph = StateGraph(TypedDict("State", {"results": Annotated[list, operator.add]}))
    sends = [Send("work", number) for number in range(width)]
    return graph.add_node(work).add_conditional_edges(START, lambda _: sends)


def approval() -> StateGraph[Any]:
    """One step, which waits for approval if `ask` is set."""
    graph = StateGraph(TypedDict("State", {"ask": bool}))
    graph.add_node("act", lambda state: {"ask": state["ask"] and interrupt("approve?")})
    return graph.add_edge(START, "act")


def put(saver: Any, parent: Any, **values: Any) -> Any:
    """Stores a checkpoint without a graph, whose own time and memory would be counted."""
    versions = dict.fromkeys(values, 1)
    checkpoint = {**empty_checkpoint(), "channel_values": values, "channel_versions": versions}
    return saver.put(parent, checkpoint, {"source": "loop"}, versions)


def values(saver: Any, config: Any) -> dict[str, Any]:
    return saver.get_tuple(config).checkpoint["channel_values"]
