"""Starts the example as its one command does, and drives it over HTTP."""

import json
import re
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/chat_service.py"


@pytest.fixture(scope="module")
def url():
    command = [sys.executable, EXAMPLE, "--port", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as service:
        try:
            addresses = (re.search(r"http://127.0.0.1:\d+", line) for line in service.stderr)
            yield next(filter(None, addresses))[0]
        finally:
            service.kill()


def events(reply):
    return [json.loads(line) for line in reply.raise_for_status().iter_lines()]


class Person(httpx.Client):
    def __init__(self, url):
        headers = {"X-User": uuid.uuid4().hex}
        super().__init__(base_url=url, headers=headers, trust_env=False, timeout=60)

    def say(self, text, chat=None):
        return self.hears(text, chat)[-1]["thread"]

    def hears(self, text, chat=None):
        path = f"/threads/{chat['id']}/messages" if chat else "/threads"
        return events(self.post(path, json={"text": text}))

    def decide(self, chat, approved=True):
        decision = {"version": chat["version"], "approved": approved}
        return self.post(f"/threads/{chat['id']}/decision", json=decision)

    def sees(self, chat):
        return [one["text"] for one in self.get(f"/threads/{chat['id']}").json()["messages"]]


@pytest.fixture
def ada(url):
    with Person(url) as person:
        yield person


@pytest.fixture
def bob(url):
    with Person(url) as person:
        yield person


@pytest.mark.exhaustive
def test_the_sidebar_searches_titles_and_hides_archived_threads(ada, bob):
    def titles(**params):
        return [one["title"] for one in ada.get("/threads", params=params).json()["threads"]]

    old, *_ = (ada.say(text) for text in ("Rome in May", "Trip to Rome", "Taxes"))
    path = f"/threads/{old['id']}/archived"
    assert bob.put(path, json={"archived": True}).status_code == 404
    assert titles(search="rome") == ["Trip to Rome", "Rome in May"]

    ada.put(path, json={"archived": True})

    assert titles() == ["Taxes", "Trip to Rome"]
    assert titles(search="rome") == ["Trip to Rome"]
    assert titles(archived=True) == ["Rome in May"]


def test_the_sidebar_is_paged_newest_first_and_shows_new_titles(ada, bob):
    first, second, _ = (ada.say(text) for text in ("one", "two", "three"))
    bob.say("not hers")
    ada.put(f"/threads/{second['id']}/title", json={"title": "Trip to Rome"})
    ada.say("again", first)

    page = ada.get("/threads", params={"limit": 2}).json()
    rest = ada.get("/threads", params={"limit": 2, "after": page["after"]}).json()
    titles = [one["title"] for one in page["threads"] + rest["threads"]]
    assert (titles, rest["after"]) == (["one", "three", "Trip to Rome"], None)
    assert ada.get("/threads", params={"after": "nonsense"}).status_code == 400


def test_messages_that_come_at_once_take_turns(ada):
    chat, texts = ada.say("hi"), ["remember a", "remember b", "remember c"]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda text: ada.say(text, chat), texts))
    later = ada.sees(chat)[2:]
    assert (sorted(later[::2]), later[1::2]) == (texts, ["I will remember that."] * 3)


def test_nobody_else_reaches_a_thread(ada, bob):
    chat = ada.say("pay Acme")
    path = f"/threads/{chat['id']}"
    replies = [
        bob.get(path),
        bob.post(f"{path}/messages", json={"text": "hi"}),
        bob.put(f"{path}/title", json={"title": "mine"}),
        bob.post(f"{path}/branches"),
        bob.decide(chat),
        bob.post(f"{path}/stop"),
    ]
    assert [reply.status_code for reply in replies] == [404] * 6
    assert ada.get(path).json() == chat


def test_an_approval_counts_once_and_only_for_the_question_that_was_shown(ada):
    small = ada.say("pay $5")
    assert (small["status"], small["questions"]) == ("interrupted", ["Pay $5?"])
    with ThreadPoolExecutor(2) as pool:
        assert sorted(r.status_code for r in pool.map(ada.decide, [small] * 2)) == [200, 409]

    large = ada.say("pay $5,000", small)
    assert ada.decide(small).status_code == 409
    assert ada.decide(large, approved=False).status_code == 200
    assert ada.sees(large) == ["pay $5", "I paid $5.", "pay $5,000", "I did not pay."]


def test_a_waiting_question_is_neither_dropped_nor_branched(ada):
    chat = ada.say("pay Acme")
    path = f"/threads/{chat['id']}"
    replies = [ada.post(f"{path}/messages", json={"text": "hi"}), ada.post(f"{path}/branches")]
    assert [reply.status_code for reply in replies] == [409, 409]
    assert ada.decide(events(ada.decide(chat))[-1]["thread"]).status_code == 409


def test_a_branch_goes_on_by_itself(ada):
    chat = ada.say("remember a")
    branch = ada.post(f"/threads/{chat['id']}/branches").json()
    ada.say("remember b", branch)
    assert (ada.sees(chat)[::2], ada.sees(branch)[::2]) == (
        ["remember a"],
        ["remember a", "remember b"],
    )
    titles = [one["title"] for one in ada.get("/threads").json()["threads"]]
    assert titles == ["remember a (branch)", "remember a"]


def test_facts_cross_threads_and_go_with_the_account(ada, bob):
    ada.say("remember I like tea")
    bob.say("remember I like chess")
    assert ada.sees(ada.say("hi"))[-1] == "What I know about you: I like tea."
    export = ada.get("/account").json()
    assert [one["messages"][0]["text"] for one in export["threads"]] == [
        "hi",
        "remember I like tea",
    ]
    assert export["facts"] == ["I like tea"]

    assert ada.delete("/account").json() == {"threads": 2}
    assert ada.get("/account").json() == {"threads": [], "facts": []}
    assert bob.get("/account").json()["facts"] == ["I like chess"]
