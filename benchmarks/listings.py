"""What it costs to find a few of one owner's threads, by status or by label."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from .report import Figures, show
from .rig import Rig, Server, thread

_ACTIVE = {"archived": {"$ne": True}}


class _State(TypedDict):
    does: str


def _act(state: _State) -> _State:
    if state["does"] == "fail":
        raise TimeoutError
    return {"does": interrupt("approve?") if state["does"] == "ask" else "done"}


def _graph(saver: Any) -> Any:
    graph = StateGraph(_State).add_node("act", _act).add_edge(START, "act")
    return graph.compile(checkpointer=saver)


def _config(owner: str, number: int) -> Any:
    return thread(f"{owner}.{number}") | {"metadata": {"user_id": owner}}


def _add(rig: Rig, threads: Iterable[tuple[str, int, str, dict[str, Any]]]) -> None:
    """Each is an owner, a number, what its one run does, and its labels."""
    rig.configure(billing=False)
    with rig.saver() as saver:
        app = _graph(saver)
        for owner, number, does, labels in threads:
            with suppress(TimeoutError):
                app.invoke({"does": does}, _config(owner, number), durability="exit")
            if labels:
                saver.update_thread(f"{owner}.{number}", labels=labels)
    rig.configure()


def _listing(rig: Rig, expected: Iterable[int], **query: Any) -> Figures:
    """The cost of one of Ada's listings, which must give the threads with these numbers."""
    found, bill = rig.cold(lambda saver: [*saver.list_threads(owner="ada", **query)])
    assert [one.thread_id for one in found] == [f"ada.{number}" for number in expected]
    return {"read units": bill.read_units, "round trips": bill.round_trips, **bill.operations}


def _show(title: str, columns: dict[str, Figures]) -> None:
    names = "read units", "round trips", "Query", "BatchGetItem"
    show(title, {column: {n: one.get(n, 0) for n in names} for column, one in columns.items()})


def inbox(server: Server, threads: int = 61) -> None:
    """One thread of 61 waits, and one has a title. Then of 610, and beside 610 others that wait."""
    rig = Rig(server, index_name="recent", owner_key="user_id")

    def measure(title: str) -> None:
        queries: dict[str, dict[str, Any]] = {
            "inbox": {"interrupted": True},
            "by status": {"status": "interrupted"},
            "by label": {"labels": {"title": "Rome"}},
        }
        _show(title, {name: _listing(rig, [0], **query) for name, query in queries.items()})

    _add(rig, [("ada", 0, "ask", {"title": "Rome"})])
    _add(rig, (("ada", n, "end", {"title": f"Chat {n}"}) for n in range(1, threads)))
    measure(f"{threads} threads")
    _add(rig, (("ada", n, "end", {}) for n in range(threads, 10 * threads)))
    measure(f"{10 * threads} threads")
    _add(rig, ((f"other {n % 20}", n, "ask", {}) for n in range(10 * threads)))
    measure("and as many that wait for others")


def mixed(server: Server, threads: int = 200) -> None:
    """One owner's 200 threads: some wait, some failed, and a third are archived."""
    rig, newest = Rig(server, index_name="recent", owner_key="user_id"), range(threads)[::-1]

    def does(number: int) -> str:
        return "ask" if number % 20 == 0 else "fail" if number % 40 == 1 else "end"

    def labels(number: int) -> dict[str, Any]:
        title = "Trip to Rome" if number % 25 == 0 else f"Chat {number}"
        return {"title": title, "archived": number % 3 == 0 or None}

    _add(rig, (("ada", n, does(n), labels(n)) for n in range(threads)))
    active = [n for n in newest if n % 3]
    search = {"title": {"$contains": "rome"}} | _ACTIVE
    columns = {
        "inbox": _listing(rig, [n for n in newest if does(n) == "ask"], interrupted=True),
        "failed": _listing(rig, [n for n in newest if does(n) == "fail"], status="error"),
        "search": _listing(rig, [n for n in active if n % 25 == 0], labels=search),
        "20 unarchived": _listing(rig, active[:20], labels=_ACTIVE, limit=20),
    }
    _show(f"{threads} threads", columns)

    turns = {"plain": {"does": "end"}, "asks": {"does": "ask"}, "answers": Command(resume="yes")}
    units = {}
    with rig.saver() as saver:
        for name, given in turns.items():
            _graph(saver).invoke(given, _config("ada", 2))
            units[name] = {"write units": rig.take().write_units}
    show("a turn", units)
