from functools import partial

import pytest
from langgraph.types import Command

from langgraph_dynamodb import CorruptDataError, InvalidInputError, ThreadBusyError
from tests.support import wire as faults
from tests.support.graphs import (
    KINDS,
    chat,
    dialogue,
    encrypted,
    nested,
    put,
    said,
    say,
    thread,
    values,
)

COPY = thread("copy")
UNSEEN = {"ClientRequestToken": "forgotten by now"}

pytestmark = pytest.mark.one_transport


def contents(saver, config):
    return [(one.checkpoint, one.metadata, one.pending_writes) for one in saver.list(config)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
async def test_a_copy_is_whole_and_outlives_its_source(world, kind):
    def saver():
        return world.saver(s3=300, serde=encrypted())

    say(chat(saver(), kind), "a")
    saver().prune(["t"])
    say(chat(saver(), kind), "pay")
    expected = contents(saver(), thread())

    await saver().acopy_thread("t", "copy")
    saver().delete_thread("t")

    assert contents(saver(), COPY) == expected
    assert [found.thread_id for found in saver().list_threads(interrupted=True)] == ["copy"]
    chat(saver(), kind).invoke(Command(resume="yes"), COPY)
    assert said(chat(saver(), kind), COPY) == [*dialogue("a"), "pay", "approved: yes", "quoted"]


def test_subgraphs_are_copied(world, saver):
    nested(saver, "delta").invoke({"log": ["a"]}, thread())
    saver.copy_thread("t", "copy")
    assert (
        nested(world.saver(), "delta").invoke({"log": ["b"]}, COPY)["log"][-1] == "a|re: a|b|re: b"
    )


def test_a_target_with_checkpoints_is_refused_unless_it_is_this_copy(saver):
    say(chat(saver), "a")
    saver.copy_thread("t", "copy")
    saver.copy_thread("t", "copy")
    say(chat(saver), "b")
    with pytest.raises(InvalidInputError, match="already has checkpoints"):
        saver.copy_thread("t", "copy")
    assert said(chat(saver), COPY) == dialogue("a")
    saver.delete_thread("copy")
    saver.copy_thread("t", "copy")
    assert said(chat(saver), COPY) == dialogue("a", "b")


def test_a_run_that_gets_to_the_target_first_is_not_overwritten(world, saver, wire):
    say(chat(saver), "a")
    wire.inject(faults.before(lambda: say(chat(world.saver()), "own", COPY)), "PutItem")
    with pytest.raises(InvalidInputError):
        saver.copy_thread("t", "copy")
    say(chat(saver), "more", COPY)
    assert said(chat(world.saver()), COPY) == dialogue("own", "more")


@pytest.mark.parametrize("meanwhile", ["run", "prune"])
def test_a_copy_of_a_changing_thread_is_a_state_that_it_had(world, saver, wire, meanwhile):
    app = chat(world.saver(), "delta")
    say(app, "a")
    change = {"run": lambda: say(app, "b"), "prune": lambda: world.saver().prune(["t"])}[meanwhile]
    wire.inject(faults.before(change), lambda call: call.op == "Query" and call.touches("PAYLOAD"))
    saver.copy_thread("t", "copy")
    assert said(chat(world.saver(), "delta"), COPY) == dialogue("a")


def test_a_source_with_a_missing_payload_is_not_copied(world, saver):
    say(chat(saver), "a")
    world.delete_row(world.rows("PAYLOAD")[0])
    with pytest.raises(CorruptDataError):
        saver.copy_thread("t", "copy")
    assert saver.get_tuple(COPY) is None


def test_a_request_of_the_copy_that_lands_late_undoes_nothing(world, saver, wire):
    say(chat(saver), "a")
    late = []
    wire.inject(
        lambda call, forward: late.append(partial(forward, call.body | UNSEEN)),
        "TransactWriteItems",
    )
    saver.copy_thread("t", "copy")
    saver.prune(["copy"])
    late[0]()
    assert len(contents(world.saver(), COPY)) == 1


def test_a_copy_gets_a_new_ttl_and_what_was_hidden_stays_hidden(world, clock):
    saver = world.saver(ttl_seconds=1000)
    say(chat(saver, "delta"), "a")
    clock.advance(10)
    say(chat(saver, "delta"), "b")
    clock.advance(995)
    saver.copy_thread("t", "copy")
    clock.advance(999)
    world.sweep_rows()
    assert len(list(saver.list(COPY))) == 3
    assert said(chat(world.saver(), "delta"), COPY) == dialogue("a", "b")


@pytest.mark.exhaustive
def test_a_copy_killed_at_any_request_shows_nothing_and_can_be_run_again(world):
    saver = world.saver(s3=250)
    say(chat(saver, "delta"), "a")
    for _ in world.killed_at_each_write(lambda: saver.copy_thread("t", "copy")):
        assert saver.get_tuple(COPY) is None
        assert list(saver.list(COPY)) == []
        if world.rows("CONTROL"):
            with pytest.raises(ThreadBusyError, match="run it again"):
                put(saver, COPY)
        saver.copy_thread("t", "copy")
        assert contents(saver, COPY) == contents(saver, thread())
        assert len(world.rows("PAYLOAD")) == 6


def test_a_checkpoint_that_came_back_under_its_old_id_can_be_replaced(world):
    saver, other = world.saver(), world.saver()
    parent = put(saver, thread(), {"n": 1})
    config = put(saver, parent, {"n": 2})
    other.copy_thread("t", "spare")
    other.delete_thread("t")
    other.copy_thread("spare", "t")

    found = saver.get_tuple(config)
    saver.put(parent, {**found.checkpoint, "channel_values": {"n": 3}}, {}, {})
    assert values(other, thread()) == {"n": 3}
