"""A saver under test. The emulator has a process of its own, so that it is not measured."""

from __future__ import annotations

import multiprocessing
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import boto3
from botocore.config import Config

from langgraph_dynamodb import DynamoDBSaver, S3Offload

from .report import Bill, Stored

T = TypeVar("T")

OURS, AWS, AWS_GZIP = SAVERS = "ours", "aws", "aws-gzip"
NETWORK = 0.005  # seconds added to a request when time is measured
OVERLAP = 0.2  # long enough for parallel requests to be seen as one round trip
# The emulator serves one request at a time, and a timeout would be billed as a retry.
_PATIENT = Config(connect_timeout=300, read_timeout=300, proxies={})


def thread(thread_id: object = "t") -> Any:
    return {"configurable": {"thread_id": str(thread_id)}, "recursion_limit": 100_000}


class Server:
    """The near end of the child process."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self.url: str = pipe.recv()

    def ask(self, method: str, *arguments: Any) -> Any:
        self._pipe.send((method, arguments))
        return self._pipe.recv()


@contextmanager
def serving() -> Iterator[Server]:
    """Also replaces this process's AWS settings, so that no request can reach an account."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="local",
        AWS_SECRET_ACCESS_KEY="local",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        LANGSMITH_TRACING="false",
    )
    near, far = multiprocessing.Pipe()
    child = multiprocessing.get_context("spawn").Process(target=_serve, args=(far,), daemon=True)
    child.start()
    far.close()
    try:
        server = Server(near)
        os.environ["AWS_ENDPOINT_URL"] = server.url
        yield server
    finally:
        child.terminate()
        child.join()


def _serve(pipe: Connection) -> None:
    # Imported here, to keep moto out of the process that is measured.
    from langgraph_dynamodb.local.emulator import running

    from .meter import Meter

    meters: list[Meter] = []

    def metered(app: Any) -> Meter:
        meters.append(Meter(app))
        return meters[0]

    with running(metered) as emulator:
        pipe.send(emulator.url)
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(emulator if method == "erase" else meters[0], method)(*arguments))


class Rig:
    """A new table and bucket for one kind of saver. `erase` removes those of earlier rigs."""

    def __init__(
        self,
        server: Server,
        kind: str = OURS,
        *,
        threshold: int | None = None,
        erase: bool = True,
        **options: Any,
    ) -> None:
        self.kind, self.server = kind, server
        self.name, self._session = f"t{secrets.token_hex(12)}", boto3.Session()
        placing = {} if threshold is None else {"threshold_bytes": threshold}
        self._options = {"s3": S3Offload(self.name, endpoint_url=server.url, **placing), **options}
        if erase:
            server.ask("erase")
        self.configure()
        self._session.client("s3", config=_PATIENT).create_bucket(Bucket=self.name)
        with DynamoDBSaver(self.name, **self._connection | self._options) as saver:
            saver.setup()  # AWS's saver takes the same keys
        self.take()

    @property
    def _connection(self) -> dict[str, Any]:
        return {"session": self._session, "endpoint_url": self.server.url, "boto_config": _PATIENT}

    @contextmanager
    def saver(self, **options: Any) -> Iterator[Any]:
        """A new saver with nothing cached, as another process would have."""
        if self.kind == OURS:
            with DynamoDBSaver(self.name, **self._connection | self._options | options) as saver:
                yield saver
        else:
            from langgraph_checkpoint_aws import DynamoDBSaver as AwsSaver

            yield AwsSaver(
                self.name,
                s3_offload_config={"bucket_name": self.name, "endpoint_url": self.server.url},
                enable_checkpoint_compression=self.kind == AWS_GZIP,
                **self._connection,
            )

    def configure(self, *, delay: float = 0, billing: bool = True) -> None:
        self.server.ask("configure", delay, billing)

    def take(self) -> Bill:
        """The bill since the last one."""
        return self.server.ask("take")

    def stored(self) -> Stored:
        return self.server.ask("stored", self.name)

    def count(self, kind: str) -> int:
        return self.server.ask("count", self.name, kind)

    def cold(self, read: Callable[[Any], T], **options: Any) -> tuple[T, Bill]:
        """Calls `read` with a new saver, slowly enough that round trips can be told apart."""
        with self.saver(**options) as saver:
            saver.get_tuple(thread("to connect") | {"metadata": {"user_id": "ada"}})
            self.take()
            # AWS's saver sends one request at a time.
            self.configure(delay=OVERLAP if self.kind == OURS else 0)
            result = read(saver)
            self.configure()
            return result, self.take()
