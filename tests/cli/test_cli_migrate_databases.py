"""`migrate` from SQLite and Postgres. `.ci/peers` starts the server that some of these need."""

import os
import secrets
import shutil
import sqlite3
import sys
from contextlib import closing
from urllib.parse import quote

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from tests.support.graphs import chat, dialogue, encrypted, nested, put, said, say, thread

PASSWORD = "hunter2"


def sqlite_saver(path):
    return SqliteSaver.from_conn_string(str(path))


def with_one_thread(path):
    with sqlite_saver(path) as old:
        put(old, thread(checkpoint_ns=""), {"n": 1})
    return path


def files_in(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def address(**changes):
    """The URL of the tests' server, with a password that it does not ask for."""
    from psycopg.conninfo import conninfo_to_dict

    parts = conninfo_to_dict(os.environ["POSTGRES_URI"]) | changes
    user, password = parts.pop("user"), parts.pop("password", PASSWORD)
    database, query = parts.pop("dbname"), "&".join(f"{k}={quote(v)}" for k, v in parts.items())
    return f"postgresql://{user}:{password}@/{database}?{query}"


@pytest.fixture
def postgres():
    """A saver in a schema of its own, which has no tables yet, and its URL."""
    from langgraph.checkpoint.postgres import PostgresSaver

    schema = f"t{secrets.token_hex(8)}"
    url = address(options=f"-csearch_path={schema}")
    with PostgresSaver.from_conn_string(url) as saver:
        saver.conn.execute(f"CREATE SCHEMA {schema}")
        yield saver, url
        saver.conn.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.peers)])
def source(request, tmp_path):
    """The old saver, and the words that name it."""
    if request.param == "sqlite":
        with sqlite_saver(tmp_path / "old.db") as saver:
            yield saver, ["--from-sqlite", tmp_path / "old.db"]
    else:
        saver, url = request.getfixturevalue("postgres")
        saver.setup()
        yield saver, ["--from-postgres", url]


def test_paused_conversations_and_subgraphs_go_on_here(world, saver, cli, source):
    old, words = source
    say(chat(old, "delta", snapshot_frequency=3), "hi")
    say(chat(old, "delta", snapshot_frequency=3), "pay")
    nested(old).invoke({"log": ["a"]}, thread("é #1"))

    assert cli("migrate", *words, "--dry-run").out.startswith("Would migrate 2 threads of ")
    assert world.rows() == []
    result = cli("migrate", *words)

    assert (result.code, "2  moved" in result.out) == (0, True)
    assert PASSWORD not in result.out + result.err
    assert cli("migrate", *words, "--json").json["present"] == 2
    assert any("snapshots" in row for row in world.rows("META"))
    app = chat(saver, "delta")
    app.invoke(Command(resume="yes"), thread())
    assert said(app) == [*dialogue("hi"), "pay", "approved: yes", "quoted"]
    assert nested(saver).invoke({"log": ["b"]}, thread("é #1"))["log"][-1] == "a|re: a|b|re: b"


@pytest.mark.exhaustive
def test_only_what_has_moved_is_removed_and_each_thread_stays_encrypted_or_plain(
    world, saver, cli, source, with_key
):
    old, words = source
    say(chat(old), "open", thread("plain"))
    old.serde = JsonPlusSerializer(pickle_fallback=True)
    put(old, thread("pickled", checkpoint_ns=""), {"n": [1 + 2j]})
    old.serde = encrypted()
    say(chat(old), "hidden", thread("secret"))
    with_key()

    assert cli("migrate", *words, "--remove-source").code == 2  # it has no terminal to ask on
    result = cli("migrate", *words, "--remove-source", "--yes", "--json")

    assert (result.code, result.json["moved"], result.json["removed"]) == (1, 2, 2)
    assert [failure["thread_id"] for failure in result.json["failed"]] == ["pickled"]
    assert cli("migrate", *words, "--dry-run", "--json").json["threads"] == 1
    assert said(chat(saver), thread("plain")) == dialogue("open")
    assert said(chat(world.saver(serde=encrypted())), thread("secret")) == dialogue("hidden")
    with_key("another key, 16b")
    assert cli("show", "secret", "--json").json["encrypted"]


@pytest.mark.parametrize(
    "change", ["", "PRAGMA journal_mode = DELETE", "ALTER TABLE writes DROP COLUMN task_path"]
)
def test_a_file_with_any_name_and_of_any_age_is_only_read(saver, cli, tmp_path, change):
    path = with_one_thread(tmp_path / "my chats ?mode=rwc#1 %41 é'.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(change)
    before = files_in(tmp_path)
    assert cli("migrate", "--from-sqlite", path, "--json").json["moved"] == 1
    assert files_in(tmp_path) == before


def test_what_a_killed_program_left_in_the_write_ahead_log_is_moved(saver, cli, tmp_path):
    with sqlite_saver(tmp_path / "live.db") as old:
        put(old, thread(checkpoint_ns=""), {"n": 1})
        for ending in ("", "-wal"):
            shutil.copy(tmp_path / f"live.db{ending}", tmp_path / f"left.db{ending}")
    assert cli("migrate", "--from-sqlite", tmp_path / "left.db", "--json").json["moved"] == 1


def test_a_wrong_file_is_named_and_left_alone(cli, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("thread_id,checkpoint\n" * 20)
    (tmp_path / "cut").write_bytes(with_one_thread(tmp_path / "whole").read_bytes()[:5000])
    for name, tables in {"shop": ["orders"], "namesake": ["checkpoints", "writes"]}.items():
        with closing(sqlite3.connect(tmp_path / name)) as connection:
            connection.executescript("".join(f"CREATE TABLE {table} (n);" for table in tables))
    before = files_in(tmp_path)
    for name, problem in {
        "missing": "There is no file",
        "folder": "There is no file",
        "empty": "has no tables of LangGraph's",
        "shop": "has no tables of LangGraph's",
        "text": "file is not a database",
        "cut": "malformed",
        "namesake": "no such column",
    }.items():
        result = cli("migrate", "--from-sqlite", tmp_path / name, "--remove-source", "--yes")
        assert (result.code > 0, result.out) == (True, "")
        assert problem in result.err and name in result.err
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_missing_driver_is_named(cli, monkeypatch, tmp_path, database):
    monkeypatch.setitem(sys.modules, f"langgraph.checkpoint.{database}", None)
    result = cli("migrate", f"--from-{database}", f"host={tmp_path}")
    assert result.code == 1
    assert f"pip install langgraph-checkpoint-{database}" in result.err


def test_a_source_in_the_wrong_place_is_refused_and_not_printed(cli, tmp_path):
    url = f"postgresql://ada:{PASSWORD}@/chats?host={tmp_path}"
    for words in (
        [url],
        ["--from-sqlite", url],
        ["--from-table", url],
        ["--from-postgres", url, "--from-sqlite", "old.db"],
        ["--from-postgres", url, "--from-table", "old"],
    ):
        result = cli("migrate", *words)
        assert (result.code, "--from-postgres" in result.err) == (2, True)
        assert PASSWORD not in result.out + result.err


@pytest.mark.peers
def test_no_failure_of_postgres_shows_the_password(cli, postgres, tmp_path):
    old, url = postgres
    odd = [f"{PASSWORD}{sign}{PASSWORD}" for sign in ("/", "%zz", "%ff", "/x?y")]
    for given, problem in [
        (url, "has no tables of LangGraph's Postgres saver"),
        (address(dbname="unknown"), 'database "unknown" does not exist'),
        (address(user="nobody"), 'role "nobody" does not exist'),
        (address(host=str(tmp_path)), "Is the server running"),
        (url.replace("postgresql:", "postgresql+psycopg:"), "takes a URL such as"),
        (f"postgresql://ada:a@{quote(str(tmp_path), safe='')}{PASSWORD}@x/db", "Percent-encode"),
        *((address(password=password), "Percent-encode") for password in odd),
    ]:
        result = cli("migrate", "--from-postgres", given)
        assert (result.code > 0, result.out) == (True, ""), given
        assert problem in result.err, given
        assert PASSWORD not in result.err, given
    tables = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema()"
    assert old.conn.execute(tables).fetchall() == []
    old.setup()
    old.conn.execute("ALTER TABLE checkpoint_writes DROP COLUMN task_path")
    assert "call its setup() first" in cli("migrate", "--from-postgres", url).err
