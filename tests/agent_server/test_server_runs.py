"""The server's own ways to queue and stop runs, together with the lease that each run takes."""

import time
from contextlib import suppress

import pytest
from langgraph_sdk.errors import APIStatusError, ConflictError, NotFoundError

from langgraph_dynamodb import ThreadBusyError
from tests.agent_server.calls import conversation, each_graph, message, said, say
from tests.support import graphs
from tests.support.graphs import dialogue, thread

pytestmark = pytest.mark.agent_server


def until(condition):
    while not condition():
        time.sleep(0.05)


@pytest.fixture
def hanging(client, server, saver):
    """Starts a run that stays in its node. Gives its id, and a function that lets it go on."""

    def start(thread_id, graph, **options):
        run_id = client.runs.create(thread_id, graph, input=message("hang"), **options)["run_id"]
        gate = server[1].with_name(thread_id)
        until(gate.exists)
        if options.get("durability") != "exit":
            in_node = {"run_id": run_id, "source": "loop"}
            until(lambda: list(saver.list(thread(thread_id, checkpoint_ns=""), filter=in_node)))
        return run_id, gate.rmdir

    return start


def status(saver, thread_id):
    return saver.get_thread(thread_id).status


@each_graph
def test_a_run_holds_the_lease_and_one_that_is_enqueued_follows_it(client, saver, hanging, graph):
    thread_id = conversation(client, graph)
    _, go_on = hanging(thread_id, graph)
    assert status(saver, thread_id) == "busy"
    with pytest.raises(ThreadBusyError), saver.lease(thread_id):
        pass
    with pytest.raises(ConflictError):
        client.runs.create(thread_id, graph, input=message("no"), multitask_strategy="reject")
    queued = client.runs.create(thread_id, graph, input=message("b"), multitask_strategy="enqueue")
    go_on()
    client.runs.join(thread_id, queued["run_id"])
    assert (said(client, thread_id), status(saver, thread_id)) == (dialogue("hang", "b"), "idle")


@each_graph
@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_cancelled_run_leaves_the_thread_stopped_and_it_can_be_resumed(
    client, saver, server, hanging, graph, durability
):
    thread_id = conversation(client, graph, "a")
    run_id, go_on = hanging(thread_id, graph, durability=durability)
    client.runs.cancel(thread_id, run_id, wait=True)
    assert status(saver, thread_id) == "stopped"
    assert said(client, thread_id) == [*dialogue("a"), "hang"]

    go_on()
    resumed = client.runs.create(thread_id, graph, input=None)
    until(server[1].with_name(thread_id).exists)
    go_on()
    client.runs.join(thread_id, resumed["run_id"])
    assert (said(client, thread_id), status(saver, thread_id)) == (dialogue("a", "hang"), "idle")


@each_graph
def test_a_run_that_interrupts_another_keeps_its_input(client, saver, hanging, graph):
    thread_id = conversation(client, graph, "a")
    hanging(thread_id, graph)
    after = say(client, thread_id, graph, "b", multitask_strategy="interrupt")
    assert after == said(client, thread_id) == [*dialogue("a"), "hang", *dialogue("b")]
    assert status(saver, thread_id) == "idle"


@each_graph
@pytest.mark.parametrize("earlier", ["", "a"])
def test_a_rollback_leaves_nothing_of_the_run(client, world, saver, hanging, graph, earlier):
    thread_id = conversation(client, graph, *earlier)
    run_id, _ = hanging(thread_id, graph)
    world.wire.take()
    after = say(client, thread_id, graph, "b", multitask_strategy="rollback")
    assert after == said(client, thread_id) == dialogue(*earlier, "b")
    assert "Scan" not in {call.op for call in world.wire.take()}
    assert list(saver.list(thread(thread_id), filter={"run_id": run_id})) == []


@each_graph
def test_a_cancel_that_rolls_back_leaves_the_thread_as_it_was(client, saver, hanging, graph):
    thread_id = conversation(client, graph, "a")
    before = saver.get_thread(thread_id)
    run_id, _ = hanging(thread_id, graph)
    # The request and the server's worker both delete the run, and the worker may be first.
    with suppress(NotFoundError):
        client.runs.cancel(thread_id, run_id, action="rollback")
    until(lambda: not list(saver.list(thread(thread_id), filter={"run_id": run_id})))
    after = saver.get_thread(thread_id)
    assert (after.status, after.version) == ("idle", before.version)
    assert say(client, thread_id, graph, "b") == dialogue("a", "b")


def test_the_savers_cancel_fails_the_servers_run_when_its_node_ends(client, saver, hanging):
    thread_id = conversation(client, "plain")
    run_id, go_on = hanging(thread_id, "plain")
    assert saver.cancel(thread_id)
    go_on()
    assert client.runs.join(thread_id, run_id)["__error__"]["error"] == "RunCancelledError"
    assert status(saver, thread_id) == "stopped"
    assert say(client, thread_id, "plain", "b") == ["hang", *dialogue("b")]


def test_a_run_waits_for_a_process_outside_the_server(client, world, saver):
    thread_id = conversation(client, "plain", "a")
    with saver.lease(thread_id):
        world.wire.take()
        run = client.runs.create(thread_id, "plain", input=message("c"))
        until(lambda: sum(c.op == "GetItem" and c.touches("HEAD") for c in world.wire.calls) > 2)
        graphs.say(graphs.chat(saver), "b", thread(thread_id))
    client.runs.join(thread_id, run["run_id"])
    assert said(client, thread_id) == dialogue("a", "b", "c")


@each_graph
def test_a_state_update_is_refused_while_the_thread_is_held(client, saver, graph):
    thread_id = conversation(client, graph, "a")
    closing = {"Connection": "close"}  # the server hangs up after an error, without saying so
    with saver.lease(thread_id), pytest.raises(APIStatusError) as refusal:
        client.threads.update_state(thread_id, message("refused"), headers=closing)
    assert refusal.value.status_code == 500
    client.threads.update_state(thread_id, message("edit"))
    assert status(saver, thread_id) == "idle"
    assert say(client, thread_id, graph, "b") == [*dialogue("a"), "edit", *dialogue("b")]


def test_a_thread_can_be_made_from_several_updates(client, saver):
    steps = [{"updates": [{"values": message(text), "as_node": "answer"}]} for text in "ab"]
    thread_id = client.threads.create(graph_id="plain", supersteps=steps)["thread_id"]
    assert status(saver, thread_id) == "idle"
    assert say(client, thread_id, "plain", "c") == ["a", "b", *dialogue("c")]


def test_deleting_a_thread_ends_its_run(client, saver, hanging):
    thread_id = conversation(client, "plain", "a")
    hanging(thread_id, "plain")
    client.threads.delete(thread_id)
    assert saver.get_thread(thread_id) is None
    client.threads.create(thread_id=thread_id)
    assert say(client, thread_id, "plain", "b") == dialogue("b")


def test_a_client_that_leaves_a_stream_stops_its_run(client, saver, server):
    thread_id = conversation(client, "plain")
    stream = client.runs.stream(thread_id, "plain", input=message("hang"), on_disconnect="cancel")
    next(stream)
    until(server[1].with_name(thread_id).exists)
    stream.close()
    until(lambda: status(saver, thread_id) != "busy")
    assert status(saver, thread_id) == "stopped"
