"""No variable or missing option changes a thread's encryption, lifetime or owner."""

import pytest

from langgraph_dynamodb import ArchiveError, CorruptDataError
from tests.cli.test_cli_migrate import aws_saver
from tests.support.graphs import chat, dialogue, encrypted, said, say, thread

pytestmark = pytest.mark.one_transport

WRITING = [
    ["prune", "t", "--yes"],
    ["update", "t", "--label", "title=Hello"],
    ["update", "t", "--keep", 5000],
    ["rewrite", "--yes"],
    ["verify", "--repair", "--yes"],
]


def expiring(world, prefix=""):
    """The ids of the threads that have a TTL."""
    names = [row["PK"]["S"].split("#") for row in world.rows("HEAD") if "ttl" in row]
    return {name for _, found, name in names if found == prefix}


def is_plain(world, name="t"):
    try:
        return bool(said(chat(world.saver()), thread(name)))
    except CorruptDataError:
        return False


def test_a_key_in_the_shell_leaves_a_plain_thread_plain(world, saver, cli, with_key):
    with_key()
    for words in WRITING:
        say(chat(saver), "a")
        assert cli(*words).code == 0
        assert is_plain(world), words
    assert world.saver().get_thread("t").labels == {"title": "Hello"}

    assert cli("rewrite", "--yes", "--encrypt").code == 0 and not is_plain(world)
    assert cli("rewrite", "--yes", "--decrypt").code == 0 and is_plain(world)


@pytest.mark.parametrize("variable", ["LANGGRAPH_PREVIOUS_AES_KEY", "LANGGRAPH_AES_KEY"])
def test_nothing_is_written_to_an_encrypted_thread_without_its_key(
    world, cli, monkeypatch, variable
):
    say(chat(world.saver(serde=encrypted())), "a")
    stored = world.rows()
    is_previous = "PREVIOUS" in variable
    monkeypatch.setenv(variable, "0123456789abcdef" if is_previous else "another key here")
    for words in WRITING[:-1]:
        assert cli(*words).code == 1
        assert world.rows() == stored, words


def test_lifetimes_and_owners_change_only_when_an_option_is_typed(world, cli, monkeypatch):
    say(chat(world.saver(ttl_seconds=1000)), "a", thread("expires"))
    world.saver(ttl_seconds=1000).update_thread("only labels", labels={"n": 1})
    say(chat(saver := world.saver()), "a", thread("lasts", user="ada"))

    def run_all():
        assert cli("rewrite", "--yes").code == cli("prune", "--all", "--yes").code == 0
        assert cli("update", "only labels", "--label", "n=2").code == 0
        assert expiring(world) == {"expires", "only$20labels"}
        assert saver.get_thread("lasts").owner is None

    run_all()
    assert cli("update", "expires", "--keep", "default").code == 2
    monkeypatch.setenv("LANGGRAPH_DYNAMODB_TTL_SECONDS", "60")
    monkeypatch.setenv("LANGGRAPH_DYNAMODB_OWNER_KEY", "user")
    run_all()

    assert cli("rewrite", "--yes", "--ttl-seconds", 0, "--owner-key", "user").code == 0
    assert expiring(world) == set() and saver.get_thread("lasts").owner == "ada"


def test_a_restore_neither_ends_nor_starts_expiry_unasked(world, cli, tmp_path, monkeypatch):
    saver = world.saver(ttl_seconds=3600, s3=True)
    for name in ("expires", "own"):
        say(chat(saver), "hi", thread(name))
    saver.update_thread("own", ttl_seconds=60)
    say(chat(world.saver()), "hi", thread("lasts"))
    assert cli("backup", tmp_path).code == 0

    with pytest.raises(ArchiveError, match="apply_ttl") as refusal:
        world.saver(key_prefix="library").restore(tmp_path)
    assert [(n.thread_id, n.reason) for n in refusal.value.report.failed] == [("expires", "no_ttl")]
    forgotten = cli("restore", tmp_path, "--key-prefix", "a")
    assert forgotten.code == 1 and "--ttl-seconds" in forgotten.out + forgotten.err
    monkeypatch.setenv("LANGGRAPH_DYNAMODB_TTL_SECONDS", "3600")
    assert cli("restore", tmp_path, "--key-prefix", "a").code == 0
    assert cli("restore", tmp_path, "--key-prefix", "b").code == 0
    assert expiring(world, "a") == expiring(world, "b") == {"expires", "own"}
    assert cli("restore", tmp_path, "--key-prefix", "c", "--ttl-seconds", 0).code == 0
    assert expiring(world, "c") == {"own"}


def test_a_migration_keeps_each_thread_as_the_source_has_it(world, cli, with_key, monkeypatch):
    say(chat(aws_saver(world)), "a", thread("plain"))
    say(chat(aws_saver(world, ttl_seconds=1000)), "a", thread("expires"))
    old = aws_saver(world)
    old.serde = old.serializer.serde = encrypted()
    say(chat(old), "a", thread("sealed"))
    with_key()

    (failure,) = cli("migrate", "--json").json["failed"]
    assert failure["thread_id"] == "expires" and "--ttl-seconds" in failure["error"]
    monkeypatch.setenv("LANGGRAPH_DYNAMODB_TTL_SECONDS", "1000")
    say(chat(aws_saver(world)), "a", thread("later"))
    assert cli("migrate", "--remove-source", "--yes", "--json").json["removed"] == 4

    assert expiring(world) == {"expires"}
    assert [is_plain(world, name) for name in ("plain", "sealed")] == [True, False]
    assert said(chat(world.saver(serde=encrypted())), thread("sealed")) == dialogue("a")
