from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from langgraph_dynamodb import (
    CorruptDataError,
    InvalidInputError,
    PayloadTooLargeError,
    ThreadDeletedError,
    ThreadOwnerError,
)
from tests.support import previous_release
from tests.support import wire as faults
from tests.support.graphs import (
    KINDS,
    chat,
    chat_state,
    dialogue,
    encrypted,
    nested,
    noise,
    put,
    said,
    say,
    thread,
)

ADA = thread(user_id="ada")
DAY = 86_400


def details(saver, name="t"):
    found = saver.get_thread(name)
    return found and (found.owner, found.labels)


async def test_labels_merge_and_may_come_before_the_first_run(saver):
    assert await saver.aget_thread("t") is None
    first = await saver.aupdate_thread("t", labels={"title": "Caf\u00e9", "n": [1.5, {"a": None}]})
    assert (first.status, first.metadata, saver.get_tuple(thread())) == ("idle", {}, None)

    say(chat(saver), "hi", ADA)
    found = saver.update_thread("t", labels={"n": None, "pinned": True})

    assert (found.owner, found.labels) == ("ada", {"title": "Caf\u00e9", "pinned": True})
    assert found.created_at == first.created_at
    assert said(chat(saver)) == dialogue("hi")


def test_updates_at_once_and_beside_a_run_all_land(world, saver):
    others = [world.saver() for _ in range(3)]
    with ThreadPoolExecutor(4) as pool:
        run = pool.submit(
            say, chat(world.saver(owner_key="user_id", on_conflict="raise")), "hi", ADA
        )
        list(pool.map(lambda n: others[n % 3].update_thread("t", labels={f"{n}": n}), range(6)))
        run.result()
    assert details(saver) == ("ada", {f"{n}": n for n in range(6)})
    assert said(chat(saver)) == dialogue("hi")


@pytest.mark.one_transport
def test_bad_labels_change_nothing(saver):
    saver.update_thread("t", labels={"a": "x" * 9000})
    for bad in ([1], {1: 2}, {"a": {1: 2}}, {"a": float("nan")}, {"a": b"x"}, {"a": "\ud800"}):
        with pytest.raises(InvalidInputError, match="labels must be a JSON object"):
            saver.update_thread("t", labels=bad)
    with pytest.raises(PayloadTooLargeError, match="16,384"):
        saver.update_thread("t", labels={"b": "x" * 9000})
    with pytest.raises(InvalidInputError, match="ttl_seconds"):
        saver.update_thread("t", ttl_seconds=0)
    assert details(saver) == (None, {"a": "x" * 9000})


def test_they_survive_prune_and_rollback_and_go_with_copy_backup_and_delete(world, saver, tmp_path):
    say(chat(saver), "hi", ADA | {"metadata": {"run_id": "only"}})
    saver.update_thread("t", labels={"title": "T"})
    saver.update_thread("new", labels={"title": "N"}, owner="ada")
    saver.prune(["t"])
    saver.copy_thread("t", "copy")
    saver.backup(tmp_path)
    other = world.saver(world.table + "-b", owner_key="user_id", key_prefix="p")
    other.restore(tmp_path)
    saver.delete_for_runs(["only"])

    for one in (saver, other):
        assert details(one) == details(one, "copy") == ("ada", {"title": "T"})
        assert details(one, "new") == ("ada", {"title": "N"})
        assert len(list(one.list_threads(owner="ada"))) == 3
    with pytest.raises(InvalidInputError, match="labels"):
        other.copy_thread("t", "new")
    for name in ("t", "copy", "new"):
        saver.delete_thread(name)
    assert {row["SK"]["S"] for row in world.rows()} == {"CONTROL#thread"}


@pytest.mark.one_transport
def test_a_title_given_to_an_expired_thread_does_not_replace_its_backup(world, clock, tmp_path):
    saver = world.saver(ttl_seconds=100)
    say(chat(saver), "hi")
    saver.backup(tmp_path)
    clock.advance(200)
    world.sweep_rows()
    saver.update_thread("t", labels={"title": "late"})
    saver.backup(tmp_path)
    (other := world.saver(world.table + "-b")).restore(tmp_path, apply_ttl=True)
    assert said(chat(other)) == dialogue("hi")


@pytest.mark.one_transport
def test_they_live_exactly_as_long_as_the_thread(world, clock):
    saver = world.saver(owner_key="user_id", ttl_seconds=100).scoped(trusted=True)
    saver.update_thread("t", labels={"title": "T"})
    for _ in range(5):
        clock.advance(90)
        world.sweep_rows()
        say(chat(saver), "hi", ADA)
        assert [found.labels for found in saver.list_threads(owner="ada")] == [{"title": "T"}]
    clock.advance(101)
    assert (saver.get_thread("t"), list(saver.list_threads(owner="ada"))) == (None, [])
    with pytest.raises(ThreadOwnerError):  # its rows are still stored
        say(chat(saver), "hi", thread(user_id="bob"))
    say(chat(saver), "anew", ADA)
    assert details(saver) == ("ada", {})
    clock.advance(200)
    say(chat(saver), "mine", thread(user_id="bob"))
    assert (details(saver), saver.delete_owner("ada")) == (("bob", {}), 0)


@pytest.mark.one_transport
def test_they_are_encrypted_and_follow_a_new_key(world):
    old, new = encrypted(), encrypted(b"fedcba9876543210")
    world.saver(serde=old).update_thread("t", labels={"title": "T"}, owner="ada")
    assert details(world.saver(serde=new)) == (None, {})
    world.saver(serde=new).rewrite(previous_serde=old)
    assert details(world.saver(serde=new)) == ("ada", {"title": "T"})


@pytest.mark.one_transport
def test_lost_labels_raise_and_do_not_stop_the_conversation(world, saver):
    say(chat(saver), "hi", ADA)
    world.delete_row(world.rows("LABELS")[0])
    with pytest.raises(CorruptDataError, match="labels"):
        saver.get_thread("t")
    say(chat(saver), "more", ADA)
    assert saver.update_thread("t", owner="ada").owner == "ada"


@pytest.mark.one_transport
def test_a_thread_of_the_last_release_can_be_given_labels(world, saver):
    say(chat(previous_release.saver(world)), "hi")
    assert saver.get_thread("t").created_at is None
    assert saver.update_thread("t", labels={"title": "T"}).created_at is not None
    assert said(chat(saver)) == dialogue("hi")


def test_a_node_that_gives_a_title_cannot_bring_a_deleted_thread_back(world, saver):
    def give_title(_):
        world.saver().delete_owner("ada")
        saver.update_thread("t", labels={"title": "private"})

    graph = StateGraph(chat_state("plain")).add_node(give_title).add_edge(START, "give_title")
    with pytest.raises(ThreadDeletedError):
        say(graph.compile(checkpointer=saver), "hi", ADA, durability="sync")
    assert world.rows("LABELS") == []


def test_a_rename_that_comes_after_a_deletion_does_not_bring_the_thread_back(world, saver):
    say(chat(saver), "hi", ADA)
    world.saver().delete_owner("ada")

    with pytest.raises(ThreadDeletedError, match="pass `owner`"):
        saver.update_thread("t", labels={"title": "private"})

    assert (world.rows("LABELS"), saver.get_thread("t")) == ([], None)
    saver.update_thread("t", owner=None, labels={"title": "used again"})
    assert saver.update_thread("t", labels={"n": 1}).labels == {"title": "used again", "n": 1}


def test_a_node_gives_a_title_to_a_thread_whose_id_is_used_again(saver):
    def give_title(_):
        saver.update_thread("t", labels={"title": "new"})

    say(chat(saver), "hi", ADA)
    saver.delete_thread("t")
    graph = StateGraph(chat_state("plain")).add_node(give_title).add_edge(START, "give_title")
    say(graph.compile(checkpointer=saver), "hi", ADA, durability="exit")
    assert details(saver) == ("ada", {"title": "new"})


@pytest.mark.one_transport
class TestItsOwnTtl:
    @pytest.mark.parametrize("kind", KINDS)
    @pytest.mark.sampled
    def test_none_keeps_an_idle_thread_and_holds_in_every_process(self, world, clock, kind):
        saver, other = (world.saver(ttl_seconds=100) for _ in range(2))
        say(chat(other, kind), "hi")
        saver.update_thread("t", ttl_seconds=None)
        say(chat(other, kind), "pay")
        clock.advance(1000)
        world.sweep_rows()
        chat(other, kind).invoke(Command(resume="yes"), thread())
        assert sorted(said(chat(saver, kind))) == sorted(
            [*dialogue("hi"), "pay", "approved: yes", "quoted"]
        )
        assert not any("ttl" in row for row in world.rows() if row["SK"]["S"] != "CONTROL#thread")

        saver.update_thread("t", ttl_seconds="default")
        clock.advance(200)
        world.sweep_rows()
        assert [row for row in world.rows() if row["SK"]["S"] != "CONTROL#thread"] == []

    @pytest.mark.exhaustive
    @pytest.mark.parametrize("skip", range(9))
    def test_a_run_in_flight_follows_it(self, world, wire, clock, skip):
        saver = world.saver(ttl_seconds=100)
        app = nested(saver, "delta")
        app.invoke({"log": ["hi"]}, thread())
        keep = faults.before(lambda: world.saver().update_thread("t", ttl_seconds=None))
        hit = wire.inject(keep, lambda call: call.op in faults.WRITES, skip=skip)
        app.invoke({"log": ["pay"]}, thread(), durability="sync")
        assert hit
        clock.advance(1000)
        world.sweep_rows()
        answer = app.invoke(Command(resume="yes"), thread())["log"][-1]
        assert {*answer.split("|")} == {*dialogue("hi"), "pay", "approved: yes", "quoted"}

    def test_it_goes_with_a_copy_and_comes_before_the_first_run(self, world, saver, clock):
        saver.update_thread("t", ttl_seconds=100)
        say(chat(saver), "hi")
        saver.copy_thread("t", "copy")
        clock.advance(101)
        assert list(saver.list_threads()) == []

    def test_objects_take_the_next_lifetime_that_has_a_rule(self, world):
        world.saver(s3=1000, ttl_seconds=20 * DAY)
        saver = world.saver(s3=1000, ttl_seconds=2 * DAY)
        put(saver, thread(), {"document": noise(5000)})
        for seconds, days in ((5 * DAY, "30"), (100 * DAY, "150")):
            saver.update_thread("t", ttl_seconds=seconds)
            (found,) = world.objects()
            tags = world.s3.get_object_tagging(Bucket=world.bucket, Key=found["Key"])["TagSet"]
            assert tags[0]["Value"] == days
