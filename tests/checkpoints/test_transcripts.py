from typing import TypedDict

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.base import TranscriptConflictError, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from langgraph_dynamodb.langgraph_internals.types import (
    TranscriptEntry,
    TranscriptRef,
    TranscriptWrite,
)
from tests.support import wire as faults
from tests.support.graphs import begin_run, chat, dialogue, said, say, thread


def write(name, base, head, fork=(None, None), text="m"):
    entries = [TranscriptEntry(n, f"{text}{n}", f"{text}{n}") for n in range(base + 1, head + 1)]
    return TranscriptWrite(name, base, head, entries, *fork)


def store(saver, parent, checkpoint_id, value, *, versioned=True):
    versions = {"messages": checkpoint_id}
    checkpoint = empty_checkpoint()
    checkpoint.update(
        id=checkpoint_id, channel_values={"messages": value}, channel_versions=versions
    )
    config = thread(checkpoint_ns="", checkpoint_id=parent)
    return saver.put(config, checkpoint, {}, versions if versioned else {})


def outcome(action):
    try:
        return action()
    except (ValueError, TranscriptConflictError) as error:
        return ValueError if isinstance(error, ValueError) else TranscriptConflictError


RULES = {
    "append": ("2", "3", write("T", 4, 6)),
    "append nothing": ("1", "3", write("T", 2, 2)),
    "rival append": ("1", "3", write("T", 2, 3, text="rival")),
    "fork": ("2", "3", write("F", 3, 5, ("T", 3), "f")),
    "fork past the parent's head": ("1", "3", write("F", 3, 4, ("T", 3))),
    "fork of nothing": ("2", "3", write("F", 1, 2, ("X", 1))),
    "half a fork": ("2", "3", write("F", 1, 2, ("T", None))),
    "another fork point": ("2", "3", write("T", 4, 5, ("X", 4))),
    "wrong base": ("2", "3", write("T", 5, 6)),
    "new, not from 0": ("2", "3", write("N", 1, 2)),
    "create again": (None, "3", write("T", 0, 1)),
    "gap": ("2", "3", write("T", 4, 6)._replace(head=7)),
    "no message id": ("2", "3", write("T", 4, 5)._replace(entries=[TranscriptEntry(5, "", 0)])),
    "replay": ("1", "2", write("T", 2, 4)),
    "replay as a bare pointer": ("1", "2", TranscriptRef("T", 4)),
    "replay of the first": (None, "1", write("T", 0, 2)),
    "replay with other ids": ("1", "2", write("T", 2, 4, text="other")),
    "replay with another pointer": ("1", "2", write("T", 2, 3)),
    "carried": (None, "3", TranscriptRef("T", 3)),
    "carried too far": (None, "3", TranscriptRef("T", 5)),
    "carried with entries": ("2", "3", write("T", 4, 5)),
}


@pytest.mark.one_transport
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.sampled
def test_each_rule_has_the_outcome_that_it_has_in_memory(world, saver, rule):
    results = []
    for writer, reader in [(memory := InMemorySaver(), memory), (saver, world.saver())]:
        store(writer, None, "1", write("T", 0, 2))
        store(writer, "1", "2", write("T", 2, 4))
        versioned = not rule.startswith("carried")
        result = [outcome(lambda: store(writer, *RULES[rule], versioned=versioned))]  # noqa: B023
        for ref in map(TranscriptRef._make, [("T", 2), ("T", 4), ("T", 6), ("F", 5), ("X", 0)]):
            result.append(outcome(lambda: reader.get_transcript(config=thread(), ref=ref)))  # noqa: B023
        results.append([*result, len(list(reader.list(thread())))])
    assert results[1] == results[0]


def test_a_lost_reply_is_not_taken_for_a_conflict(world, saver, wire):
    store(saver, None, "1", write("T", 0, 2))
    wire.inject(faults.lose_reply, "TransactWriteItems")
    config = store(saver, "1", "2", write("T", 2, 4))
    assert len(world.saver().get_transcript(config=config, ref=TranscriptRef("T", 4)).entries) == 4


def test_thousands_of_entries_go_in_one_put_and_come_back_in_three_requests(world, saver, wire):
    begin_run(saver, wire)
    config = store(saver, None, "1", write("T", 0, 5000))
    assert [call.op for call in wire.take()] == ["PutItem", "TransactWriteItems"]  # a shared value
    found = world.saver().get_transcript(config=config, ref=TranscriptRef("T", 5000))
    assert found.entries == write("T", 0, 5000).entries
    assert len(wire.take()) == 3


def test_two_runs_that_append_at_once_each_keep_their_own_messages(world, wire):
    say(chat(world.saver(), "transcript"), "a")
    rival = chat(world.saver(on_conflict="fork"), "transcript")
    wire.inject(faults.before(lambda: say(rival, "c")), "TransactWriteItems")

    say(chat(world.saver(on_conflict="fork"), "transcript"), "b")

    states = chat(world.saver(), "transcript").get_state_history(thread())
    conversations = [[m.content for m in state.values.get("messages", [])] for state in states]
    assert dialogue("a", "b") in conversations
    assert dialogue("a", "c") in conversations


def test_a_removed_message_is_gone_after_a_prune(world):
    app = chat(world.saver(), "transcript")
    first = say(app, "secret")["messages"]
    say(app, "b")
    app.update_state(thread(), {"messages": [RemoveMessage(message.id) for message in first]})

    world.saver().prune(["t"])

    assert said(chat(world.saver(), "transcript")) == dialogue("b")
    assert len(world.rows("PAYLOAD")) == len(world.rows("TRANSCRIPT")) == 1


def test_a_transcript_that_became_a_delta_channels_seed_survives_a_prune(world):
    say(chat(world.saver(), "transcript"), "a")
    say(chat(world.saver(), "delta"), "b")
    world.saver().prune(["t"])
    assert said(chat(world.saver(), "delta")) == dialogue("a", "b")


def test_a_delta_channel_added_after_a_prune_starts_empty(world):
    graph = StateGraph(TypedDict("State", {"n": int}))
    graph.add_node("step", lambda _: {"n": 1}).add_edge(START, "step")
    graph.compile(checkpointer=world.saver()).invoke({"n": 0}, thread())
    world.saver().prune(["t"])
    chat(world.saver(), "delta").invoke({"messages": [HumanMessage("a")]}, thread())
    assert said(chat(world.saver(), "delta")) == dialogue("a")
