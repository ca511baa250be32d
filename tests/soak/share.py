"""One process's share of the soak."""

import logging
from collections import Counter

import tests.conftest  # noqa: F401  (dummy credentials)
from tests.soak import conversations, episodes, kills, machine, store_kills, store_machine


def run(operations, least_kills, from_seed):
    logging.getLogger("langgraph_dynamodb").setLevel(logging.ERROR)
    tally = machine.tally
    tally["kills"], tally["killed runs that ended undisturbed"] = kills.run(least_kills, from_seed)
    while tally["operations"] < operations:
        machine.run(examples=8, steps=150, from_seed=(from_seed := from_seed + 1))
        conversations.run(steps=100, from_seed=from_seed)
        print(f"seed {from_seed}: {tally['operations']:,} operations so far", flush=True)
    return tally


def run_episodes(count, from_seed):
    logging.getLogger("langgraph_dynamodb").setLevel(logging.ERROR)
    tally = Counter()
    while tally["episodes"] < count:  # each seed has a new table, since moto's scans are slow
        tally += episodes.run(20, from_seed := from_seed + 1)
        print(f"runs, seed {from_seed}: {tally['episodes']:,} episodes so far", flush=True)
    return Counter({f"runs: {name}": number for name, number in tally.items()})


def run_store(operations, least_kills, from_seed):
    logging.getLogger("langgraph_dynamodb").setLevel(logging.ERROR)
    tally = store_kills.run(least_kills, from_seed)
    for part in range(0, round(operations), 3000):
        seed = f"{from_seed}.{part}"
        print(f"store, seed {seed}: {tally['operations']:,} operations so far", flush=True)
        tally += store_machine.run(min(3000, operations - part), seed)
    return Counter({f"store: {name}": number for name, number in tally.items()})
