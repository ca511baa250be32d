"""Serves the code of docs/guide.md, where a test can hold its model up or make it fail."""

import asyncio
import json
import re
import socket
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from langgraph.graph import START, MessagesState, StateGraph

from tests.support.graphs import say, thread
from tests.support.wire import refuse

pytestmark = pytest.mark.one_transport

PAGE = (Path(__file__).parents[1] / "docs/guide.md").read_text()
SOURCE = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
BOB = {"X-User": "bob"}


@pytest.fixture
def chat(world, wire, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", world.url)
    exec(SOURCE, names := {"__name__": "chat"})
    real, chat = names["FakeListChatModel"], SimpleNamespace(**names, after_answer=lambda: None)

    def model(responses, sleep):
        async def ainvoke(messages):
            answer = await real(responses=responses).ainvoke(messages)
            await asyncio.to_thread(chat.after_answer)
            return answer

        return SimpleNamespace(ainvoke=ainvoke)

    names["FakeListChatModel"] = model
    with chat.saver:
        yield chat


@pytest.fixture
def ada(chat):
    server = uvicorn.Server(uvicorn.Config(chat.app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (serving := threading.Thread(target=server.run, args=[[listener]])).start()
        with httpx.Client(
            base_url=url, headers={"X-User": "ada"}, timeout=60, trust_env=False
        ) as client:
            yield client
        server.should_exit = True
        serving.join()


@pytest.fixture
def go_on(chat, ada):
    """The model's answers are streamed, but their nodes end only once this is set."""
    event = threading.Event()
    chat.after_answer = lambda: event.wait(60)
    yield event
    event.set()


def begin(client, title="Rome"):
    return "/threads/" + client.post("/threads", json={"title": title}).json()["id"]


def last_line(client, path, **body):
    return json.loads(client.post(path, json=body).raise_for_status().text.splitlines()[-1])


def send(client, path, text):
    return last_line(client, f"{path}/messages", text=text)["thread"]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_two_messages_at_once_are_streamed_and_stored_in_turn(pool, ada, go_on, wire):
    path = begin(ada)
    with ada.stream("POST", f"{path}/messages", json={"text": "a"}) as reply:
        first = next(events := map(json.loads, reply.iter_lines()))
        assert ada.get(path).json()["status"] == "busy"
        wire.take()
        second = pool.submit(send, ada, path, "b")
        # A run that waits reads the HEAD row by itself, again and again.
        until(lambda: sum(one.op == "GetItem" and one.touches("HEAD") for one in wire.calls) > 3)
        assert not second.done()
        go_on.set()
        *pieces, last = first, *events
    assert len(pieces) > 1 and "".join(piece["text"] for piece in pieces) == "You said: a"
    assert last["thread"]["messages"][:2] == ["a", "You said: a"]
    assert second.result()["messages"] == ["a", "You said: a", "b", "You said: b"]


def test_a_stranger_is_refused_by_every_route_as_if_there_were_no_thread(chat, ada):
    asked = send(ada, path := begin(ada), "pay Acme")
    body = asked | {"text": "hi", "approved": True, "archived": True}
    routes = [route for route in chat.app.routes if "{thread_id}" in route.path]
    assert len(routes) == 7
    for route in routes:
        for name in (asked["id"], "unknown"):
            url = route.path.format(thread_id=name)
            reply = ada.request(*route.methods, url, json=body, headers=BOB)
            assert (reply.status_code, reply.json()) == (404, {"detail": "ThreadNotFound"})
    assert ada.get("/threads", headers=BOB).json() == []
    assert ada.delete("/account", headers=BOB).json() == {"erased": 0}
    assert ada.get(path).json() == asked


def test_the_sidebar_searches_pages_and_archives_until_the_user_is_erased(ada):
    def titles(**params):
        return [one["labels"]["title"] for one in ada.get("/threads", params=params).json()]

    rome, _ = begin(ada, "Trip to Rome"), begin(ada, "Taxes")
    assert ada.get(rome).json()["messages"] == []
    assert titles() == ["Taxes", "Trip to Rome"]
    assert titles(search="ROME") == ["Trip to Rome"]
    assert titles(after=ada.get("/threads").json()[0]["cursor"]) == ["Trip to Rome"]
    assert ada.get("/threads", params={"after": "nonsense"}).status_code == 400
    ada.put(f"{rome}/archived", json={"archived": True})
    assert titles() == ["Taxes"]
    assert ada.delete("/account").json() == {"erased": 2}
    assert titles() == [] and ada.get(rome).status_code == 404


def test_an_approval_counts_only_for_the_question_that_was_shown(ada):
    asked = send(ada, path := begin(ada), "pay Acme")
    assert asked["questions"] == ["Really pay Acme?"]
    assert ada.post(f"{path}/messages", json={"text": "hi"}).status_code == 409
    click = {"approved": True, "version": asked["version"]}
    paid = last_line(ada, f"{path}/decision", **click)["thread"]
    assert paid["messages"] == ["pay Acme", "Paid."]

    send(ada, path, "pay Eve")
    again = ada.post(f"{path}/decision", json=click)
    assert (again.status_code, again.json()) == (409, {"detail": "ThreadChangedError"})
    assert ada.get(path).json()["questions"] == ["Really pay Eve?"]


@pytest.mark.parametrize("by", ["the button", "closing the tab"])
def test_a_stopped_run_keeps_its_message_and_can_be_continued(ada, go_on, by):
    path = begin(ada)
    with ada.stream("POST", f"{path}/messages", json={"text": "a"}) as reply:
        next(events := map(json.loads, reply.iter_lines()))
        if by == "the button":
            until(lambda: ada.get(path).json()["messages"])
            assert ada.post(f"{path}/stop").json() == {"stopped": True}
            go_on.set()
            assert [*events][-1] == {"detail": "RunCancelledError"}
    until(lambda: ada.get(path).json()["status"] == "stopped")
    go_on.set()
    assert last_line(ada, f"{path}/continue")["thread"]["messages"] == ["a", "You said: a"]


def test_a_message_does_not_drop_a_question_that_came_while_it_was_on_its_way(chat, ada):
    stale = chat.saver.get_thread((path := begin(ada)).rpartition("/")[2])
    send(ada, path, "pay Acme")
    chat.app.dependency_overrides[chat.existing] = lambda: stale
    assert ada.post(f"{path}/messages", json={"text": "hi"}).status_code == 409
    chat.app.dependency_overrides.clear()
    assert ada.get(path).json()["questions"] == ["Really pay Acme?"]


def test_a_payment_that_was_stopped_is_made_once_and_no_message_abandons_it(chat, ada, go_on):
    asked = send(ada, path := begin(ada), "pay Acme")
    click = {"approved": True, "version": asked["version"]}
    with ada.stream("POST", f"{path}/decision", json=click) as reply:
        next(reply.iter_lines())
    until(lambda: ada.get(path).json()["status"] in ("stopped", "error"))
    go_on.set()
    assert ada.post(f"{path}/messages", json={"text": "hi"}).status_code == 409
    assert last_line(ada, f"{path}/continue")["thread"]["messages"] == ["pay Acme", "Paid."]
    assert [*chat.payments.values()] == ["pay Acme"]


def test_a_failure_is_a_status_before_the_stream_and_its_last_line_afterwards(chat, ada, wire):
    path = begin(ada)
    wire.inject(refuse("AccessDeniedException"), "TransactWriteItems", times=100)
    wire.inject(refuse("AccessDeniedException"), "PutItem", times=100)
    assert ada.post(f"{path}/messages", json={"text": "lost"}).status_code == 503
    wire.heal()

    chat.after_answer = lambda: 1 / 0
    assert last_line(ada, f"{path}/messages", text="a") == {"detail": "Exception"}
    assert ada.get(path).json()["status"] == "error"
    chat.after_answer = lambda: None
    assert last_line(ada, f"{path}/continue")["thread"]["messages"] == ["a", "You said: a"]


def test_a_branch_holds_the_turns_up_to_its_checkpoint(ada):
    first = send(ada, path := begin(ada), "a")
    send(ada, path, "b")
    branch = ada.post(f"{path}/branches", json={"checkpoint": first["checkpoint"]}).json()
    assert send(ada, f"/threads/{branch['id']}", "c")["messages"][::2] == ["a", "c"]
    assert ada.get(path).json()["messages"][::2] == ["a", "b"]


def test_running_the_file_finishes_a_stalled_run(chat):
    builder = StateGraph(MessagesState).add_node("reply", lambda state: sys.exit())
    dying = builder.add_edge(START, "reply").compile(chat.saver)
    with pytest.raises(SystemExit):
        say(dying, "a", config := thread("t", user_id="ada"))
    assert chat.saver.get_thread("t").status == "stalled"

    exec(SOURCE, names := {"__name__": "__main__"})
    names["saver"].close()

    assert chat.graph.get_state(config).values["messages"][-1].text == "You said: a"
