import threading
from threading import Event
from typing import TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from langgraph_dynamodb import (
    AncestorExpiredError,
    CorruptDataError,
    InvalidInputError,
    StorageError,
)
from tests.support import wire as faults
from tests.support.graphs import (
    KINDS,
    chat,
    dialogue,
    encrypted,
    nested,
    noise,
    put,
    said,
    say,
    thread,
    values,
)

pytestmark = pytest.mark.one_transport


def states(app):
    return [(s.config, s.values, s.next, s.metadata) for s in app.get_state_history(thread())]


def run(name):
    return thread() | {"metadata": {"run_id": name}}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("keep", "s3"), [(None, None), (4, 300)])
@pytest.mark.sampled
def test_what_is_kept_is_unchanged_and_a_paused_run_resumes(world, kind, keep, s3):
    paid = []

    def saver():
        return world.saver(s3=s3, serde=encrypted())

    app = chat(saver(), kind, paid=paid)
    app.update_state(thread(), {"document": noise(5000)}, as_node="answer")
    for text in ["a", "b", "pay"]:
        say(app, text)
    before = states(app)

    saver().prune(["t"], keep_last=keep)

    app = chat(saver(), kind, paid=paid)
    assert states(app) == before[: keep or 1]
    assert len(world.rows("META")) == len(world.rows("PAYLOAD")) == (keep or 1)
    app.invoke(Command(resume="yes"), thread())
    assert said(chat(saver(), kind)) == [*dialogue("a", "b"), "pay", "approved: yes", "quoted"]
    assert paid == ["quote"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
async def test_a_subgraphs_state_survives(world, kind):
    for text in "ab":
        await nested(world.saver(), kind).ainvoke({"log": [text]}, thread())
        await world.saver().aprune(["t"])
    assert len(world.rows("META")) == 2
    state = await nested(world.saver(), kind).ainvoke({"log": ["c"]}, thread())
    assert state["log"][-1].split("|") == dialogue(*"abc")


@pytest.mark.parametrize("s3", [None, 1000])
def test_pruned_content_is_really_gone(world, s3):
    saver, kept, secrets = world.saver(s3=s3), noise(50_000), [noise(4000, n) for n in (1, 2, 3)]
    config = put(saver, thread(), {"kept": kept, "secret": secrets[0]}, {"note": secrets[1]})
    saver.put_writes(config, [("secret", secrets[2])], "task")
    put(saver, put(saver, config, {"kept": kept}), {"kept": kept, "n": 1})
    assert all(world.holds(secret[100:200]) for secret in secrets)

    saver.prune(["t"], keep_last=2)

    assert not any(world.holds(secret[100:200]) for secret in secrets)
    assert values(world.saver(s3=s3), thread()) == {"kept": kept, "n": 1}


def test_a_history_too_large_for_a_transaction_is_folded(world, saver):
    config, parts = thread(), [noise(1_200_000, n) for n in range(4)]
    for part in parts:
        config = put(saver, config, blank=["log"])
        saver.put_writes(config, [("log", part)], "task")
    config = put(saver, config, blank=["log"])
    saver.prune(["t"])
    found = world.saver().get_delta_channel_history(config=config, channels=["log"])
    assert [value for _, _, value in found["log"]["writes"]] == parts


@pytest.mark.parametrize(
    "arguments",
    [
        {"strategy": "newest"},
        {"keep_last": 0},
        {"keep_last": True},
        {"keep_last": 1.5},
        {"strategy": "delete", "keep_last": 2},
        {"thread_ids": "t"},
        {"thread_ids": ["t", None], "strategy": "delete"},
    ],
)
def test_bad_arguments_are_refused_before_anything_is_deleted(saver, wire, arguments):
    with pytest.raises(InvalidInputError, match=r"strategy|keep_last|thread_id"):
        saver.prune(**{"thread_ids": ["t"], **arguments})
    assert wire.take() == []


def test_without_the_key_nothing_is_pruned(world):
    say(chat(world.saver(serde=encrypted())), "a")
    rows = world.rows()
    with pytest.raises(CorruptDataError, match="EncryptedSerializer"):
        world.saver().prune(["t"])
    assert world.rows() == rows


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_it_is_safe_beside_a_running_graph(world, kind):
    app, pruner, texts = chat(world.saver(), kind), world.saver(), [str(n) for n in range(10)]
    app.update_state(thread(), {"document": noise(5000)}, as_node="answer")
    talking = threading.Thread(target=lambda: [say(app, text) for text in texts])
    talking.start()
    while talking.is_alive():
        pruner.prune(["t"])
    assert said(chat(world.saver(), kind)) == dialogue(*texts)


def test_a_fork_that_lands_while_its_parent_is_being_pruned_stays_whole(world, saver, wire):
    big = noise(20_000)
    old = put(saver, thread(), {"big": big}, id="1")
    saver.put_writes(old, [("log", "a")], "task")
    put(saver, old, {"big": big}, id="2", blank=["log"])
    fork = faults.before(lambda: put(saver, old, {"big": big, "n": 1}, id="3", blank=["log"]))
    wire.inject(fork, "UpdateItem")

    world.saver().prune(["t"])

    assert values(world.saver(), thread()) == {"big": big, "n": 1}
    found = world.saver().get_delta_channel_history(config=thread(), channels=["log"])
    assert found == {"log": {"writes": [("task", "log", "a")]}}
    with pytest.raises(AncestorExpiredError):
        put(saver, old, {"big": big}, blank=["log"])


def test_a_payload_whose_meta_row_a_listing_does_not_show_yet_is_left_alone(world, saver, wire):
    put(saver, put(saver, put(saver, thread(), id="1"), id="2"), {"n": 3}, id="3")
    payloads_listed = wire.inject(
        faults.delay(0), lambda call: call.op == "Query" and call.touches("PAYLOAD")
    )
    hit = wire.inject(
        faults.edit_reply(lambda reply: reply["Items"].pop()),
        lambda call: payloads_listed and call.op == "Query" and call.touches("META"),
    )
    saver.prune(["t"], keep_last=2)
    assert hit
    assert values(world.saver(), thread()) == {"n": 3}


def test_writes_that_wait_for_their_checkpoint_are_left_alone(world, saver):
    say(chat(saver), "a")
    saver.put_writes(thread(checkpoint_id="next"), [("n", 1)], "task")
    saver.prune(["t"])
    config = put(saver, thread(), id="next")
    assert world.saver().get_tuple(config).pending_writes == [("task", "n", 1)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
async def test_deleting_a_run_keeps_the_state_of_later_ones(world, kind):
    app = chat(world.saver(s3=300), kind)
    app.update_state(thread(), {"document": noise(5000)}, as_node="answer")
    for name in "abc":
        say(app, name, run(name))
    kept = [state for state in states(app) if state[3].get("run_id") != "b"]

    await world.saver(s3=300).adelete_for_runs(["b"])

    app = chat(world.saver(s3=300), kind)
    assert states(app) == kept
    assert len(world.rows("META")) == len(world.rows("PAYLOAD")) == len(kept)
    world.saver(s3=300).delete_for_runs(["c"])
    say(app, "d")
    assert said(chat(world.saver(s3=300), kind)) == dialogue("a", "d")


def test_a_recent_run_is_deleted_without_a_scan_however_often_that_is_asked(world, wire):
    app = chat(saver := world.saver(index_name="recent"))
    for name in "ab":
        say(app, name, run(name))
    saver.delete_for_runs(["b"])
    saver.delete_for_runs(["b"])
    say(app, "again", run("b"))
    saver.delete_for_runs(["b"])
    assert said(app) == dialogue("a")
    assert "Scan" not in {call.op for call in wire.take()}


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("kind", "remove"),
    [
        ("delta", lambda saver: saver.prune(["t"], keep_last=2)),
        ("transcript", lambda saver: saver.delete_for_runs(["a"])),
    ],
    ids=["prune", "delete_for_runs"],
)
def test_a_removal_killed_at_any_request_is_finished_by_the_next(world, kind, remove):
    saver = world.saver(s3=1000, cache_bytes=0)
    app = chat(saver, kind)
    app.invoke({"messages": [HumanMessage("a")], "document": noise(5000)}, run("a"))
    say(app, "b", run("b"), durability="exit")
    before = states(app)
    thaw = world.freeze()
    remove(saver)
    after, rows, objects = states(app), len(world.rows()), len(world.objects())
    thaw()

    for _ in world.killed_at_each_write(lambda: remove(saver)):
        left = states(app)
        assert [state for state in before if state in left] == left
        assert all(state in left for state in after)
        remove(saver)
        assert len(world.rows()) == rows
        # A kill between an upload and its transaction leaves that upload, for `verify` to find.
        assert len(world.objects()) - objects in (0, 1)
        assert said(app) == dialogue("a", "b")


def test_a_snapshot_outlasts_the_runs_of_a_graph_that_lacks_its_channel(world, saver):
    say(chat(saver, "delta", snapshot_frequency=1), "a")
    other = StateGraph(TypedDict("Other", {"n": int})).add_node("count", lambda _: {"n": 1})
    other.add_edge(START, "count").compile(checkpointer=world.saver()).invoke({"n": 0}, thread())
    saver.prune(["t"])
    assert said(chat(world.saver(), "delta")) == dialogue("a")


@pytest.mark.exhaustive
def test_a_transcript_is_found_without_a_checkpoint_id_after_a_removal_was_killed(world):
    saver = world.saver(cache_bytes=0)
    app = chat(saver, "transcript")
    say(app, "a", run("a"), durability="exit")
    ref = values(saver, thread())["messages"]
    app.invoke({"messages": [HumanMessage("b")], "document": noise(5000)}, run("b"))

    for _ in world.killed_at_each_write(lambda: saver.delete_for_runs(["b"])):
        entries = saver.get_transcript(config=thread(), ref=ref).entries
        assert [entry.value.content for entry in entries] == dialogue("a")


def test_work_on_a_whole_thread_asks_for_its_rows_a_page_at_a_time(world, saver, wire):
    app = chat(saver, "plain")
    say(app, "a")
    say(app, "b")
    wire.take()

    saver.copy_thread("t", "copy")
    saver.prune(["copy"])
    saver.delete_thread("t")

    def spans_a_kind(call):
        values = call.body["ExpressionAttributeValues"].values()
        return any(value["S"] in ("META#", "PAYLOAD#", "WRITE#", "WRITE$") for value in values)

    queries = [call for call in wire.take() if call.op == "Query" and spans_a_kind(call)]
    assert len(queries) > 10
    assert all(call.body.get("Limit", float("inf")) <= 1000 for call in queries)
    assert said(chat(world.saver(), "plain"), thread("copy")) == dialogue("a", "b")


def test_a_prune_that_fails_leaves_no_mark_on_its_way(saver, wire):
    config, sent = thread(), Event()
    for name in "123":
        config = put(saver, config, id=name)

    def arrive_slowly(call, forward):
        sent.set()
        return faults.delay(0.5)(call, forward)

    def refuse(call, forward):
        sent.wait(10)
        return faults.denied(call, forward)

    wire.inject(arrive_slowly, "UpdateItem")
    wire.inject(refuse, "UpdateItem")
    with pytest.raises(StorageError):
        saver.prune(["t"])

    assert len([*saver.list(thread())]) == 2
