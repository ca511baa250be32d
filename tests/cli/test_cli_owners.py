import json

import pytest

from tests.support.graphs import chat, encrypted, say, thread

pytestmark = pytest.mark.one_transport


def test_an_operator_adopts_labels_lists_exports_and_erases(world, saver, cli, tmp_path):
    for name, owner in (("a", "ada"), ("b", "bob")):
        say(chat(saver), "hi", thread(name, user_id=owner))
    assert cli("rewrite", "--yes", "--owner-key", "user_id").code == 0
    assert cli("update", "a", "--label", "title=Trip", "--keep", "forever").code == 0
    assert (cli("update", "a").code, cli("update", "a", "--keep", "soon").code) == (2, 2)
    assert cli("update", "unknown", "--owner", "ada").code != 0

    (found,) = json.loads(cli("threads", "--owner", "ada", "--json").out)["threads"]

    assert (found["owner"], found["labels"], found["status"]) == ("ada", {"title": "Trip"}, "idle")
    assert "Trip" in cli("threads").out
    assert "Backed up 1 thread" in cli("backup", tmp_path, "--owner", "ada").out
    assert "Would delete 1 thread of 'ada'" in cli("delete-owner", "ada", "--dry-run").out
    assert "Deleted 1 thread of 'ada'" in cli("delete-owner", "ada", "--yes").out
    assert [one.thread_id for one in saver.list_threads()] == ["b"]


def test_threads_filters_by_labels(saver, cli):
    def listed(*labels):
        options = [part for label in labels for part in ("--label", label)]
        found = json.loads(cli("threads", *options, "--json").out)["threads"]
        return sorted(one["thread_id"] for one in found)

    saver.update_thread("a", labels={"title": "Trip to Rome", "archived": True})
    saver.update_thread("b", labels={"title": "Rome again"})
    say(chat(saver), "hi", thread("c"))

    assert listed("archived=true") == listed("title=Trip to Rome") == ["a"]
    assert listed('archived={"$ne":true}') == ["b", "c"]
    assert listed('title={"$contains":"trip"}', 'title={"$contains":"rome"}') == ["a"]
    assert [cli("threads", "--label", bad).code for bad in ("title", 'a={"$like":1}')] == [2, 2]


def test_threads_warns_of_labels_that_it_cannot_filter_without_the_key(world, cli):
    world.saver(serde=encrypted()).update_thread("t", labels={"title": "Rome"})
    result = cli("threads", "--label", "title=Rome")
    assert "No threads were found" in result.out
    assert "Thread 't'" in result.err and "LANGGRAPH_AES_KEY" in result.err


@pytest.mark.parametrize("lost", ["LABELS", "MEMBER"])
@pytest.mark.sampled
def test_verify_finds_a_lost_row_and_update_mends_it(world, saver, cli, lost):
    saver.update_thread("t", owner="ada")
    world.delete_row(world.rows(lost)[0])
    assert (cli("verify").code, lost in cli("verify").out) == (3, True)
    saver.update_thread("t", owner="ada")
    assert cli("verify").code == 0


def test_delete_owner_erases_the_namespace_that_is_named_and_says_when_none_is(world, saver, cli):
    store, erase = world.store(), ("delete-owner", "ada", "--store-namespace")
    saver.update_thread("t", owner="ada")
    for name in ("ada", "adam"):
        store.put(("users", name, "facts"), "k", {})

    assert cli(*erase, "", "--yes").code == 2
    assert "1 item in and under 'users.ada'" in cli(*erase, "users.ada", "--dry-run").out
    assert "Nothing in the store is erased" in cli("delete-owner", "ada", "--yes").out
    assert len(store.list_namespaces()) == 2
    assert json.loads(cli(*erase, "users.ada", "--yes", "--json").out)["items"] == 1
    assert store.list_namespaces() == [("users", "adam", "facts")]
