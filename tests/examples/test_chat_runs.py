"""Serves the chat example in this process, where a test can hold its model up or make it fail."""

import asyncio
import json
import socket
import sys
import threading
import time
from contextlib import contextmanager
from importlib.util import module_from_spec, spec_from_file_location

import pytest
import uvicorn

from tests.examples.test_chat_service import EXAMPLE, Person
from tests.support.graphs import say, thread

pytestmark = pytest.mark.one_transport


@pytest.fixture
def service():
    spec = spec_from_file_location("chat_service", EXAMPLE)
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


@pytest.fixture
def saver(world, service):
    return world.saver(**service.OPTIONS)


@contextmanager
def visiting(world, service):
    """Starts a server with a saver of its own, and gives a person who uses it."""
    app = service.build_app(world.saver(**service.OPTIONS), world.store())
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (serving := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            with Person(url) as person:
                person.headers["X-User"] = "ada"
                yield person
        finally:
            server.should_exit = True
            serving.join()


@pytest.fixture
def go_on(service):
    """The model's next answer is streamed, but its node ends only once this is set."""
    speak, event = service.speak, threading.Event()

    async def held_up(text):
        service.speak = speak
        message = await speak(text)
        await asyncio.to_thread(event.wait, 60)
        return message

    service.speak = held_up
    return event


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_an_answer_arrives_in_pieces_while_its_run_is_under_way(world, saver, service, go_on):
    with (
        visiting(world, service) as ada,
        ada.stream("POST", "/threads", json={"text": "hi"}) as reply,
    ):
        first = next(events := map(json.loads, reply.iter_lines()))
        assert saver.get_thread(first["id"]).status == "busy"
        go_on.set()
        *pieces, last = first, *events
    assert len(pieces) > 1 and last["thread"]["status"] == "idle"
    assert "".join(piece["text"] for piece in pieces) == last["thread"]["messages"][-1]["text"]


def test_another_server_stops_a_run_and_the_thread_takes_the_next_message(world, service, go_on):
    with (
        visiting(world, service) as ada,
        visiting(world, service) as elsewhere,
        ada.stream("POST", "/threads", json={"text": "hi"}) as reply,
    ):
        chat = next(events := map(json.loads, reply.iter_lines()))
        stops = [elsewhere.post(f"/threads/{chat['id']}/stop").json() for _ in range(2)]
        go_on.set()
        assert stops == [{"stopped": True}, {"stopped": False}]
        assert [*events][-1]["thread"]["status"] == "stopped"
        assert ada.sees(ada.say("remember a", chat)) == [
            "hi",
            "remember a",
            "I will remember that.",
        ]


def test_a_closed_stream_stops_its_run(world, saver, service, go_on):
    with visiting(world, service) as ada:
        with ada.stream("POST", "/threads", json={"text": "hi"}) as reply:
            chat = json.loads(next(reply.iter_lines()))
        until(lambda: saver.get_thread(chat["id"]).status == "stopped")
        go_on.set()
        assert ada.sees(ada.say("remember a", chat)) == [
            "hi",
            "remember a",
            "I will remember that.",
        ]


def test_stalled_runs_are_resumed_past_one_that_raises_and_one_that_keeps_stalling(
    world, saver, service, caplog
):
    def reply(state):
        sys.exit()

    builder = service.StateGraph(service.MessagesState).add_node(reply)
    dying = builder.add_edge(service.START, "reply").compile(checkpointer=saver)
    for name, text in [("sound", "hi"), ("broken", "remember tea"), ("deadly", "hi")]:
        with pytest.raises(SystemExit):
            say(dying, text, thread(name, user_id="ada"))
    for _ in range(service.MOST_STALLS - 1):
        with pytest.raises(SystemExit):
            dying.invoke(None, thread("deadly", user_id="ada"))
    speak = service.speak
    service.speak = lambda text: 1 / 0 if "remember" in text else speak(text)
    assert [one.thread_id for one in saver.list_threads(status="stalled")][-1] == "sound"

    with visiting(world, service) as ada:
        until(lambda: saver.get_thread("sound").status == "idle")
        assert ada.sees({"id": "sound"}) == ["hi", "What I know about you: tea."]

    left = [(one.thread_id, one.stalls) for one in saver.list_threads(status="stalled")]
    assert left == [("deadly", service.MOST_STALLS)]
    assert saver.get_thread("broken").status == "error"
    assert "Thread broken failed" in caplog.text
