"""The saver and the store behind LangGraph's Agent Server. `make test-agent-server` runs these."""

import pytest
from langgraph_sdk.errors import APIStatusError

from tests.agent_server.calls import contents, conversation, each_graph, message, said, say
from tests.support import graphs
from tests.support.graphs import dialogue, thread

pytestmark = pytest.mark.agent_server


def rows(world, thread_id):
    stored = world.rows(table="checkpoints")
    return [row["SK"]["S"] for row in stored if thread_id in row["PK"]["S"]]


@each_graph
def test_runs_build_on_each_other_and_are_in_the_table(client, saver, graph):
    thread_id = conversation(client, graph, "a")
    assert say(client, thread_id, graph, "b") == said(client, thread_id) == dialogue("a", "b")
    latest = client.threads.get_state(thread_id)["checkpoint"]["checkpoint_id"]
    assert saver.get_tuple(thread(thread_id)).checkpoint["id"] == latest


@each_graph
def test_an_interrupt_is_in_the_inbox_until_it_is_answered(client, saver, graph):
    def inbox():
        waiting = saver.list_threads(interrupted=True)
        return [one.interrupts[0].value for one in waiting if one.thread_id == thread_id]

    thread_id = conversation(client, graph, "pay")
    assert (client.threads.get(thread_id)["status"], inbox()) == ("interrupted", ["pay?"])
    assert [one["value"] for one in client.threads.get_state(thread_id)["interrupts"]] == ["pay?"]
    client.runs.wait(thread_id, graph, command={"resume": "yes"})
    assert (said(client, thread_id), inbox()) == (["pay", "re: yes"], [])


@each_graph
def test_history_pages_filters_and_forks(client, graph):
    thread_id = conversation(client, graph, "a", "b")
    history = client.threads.get_history(thread_id)
    assert [len(contents(one["values"])) for one in history] == [4, 3, 2, 2, 1, 0]
    before = history[1]["checkpoint"]
    assert client.threads.get_history(thread_id, before=before, limit=2) == history[2:4]
    assert client.threads.get_history(thread_id, metadata={"source": "input"}) == history[2::3]

    forked = say(client, thread_id, graph, "c", checkpoint=history[3]["checkpoint"])
    assert forked == said(client, thread_id) == dialogue("a", "c")
    client.threads.update_state(thread_id, message("edit"))
    assert said(client, thread_id) == [*dialogue("a", "c"), "edit"]


@each_graph
def test_a_copy_goes_its_own_way_and_outlives_its_deleted_source(client, world, graph):
    source = conversation(client, graph, "a")
    copy = client.threads.copy(source)["thread_id"]
    assert say(client, copy, graph, "b") == dialogue("a", "b")
    assert said(client, source) == dialogue("a")
    client.threads.delete(source)
    assert rows(world, source) == ["CONTROL#thread"]
    assert said(client, copy) == dialogue("a", "b")


@each_graph
def test_the_state_is_whole_after_a_prune(client, saver, graph):
    thread_id = conversation(client, graph, *"abcd")
    saver.prune([thread_id])
    assert len(client.threads.get_history(thread_id)) == 1
    assert said(client, thread_id) == dialogue(*"abcd")
    assert say(client, thread_id, graph, "e") == said(client, thread_id) == dialogue(*"abcde")


def test_the_servers_own_prune_deletes_but_does_not_keep_the_latest(client, world):
    thread_id = conversation(client, "plain", "a")
    with pytest.raises(APIStatusError, match="not supported in in-memory runtime"):
        client.threads.prune([thread_id], strategy="keep_latest")
    assert client.threads.prune([thread_id], strategy="delete") == {"pruned_count": 1}
    assert rows(world, thread_id) == ["CONTROL#thread"]


def test_a_transcript_is_stored_but_the_server_cannot_read_it(client, saver):
    thread_id = conversation(client, "transcript", "a")
    with pytest.raises(Exception, match="NotImplementedError"):
        say(client, thread_id, "transcript", "b")
    assert graphs.said(graphs.chat(saver, "transcript"), thread(thread_id)) == dialogue("a")


def test_a_large_value_goes_to_the_bucket_and_no_call_blocks_the_server(client, world):
    text = graphs.noise(100_000).hex()
    assert said(client, conversation(client, "plain", text)) == dialogue(text)
    assert world.objects("my-bucket")


def test_graphs_and_the_api_share_the_store(client, world):
    conversation(client, "plain", "remember")
    client.store.put_item(["ada"], "age", {"years": 36})
    found = client.store.search_items(["ada"])["items"]
    assert [one["value"] for one in found] == [{"years": 36}, {"tea": True}]
    assert client.store.list_namespaces()["namespaces"] == [["ada"]]
    client.store.delete_item(["ada"], "age")
    assert [one.key for one in world.store("checkpoints").search(("ada",))] == ["likes"]
