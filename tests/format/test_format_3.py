"""What release 0.3 stored must open, whole, for ever. Never regenerate `format-3.json.gz`.

It holds a table, a bucket and an archive of a saver, a store and a cache, written with the default
key of `encrypted`. The threads are Ada's, except the last three:

- "dead": its worker died just after an answer by id, which has the run id "answer".
- "overtaken": a result of the run "lost" landed after its lease had gone to the run "next".
- "adopted": a second run took over one finished task of the first, and ran the other again.
- "cancelled" and "drained" each have one task left, and "waiting" waits for an answer.
- "disowned" was left with no owner, "grown" has 14 shared values, and "bob's" went with its owner.

The store has an item that was migrated, one in the bucket and one that was revived. Bob's were
erased.
"""

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from langgraph_dynamodb import ThreadOwnerError
from langgraph_dynamodb.admin.api import Admin
from langgraph_dynamodb.aws.expressions import from_wire
from langgraph_dynamodb.format import items
from tests.format.samples import decoded_row, fill_table, load, write_archive
from tests.format.test_format_2 import FORMAT_3
from tests.support.gates import Log, logs, pays, steps
from tests.support.graphs import chat, encrypted, noise, put, said, thread, values
from tests.support.items import contents

pytestmark = pytest.mark.one_transport

TABLE, WRITTEN_AT = "format-3", 1_798_560_100
IN_THE_TABLE = {
    "dead": "stalled",
    "overtaken": "idle",
    "adopted": "idle",
    "cancelled": "stopped",
    "drained": "stalled",
    "waiting": "interrupted",
    "disowned": "idle",
    "grown": "idle",
}
ITEMS = {
    (("users", "ada"), "moved"): {"text": "tea"},
    (("users", "ada"), "object"): {"file": noise(2500)},
    (("users", "eve"), "revived"): {"text": "chess"},
}


@pytest.fixture
def saver(world, clock):
    clock.now, world.table = WRITTEN_AT + 100, TABLE
    options = {"serde": encrypted(), "owner_key": "user_id", "index_name": "recent"}
    return world.saver(s3=True, **options).scoped(trusted=True)


def paying(saver, paid):
    return steps(saver, steps(None, pays(5, paid), pays(5000, paid)))


def test_the_samples_hold_every_new_attribute_and_encode_as_they_were_stored():
    stored = [from_wire(decoded_row(row)) for row in load(TABLE)["rows"]]
    assert {name for row in stored for name in row} >= {*FORMAT_3, "revived"}
    # A FENCE row is changed in place, and the cache's rows are the store's under other keys.
    rows = [r for r in stored if r["SK"] != "FENCE" and not r["PK"].startswith("CACHE#")]
    decoded = [(items.decode_stored if items.is_of_store(r) else items.decode)(r) for r in rows]
    assert [items.encode(row) for row in decoded] == rows


@pytest.mark.parametrize("source", ["table", "archive"])
@pytest.mark.sampled
def test_the_threads_of_format_3_open_and_go_on(world, saver, tmp_path, source):
    if source == "table":
        fill_table(world, TABLE)
        expected = IN_THE_TABLE
    else:  # which keeps nothing of runs
        saver.restore(write_archive(tmp_path, TABLE))
        expected = IN_THE_TABLE | {"dead": "interrupted", "drained": "stopped"}
    assert {found.thread_id: found.status for found in saver.list_threads()} == expected
    assert [Admin(saver).verify_thread(name).faults for name in expected] == [[]] * len(expected)
    inbox = [found.thread_id for found in saver.list_threads(owner="ada", interrupted=True)]
    assert inbox == [name for name, status in expected.items() if status == "interrupted"]

    assert said(chat(saver, "delta"), thread("overtaken")) == ["lost", "next", "re: next"]
    assert values(saver, thread("adopted"))["log"] == ["a", "b"]
    fan = StateGraph(Log).add_node("a", logs("again")).add_node("b", logs("b"))
    fan.add_edge(START, "a").add_edge(START, "b")
    assert fan.compile(saver).invoke(None, thread("cancelled")) == {"log": ["a", "b"]}
    assert steps(saver, logs("a"), logs("b")).invoke(None, thread("drained")) == {"log": ["a", "b"]}
    answered = steps(saver, pays(5, [])).invoke(Command(resume="no"), thread("waiting"))
    assert answered == {"log": ["$5: no"]}
    files = [noise(100, number) * 170 for number in range(14)]
    assert values(saver, thread("grown")) == {"files": [*files, noise(2500)]}
    with pytest.raises(ThreadOwnerError):
        said(chat(saver), thread("disowned", user_id="ada"))


def test_the_dead_run_is_finished_with_its_answer(world, saver):
    fill_table(world, TABLE)
    with saver.lease("dead", if_version=load(TABLE)["version"]):
        state = paying(saver, paid := []).invoke(None, thread("dead"))
    assert (paid, state["__interrupt__"][0].value) == ([5], "pay $5000?")


def test_the_dead_run_is_rolled_back(world, saver):
    fill_table(world, TABLE)
    saver.delete_for_runs(["answer"])
    state = paying(saver, paid := []).invoke(None, thread("dead"))
    assert (paid, state["__interrupt__"][0].value) == ([], "pay $5?")


@pytest.mark.parametrize("source", ["table", "archive"])
def test_what_was_erased_stays_out_and_the_stores_items_open(world, saver, clock, tmp_path, source):
    clock.now, old_store = WRITTEN_AT - 1000, world.store(key_prefix="old")
    # LangGraph's own ids would hold the true time, and not the clock's.
    put(old := world.saver(key_prefix="old"), thread("earlier", user_id="bob"), {"n": 1}, id="c1")
    old_store.put(("users", "bob"), "earlier", {"text": "golf"})
    clock.now, store = WRITTEN_AT + 100, world.store(s3=True, serde=encrypted())
    if source == "table":
        fill_table(world, TABLE)
    else:
        saver.restore(write_archive(tmp_path, TABLE))
        store.restore(tmp_path)
    assert saver.migrate_from(old).gone == 1
    assert store.migrate_from(old_store).moved == 0
    assert {place: store.get(*place).value for place in contents(store)} == ITEMS


def test_the_caches_entries_are_hits(world, saver):
    fill_table(world, TABLE)
    entries = {(("node",), "a"): "small", (("node",), "b"): noise(2500)}
    assert world.cache(s3=True, serde=encrypted()).get(list(entries)) == entries
