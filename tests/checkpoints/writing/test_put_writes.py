import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from tests.support import wire as faults
from tests.support.graphs import chat, noise, put, said, say, thread

INTERRUPT = "__interrupt__"


def pending(world, **options):
    return world.saver(**options).get_tuple(thread()).pending_writes


def test_two_hundred_writes_take_one_write_and_keep_their_order(world, saver, wire):
    config = put(saver, thread())
    wire.take()
    saver.put_writes(config, [("n", n) for n in range(200)], "task")
    # Outside a run, the saver first looks for a lease.
    assert [call.op for call in wire.take()] == ["BatchGetItem", "PutItem"]
    assert pending(world) == [("task", "n", n) for n in range(200)]


def test_twenty_tasks_at_once_and_a_repeated_call_are_stored_once_each(world, saver):
    config, tasks = put(saver, thread()), [f"{n:02}" for n in range(20)]
    with ThreadPoolExecutor(21) as pool:
        list(pool.map(lambda task: saver.put_writes(config, [("n", task)], task), [*tasks, "07"]))
    assert pending(world) == [(task, "n", task) for task in tasks]


@pytest.mark.parametrize("s3", [None, 0])
def test_the_first_value_and_the_last_interrupt_win_as_in_memory(world, s3):
    calls = [
        [("a", 1)],
        [(INTERRUPT, "first")],
        [("a", 2), ("b", 3)],
        [(INTERRUPT, "second"), (INTERRUPT, "last")],
    ]
    memory = InMemorySaver()
    put(memory, thread(checkpoint_ns=""), id="1")
    config = put(world.saver(s3=s3), thread(), id="1")
    for writes in calls:
        memory.put_writes(config, writes, "task", "path")
        world.saver(s3=s3).put_writes(config, writes, "task", "path")

    expected = [("task", INTERRUPT, "last"), ("task", "a", 1), ("task", "b", 3)]
    assert pending(world, s3=s3) == memory.get_tuple(config).pending_writes == expected
    assert len(world.objects()) == (0 if s3 is None else 3)  # no superseded upload is left


def test_two_workers_merging_into_one_task_lose_nothing(world, saver, wire):
    config, rival = put(saver, thread()), world.saver()
    saver.put_writes(config, [("a", 1)], "task")
    wire.inject(
        faults.before(lambda: rival.put_writes(config, [("__error__", "e")], "task")), "PutItem"
    )
    saver.put_writes(config, [(INTERRUPT, "i")], "task")
    assert [value for _, _, value in pending(world)] == ["i", "e", 1]


def test_a_write_whose_reply_is_lost_is_stored_once(world, wire):
    saver = world.saver(s3=0)
    config = put(saver, thread())
    wire.inject(faults.lose_reply, "PutItem")
    saver.put_writes(config, [("a", 1)], "task")
    assert pending(world, s3=0) == [("task", "a", 1)]


def test_writes_come_back_by_task_path_before_task_id(world, saver):
    config = put(saver, thread())
    for task, path in [("a", "~z"), ("z", "~a"), ("m", "")]:
        saver.put_writes(config, [("n", 0)], task, path)
    assert [task for task, _, _ in pending(world)] == ["m", "z", "a"]


def test_an_interrupt_stored_before_its_checkpoint_is_visible_and_resumes(world, wire):
    wire.inject(faults.delay(0.3), "TransactWriteItems", skip=1)
    say(chat(world.saver()), "pay")
    app = chat(world.saver())
    assert [found.value for found in app.get_state(thread()).interrupts] == ["pay?"]

    app.invoke(Command(resume="yes"), thread())

    assert said(app) == ["pay", "approved: yes", "quoted"]


def test_writes_for_a_checkpoint_that_never_comes_make_no_thread(world, saver):
    saver.put_writes(thread(checkpoint_id="never"), [("a", 1)], "task")
    assert world.saver().get_tuple(thread()) is None
    assert list(saver.list(None)) == list(saver.list_threads()) == []


@pytest.mark.one_transport
def test_more_than_a_page_of_writes_comes_back_complete(world):
    def work(n):
        return {"results": [interrupt("go?") if n == 11 else noise(120_000, n)]}

    graph = StateGraph(TypedDict("State", {"results": Annotated[list, operator.add]}))
    graph.add_node(work).add_conditional_edges(
        START, lambda _: [Send("work", n) for n in range(12)]
    )
    graph.compile(checkpointer=world.saver()).invoke({"results": []}, thread())

    assert len(pending(world)) == 12
    state = graph.compile(checkpointer=world.saver()).invoke(Command(resume=b"!"), thread())
    assert state["results"] == [*(noise(120_000, n) for n in range(11)), b"!"]
