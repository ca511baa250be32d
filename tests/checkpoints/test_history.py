import pickle
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph

from langgraph_dynamodb import AncestorExpiredError
from tests.support import wire as faults
from tests.support.graphs import chat, dialogue, extend, id_of, put, said, say, thread


@pytest.fixture(autouse=True)
def _quick_rereads(monkeypatch):
    monkeypatch.setattr("langgraph_dynamodb.operation.retry._PAUSES", (0, 0))


def history(saver, config, *channels):
    return saver.get_delta_channel_history(config=config, channels=channels or ["log"])


def line(saver, *checkpoint_ids):
    config = thread()
    for checkpoint_id in checkpoint_ids:
        config = put(saver, config, id=checkpoint_id, blank=["log"])
        saver.put_writes(config, [("log", checkpoint_id)], "task")
    return config


def test_parallel_appends_reload_in_the_order_of_the_live_run(world):
    graph = StateGraph(TypedDict("State", {"log": Annotated[list, DeltaChannel(extend)]}))
    for name in "qwertyui":
        graph.add_node(name, lambda _, name=name: {"log": [name]}).add_edge(START, name)
    for _ in range(2):
        live = graph.compile(checkpointer=world.saver()).invoke({"log": ["in"]}, thread())
    assert graph.compile(checkpointer=world.saver()).get_state(thread()).values == live
    assert len(live["log"]) == 18


@pytest.mark.one_transport
def test_it_equals_the_base_classs_result_at_every_checkpoint_of_every_branch(world, saver):
    app = chat(saver, "delta", snapshot_frequency=5)
    for text in "abcd":
        say(app, text)
    say(app, "fork", list(app.get_state_history(thread()))[6].config)
    channels = ["messages", "__start__", "unknown"]
    for found in saver.list(thread()):
        expected = BaseCheckpointSaver.get_delta_channel_history(
            saver, config=found.config, channels=channels
        )
        assert history(world.saver(), found.config, *channels) == expected


@pytest.mark.one_transport
def test_it_takes_few_requests_and_stops_at_the_nearest_snapshot(world, wire):
    app = chat(world.saver(), "delta", snapshot_frequency=12)
    texts = [str(n) for n in range(10)]
    for text in texts:
        say(app, text)
    for row in world.rows("META")[:10]:
        world.delete_row(row)
    wire.take()
    assert said(chat(world.saver(), "delta")) == dialogue(*texts)
    assert len(wire.take()) <= 8


def test_a_walk_follows_parents_whatever_their_order(world, saver):
    config = line(saver, "5", "7", "2", "9", "1")
    assert [value for _, _, value in history(world.saver(), config)["log"]["writes"]] == [*"5729"]


@pytest.mark.parametrize("kind", ["META", "WRITE"])
def test_a_hole_raises_instead_of_shortening_the_conversation(world, kind):
    app = chat(world.saver(), "delta")
    say(app, "a")
    say(app, "b")
    row = world.rows(kind)[1]
    world.delete_row(row)

    with pytest.raises(AncestorExpiredError) as caught:
        said(chat(world.saver(), "delta"))

    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.thread_id, error.reason) == ("t", "gone")
    assert error.checkpoint_id in row["SK"]["S"]


def test_a_hole_is_not_folded_away_by_a_rebase(world, clock):
    saver = world.saver(ttl_seconds=1000)
    config = line(saver, "1", "2")
    world.delete_row(world.rows("WRITE")[-1])
    clock.advance(500)
    with pytest.raises(AncestorExpiredError):
        put(saver, config, id="3", blank=["log"])


def test_an_ancestor_past_its_time_raises_though_it_is_still_stored(world, saver):
    config = line(saver, "1", "2", "3")
    world.put_row(world.rows("META")[0] | {"ttl": {"N": "1"}})
    with pytest.raises(AncestorExpiredError) as caught:
        history(world.saver(), config)
    assert (caught.value.checkpoint_id, caught.value.reason) == ("1", "expired")


@pytest.mark.parametrize("again", ["1", "2"])
def test_a_cycle_raises(world, saver, again):
    config = line(saver, "1", "2", "3")
    put(saver, config, id=again, blank=["log"])
    with pytest.raises(AncestorExpiredError) as caught:
        history(world.saver(), config)
    assert caught.value.reason == "revisited"


def test_a_checkpoint_put_back_under_its_own_config_makes_no_cycle(world, saver):
    config = line(saver, "1", "2", "3")
    put(saver, config, id="3", blank=["log"])
    assert [value for *_, value in history(world.saver(), config)["log"]["writes"]] == ["1", "2"]


def test_a_parent_that_is_not_stored_is_a_true_start_only_if_no_history_is_needed(world, saver):
    mistyped = thread(checkpoint_id="mistyped")
    with pytest.raises(AncestorExpiredError, match="mistyped"):
        put(saver, mistyped, blank=["log"])
    assert world.rows() == []

    start = put(saver, mistyped)
    saver.put_writes(start, [("log", "a")], "task")
    child = put(saver, start, blank=["log"])

    assert id_of(saver.get_tuple(start).parent_config) == "mistyped"
    assert history(world.saver(), child) == {"log": {"writes": [("task", "log", "a")]}}


def test_a_checkpoint_that_went_since_it_was_read_has_no_empty_history(world, saver):
    config = line(saver, "1", "2")
    world.saver().delete_thread("t")
    for reader in (saver, world.saver()):
        with pytest.raises(AncestorExpiredError):
            history(reader, config)
    assert history(saver, thread("new", checkpoint_id="1")) == {"log": {"writes": []}}


@pytest.mark.exhaustive
@pytest.mark.one_transport
@pytest.mark.parametrize("skip", range(7))
def test_a_read_that_races_a_prune_at_any_request_is_whole(world, wire, skip):
    saver, reader = world.saver(), chat(world.saver(), "delta")
    for text in "ab":
        say(chat(saver, "delta"), text)
    hit = wire.inject(faults.before(lambda: saver.prune(["t"])), skip=skip)
    assert said(reader) == dialogue("a", "b")
    assert hit
