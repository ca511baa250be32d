import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from langgraph_dynamodb import InvalidInputError, StorageError, ThreadDeletedError
from tests.support import wire as faults
from tests.support.graphs import KINDS, chat, dialogue, noise, put, said, say, thread, values

State = TypedDict("State", {"log": Annotated[list, operator.add]})  # noqa: UP013


def only_a_tombstone(world):
    return [row["SK"]["S"] for row in world.rows()] == ["CONTROL#thread"] and not world.objects()


def steps(*nodes, saver=None):
    graph = StateGraph(State).add_sequence([(f"n{n}", node) for n, node in enumerate(nodes)])
    return graph.add_edge(START, "n0").compile(checkpointer=saver)


def note(_):
    return {"log": ["content"]}


@pytest.mark.parametrize("kind", KINDS)
async def test_every_row_and_object_goes_and_the_id_can_be_used_at_once(world, kind):
    saver = world.saver(s3=200)
    say(chat(saver, kind), "pay")
    put(world.saver(), thread(checkpoint_ns="sub"), {"big": noise(400_000)})

    await saver.adelete_thread("t")

    assert only_a_tombstone(world)
    say(chat(saver, kind), "new")
    assert said(chat(world.saver(s3=200), kind)) == dialogue("new")


def test_leaked_uploads_go_too_and_other_threads_stay(world, wire, impatient):
    saver = world.saver(s3=0)
    put(saver, thread("t2"), {"n": 1})
    twin = world.saver(f"{world.table}-twin", s3=0)
    put(twin, thread(), {"n": 2})
    others = world.objects()
    wire.inject(faults.hang_up, "TransactWriteItems", times=None)
    with pytest.raises(StorageError):
        put(saver, thread())
    assert world.objects() != others

    saver.delete_thread("t")

    assert world.objects() == others


@pytest.mark.one_transport
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("deleter", ["same saver", "another"])
@pytest.mark.parametrize("then", ["more steps", "an interrupt", "a subgraph"])
@pytest.mark.parametrize("on_conflict", ["wait", "fork"])  # with a lease, and with none
@pytest.mark.sampled
def test_a_run_in_flight_cannot_bring_the_thread_back(
    world, durability, deleter, then, on_conflict
):
    saver = world.saver(s3=0, on_conflict=on_conflict)
    steps(note, saver=saver).invoke({"log": []}, thread())

    def delete(state):
        (saver if deleter == "same saver" else world.saver(s3=0)).delete_thread("t")
        if then == "an interrupt":
            interrupt("content")
        return steps(note, note).invoke(state) if then == "a subgraph" else note(state)

    with pytest.raises(ThreadDeletedError):
        steps(note, delete, note, note, saver=saver).invoke(
            {"log": []}, thread(), durability=durability
        )

    assert only_a_tombstone(world)


def test_an_old_run_does_not_touch_the_new_one(world, saver):
    old = put(saver, thread(), {"run": "old"})
    other = world.saver()
    other.delete_thread("t")
    new = put(other, thread(), {"run": "new"})
    other.put_writes(new, [("n", 1)], "task")

    with pytest.raises(ThreadDeletedError):
        saver.put_writes(old, [("late", 1)], "task")
    with pytest.raises(ThreadDeletedError):
        put(saver, old, {"run": "old"})

    (found,) = world.saver().list(thread())
    assert (found.config, found.pending_writes) == (new, [("task", "n", 1)])
    assert len(world.rows("WRITE")) == 1


def test_a_worker_that_never_saw_the_parent_does_not_revive_it(world, saver):
    old = put(saver, thread())
    saver.delete_thread("t")
    with pytest.raises(ThreadDeletedError):
        put(world.saver(), old)


def test_a_run_that_begins_during_the_sweep_is_left_whole(world, wire):
    saver = world.saver(s3=0)
    say(chat(saver, "delta"), "old")
    wire.inject(faults.before(lambda: say(chat(world.saver(s3=0), "delta"), "new")), "DeleteItem")
    saver.delete_thread("t")
    assert said(chat(world.saver(s3=0), "delta")) == dialogue("new")


def test_the_tombstone_expires_without_harm_to_later_generations(world, saver, clock):
    put(saver, thread(), {"n": 1})
    saver.delete_thread("t")
    config = put(saver, thread(), {"n": 2})
    clock.advance(31 * 86_400)
    world.sweep_rows()

    assert world.rows("CONTROL") == []
    assert values(world.saver(), put(world.saver(), config, {"n": 3})) == {"n": 3}
    world.saver().delete_thread("t")
    assert only_a_tombstone(world)


@pytest.mark.exhaustive
@pytest.mark.one_transport
def test_a_deletion_killed_at_any_request_is_all_or_nothing_and_can_be_finished(world, clock):
    saver = world.saver(s3=200)
    say(chat(saver, "delta"), "a")
    for _ in world.killed_at_each_write(lambda: saver.delete_thread("t")):
        clock.advance(31 * 86_400)  # an unfinished deletion's tombstone does not expire
        world.sweep_rows()
        assert len(list(saver.list(thread()))) in (0, 3)
        assert said(chat(world.saver(s3=200), "delta")) in ([], dialogue("a"))
        saver.delete_thread("t")
        assert only_a_tombstone(world)


def test_objects_that_cannot_be_deleted_make_it_raise(world, wire):
    saver = world.saver(s3=0)
    put(saver, thread())
    with pytest.raises(InvalidInputError, match="S3Offload"):
        world.saver().delete_thread("t")
    failure = "<DeleteResult><Error><Key>k</Key><Code>AccessDenied</Code></Error></DeleteResult>"
    wire.inject(lambda call, forward: faults.Response(failure), "DeleteObjects")
    with pytest.raises(StorageError, match="s3:DeleteObject"):
        saver.delete_thread("t")
    saver.delete_thread("t")
    assert only_a_tombstone(world)


def test_damaged_rows_can_be_deleted(world, saver):
    saver.delete_thread("t")
    put(saver, thread())
    for row in world.rows():
        world.put_row(row | {"gen": {"S": "damaged"}})
    saver.delete_thread("t")
    assert only_a_tombstone(world)


@pytest.mark.one_transport
def test_a_late_reply_from_before_the_deletion_does_not_end_the_next_run(world, saver, wire):
    def reply_late(call, forward):
        reply = forward()
        saver.delete_thread("t")
        say(chat(saver), "new")
        return reply

    first = put(saver, thread())  # the saver would hold a deletion back until this one had replied
    wire.inject(reply_late, "TransactWriteItems")
    put(saver, first)
    callers = {"parents": {"": "not stored yet"}}
    config = put(saver, thread(checkpoint_ns="sub"), {"n": 1}, callers)
    assert values(world.saver(), config) == {"n": 1}


def test_a_saver_that_was_told_of_a_deletion_can_work_on_a_subgraph_of_the_new_thread(world, saver):
    old, other = put(saver, thread()), world.saver()
    other.delete_thread("t")
    with pytest.raises(ThreadDeletedError):
        put(saver, old)
    parent = saver.get_tuple(put(other, thread(checkpoint_ns="sub"), id="1")).config

    saver.put_writes(thread(checkpoint_ns="sub", checkpoint_id="2"), [("log", "early")], "task")
    child = put(saver, parent, id="2")

    assert other.get_tuple(child).pending_writes == [("task", "log", "early")]
