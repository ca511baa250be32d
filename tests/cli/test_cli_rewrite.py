import pytest

from tests.support.graphs import chat, dialogue, encrypted, said, say

pytestmark = pytest.mark.one_transport


def test_it_asks_and_then_changes_the_key_and_the_ttl(world, cli, with_key, monkeypatch):
    say(chat(world.saver(serde=encrypted())), "a")
    with_key("fedcba9876543210")
    assert cli("rewrite").code == 2
    assert "cannot be decrypted" in cli("rewrite", "--yes").out
    monkeypatch.setenv("LANGGRAPH_PREVIOUS_AES_KEY", "0123456789abcdef")

    assert "Rewrote 1 thread." in cli("rewrite", "--yes", "--ttl-seconds", 1000).out

    assert all("ttl" in row for row in world.rows())
    assert said(chat(world.saver(serde=encrypted(b"fedcba9876543210")))) == dialogue("a")


@pytest.mark.parametrize("lost", ["HEAD", "META"])
@pytest.mark.sampled
def test_verify_finds_a_lost_head(world, saver, cli, lost):
    say(chat(saver), "a")
    world.delete_row(world.rows(lost)[-1])
    result = cli("verify")
    assert (result.code, "HEAD#" in result.out) == (3, True)
    cli("rewrite", "--yes")
    assert cli("verify").code == {"HEAD": 0, "META": 3}[lost]
