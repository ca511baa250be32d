"""The list of commands, and the one place where an error becomes a line and an exit code."""

from __future__ import annotations

import io
import logging
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Annotated

import typer
from botocore.exceptions import BotoCoreError, ClientError

from .. import ThreadNotice
from ..errors import DynamoDBSaverError, InvalidInputError
from . import exits, output
from .commands import (
    archive,
    demo,
    history,
    local,
    migrate,
    provision,
    removal,
    show,
    store,
    threads,
    verify,
)

NAME = "langgraph-dynamodb"

app = typer.Typer(
    name=NAME,
    help="Set up, inspect and look after LangGraph checkpoints and memories in DynamoDB.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)

_COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Start": [demo.demo, local.local, provision.setup, provision.doctor],
    "Inspect": [threads.threads, history.history, show.show, verify.verify],
    "Change": [threads.update, threads.cancel, removal.prune, removal.delete, removal.delete_owner],
    "Move": [archive.backup, archive.restore, migrate.migrate, archive.rewrite],
}
for _panel, _commands in _COMMANDS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)
app.add_typer(store.app, name="store", rich_help_panel="Long-term memory")


def _print_version(wanted: bool) -> None:
    if wanted:
        output.say(f"{NAME} {version(NAME)}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        arguments = tuple(
            exits.explain(one) if isinstance(one, Exception | ThreadNotice) else one
            for one in record.args or ()
        )
        output.warn(str(record.msg) % arguments if arguments else str(record.msg))


def run(arguments: Sequence[str] | None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if arguments is None else arguments)
    logger, warnings = logging.getLogger("langgraph_dynamodb"), _Warnings(logging.WARNING)
    logger.addHandler(warnings)
    try:
        return int(app(words or ["--help"], NAME, standalone_mode=False) or 0)
    except exits.Failure as failure:
        return _fail(str(failure), failure.exit_code)
    except typer.TyperException as mistake:
        path = getattr(getattr(mistake, "ctx", None), "command_path", NAME)
        return _fail(f"{mistake.format_message()} See `{path} --help`.", exits.MISUSED)
    except InvalidInputError as error:
        return _fail(exits.explain(error), exits.MISUSED)
    except (DynamoDBSaverError, BotoCoreError, ClientError, OSError, ValueError) as error:
        # The SDK raises a plain ValueError for a malformed endpoint.
        return _fail(exits.explain(error), exits.FAILED)
    except KeyboardInterrupt:
        return exits.INTERRUPTED
    finally:
        logger.removeHandler(warnings)


def _fail(message: str, exit_code: int) -> int:
    output.warn(message, "Error", output.BAD)
    return exit_code
