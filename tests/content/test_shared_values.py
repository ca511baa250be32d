"""Random bytes do not compress, so the bytes stored count copies, and a byte search finds them."""

from threading import Event
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from benchmarks.text import Text
from langgraph_dynamodb import ArchiveError, CorruptDataError, StorageError
from langgraph_dynamodb.admin.api import Admin
from tests.support import wire as faults
from tests.support.graphs import encrypted, id_of, noise, put, thread, values

SIZE = 100_000
KEPT, SECRET = noise(SIZE, 1), noise(SIZE // 2, 2)
once = pytest.mark.one_transport


class State(TypedDict):
    files: dict
    asks: bool


def delegator(saver):
    """Hands its files to a subgraph, which edits one and may wait for an answer."""

    def edit(state):
        return {"files": state["files"] | {"a": b"edit" + state["files"]["a"]}}

    def ask(state):
        return {"asks": state["asks"] and interrupt("go on?")}

    helper = StateGraph(State).add_sequence([edit, ask]).add_edge(START, "edit").compile()
    graph = StateGraph(State).add_node("helper", helper).add_edge(START, "helper")
    return graph.compile(checkpointer=saver)


def files_of(saver, name="t"):
    return delegator(saver).get_state(thread(name)).values["files"]


def holds(world, content):
    return world.holds(content[5000:5040])


def assert_sound(saver, name="t"):
    report = Admin(saver).verify_thread(name)
    assert (report.faults, [*report.leaks]) == ([], [])


@pytest.mark.parametrize("s3", [None, True])
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.sampled
def test_a_value_is_stored_once_however_it_travels_and_whoever_runs(world, s3, durability):
    world.saver(s3=True)
    given = {"files": {"a": KEPT, "b": SECRET}, "asks": False}
    for turn in range(3):
        app = delegator(world.saver(s3=s3))
        app.invoke({"asks": turn == 2} if turn else given, thread(), durability=durability)
    delegator(world.saver(s3=s3)).invoke(Command(resume=False), thread(), durability=durability)

    assert files_of(world.saver(s3=s3)) == {"a": b"edit" * 3 + KEPT, "b": SECRET}
    assert world.stored_bytes() < 1.3 * len(KEPT + SECRET)
    assert_sound(world.saver(s3=s3))


def test_content_that_repeats_from_far_back_in_one_value_is_stored_once(world):
    text = Text()
    files = [text.code(10_000) for _ in range(30)]
    put(world.saver(s3=True), thread(), {"files": files})
    once_over = world.stored_bytes()

    put(world.saver(s3=True), thread("other"), {"files": files * 10})

    assert values(world.saver(s3=True), thread("other")) == {"files": files * 10}
    assert world.stored_bytes() - once_over < 1.2 * once_over


def test_parallel_tasks_that_return_one_value_store_it_once(world):
    saver = world.saver(s3=True)

    class Wide(TypedDict):
        file: Annotated[bytes, lambda _, new: new]

    graph = StateGraph(Wide).add_node("pause", lambda _: interrupt("wait"))
    graph.add_node("copy", lambda n: {"file": KEPT + bytes([n])})
    graph.add_conditional_edges(START, lambda _: ["pause", *(Send("copy", n) for n in range(8))])
    graph.compile(checkpointer=saver).invoke({"file": b""}, thread())

    found = world.saver(s3=True).get_tuple(thread()).pending_writes
    assert sorted(v for _, channel, v in found if channel == "file") == [
        KEPT + bytes([n]) for n in range(8)
    ]
    assert world.stored_bytes() < 1.2 * SIZE


@once
def test_a_cold_read_fetches_the_values_beside_the_chain(world, wire):
    delegator(world.saver()).invoke({"files": {"a": KEPT}, "asks": False}, thread())
    wire.take()
    released = Event()
    wire.inject(faults.before(released.set), lambda call: call.touches("PART"))
    waited = []
    wire.inject(
        faults.before(lambda: waited.append(released.wait(5))), lambda c: c.touches("PAYLOAD")
    )
    assert files_of(world.saver())["a"] == b"edit" + KEPT
    assert waited == [True]


@pytest.mark.parametrize("s3", [None, True])
def test_what_was_pruned_is_gone_though_it_shared_a_value_with_what_stays(world, s3):
    world.saver(s3=True)
    app = delegator(saver := world.saver(s3=s3))
    app.invoke({"files": {"a": KEPT, "b": SECRET}, "asks": False}, thread())
    app.invoke({"files": {"a": KEPT}, "asks": True}, thread())
    assert len(world.rows("SHARED")) == 1

    world.saver(s3=s3).prune(["t"], drop_subgraphs=True)

    assert (holds(world, KEPT), holds(world, SECRET)) == (True, False)
    assert world.stored_bytes() < 1.1 * SIZE
    assert app.invoke(Command(resume=False), thread())["files"] == {"a": b"edit" + KEPT}
    assert files_of(world.saver(s3=s3)) == {"a": b"edit" + KEPT}
    assert_sound(saver)


@once
def test_what_has_expired_is_gone_and_what_stays_is_whole(world, clock):
    world.saver(s3=True)
    app = delegator(world.saver(ttl_seconds=100))
    app.invoke({"files": {"a": KEPT, "b": SECRET}, "asks": False}, thread())
    app.invoke({"files": {"a": KEPT}, "asks": False}, thread())
    for _ in range(2):
        clock.advance(80)
        world.sweep_rows()
        assert files_of(world.saver())["a"].endswith(KEPT)
        app.invoke({"asks": False}, thread())
    assert (holds(world, KEPT), holds(world, SECRET)) == (True, False)
    clock.advance(99)
    world.sweep_rows()
    assert files_of(world.saver()) == {"a": b"edit" * 3 + KEPT}
    world.saver().prune(["t"])  # as an operator who gives no TTL
    clock.advance(60)
    world.sweep_rows()
    assert not holds(world, KEPT)


@once
def test_a_rollback_removes_its_runs_values_and_rewrites_nothing_else(world, saver):
    world.saver(s3=True)
    first = put(saver, thread(), {"a": KEPT})
    before = world.rows("PAYLOAD") + world.rows("SHARED")
    put(saver, first, {"a": KEPT, "b": SECRET}, {"run_id": "second"})
    saver.delete_for_runs(["second"])
    assert (world.rows("PAYLOAD") + world.rows("SHARED"), holds(world, SECRET)) == (before, False)


@pytest.mark.parametrize("what", ["write", "subgraph"])
def test_a_row_cannot_come_to_use_a_value_that_is_pruned_under_it(world, saver, wire, what):
    head = put(saver, put(saver, thread(), {"a": KEPT}), {"a": KEPT})
    hit = wire.inject(faults.before(lambda: world.saver().prune(["t"])), "TransactWriteItems")
    if what == "write":
        saver.put_writes(head, [("a", KEPT)], "task")
        assert world.saver().get_tuple(head).pending_writes == [("task", "a", KEPT)]
    else:
        inner = put(saver, thread(checkpoint_ns="inner"), {"a": KEPT})
        assert values(world.saver(), inner) == {"a": KEPT}
    assert hit
    assert_sound(saver)


@once
def test_a_write_cannot_come_to_use_a_value_that_is_about_to_be_deleted(world, saver, wire):
    head = put(saver, put(saver, thread(), {"a": KEPT}), {"a": KEPT})
    write = faults.before(lambda: saver.put_writes(head, [("a", KEPT)], "task"))
    hit = wire.inject(write, lambda call: call.op == "BatchWriteItem" and call.touches("PART"))

    world.saver().prune(["t"])

    assert hit
    assert world.saver().get_tuple(head).pending_writes == [("task", "a", KEPT)]


@once
def test_a_value_that_a_prune_stores_again_is_not_deleted_with_the_old_one(world, saver):
    head = put(saver, put(saver, thread(), {"a": KEPT}), {"a": KEPT})
    saver.prune(["t"])
    assert values(world.saver(), head) == {"a": KEPT}
    assert_sound(saver)


@pytest.mark.exhaustive
@once
def test_a_prune_killed_at_any_write_leaves_all_readable_and_is_finished_by_the_next(world):
    saver = world.saver(s3=True)
    head = put(saver, put(saver, thread(), {"a": KEPT + SECRET}), {"a": KEPT})
    saver.put_writes(head, [("b", KEPT)], "task")
    inner = put(saver, thread(checkpoint_ns="inner"), {"a": KEPT})
    for _ in world.killed_at_each_write(lambda: world.saver(s3=True).prune(["t"])):
        for _ in ("killed", "finished"):
            other = world.saver(s3=True)
            assert values(other, head) == values(other, inner) == {"a": KEPT}
            assert other.get_tuple(head).pending_writes == [("task", "b", KEPT)]
            other.prune(["t"])
        assert not holds(world, SECRET)


def test_a_call_that_fails_takes_no_value_from_another(world, wire, impatient):
    saver = world.saver(s3=True)
    first = put(saver, thread(), {"a": KEPT})
    wire.inject(faults.denied, "TransactWriteItems")
    with pytest.raises(StorageError):
        put(saver, first, {"a": KEPT, "b": SECRET * 2 + noise(SIZE, 3)})
    assert (len(world.objects()), holds(world, SECRET)) == (1, False)
    second = put(saver, first, {"a": KEPT, "b": SECRET})
    assert values(world.saver(s3=True), second) == {"a": KEPT, "b": SECRET}


@once
def test_copies_backups_and_a_new_key_keep_the_sharing_and_share_nothing_with_the_source(
    world, tmp_path
):
    old, new = encrypted(), encrypted(b"fedcba9876543210")
    saver = world.saver(s3=True, serde=old)
    delegator(saver).invoke({"files": {"a": KEPT}, "asks": True}, thread())
    saver.copy_thread("t", "copy")
    saver.backup(tmp_path)
    saver.delete_thread("t")
    world.saver(s3=True, serde=new).rewrite(previous_serde=old)
    world.saver(world.table + "-b").restore(tmp_path)
    assert SIZE < world.stored_bytes() < 1.2 * SIZE

    for one, name in (
        (world.saver(s3=True, serde=new), "copy"),
        (world.saver(world.table + "-b", serde=old), "t"),
    ):
        state = delegator(one).invoke(Command(resume=False), thread(name))
        assert state["files"] == {"a": b"edit" + KEPT}
        assert_sound(one, name)


@once
def test_with_encryption_equal_values_have_nothing_in_common(world):
    saver = world.saver(serde=encrypted())
    for name in "ab":
        put(saver, thread(name), {"a": KEPT})
    assert len({row["SK"]["S"] for row in world.rows("SHARED")}) == 2
    assert KEPT[:16] not in b"".join(row["data"]["B"] for row in world.rows("PART"))


@once
@pytest.mark.parametrize("lost", ["PART", "SHARED"])
@pytest.mark.sampled
def test_a_lost_value_raises_and_does_not_replace_a_backup(world, saver, tmp_path, lost):
    stored = put(saver, thread(), {"a": KEPT})
    world.delete_row(world.rows(lost)[0])
    assert Admin(saver).verify_thread("t").faults
    with pytest.raises(ArchiveError, match="damaged"):
        saver.backup(tmp_path)
    if lost == "PART":
        with pytest.raises(CorruptDataError):
            world.saver().get_tuple(thread(checkpoint_id=id_of(stored)))


@once
def test_a_state_that_only_grows_is_stored_a_fixed_number_of_times(world):
    saver, config, files = world.saver(s3=True), thread(), []
    for number in range(100):
        files.append(noise(20_000, number))
        config = put(saver, config, {"files": files})
    assert world.stored_bytes() < 2.2 * 100 * 20_000
    assert values(world.saver(s3=True), thread()) == {"files": files}
    assert_sound(saver)


@once
def test_a_growing_state_that_is_stored_whole_each_time_merges_its_values(world):
    saver, files = world.saver(s3=True), []
    for number in range(60):
        files.append(noise(20_000, number))
        put(saver, thread(checkpoint_ns=f"call:{number}"), {"files": files})
    assert world.stored_bytes() < 3.2 * 60 * 20_000
    assert values(world.saver(s3=True), thread(checkpoint_ns="call:59")) == {"files": files}
