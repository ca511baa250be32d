import io
import json
from dataclasses import dataclass
from functools import cache

import pytest
import typer.main

from langgraph_dynamodb.cli import main

# Typer would build all the commands again each time that one of them runs.
typer.main.get_command = cache(typer.main.get_command)


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs the command line in this process, with no terminal."""
    for name in ("LANGGRAPH_AES_KEY", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def run(*words):
        capsys.readouterr()
        code = main([str(word) for word in words])
        return Result(code, *capsys.readouterr())

    return run


@pytest.fixture
def cli(run, world, monkeypatch):
    """`run`, on the world's table and bucket."""
    monkeypatch.setenv("LANGGRAPH_DYNAMODB_TABLE", world.table)
    monkeypatch.setenv("LANGGRAPH_DYNAMODB_BUCKET", world.bucket)
    return lambda *words: run(*words, *(["--endpoint-url", world.url] if world.url else []))


@pytest.fixture
def types_in(monkeypatch):
    """Gives the next command a terminal, on which the user types this."""

    class Keyboard(io.StringIO):
        def isatty(self):
            return True

    return lambda answer: monkeypatch.setattr("sys.stdin", Keyboard(answer))


@pytest.fixture
def with_key(monkeypatch):
    return lambda key="0123456789abcdef": monkeypatch.setenv("LANGGRAPH_AES_KEY", key)
