"""Format 1 is frozen. `vectors.json` and the archive in `format-1/` are never to be edited."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest
from langgraph.types import Command

from langgraph_dynamodb import PayloadTooLargeError
from langgraph_dynamodb.archive.rules import (
    archive_manifest,
    canonical,
    decisions,
    parts,
    records,
    thread_manifest,
)
from langgraph_dynamodb.format.codec import SIZE_LIMIT
from langgraph_dynamodb.format.keys import Address, Thread
from langgraph_dynamodb.format.rows import (
    Chain,
    Channels,
    Meta,
    Payload,
    Pointer,
    TranscriptEnd,
    Write,
)
from tests.support.graphs import KINDS, chat, dialogue, encrypted, noise, said, thread, values

HERE = Path(__file__).parent
VECTORS = json.loads((HERE / "vectors.json").read_text())
MIB = 2**20


def sample_rows(owner, generation):
    at = Address(owner, "", "c2")
    return {
        "meta": Meta(
            at, generation, "put2", b"zmetadata", 17 * 10**15, Chain("put1", 1, 10, 170),
            Channels.of(["doc"]), parent="c1", parent_put="put1", format=1, needs={"log": "c1"},
            parent_writers=1, transcripts={"messages": Pointer("tr", 2)},
        ),
        "hidden meta": Meta(
            Address(owner, "sub:é#1", "c1"), generation, "put1", b"z\x00\xff", 16 * 10**15,
            Chain("put1", 0, 10, 10), Channels(), base="rebased", visible_until=0, pruned="sweep",
            format=1,
        ),
        "payload": Payload(owner, generation, "put1", 1, "put2", b"zpatch", "META##c2", "put1"),
        "write": Write(at, "task", generation, "put3", b"zwrites", Channels.of(["log"])),
        "waiting write": Write(
            at, "task 2", generation, "put4", b"zinterrupt", Channels(),
            waiting=True, indexed_at=17 * 10**15 + 1,
        ),
        "transcript": TranscriptEnd(owner, "", "tr", generation, 2),
    }  # fmt: skip


@pytest.mark.one_transport
def test_the_frozen_archive_restores_and_its_conversations_finish(world, saver):
    report = saver.restore(HERE / "format-1")
    assert (report.copied, report.parts, report.skipped) == (5, 8, ())
    apps = {kind: chat(saver, kind) for kind in KINDS}
    apps["encrypted"] = chat(world.saver(serde=encrypted()))
    for name, app in apps.items():
        app.invoke(Command(resume="yes"), thread(name))
        assert said(app, thread(name)) == [*dialogue("hi"), "pay", "approved: yes", "quoted"]
    assert values(saver, thread("large é#", checkpoint_ns="sub|" * 60)) == {"content": noise(4000)}
    assert saver.get_tuple(thread("erased")) is None


def test_lines_are_the_same_bytes_whatever_the_thread():
    for owner, generation in [(Thread("shop", "t"), 7), (Thread("", "other"), 0)]:
        rows = sample_rows(owner, generation).items()
        lines = {name: b"".join(map(records.encode, records.split(row))) for name, row in rows}
        assert {name: line.decode() for name, line in lines.items()} == VECTORS["lines"]
    for name, row in sample_rows(Thread("", ""), 0).items():
        assert records.join(records.decode(VECTORS["lines"][name].encode()), {}.get) == row


def test_a_large_blob_spans_records():
    blob = b"x" * VECTORS["pieces"]["blob_bytes"]
    row = Payload(Thread("", ""), 0, "put1", 0, "put1", blob, "META##c1")
    found = list(records.split(row))
    assert [
        {
            "key": record.key,
            "data_bytes": len(record.data),
            "line_sha256": hashlib.sha256(records.encode(record)).hexdigest(),
        }
        for record in found
    ] == VECTORS["pieces"]["records"]
    assert records.join(found[0], {record.key: record for record in found}.get) == row


def test_the_first_record_of_the_largest_blob_is_accepted():
    first = records.Record("key", bytes(records.PIECE), {}, 2 * SIZE_LIMIT // records.PIECE)
    assert records.decode(records.encode(first)) == first


def test_parts_are_named_by_their_bytes():
    for vector in VECTORS["parts"]:
        lines = [VECTORS["lines"][name].encode() for name in vector["lines"]]
        part, data = parts.build(vector["bits"], vector["serial"], lines)
        assert (part.name, part.size) == (vector["name"], vector["size"])
        assert [line for _, line in parts.read(part, data)] == lines


@pytest.mark.parametrize("name", VECTORS["plans"])
def test_the_planner(name):
    vector = VECTORS["plans"][name]
    assert list(parts.plan(vector["sizes"]).items()) == list(vector["parts"].items())


def test_a_huge_thread_gets_larger_parts_and_then_a_refusal():
    def sizes(count):
        return {f"{number * (2**256 // count):064x}": 4 * MIB for number in range(count)}

    assert {len(hashes) for hashes in parts.plan(sizes(2**13)).values()} == {4}
    with pytest.raises(PayloadTooLargeError, match="Prune"):
        parts.plan(sizes(2**15))


def test_the_most_parts_and_the_longest_id_fit_in_a_manifest():
    entries = (
        parts.Part(f"{number:024b}", "f" * 64, 10**9, parts.PART_LIMIT, 10**5)
        for number in range(parts.MOST_PARTS)
    )
    manifest = thread_manifest.ThreadManifest(
        "\x7f" * 2048, "f" * 16, 10**13, 10**9, 10**13, "r" * 16
    )
    manifest = replace(manifest, parts=tuple(entries))
    assert len(data := manifest.encode()) <= canonical.DOCUMENT_LIMIT
    assert thread_manifest.decode(thread_manifest.folder_of(manifest.thread), data) == manifest


@pytest.mark.parametrize("name", VECTORS["heads"])
def test_thread_manifests(name):
    vector = VECTORS["heads"][name]
    listed = tuple(parts.Part(*entry) for entry in vector["fields"]["parts"])
    manifest = thread_manifest.ThreadManifest(**vector["fields"] | {"parts": listed})
    assert manifest.encode().decode() == vector["bytes"]
    assert thread_manifest.decode(vector["folder"], vector["bytes"].encode()) == manifest


def test_the_manifest():
    vector = VECTORS["manifest"]
    found = archive_manifest.ArchiveManifest(**vector["fields"])
    assert found.encode().decode() == vector["bytes"]
    assert archive_manifest.decode(vector["bytes"].encode()) == found


def test_a_cursor_from_a_wrong_clock_is_not_trusted():
    found = archive_manifest.ArchiveManifest(**VECTORS["manifest"]["fields"])
    assert archive_manifest.changes_since(found, found.cursor + 1) == found.cursor - 900_000
    assert archive_manifest.changes_since(found, found.cursor - 60_000) == found.cursor - 960_000
    assert archive_manifest.changes_since(found, found.cursor - 3_600_000) is None


def test_every_cell_of_the_decision_table():
    statuses = get_args(decisions.Status)
    table = {a: {b: decisions.action_for(a, b) for b in statuses} for a in statuses}
    assert table == VECTORS["verdicts"]
