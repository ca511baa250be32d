"""Behind a wrapper, LangGraph rebuilds a delta channel by `get_tuple` along `parent_config`."""

import copy
import json
import pickle

import pytest
from langchain_core.messages import HumanMessage

from langgraph_dynamodb import AncestorExpiredError
from tests.support import wire as faults
from tests.support.graphs import chat, dialogue, id_of, said, say, thread
from tests.support.hosts import Wrapper


def wrapped(saver, **options):
    return chat(Wrapper(saver), "delta", **options)


@pytest.mark.parametrize("keep_last", [1, 4])
@pytest.mark.parametrize("snapshot_frequency", [3, 1000])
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
