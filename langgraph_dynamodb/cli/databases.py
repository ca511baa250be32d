"""Opens LangGraph's SQLite or Postgres saver as the source of `migrate`.

Invariant: opening a database changes nothing in it and creates no file, and no message holds a
password. A Postgres URL is never printed, nor is any error that could quote a part of its password.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol

from .exits import MISUSED, Failure

_THREAD_IDS = "SELECT DISTINCT thread_id FROM checkpoints ORDER BY thread_id"
_ANY_THREAD = {"configurable": {"thread_id": ""}}  # reading it shows whether the saver can read
_BAD_URL = (
    "--from-postgres takes a URL such as postgresql://user:password@host:5432/database. "
    "Percent-encode any @, /, %, & or space in the password, or set PGPASSWORD instead."
)


@dataclass(frozen=True)
class Database:
    name: str  # for messages
    saver: Any

    def thread_ids(self) -> list[str]:
        return [row["thread_id"] for row in self.saver.conn.execute(_THREAD_IDS)]


def is_postgres_url(text: str) -> bool:
    return text.startswith("postgres") and "://" in text


@contextmanager
def sqlite(file: str, serde: SerializerProtocol, may_delete: bool) -> Iterator[Database]:
    module = _driver("langgraph.checkpoint.sqlite", "SQLite", "langgraph-checkpoint-sqlite")
    if not (path := Path(file).expanduser()).is_file():
        raise Failure(f"There is no file {file!r}. --from-sqlite takes a path.", MISUSED)
    # "rw" creates no database, and opens a write-protected one too. "ro" would leave the files of
    # its write-ahead log behind.
    uri = path.resolve().as_uri() + "?mode=rw"
    try:
        with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as connection:
            connection.row_factory = sqlite3.Row
            # The saver sets its database up before the first read, which must change nothing.
            connection.execute("PRAGMA query_only = ON")
            connection.set_authorizer(_keeping_journal_mode)
            tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            if not {"checkpoints", "writes"} <= {row["name"] for row in tables}:
                raise Failure(f"The file {file!r} has no tables of LangGraph's SQLite saver.")
            saver = module.SqliteSaver(connection, serde=serde)
            saver.get_tuple(_ANY_THREAD)
            if may_delete:
                connection.execute("PRAGMA query_only = OFF")
            yield Database(f"file {file}", saver)
    except sqlite3.Error as error:
        raise Failure(
            f"The file {file!r} cannot be read as a database of LangGraph's SQLite saver: {error}."
        ) from error


def _keeping_journal_mode(action: int, name: str | None, *_: object) -> int:
    is_change = action == sqlite3.SQLITE_PRAGMA and name == "journal_mode"
    return sqlite3.SQLITE_IGNORE if is_change else sqlite3.SQLITE_OK


@contextmanager
def postgres(url: str, serde: SerializerProtocol) -> Iterator[Database]:
    packages = "langgraph-checkpoint-postgres 'psycopg[binary]'"
    module = _driver("langgraph.checkpoint.postgres", "Postgres", packages)
    psycopg = import_module("psycopg")
    try:
        parts = psycopg.conninfo.conninfo_to_dict(url)
    except (psycopg.Error, ValueError):
        raise Failure(_BAD_URL, MISUSED) from None
    if not parts or _may_show_password(parts):
        raise Failure(_BAD_URL, MISUSED)
    try:
        with module.PostgresSaver.from_conn_string(url) as saver:
            saver.serde, name = serde, f"database {saver.conn.info.dbname}"
            try:
                saver.get_tuple(_ANY_THREAD)
            except psycopg.errors.UndefinedTable:
                raise Failure(
                    f"The {name} has no tables of LangGraph's Postgres saver. If they are in "
                    "another schema, add ?options=-csearch_path%3DSCHEMA to the URL."
                ) from None
            except psycopg.errors.UndefinedColumn:
                raise Failure(
                    f"The tables in the {name} are not as LangGraph's PostgresSaver has them. If "
                    "an earlier release of it made them, call its setup() first."
                ) from None
            yield Database(name, saver)
    except psycopg.Error as error:
        raise Failure(f"Reading from Postgres failed: {' '.join(str(error).split())}") from None


def _may_show_password(parts: dict[str, str]) -> bool:
    """A bare @ or / in a password puts the rest of it into the host, the port or the database."""
    misplaced = any("@" in parts.get(name, "") for name in ("host", "dbname"))
    return misplaced or bool(parts.get("port", "").strip("0123456789,"))


def _driver(module: str, database: str, packages: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:  # which psycopg also raises if it finds no libpq
        raise Failure(
            f"`migrate` reads with LangGraph's {database} saver: pip install {packages}"
        ) from error
