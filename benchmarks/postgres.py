"""This saver beside LangGraph's Postgres saver, on the server that `POSTGRES_URI` names.

Each workload gets a schema of its own there, which is dropped afterwards.
"""

from __future__ import annotations

import os
import secrets
import select
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from . import workloads
from .report import Bill, Figures, Stored, show
from .rig import OURS, OVERLAP, Rig, Server, thread
from .workloads import CHANNELS, Agent

URI_VARIABLE = "POSTGRES_URI"
_TABLES = "checkpoints", "checkpoint_blobs", "checkpoint_writes"


def postgres(server: Server) -> None:
    """Bytes stored and round trips beside LangGraph's Postgres saver. Needs POSTGRES_URI."""
    for workload in (chat, document, delta, fan_out):
        with _postgres_rig(os.environ[URI_VARIABLE]) as peer:
            show(workload.__name__, {OURS: workload(Rig(server)), "postgres": workload(peer)})


def chat(rig: Any) -> Figures:
    return _conversation(rig, Agent(), 100)


def document(rig: Any) -> Figures:
    agent = Agent()
    return _conversation(rig, agent, 10, document=agent.text.code(2_000_000))


def delta(rig: Any) -> Figures:
    return _conversation(rig, Agent(CHANNELS["delta"]), 48)


def _conversation(rig: Any, agent: Agent, turns: int, **first: Any) -> Figures:
    with rig.saver() as saver:
        app = agent.on(saver)
        app.invoke(agent.question() | first, thread())
        agent.talk(app, turns - 2)
        messages, turn = _slowly(rig, lambda: agent.talk(app, durability="sync"))
    state, figures = _resumed(rig, agent.on)
    assert len(messages) == 4 * turns and state.values == {"messages": messages, **first}
    return figures | {"last turn: round trips": turn}


def fan_out(rig: Any, width: int = 100) -> Figures:
    graph = workloads.fan_out(width)
    with rig.saver() as saver:
        graph.compile(checkpointer=saver).invoke({"results": []}, thread())
    state, figures = _resumed(rig, lambda saver: graph.compile(checkpointer=saver))
    assert len(state.values["results"]) == width - 1
    return figures


def _resumed(rig: Any, compiled: Callable[[Any], Any]) -> tuple[Any, Figures]:
    with rig.saver() as saver:
        saver.get_tuple(thread("to connect"))
        state, trips = _slowly(rig, lambda: compiled(saver).get_state(thread()))
    return state, {"KB stored": rig.stored().kilobytes, "cold resume: round trips": trips}


def _slowly(rig: Any, action: Callable[[], Any]) -> tuple[Any, int]:
    """The action's result and its round trips, which the delay lets the meter tell apart."""
    rig.take()
    rig.configure(delay=OVERLAP)
    result = action()
    rig.configure()
    return result, rig.take().round_trips


class _Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to Postgres, and counts how often a client sends after a reply."""

    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self._host, self._port = host, port
        self.delay, self.round_trips = 0.0, 0

    def finish_request(self, client: Any, _: object) -> None:
        with self._connect() as database:
            is_answered = True
            while True:
                # All that the client has sent goes first, so that a pipeline counts once.
                ready = select.select([client, database], [], [])[0]
                source, target = (client, database) if client in ready else (database, client)
                if not (data := source.recv(1 << 20)):
                    return
                if source is client and is_answered:
                    self.round_trips += 1
                    time.sleep(self.delay)
                is_answered = source is database
                target.sendall(data)

    def _connect(self) -> socket.socket:
        if not self._host.startswith("/"):
            return socket.create_connection((self._host, self._port))
        local = socket.socket(socket.AF_UNIX)
        local.connect(f"{self._host}/.s.PGSQL.{self._port}")
        return local


class _PostgresRig:
    """As much of `Rig` as the workloads here use."""

    def __init__(self, connection: Any, relay: _Relay, relayed_uri: str) -> None:
        self._connection, self._relay, self._uri = connection, relay, relayed_uri

    def saver(self) -> Any:
        from langgraph.checkpoint.postgres import PostgresSaver

        return PostgresSaver.from_conn_string(self._uri)

    def configure(self, *, delay: float = 0) -> None:
        self._relay.delay = delay

    def take(self) -> Bill:
        count, self._relay.round_trips = self._relay.round_trips, 0
        return Bill(round_trips=count)

    def stored(self) -> Stored:
        """Each column as Postgres keeps it, so compressed, without row headers and indexes."""
        total = 0
        for table in _TABLES:
            columns = self._connection.execute(f"SELECT * FROM {table} LIMIT 0").description
            sizes = " + ".join(f'coalesce(pg_column_size("{one.name}"), 0)' for one in columns)
            total += self._connection.execute(f"SELECT sum({sizes}) FROM {table}").fetchone()[0]
        return Stored(total, 0)


@contextmanager
def _postgres_rig(uri: str) -> Iterator[_PostgresRig]:
    import psycopg

    schema = f"bench_{secrets.token_hex(8)}"
    options = f"-c search_path={schema}"
    with (
        psycopg.connect(uri, autocommit=True, options=options) as connection,
        _Relay(connection.info.host, connection.info.port) as relay,
    ):
        connection.execute(f"CREATE SCHEMA {schema}")
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            host, port = relay.server_address
            relayed = psycopg.conninfo.make_conninfo(uri, host=host, port=port, options=options)
            rig = _PostgresRig(connection, relay, relayed)
            with rig.saver() as saver:
                saver.setup()
            yield rig
        finally:
            relay.shutdown()
            connection.execute(f"DROP SCHEMA {schema} CASCADE")
