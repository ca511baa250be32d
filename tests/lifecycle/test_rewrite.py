import pickle
import threading

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command

from langgraph_dynamodb import ArchiveError, CorruptDataError, InvalidInputError
from langgraph_dynamodb.admin.api import Admin
from tests.format import release_0_1
from tests.support.graphs import KINDS, chat, dialogue, encrypted, noise, said, say, thread
from tests.support.hosts import clock_off_by

NEW_KEY = b"fedcba9876543210"


class BothKeys:
    """A cipher for the time of a rotation: it writes with the new key, and reads with either."""

    def __init__(self):
        self.new, self.old = encrypted(NEW_KEY).cipher, encrypted().cipher

    def encrypt(self, plaintext):
        return self.new.encrypt(plaintext)

    def decrypt(self, name, ciphertext):
        try:
            return self.new.decrypt(name, ciphertext)
        except ValueError:
            return self.old.decrypt(name, ciphertext)


def everything(saver):
    app = release_0_1.graph(saver)
    history = [(s.config, s.values, s.metadata, s.next) for s in app.get_state_history(thread())]
    return history, [found._replace(parent_config=None) for found in saver.list(thread())]


def finish(saver):
    state = release_0_1.graph(saver).invoke(Command(resume="yes"), thread())
    assert [message.content for message in state["messages"]] == ["a", "re: a", "pay", "yes"]
    assert (state["log"], state["document"]) == (["re: a", "yes"], noise(2500))


def test_the_last_releases_table_and_archive_open(world, tmp_path):
    release_0_1.load_table(world)
    release_0_1.load_archive(tmp_path)
    saver, restored = (world.saver(s3=True, serde=encrypted(), key_prefix=p) for p in ("", "new"))
    assert {row["format"]["N"] for row in world.rows()} == {"1"}
    assert restored.restore(tmp_path).copied == 1
    assert everything(restored) == everything(saver)
    finish(saver)
    finish(restored)


@pytest.mark.exhaustive
@pytest.mark.one_transport
def test_a_rewrite_killed_at_each_write_loses_nothing(world, clock):
    """It takes the last release's table to format 2, to a TTL and to a new key, all at once."""
    release_0_1.load_table(world)
    either = type(encrypted())(BothKeys())
    before = everything(world.saver(s3=True, serde=either))
    options, began = {"s3": 2000, "ttl_seconds": 1000}, clock.now

    def rewrite():
        saver = world.saver(**options, serde=encrypted(NEW_KEY))
        return saver.rewrite(["t"], previous_serde=encrypted())

    def check_finished():
        saver = world.saver(**options, serde=encrypted(NEW_KEY))
        assert everything(saver) == before
        assert all("ttl" in row for row in world.rows())
        for row in world.rows("META"):  # format 3 is for one that names an object
            assert row["format"]["N"] == ("3" if f"{world.table}/" in str(row) else "2")

    for _ in world.killed_at_each_write(rewrite):
        assert everything(world.saver(s3=True, serde=either)) == before
        # If nobody ran it again, the head would be whole for as long as it is visible.
        thaw = world.freeze()
        clock.advance(2000)
        world.sweep_rows()
        state = release_0_1.graph(world.saver(s3=True, serde=either)).get_state(thread())
        assert state.values in ({}, before[0][0][1])
        clock.now = began
        thaw()
        assert rewrite().copied == 1
        check_finished()

    check_finished()
    report = Admin(saver := world.saver(**options, serde=encrypted(NEW_KEY))).verify_thread("t")
    assert (report.faults, report.leaks, report.is_undecodable) == ([], [], False)
    finish(saver)
    clock.advance(2000)
    world.sweep_rows()
    assert [row["SK"]["S"] for row in world.rows()] == []


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
async def test_it_turns_expiry_off_and_encryption_on(world, clock, kind):
    app = chat(world.saver(s3=2000, ttl_seconds=100), kind)
    app.invoke({"messages": [HumanMessage("a")], "document": noise(3000)}, thread())
    with clock_off_by(-5):
        say(app, "pay")
    assert world.holds(noise(3000)[:200])
    saver, done = world.saver(s3=2000, serde=encrypted()), []

    report = await saver.arewrite(apply_ttl=True, progress=done.append)

    assert (report.copied, done) == (1, ["t"])
    assert not world.holds(noise(3000)[:200])
    clock.advance(10_000)
    world.sweep_rows()
    assert len(list(chat(saver, kind).get_state_history(thread()))) == 5
    chat(saver, kind).invoke(Command(resume="yes"), thread())
    assert said(chat(saver, kind)) == [*dialogue("a"), "pay", "approved: yes", "quoted"]


@pytest.mark.one_transport
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_a_saver_with_no_ttl_leaves_each_lifetime_as_it_was(world, clock, kind):
    app = chat(world.saver(s3=2000, ttl_seconds=10 * 86_400), kind)
    app.invoke({"messages": [HumanMessage("a")], "document": noise(3000)}, thread())
    clock.advance(5 * 86_400)
    say(app, "pay")
    saver = world.saver(s3=2000, serde=encrypted())

    assert saver.rewrite().copied == 1

    assert not world.holds(noise(3000)[:200])
    for entry in world.objects():  # the bucket has a rule for 15 days, and for no other lifetime
        (tag,) = world.s3.get_object_tagging(Bucket=world.bucket, Key=entry["Key"])["TagSet"]
        assert tag["Value"] == "15"
    clock.advance(10 * 86_400 - 1)
    world.sweep_rows()
    assert said(chat(saver, kind)) == [*dialogue("a"), "pay", "quoted"]
    clock.advance(2)
    assert said(chat(saver, kind)) == []
    clock.advance(5 * 86_400)
    world.sweep_rows()
    assert world.rows() == []


class Pickles:
    def dumps_typed(self, value):
        return "ours", pickle.dumps(value)

    def loads_typed(self, typed):
        return pickle.loads(typed[1])


@pytest.mark.one_transport
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_it_moves_to_another_serializer(world, saver, kind):
    old = world.saver(serde=Pickles())
    for text in ("a", "b", "pay"):
        say(chat(old, kind), text)
    old.prune(["t"], keep_last=4)

    saver.rewrite(previous_serde=Pickles())

    assert len(list(chat(saver, kind).get_state_history(thread()))) == 4
    chat(saver, kind).invoke(Command(resume="yes"), thread())
    assert said(chat(saver, kind)) == [*dialogue("a", "b"), "pay", "approved: yes", "quoted"]


def test_it_does_not_bring_an_expired_thread_back(world, saver, clock):
    say(chat(saver), "a")
    say(chat(world.saver(ttl_seconds=100)), "b")
    clock.advance(101)
    saver.rewrite(apply_ttl=True)
    assert said(chat(saver)) == []
    clock.advance(1000)
    world.sweep_rows()
    assert said(chat(saver)) == world.rows("META") == []


@pytest.mark.one_transport
@pytest.mark.parametrize("kind", ["delta", "transcript"])
def test_it_is_safe_beside_a_running_graph(world, kind):
    app = chat(world.saver(ttl_seconds=1000, on_conflict="raise"), kind)
    say(app, "first")
    texts = [str(n) for n in range(5)]
    running = threading.Thread(target=lambda: [say(app, text) for text in texts])
    running.start()
    while running.is_alive():
        world.saver(ttl_seconds=1000).rewrite(["t"])
    assert said(chat(world.saver(), kind)) == dialogue("first", *texts)


def test_a_thread_that_cannot_be_read_fails_alone_and_is_still_listed(world, saver, caplog):
    say(chat(world.saver(serde=encrypted())), "pay", thread("sealed"))
    say(chat(saver), "a", thread("plain"))

    with pytest.raises(ArchiveError, match="encrypted") as raised:
        saver.rewrite(["sealed", "plain", "mistyped"])

    report = raised.value.report
    assert (report.copied, [one.reason for one in report.failed]) == (1, ["missing", "damaged"])
    listed = {found.thread_id: found.metadata for found in saver.list_threads()}
    assert (listed["sealed"], listed["plain"]["step"]) == ({}, 1)
    assert "'sealed' is described only in part" in caplog.text
    with pytest.raises(CorruptDataError):
        saver.get_tuple(thread("sealed"))
    with pytest.raises(InvalidInputError, match="previous_serde"):
        saver.rewrite(previous_serde=b"a key")
