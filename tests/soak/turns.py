"""The graph that the hosts run, and what each run of it must make of a thread.

A turn has four lines: the user's, then `left` and `right` side by side, then `close`. `left` calls
a subgraph that remembers. `right` first asks if the text ends in "?", and `close` if in "??". Each
line names the worker that wrote it, so that a late write shows wherever it ends up.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from langchain_core.messages import HumanMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from tests.soak.fleet import current
from tests.support.graphs import chat_state, thread

NODES = ["user", "left", "right", "close"]
GATES = ["left", "note", "reflect", "left ends", "right", "right ends", "close", "close ends"]


class Line(NamedTuple):
    text: str
    node: str
    author: str


def _write(text, node):
    return {"messages": [HumanMessage(f"{text}|{node}|{current.get().name}")]}


def lines_of(values):
    return [Line(*message.content.split("|")) for message in values.get("messages", [])]


def result_of(chunks):
    """What `invoke` would have made of a stream of values."""
    return {key: value for chunk in chunks for key, value in chunk.items()}


def _asks(text, node):
    return text.endswith({"right": "?", "close": "??"}.get(node, "never"))


def _text_at_gate(state, gate):
    current.get().pass_gate(gate)
    return lines_of(state)[-1].text


@cache
def _compiled(kind):
    def remembering(node):
        return node, lambda state: _write(_text_at_gate(state, node), node)

    def asking(node):
        def run(state):
            text = _text_at_gate(state, node)
            if _asks(text, node):
                answer = interrupt(question := f"{text}|{node}")
                assert answer == question, f"the answer to {answer} was given to {question}"
            current.get().pass_gate(f"{node} ends")
            return _write(text, node)

        return run

    def left(state):
        try:
            memory.invoke(_write(text := _text_at_gate(state, "left"), "user"))
            current.get().pass_gate("left ends")
        finally:
            current.get().has_left_ended = True
        return _write(text, "left")

    state = chat_state(kind, snapshot_frequency=5)
    memory = StateGraph(state).add_sequence([remembering("note"), remembering("reflect")])
    memory = memory.add_edge(START, "note").compile(checkpointer=True)
    outer = StateGraph(state).add_node(left)
    outer.add_node("right", asking("right")).add_node("close", asking("close"))
    outer.add_edge(START, "left").add_edge(START, "right").add_edge(["left", "right"], "close")
    return outer.compile()


def graph(saver, kind):
    return _compiled(kind).copy({"checkpointer": saver})


@dataclass(frozen=True)
class Job:
    """A new message, or the answer to a question, or with neither, a resumption."""

    text: str | None = None
    answers: str | None = None
    durability: str = "async"

    def input(self):
        if self.text:
            return _write(self.text, "user")
        return self.answers and Command(resume=self.answers)


@dataclass
class View:
    """A thread as a host with no cache reads it."""

    lines: list = field(default_factory=list)  # with those of the step's finished tasks
    committed: list = field(default_factory=list)  # without them
    memory: list = field(default_factory=list)
    checkpoint: str | None = None
    unfinished: str | None = None  # the text of the turn that has work left
    question: str | None = None
    answered: str | None = None  # a question whose answer is stored, and whose task is not done

    @classmethod
    def of(cls, saver, kind, name):
        app = graph(saver, kind)
        memory = lines_of(app.get_state(thread(name, checkpoint_ns="left")).values)
        if (saved := saver.get_tuple(thread(name))) is None:
            return cls(memory=memory)
        state = app.get_state(thread(name))
        view = cls(lines := lines_of(state.values), lines, memory, saved.checkpoint["id"])
        if saved.pending_writes:
            view.committed = lines_of(app.get_state(saved.config).values)
        if state.tasks:
            given = saved.checkpoint["channel_values"].get(START)
            view.unfinished = (lines_of(given) if state.tasks[0].name == START else lines)[-1].text
        done = {f"{line.text}|{line.node}" for line in lines}
        answers = [value for _, channel, value in saved.pending_writes if channel == "__resume__"]
        for asked in {one.value for one in state.interrupts} - done:
            view.answered, view.question = (asked, None) if answers else (None, asked)
        return view

    def after(self, job):
        """The text and node of each line once the job has returned, and the question it asks."""
        lines = [line[:2] for line in (self.committed if job.text else self.lines)]
        if (text := job.text or self.unfinished) is None:
            return lines, None
        for node in (node for node in NODES if (text, node) not in lines):
            if _asks(text, node) and f"{text}|{node}" not in (job.answers, self.answered):
                return sorted_turn(lines, text), f"{text}|{node}"
            lines.append((text, node))
        return sorted_turn(lines, text), None


def sorted_turn(lines, text):
    """`right` may have finished first, but LangGraph applies the writes of `left` before its."""
    turn = sorted((line for line in lines if line[0] == text), key=lambda x: NODES.index(x[1]))
    return [line for line in lines if line[0] != text] + turn


def begins_with(lines, start):
    return lines[: len(start)] == start
