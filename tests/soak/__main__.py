"""The long run of the state machines and the kills: `make soak`. Any loss ends it with an error."""

import argparse
import os
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context

from tests.soak import share


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=20_000, help="on the saver")
    parser.add_argument("--kills", type=int, default=100, help="of processes that run a graph")
    parser.add_argument("--episodes", type=int, default=1000, help="of runs that meet on a thread")
    parser.add_argument("--store-operations", type=int, default=20_000)
    parser.add_argument("--store-kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options, started = parser.parse_args(), time.monotonic()
    count = options.processes
    with ProcessPoolExecutor(count, get_context("spawn")) as pool:
        work = options.operations / count, options.kills / count
        shares = [pool.submit(share.run, *work, 1000 * (options.seed + n)) for n in range(count)]
        shares += [
            pool.submit(share.run_episodes, options.episodes / count, 1000 * (options.seed + n))
            for n in range(count)
        ]
        work = options.store_operations / count, options.store_kills / count
        shares += [pool.submit(share.run_store, *work, options.seed + n) for n in range(count)]
        for one in as_completed(shares):
            if error := one.exception():
                traceback.print_exception(error)  # at once, though the other shares run on
        tally = sum((one.result() for one in shares), Counter())
    for name, number in sorted(tally.items()):
        print(f"{number:>9,}  {name}")
    faults = sum(number for name, number in tally.items() if "fault: " in name)
    minutes = (time.monotonic() - started) / 60
    print(f"{faults:>9,}  faults in all, and no loss, in {minutes:.0f} minutes")


if __name__ == "__main__":
    main()
