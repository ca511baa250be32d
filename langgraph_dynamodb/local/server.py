"""A small WSGI server on 127.0.0.1 that keeps connections open between requests, as AWS does.

werkzeug's server closes each connection after one reply, and the new connection and thread then
cost more than most requests do. So `http.server` speaks HTTP here, and werkzeug calls the
application.
"""

from __future__ import annotations

import io
import os
import socket
import socketserver
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from typing import IO, Any, cast
from urllib.parse import unquote

from werkzeug.serving import DechunkedInput
from werkzeug.test import run_wsgi_app


@contextmanager
def serving(app: Any, port: int = 0) -> Iterator[str]:
    """Serves `app` and yields its URL. If `app` raises `ConnectionError`, the server hangs up."""
    with _Server(app, port) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            _hang_up(server.socket)  # on Linux, this spares the wait for the next poll
            server.shutdown()
            for connection in list(server.connections):
                _hang_up(connection)


def environ_for(method: str, target: str, headers: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The WSGI environment of a request, without its body."""
    path, _, query = target.partition("?")
    environ: dict[str, Any] = {
        "REQUEST_METHOD": method,
        "RAW_URI": target,
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote(path, "latin-1"),
        "QUERY_STRING": query,
        "SERVER_PROTOCOL": "HTTP/1.1",
        "wsgi.url_scheme": "http",
        "wsgi.errors": sys.stderr,
    }
    for header, value in headers:
        name = header.upper().replace("-", "_")
        prefix = "" if name in ("CONTENT_TYPE", "CONTENT_LENGTH") else "HTTP_"
        environ[prefix + name] = value.strip()
    return environ


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class _Server(socketserver.ThreadingTCPServer):  # `HTTPServer` would look up its name in DNS
    daemon_threads = True
    # A restart can then take its port at once. On Windows it would let two servers share a port.
    allow_reuse_address = os.name == "posix"
    request_queue_size = 1024

    def __init__(self, app: Any, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Connection)
        self.app = app
        self.connections: set[socket.socket] = set()


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def _answer(self) -> None:
        """The application must set `Content-Length` on a reply with a body, as werkzeug does."""
        body = self._read_body()
        del self.headers["Expect"], self.headers["Transfer-Encoding"]  # both have been dealt with
        environ = environ_for(self.command, self.path, self.headers.items())
        environ |= {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        reply, status, headers = run_wsgi_app(self.server.app, environ, buffered=True)
        self.send_response_only(int(status[:3]))
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"".join(reply))

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = _answer

    def _read_body(self) -> bytes:
        if "Transfer-Encoding" in self.headers:
            return DechunkedInput(cast(IO[bytes], self.rfile)).readall()
        body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        if len(body) < length:  # the sender was killed
            raise ConnectionResetError
        return body
