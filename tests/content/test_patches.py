import copy
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_dynamodb.format import payloads
from langgraph_dynamodb.format.codec import Codec
from langgraph_dynamodb.format.rows import Chain, meta
from langgraph_dynamodb.format.sharing import splices
from langgraph_dynamodb.format.sharing.sealer import Sealer
from tests.support.graphs import chat, encrypted, noise, put, thread, values

pytestmark = pytest.mark.one_transport

# Pieces that recur, so that most searches for a match find a wrong one first.
pieces = st.lists(st.sampled_from([b"", b"x", bytes(70), *(noise(n, n) for n in (9, 40, 41, 900))]))


@settings(derandomize=True, max_examples=400, deadline=None)
@given(pieces, pieces)
def test_splices_turn_any_bytes_into_any_others(old, new):
    old, new = b"".join(old), b"".join(new)
    data = bytearray(old)
    splices.apply(data, splices.between(old, new))
    assert data == new


def changed(state, rng):
    state = copy.deepcopy(state)
    name, piece = rng.choice("abc"), rng.randbytes(rng.choice([0, 5, 300, 3000]))
    log = state[name] if isinstance(state.get(name), list) else []
    at = rng.randint(0, len(log))
    state[name] = rng.choice(
        [
            *[[*log, piece]] * 4,
            [*log[:at], piece, *log[at:]],
            [*log[:at], piece, *log[at + 1 :]],
            log[at // 2 :],
            log[::-1],
            rng.choice([None, piece, log]),
        ]
    )
    if rng.random() < 0.05:
        del state[name]
    return state


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sampled
def test_any_sequence_of_states_and_forks_reads_back_exactly_cold_or_warm(world, seed):
    options = [{}, {"s3": 2000, "serde": encrypted()}, {"cache_bytes": 15_000}][seed]
    rng, savers = random.Random(seed), [world.saver(**options) for _ in range(2)]
    stored = [(put(savers[0], thread(), start := {"kept": noise(6000)}), start)]
    for _ in range(50):
        parent, state = stored[-1] if rng.random() < 0.8 else rng.choice(stored)
        state = changed(state, rng)
        stored.append((put(rng.choice(savers), parent, state), state))
        config, expected = rng.choice(stored)
        assert values(rng.choice(savers), config) == expected

    listed = world.saver(**options).list(thread())
    assert [(one.config, one.checkpoint["channel_values"]) for one in listed] == stored[::-1]
    assert sum("patches" in row for row in world.rows("PAYLOAD")) > 25


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.sampled
def test_a_chain_never_costs_much_more_to_fetch_than_its_state(seed):
    rng, codec = random.Random(seed), Codec(JsonPlusSerializer())
    state, before, patches = {"a": [noise(60_000)]}, None, []
    for _ in range(100):
        state = changed(state, rng)
        sections = {name: codec.dump(name, value) for name, value in state.items()}
        encoded = payloads.encode(Sealer(codec), sections, before)
        size = len(encoded.sealed.blob)
        chain = before[1].extended(size) if encoded.is_patch else Chain("", 0, size, size)
        patches = [*patches[: chain.depth], payloads.decode(codec, encoded.sealed.blob)]
        before = encoded.state, chain
        assert payloads.replay(patches) == encoded.state
        assert chain.weight <= 2 * max(encoded.state.size, 16 * 1024)


def growth(world, steps, **options):
    """The bytes that the states after the first add, each put by a new saver."""
    config = put(world.saver(**options), thread(), steps[0])
    first, saver = world.stored_bytes(), world.saver(cache_bytes=0, **options)
    for state in steps[1:]:
        config = put(saver, config, state)
    assert values(world.saver(**options), config) == steps[-1]
    return world.stored_bytes() - first


def test_a_channel_that_is_set_once_is_stored_once(world):
    assert growth(world, [{"big": noise(200_000), "n": n} for n in range(51)]) < 50 * 1000


@pytest.mark.parametrize("serde", [None, encrypted()], ids=["clear", "encrypted"])
@pytest.mark.parametrize("change", ["append", "trim", "edit"])
@pytest.mark.sampled
def test_a_step_costs_about_what_it_changed(world, change, serde):
    messages = [HumanMessage(noise(500, n).hex(), id=str(n)) for n in range(120)]
    record = {str(n): noise(1000, n) for n in range(100)}
    steps = [
        {
            "append": {"messages": messages[: 100 + n]},
            "trim": {"messages": messages[n : 100 + n]},
            "edit": {"record": record | {"20": noise(n), "70": noise(200 + n, n)}},
        }[change]
        for n in range(11)
    ]
    assert growth(world, steps, serde=serde) < 10 * 1700


@pytest.mark.parametrize("shared", ["", "the same words in every record of every step"])
def test_a_state_that_changes_wholly_is_stored_as_keyframes(world, shared):
    steps = [{"big": [[shared, noise(200, 100 * n + i)] for i in range(100)]} for n in range(6)]
    assert growth(world, steps) < 5 * 21_500
    assert not any("patches" in row for row in world.rows("PAYLOAD"))


def test_a_turn_takes_the_same_few_requests_however_long_the_conversation(world, wire):
    app, counts = chat(world.saver()), []
    for n in range(8):
        wire.take()
        app.invoke({"messages": [HumanMessage(noise(2000, n).hex())]}, thread(), durability="sync")
        counts.append(len(wire.take()))
    assert counts[1:] == [3 + 2 + 3 + 2] * 7  # a read, the lease, three checkpoints, two tasks


@pytest.mark.parametrize("other_does", ["goes on", "forks"])
def test_a_process_with_an_older_state_fetches_only_what_came_since(world, wire, other_does):
    ours, other, log = world.saver(), world.saver(), [noise(10_000)]
    configs = [put(ours, thread(), {"log": log})]
    for number in range(4):
        configs.append(put(ours, configs[-1], {"log": [*log, number]}))
    config = configs[-1 if other_does == "goes on" else 1]
    for number in range(5):
        config = put(other, config, {"log": [*log, "later", number]})
    wire.take()
    assert values(ours, thread()) == {"log": [*log, "later", 4]}
    lows = [text for call in wire.take() for text in re.findall(r"#(\d{4})#\W", str(call.body))]
    assert lows == (["0005"] if other_does == "goes on" else ["0005", "0000"])


def test_a_long_chain_is_fetched_in_spans_at_once(world, wire, monkeypatch):
    monkeypatch.setattr(meta, "_PAGE_BYTES", 4000)
    saver, config, log = world.saver(), thread(), [noise(15_000)]
    for number in range(10):
        log.append(noise(1000, number))
        config = put(saver, config, {"log": log})
    wire.take()
    assert values(world.saver(), thread()) == {"log": log}
    queries = [call for call in wire.take() if call.touches("PAYLOAD")]
    assert len(queries) > 2 and not any("ExclusiveStartKey" in call.body for call in queries)
