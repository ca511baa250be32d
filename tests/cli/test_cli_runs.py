"""The commands on threads whose runs are under way, have stalled, or were cancelled."""

import re
import sys

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_dynamodb import RunCancelledError
from tests.archive import runs
from tests.support import wire as faults
from tests.support.graphs import chat, chat_state, said, say, thread

pytestmark = pytest.mark.one_transport


@pytest.mark.parametrize("index", [None, "recent"])
@pytest.mark.sampled
def test_threads_shows_each_status_and_filters_by_it(world, cli, clock, index):
    saver, options = world.saver(index_name=index), ["--index", index] if index else []
    say(chat(saver), "hi", thread("is-idle"))
    say(chat(saver), "pay", thread("is-interrupted"))
    with pytest.raises(ZeroDivisionError):
        say(runs.answering(saver, lambda: 1 / 0), "hi", thread("is-error"))
    runs.cancelled(world, "is-stopped", clock)
    runs.stalled(world, "is-stalled", clock)
    runs.leased(world, "is-busy", clock)

    listing = cli("threads", *options).out
    for status in ("idle", "interrupted", "error", "stopped", "stalled", "busy"):
        assert re.search(rf"\d  {status} +is-{status}\n", listing)
        (found,) = cli("threads", "--status", status, "--json", *options).json["threads"]
        assert (found["thread_id"], found["status"]) == (f"is-{status}", status)
        assert found["stalls"] == (status == "stalled")
    assert re.findall(r"(\S+)\n +stalls  (\d+)", listing) == [("is-stalled", "1")]


def test_an_unknown_status_is_refused_and_one_that_no_thread_has_is_named(saver, cli):
    say(chat(saver), "hi")
    refused = cli("threads", "--status", "stuck")
    assert refused.code == 2 and "--status" in refused.err and "stalled" in refused.err
    assert cli("threads", "--status", "busy").out == "No thread with the status busy was found.\n"


def test_a_question_whose_answer_was_stored_before_a_stall_does_not_wait(world, saver, cli, clock):
    def approve(state):
        interrupt("pay?")
        sys.exit()

    builder = StateGraph(chat_state("plain")).add_node(approve).add_edge(START, "approve")
    say(app := builder.compile(checkpointer=saver), "pay")
    with pytest.raises(SystemExit):
        app.invoke(Command(resume="yes"), thread())

    (found,) = cli("threads", "--json").json["threads"]
    assert (found["status"], found["waiting"], found["interrupts"]) == ("stalled", False, [])
    assert not cli("show", "t", "--json").json["waiting"]
    assert "answered: pay?" in cli("history", "t").out


def test_cancel_ends_a_run_that_is_under_way(saver, cli):
    results = []
    app = runs.answering(saver, lambda: results.append(cli("cancel", "t")))
    with pytest.raises(RunCancelledError):
        say(app, "hi", durability="sync")
    assert [(result.code, result.out) for result in results] == [
        (0, "Cancelled the run on thread 't'. Its status is stopped.\n")
    ]
    assert said(app) == ["hi"]


def test_cancel_stops_a_stalled_thread_and_then_finds_nothing_to_do(world, cli, clock):
    runs.stalled(world, "t", clock)
    first, second = (cli("cancel", "t", "--json") for _ in range(2))
    assert first.json == {"thread_id": "t", "cancelled": True, "status": "stopped"}
    assert (second.code, second.json) == (0, first.json | {"cancelled": False})
    assert "There is no run to cancel" in cli("cancel", "t").out


def test_cancel_tells_a_thread_that_has_only_a_lease_from_an_unknown_one(world, cli, clock):
    runs.only_leased(world, "t", clock)
    assert cli("cancel", "t").out == "Cancelled the run on thread 't'. It has no checkpoint.\n"
    unknown = cli("cancel", "typo", "--json")
    assert (unknown.code, unknown.out) == (1, "") and "There is no thread 'typo'" in unknown.err


@pytest.mark.parametrize(
    "leave", [runs.leased, runs.only_leased, runs.stalled, runs.taken_over, runs.cancelled]
)
@pytest.mark.sampled
def test_verify_finds_no_fault_and_its_repair_changes_nothing(world, cli, clock, leave):
    leave(world, "t", clock)
    rows = world.rows()
    result = cli("verify", "--repair", "--remove-leaks", "--yes", "--json")
    assert (result.code, result.json["damage"], result.json["leaks"]) == (0, [], [])
    assert (result.json["rows"], result.json["encrypted_threads"]) == (len(rows), 0)
    assert world.rows() == rows


def test_a_thread_that_was_taken_over_is_shown_rewritten_and_pruned(world, saver, cli, clock):
    runs.taken_over(world, "t", clock)
    runs.only_leased(world, "new", clock)
    for command in (
        "history t",
        "show t",
        "rewrite --yes",
        "verify",
        "prune --all --yes",
        "verify",
    ):
        result = cli(*command.split())
        assert (command, result.code, result.err) == (command, 0, "")
        assert "re: hi" not in result.out
    assert said(chat(saver)) == ["hi", "next", "re: next"]


def test_doctor_names_what_a_role_lacks_to_end_runs_and_to_find_stalled_ones(world, wire, cli):
    world.saver(index_name="recent")

    def problems():
        checks = cli("doctor", "--index", "recent", "--json").json["checks"]
        return [(c["status"], c["detail"]) for c in checks if c["check"] == "table access"]

    wire.inject(faults.denied, lambda call: "RUNNING#" in str(call.body), times=None)
    assert problems() == [("warning", "denied: dynamodb:Query on the index's RUNNING keys")]
    wire.heal()
    wire.inject(faults.denied, "DeleteItem", times=None)
    assert problems() == [("failed", "denied: dynamodb:DeleteItem")]
