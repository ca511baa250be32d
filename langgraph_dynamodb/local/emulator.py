"""moto on 127.0.0.1, mended where a saver would notice the difference.

Stock moto loses writes under concurrent requests, ignores request tokens, reports capacity units
that ignore size, and copies or sorts a whole table for each transaction or query. All four are
dealt with around it, so a program's own use of moto is not affected.
"""

from __future__ import annotations

import hashlib
import json
import re
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from botocore.config import Config
from moto.dynamodb.models import dynamodb_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from moto.s3.models import s3_backends
from werkzeug import Response

from . import rows
from .billing import Bill, Tally, request_name
from .server import serving

REGION = "us-east-1"
CREDENTIALS = {
    "aws_access_key_id": "local",
    "aws_secret_access_key": "local",
    "region_name": REGION,
}
# The `auto` mode would ask the instance metadata service, and a proxy cannot reach this host.
CONFIG = Config(defaults_mode="standard", proxies={}, read_timeout=60)

_MOST_TOKENS = 100_000
_one_at_a_time = threading.Lock()  # moto's state is global, so this is too
_moto = DomainDispatcherApplication(create_backend_app)
_running: dict[str, Emulator] = {}  # by URL


class Emulator:
    """A WSGI application with an account of its own."""

    def __init__(self, account: str | None = None) -> None:
        self.url = ""
        self._account = account or f"{secrets.randbelow(10**12):012}"
        self._committed: dict[str, bytes] = {}
        self._tally = Tally()

    def create_bucket(self, name: str) -> None:
        with _one_at_a_time:
            s3_backends[self._account]["aws"].create_bucket(name, REGION)

    def erase(self) -> None:
        with _one_at_a_time:
            s3 = s3_backends[self._account]["aws"]
            for name, bucket in list(s3.buckets.items()):
                for key in list(bucket.keys):
                    for version in bucket.keys.getlist(key):
                        version.dispose()
                bucket.keys.clear()
                s3.delete_bucket(name)
            dynamodb_backends[self._account][REGION].tables.clear()

    def bill(self) -> Bill:
        """For all requests since the emulator began, or since `clear_bill`."""
        with _one_at_a_time:
            return self._tally.bill()

    def clear_bill(self) -> None:
        with _one_at_a_time:
            self._tally = Tally()

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        name, units = request_name(environ), 0.0
        with _one_at_a_time:
            if name in rows.OPERATIONS:
                region, _ = signed_for(environ)
                reply, units = self._on_rows(name, environ["wsgi.input"].read(), region)
            else:
                environ["HTTP_X_MOTO_ACCOUNT_ID"] = self._account
                reply = Response.from_app(_moto, environ, buffered=True)
            self._tally.add(name, units)
        return reply(environ, start_response)

    def _on_rows(self, operation: str, body: bytes, region: str) -> tuple[Response, float]:
        if operation != "TransactWriteItems":
            return rows.carry_out(operation, body, self._account, region)
        token, digest = json.loads(body).get("ClientRequestToken"), hashlib.sha256(body).digest()
        if token in self._committed:
            if self._committed[token] == digest:
                return rows.reply("{}"), 0
            return rows.reply('{"__type": "IdempotentParameterMismatchException"}', 400), 0
        reply, units = rows.carry_out(operation, body, self._account, region)
        if token and reply.status_code == 200:
            self._committed[token] = digest
            if len(self._committed) > _MOST_TOKENS:
                del self._committed[next(iter(self._committed))]
        return reply, units


def signed_for(environ: dict[str, Any]) -> tuple[str, str]:
    """The region and the service in a request's signature."""
    scope = re.search(r"/\d{8}/([^/]+)/([^/]+)/", environ.get("HTTP_AUTHORIZATION", ""))
    return (scope[1], scope[2]) if scope else (REGION, "")


@contextmanager
def running(around: Callable[[Any], Any] = lambda app: app) -> Iterator[Emulator]:
    """`around` may wrap the application in WSGI middleware."""
    emulator = Emulator()
    try:
        with serving(around(emulator)) as emulator.url:
            _running[emulator.url] = emulator
            try:
                yield emulator
            finally:
                del _running[emulator.url]
    finally:
        emulator.erase()


def running_at(url: str | None) -> Emulator | None:
    return _running.get(url or "")
