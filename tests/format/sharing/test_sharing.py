import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_dynamodb import CorruptDataError
from langgraph_dynamodb.format import frames
from langgraph_dynamodb.format.codec import Codec
from langgraph_dynamodb.format.sharing.sealer import MOST_VALUES, Sealer, unseal_value
from tests.support.graphs import noise

CODEC = Codec.of(JsonPlusSerializer())


def mangled(dice, data):
    """Cut into pieces, which are shuffled, repeated, dropped and mixed with new bytes."""
    cuts = sorted(dice.randrange(len(data) + 1) for _ in range(dice.randrange(12)))
    pieces = [data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True)]
    pieces += [dice.randbytes(dice.choice([1, 300, 20_000])), b"\0" * dice.choice([0, 9000])]
    return b"".join(dice.choices(pieces, k=len(pieces)))


@settings(max_examples=40, deadline=None, database=None)
@given(st.randoms(use_true_random=True))
def test_whatever_is_sealed_against_whatever_is_known_comes_back(dice):
    known, data = [], dice.randbytes(60_000)
    for number in range(5):
        tree = [[mangled(dice, data) for _ in range(dice.choice([1, 8]))], memoryview(data)[5:]]
        sealed = Sealer(CODEC, known, f"{number}").seal("It", tree)
        assert all(unseal_value(CODEC, blob) == value.data for value, blob in sealed.new)
        assert len(sealed.values) <= MOST_VALUES
        assert CODEC.unseal(sealed.blob, [value.data for value in sealed.values]) == tree
        known, data = [*known, *(value for value, _ in sealed.new)], tree[0][0] + b"12345"


def test_thirty_edits_and_a_new_order_add_little():
    files = [noise(10_000, seed) for seed in range(30)]
    first = Sealer(CODEC, [], "a").seal("It", b"".join(files))
    random.Random(0).shuffle(files)
    second = Sealer(CODEC, first.values, "b").seal("It", b"an edit".join(files))
    assert (first.added > 300_000, second.added < 1000) == (True, True)


@pytest.mark.parametrize(
    "pieces",
    [[[1, 0, 1]], [[-1, 0, 1]], [[0, -1, 1]], [[0, 5, 2**20]], [[0, 0, 2**20]] * 300, 7, ["x"]],
)
def test_a_reference_outside_its_value_or_past_the_limit_is_refused(pieces):
    with pytest.raises(CorruptDataError):
        frames.unpack(frames.pack({"join": pieces}), [bytes(2**20)])
