"""The `migrate` command: moves threads from AWS's saver, or from a SQLite or Postgres database.

The command has none of the user's classes, so it copies each object's bytes without loading it.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Annotated, Any, NamedTuple

import ormsgpack
import typer
from botocore.exceptions import BotoCoreError, ClientError
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import EXT_DELTA_SNAPSHOT, JsonPlusSerializer

from ... import MigrationReport
from ...errors import InvalidInputError, Remedy, StorageError, UndecodableError, brief
from ...langgraph_internals.types import DeltaSnapshot
from ...saver import DynamoDBSaver
from .. import databases, exits, output
from ..exits import MISUSED, Failure
from ..options import (
    AsJson,
    Connection,
    DryRun,
    Encrypt,
    ThreadIds,
    Yes,
    check_has_key,
    connected,
    was_typed,
    with_key,
)

FromSqlite = Annotated[
    str | None,
    typer.Option("--from-sqlite", metavar="FILE", help="The file of LangGraph's SQLite saver."),
]
FromPostgres = Annotated[
    str | None,
    typer.Option("--from-postgres", metavar="URL", help="The database of its Postgres saver."),
]
FromTable = Annotated[
    str | None,
    typer.Option("--from-table", metavar="NAME", help="AWS's saver's table, if it is not --table."),
]
FromBucket = Annotated[
    str | None,
    typer.Option("--from-bucket", metavar="NAME", help="AWS's saver's bucket, if it has one."),
]
FromPrefix = Annotated[
    str | None,
    typer.Option("--from-s3-prefix", metavar="TEXT", help="Its key_prefix in that bucket."),
]
RemoveSource = Annotated[
    bool,
    typer.Option("--remove-source", help="Delete from the source each thread that has moved."),
]

_PARTITION = "CHECKPOINT_"
_DIVERGED = "The source has steps of it that are not here. Both copies were left alone."
_OWNERLESS = "Its metadata names none, so no user can open it. Give it one with `update --owner`."
_NO_OWNER_KEY = (
    "If threads have owners, run `rewrite --owner-key KEY`, so that they are listed and erased "
    "with them. Until then each opens only for the user whom its metadata names."
)
_WIDTH, _BATCH = 4, 200
_OUTCOMES = {
    "moved": "moved, and read back",
    "present": "here already, and left alone",
    "gone": "deleted or expired here, and not brought back",
    "missing": "not in the source",
    "removed": "removed from the source",
}


class _Source(NamedTuple):
    name: str  # for messages
    savers: list[Any]  # one for each serializer that a thread may have been written with
    thread_ids: Callable[[], Iterable[str]]
    expires: Callable[[str], bool] = lambda _: False  # whether a thread has a TTL there


@connected
def migrate(
    connection: Connection,
    command: typer.Context,
    thread_ids: ThreadIds = None,
    from_sqlite: FromSqlite = None,
    from_postgres: FromPostgres = None,
    from_table: FromTable = None,
    from_bucket: FromBucket = None,
    from_prefix: FromPrefix = None,
    remove_source: RemoveSource = False,
    encrypt: Encrypt = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Copy threads from AWS's saver, or from a SQLite or Postgres database.

    Without ids, it copies every thread. It is safe to run again.
    """
    of_aws = from_table or from_bucket or from_prefix
    if sum(given is not None for given in (from_sqlite, from_postgres, of_aws)) > 1:
        raise Failure("Name one source: --from-sqlite, --from-postgres or --from-table.", MISUSED)
    if any(map(databases.is_postgres_url, [*(thread_ids or ()), from_sqlite or of_aws or ""])):
        raise Failure("A Postgres URL goes after --from-postgres.", MISUSED)
    if encrypt:
        check_has_key()
    plain = JsonPlusSerializer(__unpack_ext_hook__=_unloaded)
    table, keyed = from_table or connection.table, with_key(plain)
    serdes = [keyed] if encrypt or keyed is plain else [plain, keyed]
    ownerless: list[str] = []
    with ExitStack() as stack, _source_errors(table):
        if from_sqlite is not None:
            opened = [databases.sqlite(from_sqlite, one, remove_source) for one in serdes]
            source = _in_database([*map(stack.enter_context, opened)])
        elif from_postgres is not None:
            opened = [databases.postgres(from_postgres, one) for one in serdes]
            source = _in_database([*map(stack.enter_context, opened)])
        else:
            aws = [_aws_saver(connection, table, from_bucket, from_prefix, one) for one in serdes]
            source = _Source(
                f"table {table}", aws, partial(_scan, aws[0]), partial(_expires, aws[0])
            )
        routes = {
            seconds: [
                (
                    old,
                    stack.enter_context(replace(connection, ttl_seconds=seconds).saver(old.serde)),
                )
                for old in source.savers
            ]
            for seconds in {connection.ttl_seconds, 0}
        }

        def move(thread_id: str) -> MigrationReport:
            seconds = connection.ttl_seconds
            if not (was_typed(command, "ttl_seconds") or source.expires(thread_id)):
                seconds = 0
            if seconds is None:
                raise InvalidInputError("It has a TTL in the source.", remedy=Remedy.GIVE_TTL)
            return _by_first_that_reads(routes[seconds], thread_id, remove_source)

        ids = [*dict.fromkeys(thread_ids or source.thread_ids())]
        if remove_source and ids and not dry_run:
            threads = output.count(len(ids), "thread")
            output.confirm(f"Delete {threads} from {source.name}, each once it has moved?", yes=yes)
        counts, failed = _move(move, [] if dry_run else ids, ownerless)
    if as_json:
        failures = [{"thread_id": name, "error": error} for name, error in failed.items()]
        outcomes = {outcome: counts[outcome] for outcome in _OUTCOMES}
        output.say_json(
            {
                "dry_run": dry_run,
                "threads": len(ids),
                **outcomes,
                "failed": failures,
                "ownerless": sorted(ownerless),
            }
        )
    else:
        found = f"{output.count(len(ids), 'thread')} of {source.name}"
        output.say(f"Would migrate {found}." if dry_run else f"Went through {found}.")
        for outcome, words in _OUTCOMES.items():
            if counts[outcome]:
                output.say(f"{counts[outcome]:>7,}  {words}")
        for thread_id in sorted(ownerless):
            output.warn(f"Thread {brief(thread_id)}: {_OWNERLESS}", "No owner")
        if counts["moved"] and connection.owner_key is None:
            output.say(_NO_OWNER_KEY)
        for thread_id, error in failed.items():
            output.warn(f"Thread {brief(thread_id)}: {error}", "Not moved", output.BAD)
    if failed or (thread_ids and counts["missing"]):
        raise typer.Exit(exits.FAILED)


def _unloaded(code: int, data: bytes) -> Any:
    """An object stays as its bytes. Our saver must know a delta channel's snapshot for one."""
    if code != EXT_DELTA_SNAPSHOT:
        return ormsgpack.Ext(code, data)
    options = ormsgpack.OPT_NON_STR_KEYS
    return DeltaSnapshot(ormsgpack.unpackb(data, ext_hook=_unloaded, option=options))


def _in_database(opened: list[databases.Database]) -> _Source:
    return _Source(opened[0].name, [one.saver for one in opened], opened[0].thread_ids)


def _aws_saver(
    connection: Connection,
    table: str,
    bucket: str | None,
    prefix: str | None,
    serde: SerializerProtocol,
) -> Any:
    try:
        aws = import_module("langgraph_checkpoint_aws")
    except ModuleNotFoundError as error:
        raise Failure(
            "`migrate` reads with AWS's saver: pip install langgraph-checkpoint-aws"
        ) from error
    offload = {"bucket_name": bucket, "key_prefix": prefix, "endpoint_url": connection.s3_url}
    source = aws.DynamoDBSaver(
        table,
        session=connection.session,
        endpoint_url=connection.endpoint_url,
        s3_offload_config=offload if bucket else None,
    )
    source.serde = source.serializer.serde = serde  # its constructor takes no serde
    return source


@contextmanager
def _source_errors(table: str) -> Iterator[None]:
    """Words the source's errors for the command line, and silences its duplicate log of them."""
    logger, silence = logging.getLogger("langgraph_checkpoint_aws"), logging.NullHandler()
    logger.addHandler(silence)
    try:
        yield
    except ClientError as error:
        problem = {
            "ResourceNotFoundException": f"The table {table!r} does not exist: check --from-table.",
            "NoSuchBucket": "The source's bucket does not exist: check --from-bucket.",
        }.get(error.response["Error"]["Code"], f"Reading the source failed. {error}")
        raise Failure(problem) from error
    finally:
        logger.removeHandler(silence)


def _scan(source: Any) -> dict[str, None]:
    pages = source.client.get_paginator("scan").paginate(
        TableName=source.table_name,
        ConsistentRead=True,
        ProjectionExpression="PK",
        FilterExpression="begins_with(PK, :start)",
        ExpressionAttributeValues={":start": {"S": _PARTITION}},
    )
    found: dict[str, None] = {}
    with output.progress("Finding threads") as advance:
        for item in pages.search("Items"):
            if (thread_id := item["PK"]["S"].removeprefix(_PARTITION)) not in found:
                found[thread_id] = None
                advance()
    return found


def _expires(source: Any, thread_id: str) -> bool:
    """Whether the thread's latest checkpoint in the source has a TTL."""
    latest = source.client.query(
        TableName=source.table_name,
        ConsistentRead=True,
        KeyConditionExpression="PK = :thread",
        ExpressionAttributeValues={":thread": {"S": _PARTITION + thread_id}},
        ScanIndexForward=False,
        Limit=1,
    )
    return any("ttl" in item for item in latest["Items"])


def _by_first_that_reads(
    routes: list[tuple[Any, DynamoDBSaver]], thread_id: str, remove_source: bool
) -> MigrationReport:
    """The pair with no key comes first, so a thread arrives encrypted only if it was."""
    (source, saver), *others = routes
    try:
        return saver.migrate_from(source, thread_ids=[thread_id], remove_source=remove_source)
    except (NotImplementedError, UndecodableError):
        if not others:
            raise
        return _by_first_that_reads(others, thread_id, remove_source)


def _move(
    move_one: Callable[[str], MigrationReport], ids: list[str], ownerless: list[str]
) -> tuple[Counter[str], dict[str, str]]:
    """Continues past a thread that fails, but stops if DynamoDB or S3 does."""

    def move(thread_id: str) -> dict[str, int] | str:
        try:
            report = move_one(thread_id)
        except (StorageError, BotoCoreError, ClientError):
            raise
        except NotImplementedError as error:
            return (
                f"{error}. If it is encrypted, set LANGGRAPH_AES_KEY; "
                "else call migrate_from in your program."
            )
        except Exception as error:  # each saver raises whatever its driver does
            return exits.explain(error) or type(error).__name__
        ownerless.extend(report.ownerless)
        return _DIVERGED if report.diverged else {one: getattr(report, one) for one in _OUTCOMES}

    counts, failed = Counter[str](), {}
    with output.progress("Migrating", len(ids)) as advance, ThreadPoolExecutor(_WIDTH) as pool:
        for start in range(0, len(ids), _BATCH):
            batch = ids[start : start + _BATCH]
            for thread_id, result in zip(batch, pool.map(move, batch), strict=True):
                if isinstance(result, str):
                    failed[thread_id] = result
                else:
                    counts.update(result)
                advance()
    return counts, failed
