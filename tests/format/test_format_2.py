"""What release 0.2 stored must open, whole, for ever. Never regenerate `format-2.json.gz`.

It holds a table, a bucket and an archive, written with the default key of `encrypted`. The graph is
that of `release_0_1.py`. The threads are:

- "paused": Ada's, with labels and a TTL of its own. After one turn it waits inside a subgraph. Its
  document is a shared value in the bucket.
- "slow": its second turn came from a host with a slow clock, so its head is not the greatest id.
  Its document is a shared value in PART rows, and `keep_last` has counted its puts.
- "forked": its head is a second child of its first checkpoint.
- "breakpoint" waits at a static breakpoint, and "titled" has labels and no checkpoint.
- "half pruned": a prune was killed when it had marked a shared value.
- "bob's" went with its owner. The archive is from before that.
"""

import pytest
from langgraph.types import Command

from langgraph_dynamodb import ThreadOwnerError
from langgraph_dynamodb.admin.api import Admin
from langgraph_dynamodb.format import items
from langgraph_dynamodb.format.rows.kinds import KINDS
from tests.format.release_0_1 import graph
from tests.format.samples import fill_table, format_2_items, load, sample_items, write_archive
from tests.support.graphs import dialogue, encrypted, noise, said, say, thread, values

pytestmark = pytest.mark.one_transport

TABLE, WRITTEN_AT, OWN_TTL = "format-2", 1_798_500_000, 86_400
DOCUMENT = noise(17_000)
FORMAT_3 = {
    "run",
    "lease",
    "unfenced",
    "cancelled",
    "outcome",
    "stalls",
    "earlier",
    "disowned",
    "adopted",
    "undo",
    "owner_key",
}
THREADS = {"paused", "slow", "forked", "breakpoint", "titled", "half pruned"}


@pytest.fixture
def saver(world, clock):
    clock.now, world.table = WRITTEN_AT + 100, TABLE
    return world.saver(s3=True, serde=encrypted(), owner_key="user_id", index_name="recent").scoped(
        trusted=True
    )


def test_the_samples_hold_every_kind_and_attribute_and_encode_as_they_were_stored():
    stored = format_2_items()
    assert [items.encode(items.decode(item)) for item in stored] == stored
    for kind in KINDS:
        rows = [row for row in stored + sample_items() if row["SK"].startswith(kind.prefix)]
        assert {name for row in rows for name in row} >= {"PK", *kind.checked.split()} - FORMAT_3


@pytest.mark.parametrize("source", ["table", "archive"])
@pytest.mark.sampled
def test_the_threads_of_format_2_open_and_go_on(world, saver, clock, tmp_path, source):
    if source == "table":
        fill_table(world, TABLE)
    else:
        saver.restore(write_archive(tmp_path, TABLE), thread_ids=sorted(THREADS))
    app = graph(saver)
    assert {found.thread_id for found in saver.list_threads()} == THREADS
    assert [Admin(saver).verify_thread(name).faults for name in THREADS] == [[]] * len(THREADS)

    (paused,) = saver.list_threads(owner="ada", interrupted=True)
    assert (paused.thread_id, paused.labels) == ("paused", {"title": "Thé", "tags": [1, 0.5]})
    assert paused.interrupts[0].value == "pay?"
    assert paused.created_at.timestamp() == pytest.approx(WRITTEN_AT + 1.604, abs=0.001)
    with pytest.raises(ThreadOwnerError):
        app.get_state(thread("paused", user_id="eve"))
    with saver.lease("paused", if_version=load(TABLE)["version"]):
        state = app.invoke(Command(resume="yes"), thread("paused", user_id="ada"))
    assert said(app, thread("paused")) == [*dialogue("a"), "pay", "yes"]
    assert (state["log"], state["document"]) == (["re: a", "yes"], DOCUMENT)

    assert say(app, "c", thread("slow"))["document"] == DOCUMENT + b"!"
    assert said(app, thread("slow")) == dialogue("a", "slow", "c")
    assert values(saver, thread("forked")) == {"n": 3}
    assert values(saver, thread("half pruned")) == {"kept": DOCUMENT}
    assert saver.get_thread("breakpoint").status == "interrupted"
    titled = saver.get_thread("titled")
    assert (titled.owner, titled.labels) == ("ada", {"title": "New"})

    clock.advance(OWN_TTL + 1)
    assert {found.thread_id for found in saver.list_threads()} == THREADS - {"paused"}


def test_an_erasure_keeps_its_owners_thread_out_of_a_restore(world, saver, tmp_path):
    fill_table(world, TABLE)
    for row in world.rows("CONTROL"):  # as if the thread had expired, and left no tombstone
        if "bob" in row["PK"]["S"]:
            world.delete_row(row)
    saver.restore(write_archive(tmp_path, TABLE))
    assert saver.get_thread("bob's") is None

    elsewhere = world.saver("elsewhere", serde=encrypted())
    elsewhere.restore(tmp_path)
    assert elsewhere.get_thread("bob's").owner == "bob"
