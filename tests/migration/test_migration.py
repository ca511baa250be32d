import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from botocore.config import Config
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from langgraph_checkpoint_aws import DynamoDBSaver as AwsSaver

from langgraph_dynamodb import (
    AncestorExpiredError,
    CorruptDataError,
    InvalidInputError,
    MigrationReport,
    StorageError,
)
from tests.support import wire as faults
from tests.support.graphs import KINDS, chat, dialogue, nested, put, said, say, thread, values
from tests.support.world import session

pytestmark = pytest.mark.one_transport

FINISHED = [*dialogue("a"), "pay", "approved: yes", "quoted"]


@dataclass
class Order:
    total: int


def contents(saver, config):
    found = sorted(saver.list(config), key=lambda one: str(one.config["configurable"]))
    return [(o.checkpoint, o.metadata, o.parent_config, o.pending_writes) for o in found]


def aws_saver(world, table):
    world.saver(table)
    config = Config(user_agent_extra=faults.HARNESS)
    return AwsSaver(table, session=session(), endpoint_url=world.url, boto_config=config)


def begin(old, kind="plain", paid=None):
    for text in ("a", "pay"):
        say(chat(old, kind, paid=paid), text)
    return old


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_history_namespaces_and_writes_arrive_as_they_were(world, kind):
    old, done = begin(InMemorySaver(), kind), []
    nested(old, kind).invoke({"log": ["a"]}, thread("nested"))

    report = world.saver(s3=300).migrate_from(old, progress=done.append)

    new = world.saver(s3=300)
    assert (report, sorted(done)) == (MigrationReport(moved=2), ["nested", "t"])
    assert all(contents(new, thread(name)) == contents(old, thread(name)) for name in done)
    assert [found.thread_id for found in new.list_threads(interrupted=True)] == ["t"]
    chat(new, kind).invoke(Command(resume="yes"), thread())
    assert said(chat(world.saver(s3=300), kind)) == FINISHED
    assert (
        nested(new, kind).invoke({"log": ["b"]}, thread("nested"))["log"][-1] == "a|re: a|b|re: b"
    )
    assert new.migrate_from(old, thread_ids=["t", "none"]) == MigrationReport(present=1, missing=1)
    assert said(chat(new, kind)) == FINISHED


def test_from_sqlite(world, saver):
    with SqliteSaver.from_conn_string(":memory:") as old:
        assert saver.migrate_from(begin(old, "delta")).moved == 1
        assert contents(world.saver(), thread()) == contents(old, thread())
    chat(saver, "delta").invoke(Command(resume="yes"), thread())
    assert said(chat(world.saver(), "delta")) == FINISHED


async def test_from_a_saver_that_lives_on_the_callers_loop(world):
    async with AsyncSqliteSaver.from_conn_string(":memory:") as old:
        await chat(old).ainvoke({"messages": [HumanMessage("a")]}, thread())
        await chat(world.saver(fallback=old)).ainvoke({"messages": [HumanMessage("b")]}, thread())
    assert said(chat(world.saver())) == dialogue("a", "b")


@pytest.mark.parametrize("way", ["migrate_from", "fallback"])
@pytest.mark.parametrize("table", ["the same", "another"])
@pytest.mark.sampled
def test_a_conversation_paused_on_awss_saver_finishes_on_ours(world, way, table):
    old_table, paid = world.table + ("" if table == "the same" else "-aws"), []
    old = aws_saver(world, old_table)
    begin(old, "plain", paid)
    theirs = world.rows(table=old_table)

    if way == "migrate_from":
        with pytest.raises(InvalidInputError, match="thread_ids"):
            world.saver().migrate_from(old)
        world.saver().migrate_from(old, thread_ids=["t"])
    new = world.saver(fallback=old if way == "fallback" else None)
    chat(new, paid=paid).invoke(Command(resume="yes"), thread())

    assert (said(chat(world.saver())), paid) == (FINISHED, ["quote"])
    assert [row for row in world.rows(table=old_table) if "sum" not in row] == theirs
    assert {type(v) for v in new.get(thread())["channel_versions"].values()} == {str}


def test_a_delta_channel_comes_from_awss_saver(world, saver):
    old = aws_saver(world, world.table)
    for text in "ab":
        say(chat(old, "delta"), text)
    say(chat(world.saver(fallback=old), "delta"), "c")
    assert said(chat(saver, "delta")) == dialogue(*"abc")


def test_awss_saver_is_read_consistently_and_a_value_that_it_lost_stops_the_move(world, saver):
    old, reads = begin(aws_saver(world, world.table)), []
    old.client.meta.events.register(
        "provide-client-params", lambda params, **_: reads.append(params)
    )
    world.delete_row([row for row in world.rows() if row["PK"]["S"].startswith("CHUNK_")][-1])
    with pytest.raises(CorruptDataError, match="old saver"):
        saver.migrate_from(old, thread_ids=["t"])
    assert saver.get_tuple(thread()) is None
    assert {read.get("ConsistentRead") for read in reads} == {True}


def test_a_pruned_source_brings_its_history_and_a_hole_stays_a_hole(world, saver):
    pruned = begin(world.saver(key_prefix="old"), "delta")
    pruned.prune(["t"])
    saver.migrate_from(pruned)
    assert said(chat(world.saver(), "delta")) == [*dialogue("a"), "pay", "quoted"]

    holed = InMemorySaver()
    put(holed, thread("holed", checkpoint_ns="", checkpoint_id="gone"), blank=["messages"])
    saver.migrate_from(holed)
    with pytest.raises(AncestorExpiredError):
        saver.get_delta_channel_history(config=thread("holed"), channels=["messages"])


def test_a_thread_that_does_not_read_back_is_not_served(world, saver, wire):
    old = begin(InMemorySaver())

    def drop_a_write(call, forward):
        actions = call.body["TransactItems"]
        actions.remove(next(action for action in actions if "WRITE#" in str(action)))
        return forward(call.body)

    wire.inject(drop_a_write, "TransactWriteItems")
    with pytest.raises(StorageError, match="did not read back"):
        saver.migrate_from(old)
    assert saver.get_tuple(thread()) is None
    assert saver.migrate_from(old).moved == 1


def test_a_source_that_moves_on_meanwhile_is_copied_again(world, saver, wire):
    say(chat(old := InMemorySaver()), "a")
    wire.inject(faults.before(lambda: say(chat(old), "b")), lambda call: call.touches("PAYLOAD"))
    saver.migrate_from(old)
    assert said(chat(world.saver())) == dialogue("a", "b")


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["delta", "transcript"])
def test_a_migration_killed_at_any_request_loses_nothing(world, kind):
    say(chat(old := InMemorySaver(), kind), "pay")
    saver, expected = world.saver(s3=400), contents(old, thread())
    for _ in world.killed_at_each_write(lambda: saver.migrate_from(old)):
        assert contents(saver, thread()) == []
        assert contents(world.saver(s3=400, fallback=old), thread()) == expected


def test_two_workers_that_meet_a_thread_at_once_both_get_it_whole(world):
    old, together = begin(InMemorySaver(), "delta"), threading.Barrier(3)

    def read(saver):
        together.wait()
        return said(chat(saver, "delta"))

    with ThreadPoolExecutor() as pool:
        found = list(pool.map(read, [world.saver(fallback=old, s3=400) for _ in range(3)]))
    assert found == [said(chat(old, "delta"))] * 3
    assert contents(world.saver(s3=400), thread()) == contents(old, thread())


@pytest.mark.parametrize("fate", ["deleted before use", "deleted after use", "expired"])
def test_a_thread_that_is_gone_here_never_falls_back(world, clock, fate):
    old = begin(InMemorySaver())
    before, saver = contents(old, thread()), world.saver(fallback=old, ttl_seconds=1000)
    if fate != "deleted before use":
        say(chat(saver), "b")
    if fate != "expired":
        saver.delete_thread("t")
    clock.advance(400 * 86_400)
    world.sweep_rows()

    assert world.saver(fallback=old).get_tuple(thread()) is None
    assert saver.migrate_from(old) == MigrationReport(gone=1)
    assert contents(old, thread()) == before


def test_a_thread_that_neither_has_starts_here_and_then_costs_nothing_more(world, wire):
    app = chat(world.saver(fallback=InMemorySaver()))
    say(app, "a")
    said(app)
    wire.take()
    assert said(app) == dialogue("a")
    assert len(wire.take()) == 3


def test_strict_mode_moves_the_graphs_own_types_as_they_are(world):
    def strict():
        return JsonPlusSerializer(allowed_msgpack_modules=None)

    put(old := InMemorySaver(serde=strict()), thread(checkpoint_ns=""), {"order": Order(3)})
    saver = world.saver(serde=strict(), fallback=old).with_allowlist([(Order.__module__, "Order")])
    assert values(saver, thread()) == {"order": Order(3)}


@pytest.mark.exhaustive
def test_many_threads_move_at_once_from_a_saver_of_this_kind(world):
    old, names = world.saver("old-table"), range(40)
    for name in names:
        put(old, thread(name), {"n": name})
    saver, all_asked = world.saver(fallback=old), threading.Barrier(len(names), timeout=60)
    read, asked = old.get_tuple, set()

    def get_tuple(config):
        if (name := config["configurable"]["thread_id"]) not in asked:
            asked.add(name)
            all_asked.wait()
        return read(config)

    old.get_tuple = get_tuple
    with ThreadPoolExecutor(len(names)) as pool:
        found = list(pool.map(lambda name: values(saver, thread(name)), names))
    assert found == [{"n": name} for name in names]


def test_a_progress_that_is_no_function_is_refused_before_any_thread_moves(saver):
    with pytest.raises(InvalidInputError, match="progress must be a function"):
        saver.migrate_from(begin(InMemorySaver()), progress=True)
    assert saver.get_tuple(thread("t")) is None
