"""What a released version stored must open, whole, for ever. Never edit these expectations."""

import pytest
from langgraph.types import Command

from langgraph_dynamodb import ThreadDeletedError
from langgraph_dynamodb.admin.api import Admin
from langgraph_dynamodb.format import items
from tests.format.samples import TABLE, WRITTEN_AT, sample_items, sample_objects, sample_rows
from tests.support.graphs import (
    KINDS,
    chat,
    dialogue,
    encrypted,
    noise,
    put,
    said,
    say,
    thread,
    values,
)

pytestmark = pytest.mark.one_transport

ATTRIBUTES = {
    *("PK", "SK", "IPK", "ISK", "format", "gen", "put", "ns", "data", "remote", "ttl", "pruned"),
    *("deleted", "permanent", "claim", "filling", "origin", "created", "last"),
    *("chain", "values", "snapshots", "parent", "basis", "base", "needs", "writers", "keyframe"),
    *("transcripts", "owner", "patches", "channels", "visible_until", "sum"),
}


@pytest.fixture
def saver(world, wire, clock):
    clock.now, world.table = WRITTEN_AT + 1, TABLE
    world.saver(index_name="recent")
    rows = [{"PutRequest": {"Item": row}} for row in sample_rows()]
    for start in range(0, len(rows), 25):
        world.dynamodb.batch_write_item(RequestItems={TABLE: rows[start : start + 25]})
    for key, data in sample_objects().items():
        world.s3.put_object(Bucket=world.bucket, Key=key, Body=data)
    return world.saver(s3=True, index_name="recent", serde=encrypted())


def test_the_samples_hold_every_kind_of_row_and_every_attribute():
    stored = sample_items()
    kinds = {type(items.decode(item)).__name__ for item in stored}
    assert kinds == {"Meta", "Payload", "Write", "TranscriptEnd", "Part", "Control"}
    assert {name for item in stored for name in item} >= ATTRIBUTES
    assert [items.encode(items.decode(item)) for item in stored] == stored


@pytest.mark.parametrize("kind", KINDS)
def test_paused_conversations_open_and_resume(saver, kind):
    app, config = chat(saver, kind), thread(kind)
    assert app.get_state(config).values["document"] == noise(5000)
    assert len(list(app.get_state_history(config))) == 6
    app.invoke(Command(resume="yes"), config)
    assert said(app, config) == [*dialogue("a", "b"), "pay", "approved: yes", "quoted"]


def test_a_delta_channels_snapshot_opens_and_is_built_on(saver):
    app, config = chat(saver, "delta"), thread("snapshot")
    say(app, "b", config)
    assert said(app, config) == dialogue("a", "b")


def test_every_placement_and_every_state_of_a_thread_opens(world, saver):
    odd = thread("a#b $é", checkpoint_ns="n|" * 200, checkpoint_id="id #1")
    assert values(saver, odd) == {"n": 1}
    assert saver.get_tuple(odd).pending_writes == [("task #1", "n", 2)]
    assert values(saver, thread("parts")) == {"big": noise(310_000)}
    assert values(saver, thread("half pruned")) == {"big": noise(5000), "n": 2}
    assert len(list(saver.list(thread("half pruned")))) == 1
    assert values(saver, thread("migrated")) == {"n": 1}
    assert values(world.saver(key_prefix="tenant#1"), thread("parts")) == {"n": 1}
    assert {found.thread_id for found in saver.list_threads(interrupted=True)} == set(KINDS)
    assert saver.get_tuple(thread("deleted")) is saver.get_tuple(thread("half copied")) is None
    with pytest.raises(ThreadDeletedError):
        put(saver, thread("deleted", checkpoint_id="1"))
    put(saver, thread("leased"), {"n": 1})  # beside the lease row that a worker of 0.1 left
    assert Admin(saver).verify_thread("leased").faults == []
