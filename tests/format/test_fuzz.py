"""Damage gives one of our errors: never a wrong value, a hang or an unbounded allocation."""

import contextlib
import random
import tracemalloc

import pytest
import zstandard
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_dynamodb import CorruptDataError, UnsupportedFormatError
from langgraph_dynamodb.format import frames, items, payloads, sections, transcripts, writes
from langgraph_dynamodb.format.codec import SIZE_LIMIT, Codec
from langgraph_dynamodb.format.rows import Chain
from langgraph_dynamodb.format.sharing.sealer import Sealer
from tests.format.samples import sample_items
from tests.support.graphs import encrypted, noise

OURS = (CorruptDataError, UnsupportedFormatError)
CODEC = Codec(JsonPlusSerializer())


def tree(rng, depth=3):
    if depth and rng.random() < 0.6:
        return [tree(rng, depth - 1) for _ in range(rng.randrange(6))]
    return rng.choice(
        [None, rng.randint(-2, 9), 10**30, -(10**30), "", "a", "\ud800", rng.randbytes(3)]
    )


def patch(rng):
    def splice():
        return [rng.choice([0, 0, 1, 5, -1, 10**30]), rng.choice([0, 0, 2, -1]), rng.randbytes(6)]

    def edit():
        return [rng.choice("ab"), "bytes", [splice() for _ in range(rng.randrange(3))]]

    return [rng.getrandbits(32), rng.sample("ab", rng.randrange(2)), [edit(), edit()]]


@pytest.fixture(autouse=True)
def _memory_cap():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < SIZE_LIMIT * 1.2


def mutated(data, rng):
    at = rng.randrange(len(data))
    return rng.choice(
        [
            data[:at],
            data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
            data[:at] + rng.randbytes(rng.randint(1, 8)) + data[at + rng.randint(0, 8) :],
            data[:at] + b"\xff" * 8 + data[at + 8 :],
        ]
    )


def test_a_damaged_row_is_refused_or_unchanged():
    rng, refused = random.Random(0), 0
    stored = [item for item in sample_items() if len(item.get("data", b"")) < 5000]
    for _ in range(3000):
        item = rng.choice(stored)
        name = rng.choice(sorted(item.keys() - {"ttl", "visible_until", "pruned"}))
        value = item[name]
        if isinstance(value, int):
            value += rng.choice([-1, 1, 10**20])
        else:
            raw = mutated(value if isinstance(value, bytes) else value.encode(), rng)
            value = raw if isinstance(value, bytes) else raw.decode("latin-1")
        try:
            assert items.decode(
                item | {name: rng.choice([value, value, {"BOOL": True}])}
            ) == items.decode(item)
        except OURS:
            refused += 1
    assert refused > 2900


def test_a_row_with_a_right_checksum_and_wrong_contents_gives_our_error():
    rng, refused = random.Random(1), 0
    stored = [item for item in sample_items() if len(item.get("data", b"")) < 5000]
    junk = [
        0,
        -1,
        "",
        "x",
        b"",
        "[]",
        "{}",
        "null",
        '{"a":1}',
        "[1,2,3,4,5]",
        "[" * 5000,
        "#",
        "META#",
    ]
    for _ in range(3000):
        item = dict(rng.choice(stored))
        item[rng.choice(sorted(rng.choice(stored)))] = rng.choice(junk)
        try:
            items.encode(items.decode(item | {"sum": items.checksum(item)}))
        except OURS:
            refused += 1
    assert refused > 1000


@pytest.mark.parametrize("codec", [CODEC, Codec.of(encrypted())], ids=["clear", "encrypted"])
@pytest.mark.sampled
def test_a_damaged_chain_is_refused_or_unchanged(codec):
    old = {"a": ("bytes", noise(3000) + b"text " * 600), "b": ("bytes", b"gone")}
    new = {"a": ("bytes", old["a"][1][:2000] + b"edited" + old["a"][1][2100:] + b"more")}
    first = payloads.encode(Sealer(codec), old, None)
    second = payloads.encode(Sealer(codec), new, (first.state, Chain("", 0, 9000, 9000)))
    rng, refused = random.Random(2), 0
    for _ in range(1000):
        chain, which = [first.sealed.blob, second.sealed.blob], rng.randrange(2)
        chain[which] = mutated(chain[which], rng)
        try:
            assert payloads.replay(payloads.decode(codec, blob) for blob in chain).sections == new
        except CorruptDataError:
            refused += 1
    assert second.is_patch
    assert refused > 850


def test_made_up_patches_never_give_a_state():
    rng = random.Random(3)
    for _ in range(1500):
        chain = [rng.choice([patch, patch, tree])(rng) for _ in range(rng.randint(1, 3))]
        with pytest.raises(CorruptDataError):
            payloads.replay(payloads.decode(CODEC, CODEC.seal("", made_up)) for made_up in chain)


def test_any_tree_is_decoded_or_refused_by_every_decoder():
    decoders = [
        lambda frame, sealed: writes.unseal(CODEC, sealed),
        lambda frame, sealed: sections.load_metadata(CODEC, sealed),
        lambda frame, sealed: sections.unpack_fold("a", ("", frame)),
        lambda frame, sealed: sections.has_version({"versioned": ("", frame)}, "a"),
        lambda frame, sealed: transcripts.load(CODEC, ("", frame + frame), 2),
        lambda frame, sealed: CODEC.unseal(b"e" + frame),
        lambda frame, sealed: frames.unpack(mutated(frame, rng)),
        lambda frame, sealed: CODEC.unseal(mutated(sealed, rng)),
    ]
    rng = random.Random(4)
    for _ in range(800):
        made_up = tree(rng)
        frame, sealed = frames.pack(made_up), CODEC.seal("", made_up)
        assert frames.unpack(frame) == CODEC.unseal(sealed) == made_up
        for decode in decoders:
            with contextlib.suppress(CorruptDataError):
                decode(frame, sealed)


@pytest.mark.parametrize("declares_size", [True, False])
def test_a_compression_bomb_is_refused_before_it_is_expanded(declares_size):
    size, zeros = 4 * SIZE_LIMIT, bytes(1024 * 1024)
    compressor = zstandard.ZstdCompressor(1).compressobj(size if declares_size else -1)
    bomb = (
        b"".join(compressor.compress(zeros) for _ in range(size // len(zeros))) + compressor.flush()
    )
    with pytest.raises(CorruptDataError, match="impossible size"):
        CODEC.unseal(b"z" + bomb)


@pytest.mark.parametrize(
    "frame", [b'{"n":1000000000000}\n', b'{"n":-1}\n', b"[" * 10**5 + b"\n"], ids=len
)
def test_a_frame_cannot_claim_more_than_it_has(frame):
    with pytest.raises(CorruptDataError):
        frames.unpack(frame)
