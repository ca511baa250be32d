"""Sits between savers and the emulator: records each request, and breaks those it is told to."""

import io
import itertools
import json
import re
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import urlsplit

import urllib3
from botocore.awsrequest import AWSResponse
from werkzeug import Request, Response

from langgraph_dynamodb.local.server import environ_for
from tests.support.limits import Limits

HARNESS = "test-harness"  # in the user agent of requests that the tests make themselves
WRITES = {"PutItem", "UpdateItem", "DeleteItem", "BatchWriteItem", "TransactWriteItems"}


@dataclass
class Call:
    op: str  # as in the AWS APIs: "Query", "PutObject"
    body: dict  # of a DynamoDB request
    path: str = ""
    headers: dict = field(default_factory=dict)
    size: int = 0
    query: dict = field(default_factory=dict)
    object_keys: list = field(default_factory=list)  # of a DeleteObjects

    @property
    def is_s3(self):
        return "X-Amz-Target" not in self.headers

    def touches(self, kind):
        """Whether the request names a sort key of this kind, such as "META"."""
        return f'"{kind}#' in json.dumps(self.body)


# A fault is a function of the call and of `forward`, which has the emulator carry it out and
# returns the response. It returns the response to give, or None to hang up.


def hang_up(call, forward):
    return None


def lose_reply(call, forward):
    forward()


def refuse(code, status=400, **more):
    def fault(call, forward):
        if call.is_s3:
            return Response(f"<Error><Code>{code}</Code><Message>no</Message></Error>", status)
        return Response(json.dumps({"__type": code, "message": "no", **more}), status)

    return fault


def cancel(*codes):
    return refuse("TransactionCanceledException", CancellationReasons=[{"Code": c} for c in codes])


def delay(seconds):
    def fault(call, forward):
        time.sleep(seconds)
        return forward()

    return fault


def before(action):
    """Runs `action` while the request waits."""

    def fault(call, forward):
        action()
        return forward()

    return fault


def edit_reply(change):
    """`change` alters a DynamoDB reply in place."""

    def fault(call, forward):
        reply = json.loads((response := forward()).get_data())
        change(reply)
        return Response(json.dumps(reply), response.status_code)

    return fault


denied = refuse("AccessDeniedException", 403)


def _s3_operation(request):
    has_key = "/" in request.path.strip("/")
    if "lifecycle" in request.args:
        return f"{request.method.title()}BucketLifecycleConfiguration"
    if "delete" in request.args:
        return "DeleteObjects"
    if not has_key and request.method == "GET" and "list-type" in request.args:
        return "ListObjectsV2"
    return request.method.title() + ("Object" if has_key else "Bucket" + "".join(request.args))


class Wire:
    def __init__(self):
        self.calls = []
        self.history = []  # `calls`, but never cleared
        self.limits = Limits()  # `heal` leaves them on
        self._rules = []
        self._sent_on = {}  # by the SDK's id, each call and its fault that `answer_directly` left
        self._lock = threading.Lock()

    def take(self):
        """The calls since the last `take`."""
        calls, self.calls = self.calls, []
        return calls

    def inject(self, fault, on=None, *, times=1, skip=0):
        """Applies `fault` to matching calls. `on` is an operation's name or a predicate.

        With `times=None` it lasts until `heal`. Returns the list of the calls that were hit.
        """
        matches = on if callable(on) else lambda call: on in (None, call.op)
        counter, hit = itertools.count(-skip), []

        def rule(call):
            if matches(call) and (n := next(counter)) >= 0 and (times is None or n < times):
                hit.append(call)
                return fault
            return None

        self._rules.append(rule)
        return hit

    def heal(self):
        self._rules = []

    @contextmanager
    def dead_after(self, count):
        """As if the process were killed: only the first `count` requests have any effect."""
        try:
            yield self.inject(denied, times=None, skip=count)
        finally:
            self.heal()

    @contextmanager
    def dead_after_writes(self, count):
        changes = WRITES | {"PutObject", "DeleteObjects"}
        try:
            yield self.inject(denied, lambda call: call.op in changes, times=None, skip=count)
        finally:
            self.heal()

    def around(self, app):
        """Wraps the emulator's WSGI application."""
        self._app = app

        def application(environ, start_response):
            raw = environ["wsgi.input"].read()
            chosen = self._sent_on.pop(environ.get("HTTP_AMZ_SDK_INVOCATION_ID"), None)
            call, fault = chosen or self._record(environ, raw)
            forward = partial(self._serve, call, environ, raw)
            response = fault(call, forward) if fault else forward()
            if response is None:
                raise ConnectionResetError
            return response(environ, start_response)

        return application

    def answer_directly(self, request):
        """Answers in place of botocore's connection, since a socket doubles a request's cost.

        A request that meets a fault is left to go over the socket, so that hang-ups and timeouts
        are real.
        """
        raw = request.body or b""
        if isinstance(raw, str):
            raw = raw.encode()
        elif hasattr(raw, "read"):
            raw = raw.read()
            request.reset_stream()
        url = urlsplit(request.url)
        headers = [(k, v if isinstance(v, str) else v.decode()) for k, v in request.headers.items()]
        target = f"{url.path}?{url.query}" if url.query else url.path
        environ = environ_for(request.method, target, [("Host", url.netloc), *headers])
        call, fault = self._record(environ, raw)
        if fault:
            self._sent_on[environ["HTTP_AMZ_SDK_INVOCATION_ID"]] = call, fault
            return None
        reply = self._serve(call, environ, raw)
        response = AWSResponse(request.url, reply.status_code, dict(iter(reply.headers)), None)
        if "HTTP_X_AMZ_TARGET" in environ:  # only S3's replies are read as streams
            response._content = reply.get_data()
        else:
            response.raw = urllib3.HTTPResponse(io.BytesIO(reply.get_data()), preload_content=False)
        return response

    def _record(self, environ, raw):
        """The call, and the fault that it meets."""
        if HARNESS in environ.get("HTTP_USER_AGENT", ""):
            return None, None
        request = Request(environ)
        call = Call("", {}, request.path, dict(iter(request.headers)), len(raw))
        if target := environ.get("HTTP_X_AMZ_TARGET"):
            call.op, call.body = target.split(".")[1], json.loads(raw)
        else:
            call.op, call.query = _s3_operation(request), dict(request.args)
        if call.op == "DeleteObjects":
            call.object_keys = re.findall("<Key>(.*?)</Key>", raw.decode())
        with self._lock:
            self.calls.append(call)
            self.history.append(call)
            return call, next(filter(None, (rule(call) for rule in self._rules)), None)

    def _serve(self, call, environ, raw, body=None):
        if call is None or call.is_s3:
            return self._forward(environ, raw, body)
        forward = partial(self._forward, environ, raw)
        return self.limits.serve(call.op, body or call.body, lambda part=body: forward(part))

    def _forward(self, environ, raw, body=None):
        data = raw if body is None else json.dumps(body).encode()
        again = {"wsgi.input": io.BytesIO(data), "CONTENT_LENGTH": str(len(data))}
        return Response.from_app(self._app, environ | again, buffered=True)
