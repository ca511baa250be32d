"""Twenty runs at once on one thread, from three processes, with a saver that has no options."""

import pytest

from tests.support.crowd import crowd, turn, two_steps
from tests.support.graphs import KINDS, said, thread

pytestmark = pytest.mark.exhaustive


@pytest.fixture(scope="module")
def send_twenty():
    with crowd((4, 0), (4, 4), (0, 8)) as send:  # a fifth sync waiter would be refused
        yield send


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_turn_lands_whole_and_in_order(world, saver, send_twenty, kind, durability):
    returned = send_twenty(world, kind, durability)

    assert len(returned) == 20
    expected = []
    for text in sorted(returned, key=lambda text: len(returned[text])):
        expected += turn(text, len(expected))
        assert returned[text] == expected
    assert said(two_steps(saver, kind)) == expected

    history = list(saver.list(thread()))
    # Under "exit", LangGraph gives a delta thread's first writes an empty checkpoint to belong to.
    assert len(history) == (20 + (kind == "delta") if durability == "exit" else 80)
    assert [one.parent_config for one in history[:-1]] == [one.config for one in history[1:]]
    assert [one.status for one in saver.list_threads()] == ["idle"]
