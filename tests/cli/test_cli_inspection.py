import datetime
import re
import sys
from dataclasses import dataclass

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

from tests.support.graphs import KINDS, chat, encrypted, id_of, nested, put, say, thread

pytestmark = pytest.mark.one_transport


def ids(result):
    return [found["thread_id"] for found in result.json["threads"]]


@pytest.mark.parametrize("index", [None, "recent"])
@pytest.mark.sampled
def test_threads_lists_the_newest_first_and_the_inbox(world, cli, index):
    saver, options = world.saver(index_name=index), ["--index", index] if index else []
    put(saver, thread("a"), metadata={"user": "ada", "tier": 3})
    say(chat(saver), "pay", thread("b"))
    put(saver, thread("c"), metadata={"user": "bo", "tier": "3"})
    put(world.saver(index_name=index, key_prefix="other"), thread("hidden"))

    def threads(*words):
        return cli("threads", "--json", *options, *words)

    assert ids(threads()) == ["c", "b", "a"]
    assert (ids(first := threads("--limit", 2)), first.json["more"]) == (["c", "b"], True)
    assert ids(threads("--filter", "user=bo")) == ids(threads("--filter", 'tier="3"')) == ["c"]
    assert ids(threads("--filter", "tier=3")) == ["a"]
    assert ids(threads("--key-prefix", "other")) == ["hidden"]
    (waiting,) = threads("--interrupted").json["threads"]
    assert (waiting["thread_id"], waiting["interrupts"][0]["value"]) == ("b", "pay?")
    assert re.search(r"  b\n +waiting  pay\?\n", cli("threads", *options).out)


def test_history_draws_forks_and_interrupts(saver, cli):
    app = chat(saver)
    say(app, "hi")
    fork = app.get_state(thread()).config
    say(app, "pay")
    app.invoke(Command(resume="yes"), thread())
    say(app, "pay", fork)
    drawn = re.sub(r"\S{36} \d\d:\d\d:\d\d +", "", cli("history", "t").out).splitlines()
    assert drawn[2:] == [
        "○   -1 (input)",
        "○   0 answer",
        "○   1",
        "├─○ 2 (input)",
        "│ ○ 3 approve, quote",
        "│ │   answered: pay?",
        "│ ○ 4",
        "○   2 (input)",
        "●   3 approve, quote",
        "      waiting: pay?",
    ]
    newest = cli("history", "t", "--json", "--limit", 2).json
    assert newest["total"] == 8
    assert [c["checkpoint_id"] for c in newest["checkpoints"]] == [
        id_of(found.config) for found in saver.list(thread(), limit=2)
    ][::-1]


def test_history_and_show_reach_subgraphs_and_earlier_checkpoints(saver, cli):
    nested(saver).invoke({"log": ["hi"]}, thread())
    assert "Namespace inner" in cli("history", "t").out
    assert re.search(r"human +hi\n +ai +re: hi", cli("show", "t", "--namespace", "inner").out)
    middle = id_of([*saver.list(thread(checkpoint_ns=""))][1].config)
    assert cli("show", "t", middle, "--json").json["values"]["log"] == ["hi"]
    assert "no checkpoint 'x' in the root namespace" in cli("show", "t", "x").err


@pytest.mark.parametrize("kind", KINDS)
def test_show_prints_the_whole_conversation_however_it_is_stored(saver, cli, kind):
    app = chat(saver, kind, snapshot_frequency=2)
    say(app, "hi")
    say(app, "pay")
    out = cli("show", "t").out
    assert re.findall(r"^  (?:human|ai) +(.*)", out, re.M) == ["hi", "re: hi", "pay", "quoted"]
    assert re.search(r"Waiting +pay\?", out)


def test_show_gives_any_value_as_json_and_shortens_only_for_people(saver, cli):
    state = {"bytes": b"\xff", "keys": {1: float("nan")}, "day": datetime.date(2020, 1, 2)}
    put(saver, thread(), state | {"long": "x" * 5000})
    assert cli("show", "t", "--json").json["values"] == {
        "bytes": {"$type": "bytes", "size": 1, "base64": "/w=="},
        "keys": {"1": {"$type": "float", "value": "nan"}},
        "day": {"$type": "datetime.date", "value": [2020, 1, 2]},
        "long": "x" * 5000,
    }
    assert "x" * 500 not in cli("show", "t").out
    assert "x" * 5000 in cli("show", "t", "--full").out


def test_stored_text_is_printed_as_text(saver, cli, monkeypatch):
    name = "[bold]a[/]\x1b[2J\x9b\r\u202e:smile: 日本\u3000語"
    say(chat(saver), name, thread(name))
    put(saver, thread("keys", checkpoint_ns=name), {name: {name: name}}, {name: name, "step": name})
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")
    for words in [
        ["threads"],
        ["history", name],
        ["history", "keys"],
        ["show", name],
        ["show", "keys", "--namespace", name],
        ["delete", name, "--dry-run"],
        ["show", name + "?"],
        ["show", name, "--json"],
    ]:
        result = cli(*words)
        assert "[bold]a[/]" in (printed := result.out + result.err) and ":smile:" in printed
        assert not re.search("[\x1b\x9b\r\u202e]", printed)
    assert "日本\u3000語" in cli("threads").out


class Unpicklable:
    def __reduce__(self):
        return pytest.fail, ("A pickle was loaded.",)


def test_inspecting_imports_and_runs_nothing_that_the_data_names(world, cli, tmp_path, monkeypatch):
    @dataclass
    class Order:
        number: int

    Order.__module__ = "never_imported"
    (tmp_path / "never_imported.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    saver = world.saver(serde=JsonPlusSerializer(pickle_fallback=True))
    state = {"order": Order(7), "pickled": Unpicklable()}
    config = put(saver, put(saver, thread(), state), state, {"order": Order(8)})
    saver.put_writes(config, [("__interrupt__", [Order(9)]), ("__error__", Unpicklable())], "task")
    for words in ["threads", "history t", "verify", "prune t --yes", "show t"]:
        assert (result := cli(*words.split())).code == 0
    assert "Order(number=7)" in result.out and "<pickle data, not loaded>" in result.out
    assert "never_imported" not in sys.modules


def test_an_encrypted_thread_shows_what_is_in_the_clear_until_the_key_is_set(world, cli, with_key):
    say(chat(world.saver(serde=encrypted())), "pay")
    commands = [["threads", "--interrupted"], ["history", "t"], ["show", "t"]]
    for words in commands:
        result = cli(*words)
        assert result.code == 0 and "Set LANGGRAPH_AES_KEY" in result.err
        assert re.search(r"(?i)waiting:? +\(encrypted\)", result.out)
    assert "Set LANGGRAPH_AES_KEY" in (filtered := cli("threads", "--filter", "step=0")).err
    assert filtered.code == 1
    with_key("another key 1234")
    assert "is not the key" in cli("show", "t").err
    with_key()
    for words in commands:
        result = cli(*words)
        assert "pay?" in result.out and result.err == ""
