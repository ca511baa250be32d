import uuid

import pytest
from langgraph.types import Command

from langgraph_dynamodb import InvalidInputError, ThreadOwnerError
from langgraph_dynamodb.langgraph_internals.types import TranscriptRef
from tests.support import previous_release
from tests.support import wire as faults
from tests.support.graphs import chat, dialogue, id_of, nested, put, said, say, thread
from tests.support.hosts import remembering

ADA, BOB = thread(user_id="ada"), thread(user_id="bob")


def owned(saver, owner):
    return [found.thread_id for found in saver.list_threads(owner=owner)]


@pytest.mark.parametrize("is_warm", [True, False])
def test_another_owner_can_neither_read_nor_write(world, saver, is_warm):
    nested(saver, "delta").invoke({"log": ["pay"]}, ADA)
    latest, before = id_of(saver.get_tuple(ADA).config), world.rows()
    named = thread(user_id="bob", checkpoint_id=latest)
    inner = thread(user_id="bob", checkpoint_ns="inner")
    attempts = [
        lambda s: nested(s, "delta").invoke({"log": ["hi"]}, BOB),
        lambda s: nested(s, "delta").invoke(Command(resume="yes"), BOB),
        lambda s: nested(s, "delta").get_state({**thread(), "metadata": {"user_id": "bob"}}),
        lambda s: nested(s, "delta").update_state(BOB, {"log": ["x"]}),
        lambda s: s.get_tuple(named),
        lambda s: s.get_tuple(inner),
        lambda s: s.get_tuple(thread(user_id="bob", checkpoint_id="unknown")),
        lambda s: list(s.list(BOB)),
        lambda s: list(s.list(named)),
        lambda s: s.get_delta_channel_history(config=inner, channels=["messages"]),
        lambda s: s.get_delta_channel_history(config=named, channels=["log"]),
        lambda s: s.get_transcript(config=BOB, ref=TranscriptRef("any", 1)),
        lambda s: put(s, named),
        lambda s: put(s, BOB),
        lambda s: put(s, inner),
        lambda s: s.put_writes(named, [("log", ["x"])], "task"),
    ]
    for attempt in attempts:
        with pytest.raises(ThreadOwnerError) as refused:
            attempt(saver if is_warm else world.saver(owner_key="user_id"))
        assert "ada" not in str(refused.value)
    assert world.rows() == before
    assert saver.get_tuple(thread()) is not None


def test_of_two_owners_who_begin_one_thread_at_once_only_one_gets_it(world, saver, wire):
    rival = chat(world.saver(owner_key="user_id"))
    wire.inject(faults.before(lambda: say(rival, "mine", BOB)), "TransactWriteItems")
    with pytest.raises(ThreadOwnerError):
        say(chat(saver), "hi", ADA)
    assert said(rival, BOB) == dialogue("mine")
    assert (owned(saver, "ada"), owned(saver, "bob")) == ([], ["t"])


def test_a_handover_stops_a_run_and_moves_the_thread(world, saver, wire):
    say(chat(saver), "hi", ADA)
    hand_over = faults.before(lambda: world.saver().update_thread("t", owner="bob"))
    wire.inject(hand_over, "TransactWriteItems", skip=1)
    with pytest.raises(ThreadOwnerError):
        say(chat(saver), "again", ADA, durability="sync")
    assert (owned(saver, "ada"), owned(saver, "bob")) == ([], ["t"])
    assert say(chat(saver), "mine", BOB)["messages"][-1].content == "re: mine"
    assert saver.update_thread("t", owner=None).owner is None
    assert world.rows("MEMBER") == []


@pytest.mark.one_transport
def test_a_process_that_forgets_the_thread_still_checks_its_owner(saver):
    say(chat(saver), "hi", ADA)
    named = thread(user_id="bob", checkpoint_id=id_of(saver.get_tuple(ADA).config))
    with remembering(1):
        say(chat(saver), "hi", thread("other"))
        with pytest.raises(ThreadOwnerError):
            saver.put_writes(named, [("log", 1)], "task")


@pytest.mark.one_transport
def test_an_owner_is_text_and_a_number_or_uuid_stands_for_its_own(saver):
    for number, owner in enumerate([7, uuid.UUID(int=1), "a#b $\u00e9"]):
        say(chat(saver), "hi", thread(number, user_id=owner))
        assert said(chat(saver), thread(number, user_id=str(owner))) == dialogue("hi")
        assert (owned(saver, owner), saver.get_thread(number).owner) == ([str(number)], str(owner))
    for bad in ("", ["ada"], True, 1.5):
        with pytest.raises(InvalidInputError, match="user_id"):
            say(chat(saver), "hi", thread("new", user_id=bad))
    with pytest.raises(InvalidInputError, match="1,000 bytes"):
        say(chat(saver), "hi", thread("x" * 1001, user_id="ada"))


@pytest.mark.one_transport
def test_an_owned_turn_writes_one_more_row(saver, wire):
    def turn(config):
        say(chat(saver), "hi", config, durability="sync")
        wire.take()
        say(chat(saver), "hi", config, durability="sync")
        calls = [call for call in wire.take() if call.op in faults.WRITES]
        return len(calls), sum(len(call.body.get("TransactItems", ())) for call in calls)

    requests, rows = turn(thread("unowned"))
    assert turn(ADA) == (requests, rows + 1)


@pytest.mark.one_transport
def test_rewrite_and_migration_find_the_owner_in_the_metadata(world, saver):
    old = previous_release.saver(world)
    say(chat(old), "hi", ADA)
    say(chat(old), "from an admin's console", thread())
    assert owned(saver, "ada") == []

    moved = world.saver(world.table + "-new", owner_key="user_id")
    moved.migrate_from(old)
    saver.rewrite()

    for one in (saver, moved):
        assert owned(one, "ada") == ["t"]
        assert one.get_thread("t").created_at < one.get_thread("t").updated_at
        with pytest.raises(ThreadOwnerError):
            one.get_tuple(BOB)


def test_a_view_has_its_own_prefix_and_ttl_and_shares_the_connections(world, saver):
    acme = saver.scoped(key_prefix="acme", ttl_seconds=1000)
    say(chat(acme), "hi", ADA)
    say(chat(saver), "mine", BOB)

    assert said(chat(world.saver(key_prefix="acme"))) == dialogue("hi")
    assert {"ttl" in row for row in world.rows() if "acme" in row["PK"]["S"]} == {True}
    assert (saver.delete_owner("ada"), owned(acme.scoped(ttl_seconds=None), "ada")) == (0, ["t"])
    assert acme._connections is saver._connections
    with pytest.raises(InvalidInputError, match="fallback"):
        world.saver(fallback=saver).scoped(key_prefix="acme")
