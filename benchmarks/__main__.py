"""The command line. A process runs one benchmark, so that none inherits another's heap."""

from __future__ import annotations

import argparse
import os
import platform
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from . import (
    comparison,
    features,
    listings,
    memory,
    postgres,
    savings,
    scaling,
    speed,
    threads,
    waiting,
)
from .contest import Contest
from .rig import OURS, SAVERS, serving

_COMPARING = comparison.comparison, savings.shapes, waiting.wait, waiting.cold_start
_ALONE = (
    *(savings.churn, savings.growth, savings.threshold),
    *(scaling.gaining, scaling.workspace, scaling.workers, scaling.rewriting),
    *(features.ttl, features.transcript, features.runs, features.index),
    *(threads.owners, threads.sidebar, threads.keep_last),
    *(listings.inbox, listings.mixed),
    *(memory.large_state, memory.many_threads, memory.long_thread),
    *(speed.cpu, speed.importing, speed.transports, postgres.postgres),
)
_BENCHMARKS = {run.__name__.replace("_", "-"): run for run in (*_COMPARING, *_ALONE)}
_PACKAGES = "langgraph", "langgraph-checkpoint", "langgraph-checkpoint-aws", "boto3", "moto"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measures the saver on an emulator at 127.0.0.1.",
        epilog="\n".join(f"  {name:<14}{run.__doc__}" for name, run in _BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "name",
        nargs="?",
        default="comparison",
        choices=_BENCHMARKS,
        metavar="NAME",
        help="one of those below (default: comparison)",
    )
    parser.add_argument(
        "--savers", nargs="+", default=SAVERS, choices=SAVERS, help="for those that compare"
    )
    parser.add_argument(
        "--counts",
        type=Path,
        metavar="FILE",
        help="keeps the counts of comparison and shapes, and supplies those of savers left out",
    )
    options = parser.parse_args()
    run = _BENCHMARKS[options.name]
    compares = run in _COMPARING
    if compares and {*options.savers} != {OURS} and not find_spec("langgraph_checkpoint_aws"):
        parser.error("AWS's saver is not installed. Use `make bench`, or pass --savers ours.")
    if run is speed.transports and not find_spec("aioboto3"):
        parser.error("aioboto3 is not installed. Use .venv/bin/python, which `make test` sets up.")
    has_postgres = bool(os.environ.get(postgres.URI_VARIABLE))
    if run is postgres.postgres and not has_postgres:
        parser.error(f"Set {postgres.URI_VARIABLE} to a database in which to create a schema.")
    print(f"Python {platform.python_version()}", *map(_installed, _PACKAGES), sep=", ", flush=True)
    with serving() as server:
        run(Contest(server, options.savers, options.counts) if compares else server)
        if run is comparison.comparison and has_postgres:
            postgres.postgres(server)


def _installed(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return f"no {package}"


if __name__ == "__main__":
    main()
