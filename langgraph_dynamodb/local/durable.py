"""The emulator behind `langgraph-dynamodb local`, whose data outlives its process.

Invariant: a change is committed to a SQLite file before its reply is sent.

moto keeps everything in memory, so the file holds the requests that would rebuild it: those that
made each table and bucket, and one put for each row and object that exists now. A start replays
them in order. The file therefore grows with the data and not with its history, and does not depend
on moto's version. A request whose effect could not be kept in this way is refused.
"""

from __future__ import annotations

import io
import json
import os
import re
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs
from xml.etree import ElementTree

from moto.dynamodb.models import dynamodb_backends
from moto.s3.models import s3_backends
from werkzeug import Response

from ..errors import InvalidInputError, StorageError
from . import rows
from .billing import rows_written
from .emulator import REGION, Emulator, signed_for
from .server import environ_for

# A backup knows its table by the ARN, which holds the account, and by its time of creation.
_ACCOUNT = "000000000000"
_APPLICATION_ID = 0x4C474431  # in SQLite's header, so that no other database is mistaken for ours
_SCHEMA = f"""
    BEGIN;
    PRAGMA application_id = {_APPLICATION_ID};
    CREATE TABLE requests (
        number INTEGER PRIMARY KEY,
        container TEXT NOT NULL,  -- the table or the bucket
        key TEXT,                 -- of the row or the object; NULL for a change to the container
        environ TEXT NOT NULL,
        body BLOB NOT NULL,
        created TEXT,             -- of the table or the object
        UNIQUE (container, key)
    );
    COMMIT;
"""
_READS = ("Get", "BatchGet", "TransactGet", "Query", "Scan", "Describe", "List")
_TABLE_CHANGES = {"CreateTable", "UpdateTable", "UpdateTimeToLive", "DeleteTable"}


@dataclass(frozen=True)
class _Request:
    environ: dict[str, str]
    body: bytes

    @property
    def operation(self) -> str:
        """Empty for a request to S3."""
        return self.environ.get("HTTP_X_AMZ_TARGET", "").rpartition(".")[2]

    @property
    def method(self) -> str:
        return self.environ["REQUEST_METHOD"]

    @property
    def region(self) -> str:
        return signed_for(self.environ)[0]

    @property
    def bucket_and_key(self) -> tuple[str, str]:
        path = self.environ["PATH_INFO"].encode("latin-1").decode(errors="replace")
        return path.removeprefix("/").partition("/")[::2]

    @property
    def subresources(self) -> set[str]:
        return set(parse_qs(self.environ["QUERY_STRING"], keep_blank_values=True)) - {"x-id"}

    @property
    def only_reads(self) -> bool:
        return self.operation.startswith(_READS) or self.method in ("GET", "HEAD")

    @property
    def is_served(self) -> bool:
        service = signed_for(self.environ)[1]
        if service == "dynamodb":
            return self.only_reads or self.operation in _TABLE_CHANGES | rows.OPERATIONS.keys()
        if service != "s3" or self.operation or self.bucket_and_key[0] == "moto-api":
            return False
        if self.bucket_and_key[1]:
            is_plain = not self.subresources and "HTTP_X_AMZ_COPY_SOURCE" not in self.environ
            return self.only_reads or (is_plain and self.method in ("PUT", "DELETE"))
        if self.method == "POST":
            return self.subresources == {"delete"}
        return self.only_reads or self.subresources <= {"lifecycle"}

    def asking(self, operation: str, **parameters: Any) -> _Request:
        """Another request to DynamoDB, in the same region."""
        headers = {"HTTP_X_AMZ_TARGET": f"DynamoDB_20120810.{operation}"}
        return _Request(self.environ | headers, json.dumps(parameters).encode())


class DurableEmulator:
    """A WSGI application. If the file cannot be written it answers no more, and `wait` raises."""

    def __init__(self, file: sqlite3.Connection) -> None:
        self._file, self._emulator = file, Emulator(_ACCOUNT)
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._failure: sqlite3.Error | None = None

    def replay(self) -> None:
        stored = self._file.execute("SELECT environ, body, created FROM requests ORDER BY number")
        for environ, body, created in stored:
            request = _Request(json.loads(environ), body)
            if (reply := self._send(request)).status_code >= 300:
                raise sqlite3.DatabaseError(f"The emulator refused {reply.get_data()!r:.200}")
            if created:
                setattr(*_creation_time(request), datetime.fromisoformat(created))

    def create_bucket(self, name: str) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", name):
            raise InvalidInputError(f"cannot be {name!r}: S3 allows no such name.", option="bucket")
        if name in s3_backends[_ACCOUNT]["aws"].buckets:
            return
        signature = f"AWS4-HMAC-SHA256 Credential=local/20000101/{REGION}/s3/aws4_request"
        headers = [("Host", "127.0.0.1"), ("Authorization", signature)]
        self._answer(_request_of(environ_for("PUT", f"/{name}", headers), b""))

    def wait(self) -> None:
        """Returns only by raising."""
        while not self._stopped.wait(0.5):  # on Windows, Ctrl-C does not end an endless wait
            pass
        raise StorageError(f"The emulator stopped, since it could not save: {self._failure}.")

    def close(self) -> None:
        with self._lock:
            self._stopped.set()
            self._emulator.erase()

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = _request_of(environ, environ["wsgi.input"].read())
        return self._answer(request)(environ, start_response)

    def _answer(self, request: _Request) -> Response:
        # Only a web page sends an origin, and any page can reach a port on this host.
        if "HTTP_ORIGIN" in request.environ or not request.is_served:
            return _refusal(request)
        with self._lock:
            if self._stopped.is_set():
                raise ConnectionResetError
            reply = self._send(request)
            # moto may refuse a batch after it has carried out a part of it.
            succeeded = reply.status_code < 300
            if not request.only_reads and (succeeded or request.operation == "BatchWriteItem"):
                try:
                    with self._file:
                        (self._save_dynamodb if request.operation else self._save_s3)(request)
                except sqlite3.Error as error:  # memory is now ahead of the file
                    self._failure = error
                    self._stopped.set()
                    raise ConnectionResetError from error
            return reply

    def _send(self, request: _Request) -> Response:
        content = {"wsgi.input": io.BytesIO(request.body), "CONTENT_LENGTH": str(len(request.body))}
        environ = environ_for("", "", []) | request.environ | content
        return Response.from_app(self._emulator, environ, buffered=True)

    def _save_dynamodb(self, request: _Request) -> None:
        parameters = json.loads(request.body)
        tables = dynamodb_backends[_ACCOUNT][request.region].tables
        if request.operation in _TABLE_CHANGES:
            container = f"{request.region}/{_name(parameters['TableName'])}"
            if request.operation == "DeleteTable":
                self._forget_all(container)
            else:
                self._keep(container, None, request, dated=request.operation == "CreateTable")
            return
        for table, row in rows_written(parameters):
            if (name := _name(table)) not in tables:
                continue
            key = {one: row.get(one) for one in tables[name].table_key_attrs}
            found = self._send(request.asking("GetItem", TableName=name, Key=key))
            place = f"{request.region}/{name}", json.dumps(key)
            if item := json.loads(found.get_data()).get("Item"):
                self._keep(*place, request.asking("PutItem", TableName=name, Item=item))
            else:
                self._forget(*place)

    def _save_s3(self, request: _Request) -> None:
        bucket, key = request.bucket_and_key
        if request.method == "POST":
            for element in ElementTree.fromstring(request.body).iterfind(".//{*}Key"):
                self._forget(bucket, element.text or "")
        elif key and request.method == "PUT":
            # Its conditions held, and would not hold again when the request is replayed.
            headers = {k: v for k, v in request.environ.items() if not k.startswith("HTTP_IF_")}
            self._keep(bucket, key, replace(request, environ=headers), dated=True)
        elif key:
            self._forget(bucket, key)
        elif request.method == "DELETE" and not request.subresources:
            self._forget_all(bucket)
        else:
            self._keep(bucket, None, request)

    def _keep(
        self, container: str, key: str | None, request: _Request, *, dated: bool = False
    ) -> None:
        created = getattr(*_creation_time(request)).isoformat() if dated else None
        self._file.execute(
            "INSERT OR REPLACE INTO requests VALUES (NULL, ?, ?, ?, ?, ?)",
            (container, key, json.dumps(request.environ), request.body, created),
        )

    def _forget(self, container: str, key: str) -> None:
        self._file.execute("DELETE FROM requests WHERE container = ? AND key = ?", (container, key))

    def _forget_all(self, container: str) -> None:
        self._file.execute("DELETE FROM requests WHERE container = ?", (container,))


@contextmanager
def opened(path: Path) -> Iterator[DurableEmulator]:
    """Loads the file, or creates it. No other emulator can open it until the block ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    with (
        closing(sqlite3.connect(path, timeout=0, check_same_thread=False)) as file,
        closing(DurableEmulator(file)) as emulator,
    ):
        try:
            _prepare(file)
            emulator.replay()
        except sqlite3.Error as error:
            is_locked = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
            problem = "Another emulator is using it" if is_locked else error
            raise StorageError(f"Cannot open {str(path)!r}: {problem}.") from error
        yield emulator


def _prepare(file: sqlite3.Connection) -> None:
    file.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
    if not file.execute("SELECT 1 FROM sqlite_master").fetchone():
        file.executescript(_SCHEMA)
    if file.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
        raise sqlite3.DatabaseError("it is another program's database")
    file.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")


def _request_of(environ: dict[str, Any], body: bytes) -> _Request:
    """Leaves out the caller's credentials, which may be real ones."""
    dropped = ("wsgi.", "HTTP_X_AMZ_SECURITY_TOKEN", "HTTP_USER_AGENT", "HTTP_AMZ_SDK_")
    kept = {name: value for name, value in environ.items() if not name.startswith(dropped)}
    scope = "/".join(signed_for(environ))
    kept["HTTP_AUTHORIZATION"] = f"AWS4-HMAC-SHA256 Credential=local/20000101/{scope}/aws4_request"
    kept["HTTP_HOST"] = "127.0.0.1"  # moto would take a bucket's name from another host's
    return _Request(kept, body)


def _refusal(request: _Request) -> Response:
    message = "This emulator serves only the DynamoDB and S3 requests that a saver or store makes."
    if request.operation:
        return rows.reply(json.dumps({"__type": "UnsupportedOperation", "message": message}), 400)
    error = f"<Error><Code>UnsupportedOperation</Code><Message>{message}</Message></Error>"
    return Response(error, 400)


def _name(name_or_arn: str) -> str:
    return name_or_arn.rpartition("/")[2]


def _creation_time(request: _Request) -> tuple[object, str]:
    """Where moto keeps the time at which this request made its table or object."""
    if request.operation:
        tables = dynamodb_backends[_ACCOUNT][request.region].tables
        return tables[json.loads(request.body)["TableName"]], "created_at"
    return s3_backends[_ACCOUNT]["aws"].get_object(*request.bucket_and_key), "last_modified"
