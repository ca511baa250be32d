"""The `demo` command: an agent waits, a worker resumes it and is killed, another finishes."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from importlib.util import find_spec

from rich.padding import Padding

from ...admin.api import Admin
from ...settings import S3Offload
from .. import output
from ..exits import Failure, missing_extra

_THREAD, _BUCKET = "order-1042", "large-values"
_PACKAGES = ("moto", "flask", "flask_cors", "langgraph.graph")
_KINDS = {
    "META": "one for each checkpoint",
    "PAYLOAD": "its state, or a patch on its parent's",
    "WRITE": "what a task wrote",
    "S3": "values too large for a row",
}


def demo() -> None:
    """Watch an agent pause, resume and outlive its worker. Needs no AWS account."""
    for package in _PACKAGES:
        if find_spec(package) is None:
            raise missing_extra("The demo", package.partition(".")[0], "local")
    with output.progress("Starting an emulator"):
        from ...local import local_saver
        from .. import demo_agent

    with local_saver(s3=S3Offload(_BUCKET), index_name=demo_agent.INDEX) as saver:
        output.say(
            "DynamoDB and S3 are emulated on 127.0.0.1, and the model is scripted.", output.QUIET
        )
        request = {"messages": [("human", "I was charged twice for order 1042.")]}
        state = demo_agent.build(saver).invoke(request, {"configurable": {"thread_id": _THREAD}})
        _print_stage(
            f"1. Process {os.getpid()} runs an agent until it needs approval",
            [*demo_agent.lines(state["messages"]), ("waiting", state["__interrupt__"][0].value)],
        )
        url = str(Admin(saver).endpoint_url())
        program = [sys.executable, "-P", "-m", demo_agent.__name__]
        where = [url, saver.table_name, _BUCKET]
        with output.progress("Starting a second process"):
            pid, said = _run_until_report([*program, "approve", *where])
        lease = f"lapses in {demo_agent.LEASE_SECONDS} s: the demo set that, and the default is 30"
        _print_stage(
            f"2. Process {pid} finds it in the table, resumes it, and is killed",
            [*said, ("killed", "in mid-run, while it calls the model"), ("lease", lease)],
        )
        with output.progress("Starting a third process"):
            pid, said = _run_until_report([*program, "finish", *where])
        _print_stage(f"3. Process {pid} finds the stalled run and finishes it", said)
        _print_stage("4. What is stored", _stored(Admin(saver).stored_sizes(_THREAD)))


def _run_until_report(command: list[str]) -> tuple[int, list[Sequence[str]]]:
    """Starts a worker, and kills it once it has reported. Returns its process id and its lines."""
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, text=True) as worker,
    ):
        try:
            report = next(iter(worker.stdout or ()), None)
        finally:
            worker.kill()
        if report is None:
            errors.seek(0)
            last_line = errors.read().strip().rpartition("\n")[2]
            raise Failure(f"A worker of the demo failed: {last_line}")
    return worker.pid, json.loads(report)


def _print_stage(heading: str, lines: Iterable[Sequence[str]]) -> None:
    grid = output.columns("", "")
    for label, words in lines:
        style = output.NOTABLE if label in ("waiting", "inbox", "killed", "stalled") else ""
        grid.add_row(output.text(f"{label:8}", style or "cyan"), output.text(words, style))
    output.say()
    output.say(heading, "bold")
    output.say(Padding.indent(grid, 3))


def _stored(sizes: dict[str, list[int]]) -> list[tuple[str, str]]:
    def line(kind: str) -> str:
        number = output.count(len(sizes[kind]), "object" if kind == "S3" else "row")
        return f"{number:9}  {output.size(sum(sizes[kind])):>8}  {_KINDS[kind]}"

    return [(kind, line(kind)) for kind in _KINDS]
