"""A saver, a store or a cache on an embedded emulator, for tests. Needs the `local` extra."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import boto3
from botocore.config import Config

from ..cache.interface import DynamoDBCache
from ..copying import Copyable
from ..errors import InvalidInputError
from ..runner import Connections, Runner
from ..saver import DynamoDBSaver
from ..settings import S3Offload
from ..store.interface import DynamoDBStore
from .billing import Bill

try:
    from . import emulator
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"local_saver needs {error.name}. Install langgraph-dynamodb with its `local` extra."
    ) from error

__all__ = ["Bill", "bill", "local_cache", "local_saver", "local_store"]

T = TypeVar("T", DynamoDBSaver, DynamoDBStore, DynamoDBCache[Any])


@contextmanager
def local_saver(table_name: str = "checkpoints", **options: Any) -> Iterator[DynamoDBSaver]:
    """Yields a saver that is set up, with a bucket unless `s3=None`. Its data ends with the block.

    It takes `DynamoDBSaver`'s options, except those that say where to connect. It needs no
    credentials and contacts nothing but 127.0.0.1.
    """
    with _local("local_saver", DynamoDBSaver, table_name, options) as saver:
        yield saver


@contextmanager
def local_store(table_name: str = "checkpoints", **options: Any) -> Iterator[DynamoDBStore]:
    """Yields a store, as `local_saver` yields a saver. The emulator has no vector index."""
    if options.get("vector_index") is not None:
        raise InvalidInputError(
            "is not in the emulator.", option="vector_index", remedy="Leave it out."
        )
    with _local("local_store", DynamoDBStore, table_name, options) as store:
        yield store


@contextmanager
def local_cache(table_name: str = "checkpoints", **options: Any) -> Iterator[DynamoDBCache[Any]]:
    """Yields a cache, as `local_saver` yields a saver."""
    with _local("local_cache", DynamoDBCache[Any], table_name, options) as cache:
        yield cache


def bill(saver: Copyable) -> Bill:
    """What AWS would have charged for the requests to this saver's emulator so far.

    Call it inside the block of `local_saver`. It takes a store or a cache too. Setup is left out.
    """
    for held in vars(saver).values() if isinstance(saver, Copyable) else ():
        connections = held.connections if isinstance(held, Runner) else held
        if isinstance(connections, Connections) and (
            server := emulator.running_at(connections.settings.endpoint_url)
        ):
            return server.bill()
    raise InvalidInputError(
        "bill takes what local_saver, local_store or local_cache yields, inside that block."
    )


@contextmanager
def _local(name: str, kind: type[T], table_name: str, options: dict[str, Any]) -> Iterator[T]:
    if refused := sorted(options.keys() & {"endpoint_url", "region_name"}):
        raise InvalidInputError(f"{name} chooses its own {refused[0]}: leave it out.")
    s3 = options.pop("s3", S3Offload(f"checkpoints-{secrets.token_hex(8)}"))
    session = options.pop("session", None)
    # Only the class of a given session is used, so that its real credentials are never looked up.
    session = (boto3.Session if session is None else type(session))(**emulator.CREDENTIALS)
    config = (options.pop("boto_config", None) or Config()).merge(emulator.CONFIG)
    with ExitStack() as stack:
        server = stack.enter_context(emulator.running())
        if isinstance(s3, S3Offload):
            s3 = replace(s3, endpoint_url=server.url)
            server.create_bucket(s3.bucket)
        opened = kind(
            table_name,
            session=session,
            endpoint_url=server.url,
            boto_config=config,
            s3=s3,
            **options,
        )
        stack.callback(opened.close)
        opened.setup()
        server.clear_bill()
        yield opened
