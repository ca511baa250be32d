"""Behind a wrapper, LangGraph rebuilds a delta channel by `get_tuple` along `parent_config`."""

import asyncio
import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import CheckpointTuple

from langgraph_dynamodb import AncestorExpiredError
from tests.support import wire as faults
from tests.support.graphs import chat, dialogue, id_of, said, say, thread
from tests.support.hosts import Wrapper


def wrapped(saver, **options):
    return chat(Wrapper(saver), "delta", **options)


class Hiding(Wrapper):
    """Reads on another thread, and hands on tuples of its own making."""

    def __init__(self, inner, before_read=lambda config: None):
        super().__init__(inner)

        def read(config):
            before_read(config)
            found = inner.get_tuple(copy.deepcopy(config))
            return found and CheckpointTuple(*found)

        def get_tuple(config):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(read, config).result()

        self.get_tuple = get_tuple
        self.aget_tuple = lambda config: asyncio.to_thread(read, config)


async def test_only_the_walk_is_given_a_parent_that_was_pruned(world, saver):
    app = chat(saver, "delta")
    for text in "ab":
        say(app, text)
    saver.prune(["t"])
    state = app.get_state(thread())

    for found in (saver.get_tuple(thread()), saver.get_tuple(state.config), *saver.list(thread())):
        assert saver.get_tuple(found.parent_config) is None
        assert await saver.aget_tuple(found.parent_config) is None
        assert Hiding(saver).get_tuple(found.parent_config) is None
    for graph in (app, wrapped(saver)):
        assert graph.get_state(state.parent_config).values == {}

    hidden = chat(Hiding(world.saver()), "delta")
    assert said(hidden) == dialogue("a", "b")
    assert (await hidden.aget_state(thread())).values == state.values


async def test_a_hidden_walk_raises_if_its_checkpoint_is_pruned_before_it_begins(world, saver):
    def go_on_and_prune(config):
        if config["configurable"].get("checkpoint_id"):
            say(chat(saver, "delta"), "more")
            saver.prune(["t"])

    say(chat(saver, "delta"), "a")
    hidden = chat(Hiding(world.saver(), go_on_and_prune), "delta")
    with pytest.raises(AncestorExpiredError):
        said(hidden)
    with pytest.raises(AncestorExpiredError):
        await hidden.aget_state(thread())


@pytest.mark.parametrize("keep_last", [1, 4])
@pytest.mark.parametrize("snapshot_frequency", [3, 1000])
@pytest.mark.sampled
async def test_a_delta_channel_is_whole_after_a_prune(world, saver, keep_last, snapshot_frequency):
    for text in "abcd":
        say(wrapped(saver, snapshot_frequency=snapshot_frequency), text)
    saver.prune(["t"], keep_last=keep_last)

    app = wrapped(world.saver(), snapshot_frequency=snapshot_frequency)
    assert said(app) == dialogue(*"abcd")
    await app.ainvoke({"messages": [HumanMessage("e")]}, thread())
    assert said(app) == said(chat(saver, "delta")) == dialogue(*"abcde")


def test_a_delta_channel_is_whole_after_its_first_turns_expire(world, clock):
    app = wrapped(world.saver(ttl_seconds=100))
    for text in "abcd":
        clock.advance(60)
        world.sweep_rows()
        say(app, text)
    assert said(app) == said(wrapped(world.saver())) == dialogue(*"abcd")


@pytest.mark.parametrize("kind", ["META", "WRITE"])
def test_a_hole_raises(world, saver, kind):
    for text in "ab":
        say(wrapped(saver), text)
    world.delete_row(world.rows(kind)[1])
    with pytest.raises(AncestorExpiredError):
        said(wrapped(world.saver()))


@pytest.mark.exhaustive
@pytest.mark.one_transport
def test_a_prune_at_any_moment_of_the_walk_gives_the_whole_value_or_an_error(world, saver, wire):
    for text in "ab":
        say(wrapped(saver), text)
    thaw, outcomes = world.freeze(), []
    for moment in range(100):
        hit = wire.inject(faults.before(lambda: saver.prune(["t"])), "BatchGetItem", skip=moment)
        try:
            outcomes.append(said(wrapped(world.saver())))
        except AncestorExpiredError:
            outcomes.append("raised")
        wire.heal()
        if not hit:
            break
        thaw()
    assert len(outcomes) > 5
    assert all(outcome in (dialogue("a", "b"), "raised") for outcome in outcomes)


def test_a_parents_config_is_a_plain_one_to_everyone_else(world, saver):
    app = wrapped(saver)
    for text in "ab":
        say(app, text)
    newest, parent, *_ = saver.list(thread())
    config = saver.get_tuple(thread()).parent_config

    assert config == newest.parent_config == parent.config == copy.deepcopy(config)
    assert json.loads(json.dumps(config)) == config
    assert type(id_of(pickle.loads(pickle.dumps(config)))) is str
    app.invoke(None, config)
    assert said(app) == dialogue("a", "b")
    saver.prune(["t"])
    assert saver.get_tuple(parent.config) is None
