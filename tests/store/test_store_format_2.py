"""What a released store wrote must open for ever. Never regenerate `format-2.json`."""

import json
from base64 import b64decode
from datetime import UTC, datetime
from pathlib import Path

import pytest

from langgraph_dynamodb.aws.expressions import from_wire, to_wire
from langgraph_dynamodb.format import items
from langgraph_dynamodb.format.store import rows
from tests.support.graphs import encrypted, noise
from tests.support.items import contents

pytestmark = pytest.mark.one_transport

SAMPLES = json.loads(Path(__file__).with_name("format-2.json").read_text())
ROWS = [
    {name: {"B": b64decode(value["B"])} if "B" in value else value for name, value in row.items()}
    for row in SAMPLES["rows"]
]
WRITTEN_AT, ADA = 1_798_200_001, ("users", "ada")
INDEX = {"dims": 2, "embed": lambda texts: [[1, 0] for _ in texts]}
VALUES = {
    (ADA, "plain"): {"text": "tea", "n": 10**30, "x": 0.1},
    (ADA, "typed"): {"at": datetime(2026, 1, 2, tzinfo=UTC), 1: b"\xff"},
    (ADA, "expiring"): {"text": "tea", "notes": ["golf", "both"]},
    (ADA, "indexed"): {"text": "both"},
    ((*ADA, "files"), "object"): {"file": noise(300)},
    ((*ADA, "files"), "parts"): {"file": noise(300, 1)},
    (("a#b $é",), "k #1"): {"text": "golf"},
}


@pytest.fixture
def store(world, clock):
    clock.now, world.table = WRITTEN_AT, "store-format-2"
    return world.store(index=INDEX, s3=True, serde=encrypted())


def check_whole(store, clock):
    assert {place: store.get(*place).value for place in VALUES} == VALUES
    assert contents(store).keys() == VALUES.keys()
    plain = store.get(ADA, "plain")
    assert [plain.created_at.timestamp(), plain.updated_at.timestamp()] == [
        clock.now - 1,
        clock.now,
    ]
    scores = {item.key: item.score for item in store.search((), query="tea")}
    assert scores == pytest.approx({"plain": 1, "expiring": 0.6, "indexed": 0.6, "k #1": 0})
    clock.advance(3600)
    assert contents(store).keys() == VALUES.keys() - {(ADA, "expiring")}


def test_the_samples_hold_every_kind_of_row_of_their_release_and_encode_as_they_were_stored():
    decoded = [items.decode_stored(from_wire(row)) for row in ROWS]

    assert {*map(type, decoded)} == {*rows.KINDS.values()} - {rows.Erased, rows.Moved}
    assert {name for row in ROWS for name in row} >= rows.CHECKED | {"expires", "ttl", "VN4"}
    assert [to_wire(items.encode(row)) for row in decoded] == ROWS


def test_the_rows_and_objects_open_and_can_be_erased(world, store, clock):
    for row in ROWS:
        world.put_row(row)
    for key, data in SAMPLES["objects"].items():
        world.s3.put_object(Bucket=world.bucket, Key=key, Body=b64decode(data))

    check_whole(store, clock)
    tenant = world.store(s3=True, key_prefix="tenant#1")
    assert tenant.get(ADA, "plain").value == {"file": noise(300, 2)}
    assert (tenant.delete_namespace(ADA), store.delete_namespace(ADA)) == (1, 5)
    assert (world.rows("PART"), world.objects()) == ([], [])


def test_the_archive_restores_and_is_written_again_as_it_was(store, clock, tmp_path):
    (folder := tmp_path / "old/store").mkdir(parents=True)
    for name, text in SAMPLES["archive"].items():
        (folder / name).write_bytes(text.encode())
    store.restore(folder.parent)
    store.backup(tmp_path)

    (part,) = tmp_path.glob("store/*.jsonl")
    assert part.read_text() == SAMPLES["archive"][part.name]
    check_whole(store, clock)
