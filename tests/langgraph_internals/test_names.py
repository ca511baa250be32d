"""Each of LangGraph's private names that we use is there, and means what we take it to mean."""

import os
import subprocess
import sys
from typing import TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde import types as theirs
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send

from langgraph_dynamodb.langgraph_internals import callers, channels, configs, loops, types
from tests.support.gates import logs, pays, steps
from tests.support.graphs import chat, dialogue, nested, said, say, thread
from tests.support.hosts import Wrapper

TYPES = ["DeltaSnapshot", "Transcript", "TranscriptEntry", "TranscriptRef", "TranscriptWrite"]


class Spy(InMemorySaver):
    """Calls `look` with the config of each read, and keeps what it returns."""

    def __init__(self, look):
        super().__init__()
        self.look, self.seen = look, []

    def get_tuple(self, config):
        self.seen.append(self.look(config))
        return super().get_tuple(config)

    get_delta_channel_history = BaseCheckpointSaver.get_delta_channel_history


@pytest.mark.parametrize("name", TYPES)
def test_each_type_is_there(name):
    assert getattr(types, name) is getattr(theirs, f"_{name}")


@pytest.mark.parametrize("name", ["ERROR", "INTERRUPT", "TASKS"])
def test_each_reserved_channel_has_its_name(name):
    assert getattr(types, name) == getattr(theirs, name)


def test_the_metadata_names_the_delta_channels():
    say(chat(saver := InMemorySaver(), "delta"), "a")
    blank = frozenset({"messages", "unset"})
    assert channels.delta_channels(blank, saver.get_tuple(thread()).metadata) == {"messages"}


def test_the_names_of_channels_show_whether_tasks_are_left():
    graph = StateGraph(TypedDict("State", {"n": int}))
    for name in "abcd":
        graph.add_node(name, lambda _: None)
    graph.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "c")
    app = graph.add_conditional_edges("c", lambda _: [Send("d", {})]).compile(InMemorySaver())
    app.invoke({"n": 0}, thread())
    finished = [channels.is_finished(one.checkpoint) for one in app.checkpointer.list(thread())]
    assert finished == [True, False, False, False, False]


@pytest.mark.parametrize("name", loops.ATTRIBUTES)
async def test_a_loop_has_each_attribute_when_it_first_reads(name):
    spy = Spy(lambda _: hasattr(callers.starting_loop()._loop, name))
    say(chat(spy), "a")
    await chat(spy).ainvoke({"messages": [HumanMessage("b")]}, thread())
    assert spy.seen == [True, True]


def test_only_a_loops_first_read_is_its_start():
    def look(config):
        loop = callers.starting_loop()
        return loop and loop.is_nested, configs.is_of_root_loop(config)

    (app := nested(spy := Spy(look))).invoke({"log": ["a"]}, thread())
    app.get_state(thread())
    assert spy.seen == [(False, True), (True, False), (None, False)]


def test_what_a_loop_carries_reaches_its_subgraphs_and_is_not_shown():
    def look(config):
        if not (loop := callers.starting_loop()).is_nested:
            loop.carry(("ours",))
        return configs.carried(config)

    given = thread(7)  # LangGraph copies the config to make text of this id
    shown = [*nested(spy := Spy(look)).stream({"log": ["a"]}, given, stream_mode="debug")]
    assert spy.seen == [("ours",), ("ours",)]
    assert given == thread(7)
    assert "ours" not in repr([shown, *spy.list(None)])


def test_a_loop_can_be_given_answers_by_id_as_it_begins():
    answers = {}
    spy = Spy(lambda _: (loop := callers.starting_loop()).is_nested or loop.give(answers))
    app = steps(spy, steps(None, pays(5, [])))
    (asked,) = app.invoke({}, thread())["__interrupt__"]
    assert loops._QUESTION_ID.fullmatch(asked.id)
    answers[asked.id] = "yes"
    assert app.invoke(None, thread())["log"] == ["$5: yes"]


async def test_the_end_of_a_run_is_heard_once_with_its_error():
    ends = []

    async def hear(error):
        ends.append(error)

    app = chat(Spy(lambda _: callers.starting_loop().at_end(ends.append, hear)))
    say(app, "a")
    await app.ainvoke({"messages": [HumanMessage("b")]}, thread())
    next(stream := app.stream({"messages": [HumanMessage("c")]}, thread()))
    stream.close()
    assert [type(error) for error in ends] == [type(None), type(None), GeneratorExit]


def test_the_walk_for_history_names_its_target():
    say(app := chat(spy := Spy(lambda _: callers.history_target()), "delta"), "a")
    latest = app.get_state(thread()).config["configurable"]["checkpoint_id"]
    assert set(spy.seen) == {None, latest}


def test_the_package_is_imported_without_any_of_the_types():
    script = f"""
import langgraph.checkpoint.base, langgraph.checkpoint.serde.jsonplus
from langgraph.checkpoint.serde import types
for name in {TYPES}:
    delattr(types, "_" + name)
import langgraph_dynamodb
print(langgraph_dynamodb.langgraph_internals.channels._KNOWS_DELTAS)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed == "False\n"


@pytest.mark.one_transport
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_delta_channel_is_whole_after_a_prune_if_its_names_are_gone(world, monkeypatch, wrapped):
    monkeypatch.setattr(channels, "DELTA_COUNTERS", "renamed")
    monkeypatch.setattr(channels, "_KNOWS_DELTAS", False)
    for text in "ab":
        say(chat(world.saver(), "delta"), text)
    world.saver().prune(["t"])
    reader = Wrapper(world.saver()) if wrapped else world.saver()
    assert said(chat(reader, "delta")) == dialogue("a", "b")


@pytest.mark.one_transport
def test_a_graph_runs_if_its_loop_is_not_recognized(saver, monkeypatch):
    monkeypatch.setattr(loops, "ATTRIBUTES", ("renamed",))
    for text in "ab":
        say(chat(saver, "delta"), text)
    assert said(chat(saver, "delta")) == dialogue("a", "b")


@pytest.mark.parametrize("name", loops.LATER_ATTRIBUTES)
def test_a_loop_has_each_later_attribute_once_it_has_run(name):
    say(chat(spy := Spy(lambda _: callers.starting_loop())), "a")
    assert hasattr(spy.seen[0]._loop, name)


async def test_an_edit_is_told_from_a_read():
    app = chat(
        spy := Spy(lambda config: (callers.is_starting_edit(), configs.is_from_graph(config)))
    )
    app.update_state(thread(), {"messages": []}, "answer")
    await app.aupdate_state(thread("async"), {"messages": []}, "answer")
    spy.get_tuple(thread())
    assert spy.seen == [(True, True), (True, True), (False, False)]


def test_a_commands_writes_belong_to_the_null_task():
    say(app := chat(saver := InMemorySaver()), "pay")
    asked = saver.get_tuple(thread()).config
    app.invoke(Command(resume="yes"), thread())
    assert (types.NULL_TASK, "__resume__", "yes") in saver.get_tuple(asked).pending_writes


@pytest.mark.parametrize("stops", [{}, {"interrupt_before": ["b"]}, {"interrupt_after": ["a"]}])
@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_put_can_tell_that_a_breakpoint_follows(stops, durability):
    saver, told = InMemorySaver(), []
    saver.put = lambda _, checkpoint, metadata, __: told.append(
        callers.may_stop_at(checkpoint, metadata)
    )
    steps(saver, logs("a"), logs("b"), **stops).invoke({}, thread(), durability=durability)
    assert told == ([False, False, True] if stops else [False] * 4)
