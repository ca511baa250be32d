"""A forgotten option must not pass for success."""

import pytest

from tests.support.graphs import chat, say

pytestmark = pytest.mark.one_transport


@pytest.mark.parametrize("prefix", ["", "acme2"])
@pytest.mark.sampled
def test_a_key_prefix_that_has_nothing_is_refused_if_others_have_something(
    world, cli, tmp_path, prefix
):
    say(chat(world.saver(key_prefix="acme #1", s3=True)), "hi")
    world.store(key_prefix="acme #1").put(("ada",), "likes", {"tea": True})
    for words in (
        ["backup", tmp_path],
        ["store", "backup", tmp_path],
        ["verify"],
        ["rewrite", "--yes"],
        ["prune", "--all", "--yes"],
    ):
        result = cli(*words, "--key-prefix", prefix)
        assert (result.code, result.out) == (2, "")
        assert f"--key-prefix is {prefix!r}" in result.err and "'acme #1'" in result.err
        assert cli(*words, "--key-prefix", "acme #1").code == 0


def test_an_empty_table_and_a_prefix_with_only_the_stores_items_are_no_mistake(
    world, cli, tmp_path
):
    store = world.store(key_prefix="memory", s3=True)
    assert (cli("backup", tmp_path).code, cli("verify").code) == (0, 0)
    store.put(("ada",), "likes", {"tea": True})
    assert cli("verify").code == 2
    say(chat(world.saver()), "hi")
    result = cli("verify", "--key-prefix", "memory")
    assert (result.code, "Read 1 item" in result.out, "has no thread" in result.err) == (
        0,
        True,
        True,
    )
