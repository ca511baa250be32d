"""`history --changes`."""

import gc
import re
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages

from langgraph_dynamodb.cli import changes
from tests.support.graphs import KINDS, chat, encrypted, extend, nested, put, say, thread


def by_ids(state, updates):
    for update in updates:
        state = add_messages(state, update)
    return state


CHANNELS = {
    "plain": add_messages,
    "delta": DeltaChannel(by_ids),
    "delta with snapshots": DeltaChannel(by_ids, snapshot_frequency=2),
    "transcript": TranscriptChannel,
}


def run_steps(saver, schema, first, *updates):
    """Runs a graph whose nodes return these updates, one after another."""
    nodes = [(f"n{n}", lambda _, update=update: update) for n, update in enumerate(updates)]
    graph = StateGraph(TypedDict("State", schema)).add_sequence(nodes).add_edge(START, "n0")
    graph.compile(saver).invoke(first, thread())


def notes(result):
    assert result.code == 0, result.err
    lines = (re.match(r"[│ ]+([-+~*→] .*|changes .*)", line) for line in result.out.splitlines())
    return [found[1] for found in lines if found]


def changes_in(result):
    return [checkpoint["changes"] for checkpoint in result.json["checkpoints"]]


@pytest.mark.parametrize("kind", CHANNELS)
@pytest.mark.sampled
def test_messages_are_added_edited_and_removed(saver, cli, kind):
    run_steps(
        saver,
        {"messages": Annotated[list, CHANNELS[kind]]},
        {"messages": [HumanMessage("hi", id="1")]},
        {"messages": [AIMessage("hullo", id="2")]},
        {"messages": [AIMessage("hello", id="2")]},
        {"messages": [RemoveMessage("1"), AIMessage("bye", id="3")]},
    )
    expected = [
        "+ messages[0]: human: hi",
        "+ messages[1]: ai: hullo",
        '~ messages[1].content: "hullo" → "hello"',
        "- messages[0]: human: hi",
        "+ messages[1]: ai: bye",
    ]
    assert notes(cli("history", "t", "--changes")) == expected
    edited, (removed, added) = changes_in(cli("history", "t", "--changes", "--json", "-n", 2))
    assert edited == [
        {
            "path": ["messages", 1, "content"],
            "change": "edited",
            "before": "hullo",
            "after": "hello",
        }
    ]
    assert (removed["before"]["id"], added["after"]["id"]) == ("1", "3")


def test_keys_values_and_lists_are_compared(saver, cli):
    long = "a" * 500
    run_steps(
        saver,
        dict.fromkeys(["files", "flag", "window"], Any),
        {"files": {"a": long + "x", "b": {"n": 1}}, "flag": 1, "window": [1, 2, 3]},
        {"files": {"a": long + "y", "c": b"12"}, "flag": True, "window": [2, 3, 4]},
        {"flag": True},
    )
    assert notes(cli("history", "t", "--changes", "-n", 2)) == [
        '~ files.a: "…aaaaaaaaaaaax" → "…aaaaaaaaaaaay"',
        "- files.b: {n: 1}",
        "+ files.c: <2 bytes>",
        "~ flag: 1 → true",
        "- window[0]: 1",
        "+ window[2]: 4",
    ]
    changed, unchanged = changes_in(cli("history", "t", "--changes", "--json", "-n", 2))
    assert (changed[0]["after"], unchanged) == (long + "y", [])
    assert "changes" not in cli("history", "t", "--json").out


def test_a_set_in_another_order_is_no_change(saver, cli):
    one, other = set(range(0, 9, 8)), set(range(8, -1, -8))
    assert list(one) != list(other)
    put(saver, put(saver, thread(), {"seen": one}), {"seen": other})
    assert changes_in(cli("history", "t", "--changes", "--json"))[1] == []


def test_writes_that_take_a_reducer_are_shown_as_written(saver, cli):
    schema = {"log": Annotated[list, DeltaChannel(extend, snapshot_frequency=3)]}
    run_steps(saver, schema, {"log": ["a"]}, {"log": ["b"]}, {"log": ["c"]})
    assert notes(cli("history", "t", "--changes")) == [
        '* log (written): ["a"]',
        '* log (written): ["b"]',
        '* log (snapshot): ["a", "b", "c"]',
    ]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.exhaustive
def test_each_side_of_a_fork_is_compared_with_where_it_began(saver, cli, kind):
    app = chat(saver, kind)
    say(app, "a")
    fork = app.get_state(thread()).config
    say(app, "left")
    say(app, "right", fork)
    assert notes(cli("history", "t", "--changes"))[2:] == [
        "+ messages[2]: human: left",
        "+ messages[3]: ai: re: left",
        "+ messages[2]: human: right",
        "+ messages[3]: ai: re: right",
    ]


@pytest.mark.exhaustive
def test_a_subgraph_has_changes_of_its_own(saver, cli):
    nested(saver, "delta").invoke({"log": ["a"]}, thread())
    assert notes(cli("history", "t", "--changes")) == [
        '+ log[0]: "a"',
        '+ log[1]: "a|re: a"',
        "+ messages[0]: human: a",
        "+ messages[1]: ai: re: a",
    ]


def test_what_cannot_be_compared_is_said_to_be_unknown(world, cli, with_key):
    saver = world.saver(serde=encrypted())
    say(chat(saver, "delta"), "secret")
    saver.prune(["t"], keep_last=2)
    assert notes(cli("history", "t", "--changes")) == ["changes unknown: encrypted"] * 2
    assert changes_in(cli("history", "t", "--changes", "--json")) == [None, None]
    with_key()
    assert notes(cli("history", "t", "--changes")) == [
        "changes unknown: the state before it cannot be read",
        "+ messages[1]: ai: re: secret",
    ]


def test_stored_text_stays_text_on_a_terminal(saver, cli, monkeypatch):
    odd = "\x1b[2J[red]\n○"
    run_steps(saver, {"d": dict}, {"d": {"k": odd}}, {"d": {"k": odd * 9, odd: AIMessage(odd)}})
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "200")
    out = cli("history", "t", "--changes").out
    assert r"+ d.\x1b[2J[red]\n○: ai: \x1b[2J[red]\n○" in out
    assert "\x1b[2J" not in out


def test_a_read_that_fails_leaves_no_half_document(world, saver, cli):
    say(chat(saver), "a")
    world.delete_row(world.rows("PAYLOAD")[-1])
    result = cli("history", "t", "--changes", "--json")
    assert (result.code, result.out) == (1, "")


@pytest.mark.exhaustive
def test_only_a_few_states_are_held_however_many_are_shown(saver, cli, monkeypatch):
    first, held, of = put(saver, thread(), {"n": 0}), [], changes.Changes.of
    for n in range(12):
        put(saver, first, {"n": n + 1})

    def counted(self, step):
        held.append(sum(type(one) is changes._State for one in gc.get_objects()))
        return of(self, step)

    monkeypatch.setattr(changes.Changes, "of", counted)
    assert len(changes_in(cli("history", "t", "--changes", "--json"))) == len(held) == 13
    assert max(held) - held[0] <= 4
