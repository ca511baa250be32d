"""Agents behind a real web server, with a saver that has no options. `.ci/peers` runs this."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from langgraph_dynamodb.thread import fence, lease
from tests.support.graphs import thread
from tests.support.web import AGENTS, Gate, Service, lines_of, turn, until
from tests.support.wire import before

pytestmark = [pytest.mark.peers, pytest.mark.one_transport]


@pytest.fixture(params=AGENTS)
def service(request, world, saver, monkeypatch, caplog):
    monkeypatch.setattr(lease, "_LONGEST_PAUSE", 0.02)
    with Service(request.param, world.saver()).running() as service:
        yield service
    assert [record.getMessage() for record in caplog.get_records("call")] == []


@pytest.fixture
def clients(service):
    pool = ThreadPoolExecutor(50)
    yield pool
    pool.shutdown(wait=False)


def status(saver):
    return saver.get_thread("t").status


def is_idle():
    """Whether the node that a dropped stream left running has ended, and its writes have landed."""
    return not any(held.run and held.run.is_active for held in [*fence.held.values()])


def stored(service):
    return lines_of(service.agent.get_state(thread()).values)


def assert_whole_and_in_order(service, returned):
    """`returned` has the conversation with which each message was answered."""
    expected = []
    for text in sorted(returned, key=lambda text: len(returned[text])):
        expected += turn(text)
        assert returned[text] == expected
    assert stored(service) == expected


def disconnect(service, path, gate):
    """Sends "lost", and leaves once the agent is at the gate and the model has sent a word."""
    with service.open_stream(path, "lost") as response:
        lines = response.iter_lines()
        assert any("Let me" in line and "token" in line for line in lines)
        gate.reached.wait()
    until(lambda: service.connections == 0)


def assert_follows_the_lost_turn(service, saver, reply):
    """How much of that turn is left depends on the step in which it was stopped."""
    lines = reply["lines"]
    assert (lines[:5], lines[-4:]) == ([*turn("first"), "lost"], turn("next"))
    assert (stored(service), status(saver)) == (lines, "idle")


def test_twenty_requests_at_once_are_all_answered_in_turn(service, saver, clients):
    paths = ["/sync/invoke", "/sync/stream"] * 2 + ["/async/invoke", "/async/stream"] * 8
    gate = service.hold_at("model")
    sent = {f"m{n}": clients.submit(service.send, path, f"m{n}") for n, path in enumerate(paths)}
    until(lambda: service.requests_under_way == 20)
    gate.opened.set()

    assert_whole_and_in_order(service, {text: one.result()["lines"] for text, one in sent.items()})
    assert status(saver) == "idle"


@pytest.mark.parametrize("path", ["/sync/stream", "/async/stream"])
def test_forty_sync_waiters_do_not_starve_a_streaming_holder(service, saver, clients, path):
    """Starlette's pool has forty threads, and a sync stream needs one for each event."""
    gate = service.hold_at("model")
    sent = {"holder": clients.submit(service.send, path, "holder")}
    gate.reached.wait()
    sent |= {f"m{n}": clients.submit(service.send, "/sync/invoke", f"m{n}") for n in range(40)}
    until(lambda: sum(one.done() for one in sent.values()) == 36)
    gate.opened.set()

    replies = {text: one.result() for text, one in sent.items()}
    returned = {text: reply["lines"] for text, reply in replies.items() if "lines" in reply}
    assert (len(returned), returned["holder"]) == (5, turn("holder"))
    assert all("4 sync runs" in replies[text]["refused"] for text in replies.keys() - returned)
    assert_whole_and_in_order(service, returned)


@pytest.mark.parametrize("place", ["model", "tool"])
def test_a_disconnect_cancels_an_async_stream_and_frees_the_thread(service, saver, clock, place):
    service.send("/async/stream", "first")
    gate = service.hold_at(place)
    disconnect(service, "/async/stream", gate)
    until(lambda: status(saver) != "busy")  # the clock stands still, so the lease cannot lapse

    assert status(saver) == "stopped"
    gate.opened.set()
    assert_follows_the_lost_turn(service, saver, service.send("/async/stream", "next"))


@pytest.mark.parametrize(
    ("path", "place"),
    [("/sync/stream", "model"), ("/sync/stream", "tool"), ("/async/paced", "model")],
)
def test_a_stream_that_is_dropped_and_never_closed_frees_the_thread_within_30_seconds(
    service, saver, clock, path, place
):
    service.send("/sync/stream", "first")
    gate = service.hold_at(place)
    disconnect(service, path, gate)
    gate.opened.set()
    until(lambda: service.requests_under_way == 0)
    until(is_idle)
    assert status(saver) == "busy"

    clock.advance(29)
    until(lambda: status(saver) != "busy")
    assert status(saver) == "stopped"
    clock.advance(60)
    assert list(saver.list_threads(status="stalled")) == []
    assert_follows_the_lost_turn(service, saver, service.send("/sync/stream", "next"))

    earlier = stored(service)
    service.collect_streams()
    assert service.send("/async/invoke", "last")["lines"] == [*earlier, *turn("last")]


@pytest.mark.parametrize("path", ["/sync/stream", "/async/paced"])
def test_a_dropped_stream_frees_the_thread_as_soon_as_it_is_collected(service, saver, clock, path):
    service.send("/sync/stream", "first")
    gate = service.hold_at("model")
    disconnect(service, path, gate)
    gate.opened.set()
    until(lambda: service.requests_under_way == 0)

    service.collect_streams()
    until(lambda: status(saver) != "busy")
    assert status(saver) == "stopped"
    assert_follows_the_lost_turn(service, saver, service.send("/sync/invoke", "next"))


@pytest.mark.parametrize("path", ["/sync/invoke", "/async/invoke"])
def test_a_message_sent_right_after_a_disconnect_waits_for_the_dropped_stream(
    service, saver, clients, clock, path
):
    service.send("/sync/stream", "first")
    gate = service.hold_at("model")
    disconnect(service, "/sync/stream", gate)
    gate.opened.set()
    until(lambda: service.requests_under_way == 0)
    until(is_idle)

    sent = clients.submit(service.send, path, "next")
    until(lambda: service.requests_under_way == 1)
    clock.advance(30)
    assert_follows_the_lost_turn(service, saver, sent.result())


@pytest.mark.parametrize("service", ["create_agent"], indirect=True)
def test_at_whichever_request_an_async_stream_is_cancelled_the_thread_is_soon_free(
    service, world, saver, clock
):
    """The clock stands still, so a lease that is not given back would never lapse."""
    service.send("/async/stream", "first")
    world.wire.take()
    service.send("/async/stream", "counted")
    statuses = set()
    for count in range(len(world.wire.take())):
        earlier, gate = stored(service), Gate()
        gate.opened.clear()
        world.wire.inject(before(gate.go_through), skip=count)
        with service.open_stream("/async/stream", f"lost {count}"):
            gate.reached.wait()
        until(lambda: service.connections == 0)
        gate.opened.set()
        until(lambda: service.requests_under_way == 0 and not fence.held)
        statuses.add(status(saver))

        lines = service.send("/async/invoke", f"next {count}")["lines"]
        assert (lines[: len(earlier)], lines[-4:]) == (earlier, turn(f"next {count}"))
        assert (stored(service), status(saver)) == (lines, "idle")
    assert statuses == {"idle", "stopped"}


@pytest.mark.parametrize("path", ["/sync/stream", "/async/stream"])
def test_a_client_that_leaves_while_it_waits_does_not_disturb_the_holder(
    service, world, saver, clients, clock, path
):
    gate = service.hold_at("model")
    holder = clients.submit(service.send, "/async/stream", "first")
    gate.reached.wait()
    with service.open_stream(path, "lost"):
        polls = world.wire.inject(before(lambda: None), "GetItem", times=None)
        until(lambda: len(polls) > 2)
    until(lambda: service.connections == 1)
    gate.opened.set()

    assert holder.result()["lines"] == turn("first")
    until(lambda: service.requests_under_way == 0)
    service.collect_streams()
    until(lambda: status(saver) != "busy")
    assert status(saver) == ("stopped" if path == "/sync/stream" else "idle")
    lines = service.send(path, "next")["lines"]
    assert (lines[:4], lines[-4:]) == (turn("first"), turn("next"))
