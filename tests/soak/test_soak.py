"""A seeded taste of `make soak`."""

import sys

import pytest

from tests.soak import conversations, episodes, kills, machine, store_kills, store_machine
from tests.support.world import ELSEWHERE

pytestmark = [
    pytest.mark.exhaustive,
    pytest.mark.skipif(bool(ELSEWHERE), reason="needs an emulator"),
]


@pytest.mark.parametrize("from_seed", range(2))
def test_what_was_acknowledged_reads_back_whatever_faults_fall(from_seed):
    machine.tally.clear()
    machine.run(examples=5, steps=100, from_seed=from_seed)
    assert machine.tally["operations"] > 100
    assert machine.tally["failed operations"] > 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_graph_that_is_killed_again_and_again_ends_as_an_undisturbed_one():
    assert kills.run(kills=4, from_seed=0)[0] >= 4


def test_every_turn_that_returned_is_kept_whatever_the_hosts_do():
    machine.tally.clear()
    conversations.run(steps=25, from_seed=0)
    assert machine.tally["graphs: turn"] > 3


def test_runs_take_turns_whichever_of_them_is_cancelled_dropped_frozen_or_dead():
    tally = episodes.run(episodes=20, from_seed=12)
    assert tally["runs that waited"] > 0
    assert sum(tally[f"runs that were {fate}"] for fate in episodes.FATES) > 5


def test_what_a_store_acknowledged_reads_back_whatever_faults_fall():
    tally = store_machine.run(operations=200, from_seed=0)
    assert tally["failed calls"] > 0
    assert tally["requests that landed late"] > 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_processes_that_race_on_a_store_and_are_killed_leave_whole_items():
    assert store_kills.run(kills=2, from_seed=0)["kills"] == 2
