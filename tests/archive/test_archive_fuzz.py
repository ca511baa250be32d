"""Damage to an archive gives one of our errors: never a wrong value, a hang or a large allocation.

Checksums stop nearly all of it, so these tests also forge them, to reach the code behind.
"""

import json
import random
import tracemalloc
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

import pytest

from langgraph_dynamodb import CorruptDataError, UnsupportedFormatError
from langgraph_dynamodb.archive.buffer import record_buffer
from langgraph_dynamodb.archive.rules import (
    archive_manifest,
    canonical,
    parts,
    records,
    thread_manifest,
)
from langgraph_dynamodb.format import items
from langgraph_dynamodb.format.keys import Thread
from langgraph_dynamodb.format.rows import Control, Payload, Remote

OURS = (CorruptDataError, UnsupportedFormatError)
SAMPLE = Path(__file__).parent / "format-1"
FOLDER = thread_manifest.folder_of("large é#")  # it has several parts, and a blob in pieces
THREAD_MANIFEST = (SAMPLE / "threads" / FOLDER / "head.json").read_bytes()
MANIFEST = (SAMPLE / "archive.json").read_bytes()
PARTS = {
    part: (SAMPLE / "threads" / FOLDER / part.name).read_bytes()
    for part in thread_manifest.decode(FOLDER, THREAD_MANIFEST).parts
}
LINES = b"".join(PARTS.values()).splitlines(keepends=True)
ODD = [None, True, -1, 0, 2, 1000, 10**30, 1.5, "", "../x", "\ud800", [], [[]], {}, {"base64": 1}]


@pytest.fixture(autouse=True)
def _memory_cap():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * parts.PART_LIMIT


def mutated(data, rng):
    at = rng.randrange(len(data))
    return rng.choice(
        [
            data[:at],
            data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
            data[:at] + data[at + rng.randint(1, 8) :],
            data[:at] + rng.choice([b" ", b"\n", b"9" * 5000, b"[" * 5000]) + data[at:],
        ]
    )


def reshaped(tree, rng):
    """The same JSON but for one value, which is odd or gone."""
    if not (isinstance(tree, dict | list) and tree) or rng.random() < 0.1:
        return rng.choice(ODD)
    copy = tree.copy()
    at = rng.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    if rng.random() < 0.2:
        del copy[at]
    else:
        copy[at] = reshaped(tree[at], rng)
    return copy


def rows_of(contents):
    with record_buffer() as buffer:
        for part, data in contents.items():
            buffer.add_part(part, data)
        return list(buffer.rows())


def forged(lines):
    return dict([parts.build("", 1, lines)])


DOCUMENTS = pytest.mark.parametrize(
    ("data", "decode", "encode"),
    [
        (
            THREAD_MANIFEST,
            lambda data: thread_manifest.decode(FOLDER, data),
            thread_manifest.ThreadManifest.encode,
        ),
        (MANIFEST, archive_manifest.decode, archive_manifest.ArchiveManifest.encode),
    ],
    ids=["thread manifest", "archive manifest"],
)


@DOCUMENTS
def test_any_change_to_a_document_is_refused(data, decode, encode):
    rng = random.Random(1)
    for _ in range(500):
        with pytest.raises(OURS):
            decode(mutated(data, rng))


@DOCUMENTS
def test_a_forged_document_is_refused_or_means_what_it_says(data, decode, encode):
    rng, accepted = random.Random(2), 0
    for _ in range(500):
        fields = reshaped(canonical.fields_of("", data), rng)
        changed = canonical.document(fields) if isinstance(fields, dict) else canonical.line(fields)
        with suppress(*OURS):
            found = decode(changed)
            assert encode(found) == changed
            accepted += 1
            for part in getattr(found, "parts", ()):
                assert "/" not in part.name
                assert part.size <= parts.PART_LIMIT
    assert 0 < accepted < 250


def test_any_change_to_a_part_is_refused():
    rng = random.Random(3)
    for _ in range(300):
        part = rng.choice(list(PARTS))
        with pytest.raises(CorruptDataError):
            rows_of({part: mutated(PARTS[part], rng)})


def test_a_forged_part_is_refused_or_gives_the_same_rows():
    rng, rows = random.Random(4), rows_of(PARTS)
    assert rows_of(forged(LINES)) == rows
    for turn in range(800):
        lines, at = LINES.copy(), rng.randrange(len(LINES))
        if turn % 2:
            lines[at] = mutated(lines[at], rng)
        else:
            lines[at] = canonical.line(reshaped(json.loads(lines[at]), rng))
        with suppress(*OURS):
            assert rows_of(forged(lines)) == rows


def test_records_out_of_place_or_miscounted_are_refused():
    ((whole, data),) = forged(LINES).items()
    pieces = [line for line in LINES if b'"row"' not in line]
    for contents in [
        forged(LINES[::-1]),
        forged([LINES[0], *LINES]),
        forged([line for line in LINES if line != pieces[0]]),
        forged(pieces),
        {whole._replace(bits="0"): data},
        {whole._replace(records=whole.records + 1): data},
    ]:
        with pytest.raises(CorruptDataError):
            rows_of(contents)


@pytest.mark.parametrize(
    "row",
    [
        Control(Thread("", ""), 5, deleted=5),
        Payload(Thread("", ""), 0, "c", 0, "p", Remote("table", 0, "name", 9, "digest"), "META##c"),
    ],
)
def test_a_record_can_neither_be_a_control_row_nor_name_an_object(row):
    item = items.encode(row)
    with pytest.raises(CorruptDataError, match="no backup writes"):
        records.join(records.Record(item.pop("SK"), b"", item), {}.get)


def test_what_is_over_a_limit_is_refused_unread():
    with pytest.raises(CorruptDataError, match="over 1,048,576"):
        thread_manifest.decode(FOLDER, THREAD_MANIFEST + b" " * 2**20)
    with pytest.raises(CorruptDataError, match="over 8,388,608"):
        records.decode(b"[" * (8 * 2**20 + 1))
    with pytest.raises(CorruptDataError):
        records.decode(canonical.line({"key": "k", "data": b64encode(bytes(2**20)).decode()}))
    with pytest.raises(CorruptDataError, match="altered"):
        rows_of(forged([bytes(16 * 2**20 + 1)]))
