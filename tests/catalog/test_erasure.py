import base64
import itertools
import re
from contextlib import suppress

import pytest
import zstandard
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from langgraph_dynamodb import ArchiveError, ThreadBusyError, ThreadDeletedError, ThreadOwnerError
from langgraph_dynamodb.format import codec
from tests.support import wire as faults
from tests.support.gates import Gate, logs, steps, until_waiting
from tests.support.graphs import chat, chat_state, dialogue, nested, noise, said, say, thread
from tests.support.hosts import remembering

ADA = "ada-0f3c9"


def fill(saver, name, owner):
    config = thread(name, user_id=owner)
    text = f"secret of {owner}"
    chat(saver).invoke(
        {"messages": [("user", text)], "document": noise(3000) + text.encode()}, config
    )
    saver.update_thread(name, labels={"title": text})


def everything(world, archive):
    """Every byte of the table, the bucket and the archive, and what each blob decompresses to."""
    found = [v.get("B") or str(v).encode() for row in world.rows() for v in row.values()]
    found += [world.read_object(entry["Key"]) + entry["Key"].encode() for entry in world.objects()]
    for path in filter(lambda path: path.is_file(), archive.rglob("*")):
        found += [data := path.read_bytes(), str(path).encode()]
        found += map(base64.b64decode, re.findall(rb'"data":"([^"]*)"', data))
    unzip = zstandard.ZstdDecompressor(dict_data=codec._PRIMER).decompress
    return b"|".join([*found, *(unzip(one[1:]) for one in found if one.startswith(b"z\x28\xb5"))])


@pytest.fixture
def saver(world):
    return world.saver(owner_key="user_id", s3=1000).scoped(trusted=True)


@pytest.mark.parametrize("index_name", [None, "recent"])
@pytest.mark.sampled
def test_nothing_of_an_owner_is_left_after_the_next_backup(world, clock, tmp_path, index_name):
    saver = world.saver(owner_key="user_id", s3=1000, index_name=index_name).scoped(trusted=True)
    fill(world.saver(owner_key="user_id", ttl_seconds=10), "expired", ADA)
    fill(world.saver(owner_key="user_id", s3=1000, ttl_seconds=2000), "not yet swept", ADA)
    fill(saver, "a", ADA)
    fill(saver, "b", "bob")
    nested(saver).invoke({"log": ["pay"]}, thread("nested", user_id=ADA))
    say(chat(saver), "from a console that names no owner", thread("a"))
    saver.update_thread("handed over", owner=ADA)
    saver.backup(tmp_path)
    clock.advance(8 * 86_400 if index_name else 1000)
    saver.update_thread("handed over", owner="bob")
    world.sweep_rows()
    clock.advance(2000)
    if index_name:  # S3's lifecycle rule has acted by now
        saver.delete_thread("not yet swept")
    assert ADA.encode() in everything(world, tmp_path)

    assert saver.delete_owner(ADA) == 2
    assert {one.thread_id for one in saver.restore(tmp_path).skipped} >= {"expired", "a"}
    saver.backup(tmp_path)

    assert ADA.encode() not in everything(world, tmp_path)
    assert {found.thread_id for found in saver.list_threads()} == {"b", "handed over"}
    assert b"secret of bob" in everything(world, tmp_path)
    assert saver.delete_owner(ADA) == 0


@pytest.mark.exhaustive
@pytest.mark.one_transport
def test_an_erasure_killed_at_any_write_is_finished_by_the_next(world, saver, tmp_path):
    fill(saver, "a", ADA)
    fill(saver, "b", "bob")
    for _ in world.killed_at_each_write(lambda: saver.delete_owner(ADA)):
        world.saver(s3=1000).delete_owner(ADA)
        assert ADA.encode() not in everything(world, tmp_path)
        assert len(world.rows("MEMBER")) == 1


@pytest.mark.exhaustive
@pytest.mark.one_transport
def test_it_finishes_a_deletion_that_was_killed(world, saver, tmp_path):
    say(chat(saver), "hi", thread(user_id=ADA), durability="exit")
    for _ in world.killed_at_each_write(lambda: saver.delete_thread("t")):
        saver.delete_owner(ADA)
        assert {row["SK"]["S"].partition("#")[0] for row in world.rows()} == {"CONTROL", "ERASURE"}


@pytest.mark.parametrize("skip", range(1, 5))
@pytest.mark.sampled
def test_a_run_in_flight_leaves_nothing(world, saver, wire, tmp_path, skip):
    fill(saver, "t", ADA)
    erase = faults.before(lambda: world.saver(s3=1000).delete_owner(ADA))
    wire.inject(erase, lambda call: call.op in faults.WRITES, skip=skip)
    with pytest.raises(ThreadDeletedError):  # also if the run's last put is quicker than a write
        say(chat(saver), f"more of {ADA}", thread(user_id=ADA))
    saver.backup(tmp_path)
    assert ADA.encode() not in everything(world, tmp_path)


@pytest.mark.parametrize("kind", ["plain", "delta"])
@pytest.mark.parametrize("pauses", [False, True])
@pytest.mark.parametrize("on_conflict", ["wait", "fork"])  # with a lease, and with none
@pytest.mark.sampled
def test_a_first_run_that_has_stored_nothing_yet_leaves_nothing(
    world, tmp_path, kind, pauses, on_conflict
):
    saver = world.saver(owner_key="user_id", s3=1000, on_conflict=on_conflict).scoped(trusted=True)

    def erase(_):
        assert world.saver(s3=1000).delete_owner(ADA) == 1
        return interrupt(ADA) if pauses else {"messages": [AIMessage(ADA)]}

    saver.update_thread("t", owner=ADA)
    app = StateGraph(chat_state(kind)).add_node(erase).add_edge(START, "erase")
    with pytest.raises(ThreadDeletedError):
        say(app.compile(checkpointer=saver), ADA, thread(user_id=ADA), durability="exit")
    assert ADA.encode() not in everything(world, tmp_path)

    say(chat(saver, kind), "again", thread(user_id=ADA), durability="exit")
    assert said(chat(saver, kind)) == dialogue("again")


@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize("reads", ["that thread", "more than the cache holds"])
@pytest.mark.sampled
def test_a_first_run_stores_nothing_whatever_the_process_reads_meanwhile(
    world, saver, tmp_path, has_labels, reads
):
    def erase(_):
        chat(True, "plain").invoke({"messages": [AIMessage(ADA)]})  # a subgraph that stores now
        world.saver(s3=1000).delete_owner(ADA)
        for name in "t" if reads == "that thread" else "abc":
            saver.get_tuple(thread(name))
        return {"messages": [AIMessage(ADA)]}

    if has_labels:
        saver.update_thread("t", owner=ADA)
    app = StateGraph(chat_state("plain")).add_node(erase).add_edge(START, "erase")
    with remembering(2), pytest.raises(ThreadDeletedError):
        say(app.compile(checkpointer=saver), ADA, thread(user_id=ADA), durability="exit")
    assert ADA.encode() not in everything(world, tmp_path)
    assert world.rows("META") == world.rows("MEMBER") == []

    say(chat(saver), "again", thread(user_id=ADA), durability="exit")
    assert said(chat(saver)) == dialogue("again")


def test_a_thread_that_is_handed_over_meanwhile_stays(world, saver, wire):
    say(chat(saver), "hi", thread(user_id=ADA))
    hand_over = faults.before(lambda: world.saver().update_thread("t", owner="bob"))
    wire.inject(hand_over, "TransactWriteItems")
    assert saver.delete_owner(ADA) == 0
    assert said(chat(saver), thread(user_id="bob")) == dialogue("hi")


async def test_a_backup_of_one_owner_holds_only_their_threads(world, saver, tmp_path):
    fill(saver, "a", ADA)
    fill(saver, "b", "bob")
    assert (await saver.abackup(tmp_path, owner=ADA)).copied == 1
    (other := world.saver(world.table + "-b")).restore(tmp_path)
    assert [(one.thread_id, one.owner) for one in other.list_threads()] == [("a", ADA)]
    assert await saver.adelete_owner(ADA) == 1


@pytest.mark.parametrize(
    "way", ["fallback", "migrate_from", "restore", "restore of an unowned copy"]
)
@pytest.mark.sampled
def test_nothing_from_before_an_erasure_arrives_however_late(world, clock, tmp_path, way):
    old = world.saver(key_prefix="old", owner_key=None if "unowned" in way else "user_id")
    for name, owner in (("t", ADA), ("bob's", "bob")):
        fill(old, name, owner)
    old.backup(tmp_path)
    saver = world.saver(owner_key="user_id", fallback=old if way == "fallback" else None)
    clock.advance(5)
    assert saver.delete_owner(ADA) == 0
    clock.advance(400 * 86_400)
    world.sweep_rows()
    if way == "migrate_from":
        assert (report := saver.migrate_from(old)).moved == report.gone == 1
    elif way != "fallback":
        assert [one.reason for one in saver.restore(tmp_path).skipped] == ["deleted"]
    assert said(chat(saver), thread(user_id=ADA)) == []
    assert said(chat(saver), thread("bob's", user_id="bob")) == dialogue("secret of bob")
    assert not [row for row in world.rows("META") if row["PK"]["S"] == "THREAD##t"]
    say(chat(saver), "anew", thread(user_id=ADA))
    assert said(chat(saver), thread(user_id=ADA)) == dialogue("anew")


@pytest.mark.exhaustive
@pytest.mark.one_transport
@pytest.mark.parametrize("way", ["copy", "restore", "migration"])
def test_a_thread_that_is_on_its_way_during_an_erasure_never_arrives(
    world, saver, wire, tmp_path, way
):
    fill(old := saver.scoped(key_prefix="old"), "t", ADA)
    old.backup(tmp_path)
    fill(saver, "source", ADA)
    bring = {
        "copy": lambda host: host.copy_thread("source", "t"),
        "restore": lambda host: host.restore(tmp_path),
        "migration": lambda host: host.migrate_from(old),
    }[way]
    thaw = world.freeze()
    for skip in itertools.count():
        hit = wire.inject(faults.before(lambda: world.saver(s3=1000).delete_owner(ADA)), skip=skip)
        with suppress(ThreadBusyError, ArchiveError):
            bring(world.saver(owner_key="user_id", s3=1000))
        wire.heal()
        if not hit:
            assert skip > 8
            return
        assert list(saver.list_threads()) == [], skip
        thaw()


def test_a_thread_from_before_owner_key_is_closed_to_its_erased_owner(world, saver):
    fill(world.saver(), "t", ADA)
    saver.delete_owner(ADA)
    with pytest.raises(ThreadOwnerError):
        said(chat(saver), thread(user_id=ADA))
    (named,) = saver.rewrite().skipped
    assert "has been erased" in named.message
    assert list(saver.list_threads(owner=ADA)) == []


def test_what_outlives_a_long_ttl_is_still_erased(world, clock):
    year = 365 * 86_400
    fill(saver := world.saver(owner_key="user_id", s3=1000, ttl_seconds=year), "t", ADA)
    clock.now = int(world.rows("HEAD")[0]["ttl"]["N"]) + 30 * 86_400
    world.sweep_rows()
    assert world.rows("WRITE") and world.objects()
    saver.delete_owner(ADA)
    assert world.rows("WRITE") == world.objects() == []


@pytest.mark.parametrize("then", ["is deleted", "is deleted and used by another"])
def test_an_owners_archive_loses_a_thread_that_was_deleted(world, saver, tmp_path, then):
    fill(saver, "t", ADA)
    saver.backup(tmp_path, owner=ADA)
    saver.delete_thread("t")
    if "another" in then:
        fill(saver, "t", "bob")
    assert saver.backup(tmp_path, owner=ADA).erased == 1
    assert saver.scoped(key_prefix="new").restore(tmp_path).copied == 0


def test_a_newer_archive_keeps_an_older_one_from_bringing_an_owner_back(world, saver, tmp_path):
    fill(saver, "t", ADA)
    fill(saver, "bob's", "bob")
    saver.backup(tmp_path / "monday")
    saver.delete_owner(ADA)
    saver.backup(tmp_path / "tuesday")
    elsewhere = saver.scoped(key_prefix="new")
    for day in ("tuesday", "monday"):
        elsewhere.restore(tmp_path / day)
    assert [one.owner for one in elsewhere.list_threads()] == ["bob"]


@pytest.mark.parametrize("way", ["restore", "migrate_from"])
def test_leaving_out_owner_key_brings_no_erased_owner_back(world, saver, clock, tmp_path, way):
    fill(old := world.saver(key_prefix="old"), "t", ADA)
    old.backup(tmp_path)
    clock.advance(5)
    saver.delete_owner(ADA)
    getattr(world.saver(), way)(tmp_path if way == "restore" else old)
    assert list(saver.list_threads()) == []


def test_a_node_cannot_begin_another_thread_for_its_erased_owner(world, saver, tmp_path):
    def research(state):
        world.saver().delete_owner(ADA)
        steps(saver, logs("found")).invoke(state, thread("research", user_id=ADA))

    with pytest.raises(ThreadDeletedError, match="was erased"):
        steps(saver, research).invoke({"log": [ADA]}, thread(user_id=ADA), durability="sync")
    assert ADA.encode() not in everything(world, tmp_path)


def test_a_message_that_waits_during_an_erasure_is_refused(world, saver, wire, pool, tmp_path):
    gate, config = Gate(), thread(user_id=ADA)
    first = pool.submit(steps(saver, logs("a", gate)).invoke, {}, config, durability="sync")
    gate.reached()
    second = pool.submit(steps(saver, logs("a")).invoke, {"log": [ADA]}, config)
    until_waiting(wire)
    saver.delete_owner(ADA)
    gate.open()
    assert {type(run.exception()) for run in (first, second)} == {ThreadDeletedError}
    assert ADA.encode() not in everything(world, tmp_path)
