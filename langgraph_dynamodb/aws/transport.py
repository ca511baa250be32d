"""Hides whether the SDK is boto3 or aioboto3. A transport makes one attempt at one request."""

from __future__ import annotations

import asyncio
import inspect
import os
import socket
import threading
from contextlib import AsyncExitStack
from functools import cached_property
from typing import Any, Protocol

import urllib3
from botocore.exceptions import EndpointConnectionError, ResponseStreamingError

from ..runtime.workers import Workers
from ..settings import Settings
from . import sdk
from .sdk import Host
from .sdk import Json as Json
from .sdk import Service as Service

# Sessions are not thread-safe, and savers may share one. Each process has its own lock, because a
# forked child could inherit one that is held.
_session_locks: dict[int, threading.Lock] = {}


class Transport(Protocol):
    # By host, once it has been used: the URL that the SDK made of all the user's settings.
    endpoints: dict[Host, str]

    @property
    def region(self) -> str:
        """Where the SDK sends DynamoDB's requests. Finding that out takes no request."""

    async def send(self, service: Service, operation: str, parameters: Json) -> Json:
        """The reply, with an S3 object's `Body` read in full."""

    async def close(self) -> None:
        """Closes connections. A later `send` opens new ones."""


def transport_for(settings: Settings) -> Transport:
    is_async = any(
        kind.__module__.startswith("aioboto3") for kind in inspect.getmro(type(settings.session))
    )
    return Aioboto3Transport(settings) if is_async else Boto3Transport(settings)


class Boto3Transport:
    """Blocking clients, with a thread for each connection that is in use."""

    def __init__(self, settings: Settings) -> None:
        self.endpoints: dict[Host, str] = {}
        self._settings, self._session = settings, settings.session
        self._clients: dict[Host, Any] = {}
        self._workers: dict[Service, Workers] = {}

    @cached_property
    def region(self) -> str:
        return sdk.region(self._settings, self._session, self._clients.get("dynamodb"))

    async def send(self, service: Service, operation: str, parameters: Json) -> Json:
        if service not in self._workers:
            self._workers[service] = Workers(sdk.most_connections(self._settings), service)
        return await self._workers[service].run(self._send, service, operation, parameters)

    async def close(self) -> None:
        workers, self._workers = self._workers, {}
        clients, self._clients = self._clients, {}
        for closable in [*workers.values(), *clients.values()]:
            closable.close()

    def _send(self, service: Service, operation: str, parameters: Json) -> Json:
        host = sdk.host_for(self._settings, service, operation)
        client = self._clients.get(host) or self._connect(host)
        reply: Json = getattr(client, operation)(**parameters)
        if "Body" in reply:
            try:
                reply["Body"] = reply["Body"].read()
            except (urllib3.exceptions.HTTPError, OSError) as error:  # botocore wraps only some
                raise ResponseStreamingError(error=error) from error
        return reply

    def _connect(self, host: Host) -> Any:
        with _session_locks.setdefault(os.getpid(), threading.Lock()):
            if (client := self._clients.get(host)) is None:
                self._session = self._session or sdk.new_session()
                options = sdk.client_options(self._settings, self._session, host)
                client = sdk.prepared(self._session.client(**options))
                self._clients[host], self.endpoints[host] = client, client.meta.endpoint_url
            return client


class Aioboto3Transport:
    def __init__(self, settings: Settings) -> None:
        self.endpoints: dict[Host, str] = {}
        self._settings = settings
        self._clients: dict[Host, Any] = {}
        self._open = AsyncExitStack()
        self._connecting = asyncio.Lock()

    @cached_property
    def region(self) -> str:
        return sdk.region(self._settings, self._settings.session, self._clients.get("dynamodb"))

    async def send(self, service: Service, operation: str, parameters: Json) -> Json:
        import aiohttp

        host = sdk.host_for(self._settings, service, operation)
        client = self._clients.get(host) or await self._connect(host)
        try:
            reply: Json = await getattr(client, operation)(**parameters)
            if "Body" in reply:
                reply["Body"] = await reply["Body"].read()
        except EndpointConnectionError as error:
            # aiobotocore also says this of a connection that broke after the request was sent.
            cause = error.kwargs.get("error")
            if isinstance(cause, aiohttp.ClientConnectorError | socket.gaierror):
                raise
            raise ResponseStreamingError(error=cause) from error
        except (aiohttp.ClientError, OSError) as error:  # aiobotocore wraps only some
            raise ResponseStreamingError(error=error) from error
        return reply

    async def close(self) -> None:
        self._clients = {}
        await self._open.pop_all().aclose()

    async def _connect(self, host: Host) -> Any:
        from aiobotocore.config import AioConfig

        async with self._connecting:
            if host not in self._clients:
                session = self._settings.session
                options = sdk.client_options(self._settings, session, host)
                connector = getattr(self._settings.boto_config, "connector_args", None)
                options["config"] = AioConfig(connector).merge(options["config"])
                opening = session.client(**options)
                client = sdk.prepared(await self._open.enter_async_context(opening))
                self._clients[host], self.endpoints[host] = client, client.meta.endpoint_url
            return self._clients[host]
