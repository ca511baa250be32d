"""The public class. Each method checks its arguments, and hands over to one operation."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

from botocore.config import Config
from langgraph.cache.base import BaseCache, FullKey, Namespace, ValueT
from langgraph.checkpoint.serde.base import SerializerProtocol

from ..admin.setup import setup
from ..checks import checked_text, several
from ..copying import Copyable
from ..errors import InvalidInputError
from ..format.store.cache_keys import EntryPlace, Scope
from ..runner import Connections, Runner
from ..runtime import loop
from ..settings import CENTURY, S3Offload, Settings
from .entries import LONGEST_IN_BUCKET, cache_clear, cache_get, cache_set


class DynamoDBCache(Copyable, BaseCache[ValueT]):
    """Keeps the results of nodes and tasks that have a `CachePolicy` in a DynamoDB table, which a
    saver and a store may share.

    One cache serves `invoke` and `ainvoke`, from any thread or event loop and after a fork. Every
    method that does I/O has a twin whose name starts with `a`. Closing it is optional.

    Args:
        table_name: A table with the string keys `PK` and `SK`. `setup()` can make it.
        session: A `boto3.Session`, or an `aioboto3.Session` for I/O without threads.
        region_name: Overrides the session's region.
        endpoint_url: DynamoDB's endpoint. `S3Offload` has its own.
        boto_config: Merged over the cache's timeouts and pool size. Its `retries` are ignored.
        serde: Turns values into bytes. An `EncryptedSerializer` encrypts them.
        s3: Where large values go. Without it, a value can take up to 4 MiB, compressed.
        key_prefix: Caches that share a table see only the entries under their own prefix.
    """

    def __init__(
        self,
        table_name: str,
        *,
        session: Any = None,
        region_name: str | None = None,
        endpoint_url: str | None = None,
        boto_config: Config | None = None,
        serde: SerializerProtocol | None = None,
        s3: S3Offload | None = None,
        key_prefix: str = "",
    ) -> None:
        if not (serde is None or hasattr(serde, "dumps_typed")):
            raise InvalidInputError(
                "must have the methods dumps_typed and loads_typed.", option="serde"
            )
        super().__init__(serde=serde)
        settings = Settings(
            table_name=table_name,
            session=session,
            region_name=region_name,
            endpoint_url=endpoint_url,
            boto_config=boto_config,
            s3=s3,
            ttl_seconds=LONGEST_IN_BUCKET,  # decides the lifecycle rule, and no entry's TTL
            index_name=None,
            key_prefix=key_prefix,
            cache_bytes=0,
        )
        self._key_prefix, self._connections = key_prefix, Connections(settings)

    @property
    def table_name(self) -> str:
        return self._connections.settings.table_name

    def setup(self) -> None:
        """Creates whatever is missing: the table, its TTL, and the bucket's lifecycle rule.

        The bucket itself must exist. Safe to run at every start, and from many processes.
        """
        self._run.call(setup)

    async def asetup(self) -> None:
        await self._run.acall(setup)

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        """The values of these keys. An entry that has expired or cannot be read is left out."""
        return self._run.call(cache_get, self._places(keys))

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        return await self._run.acall(cache_get, self._places(keys))

    def set(self, pairs: Mapping[FullKey, tuple[ValueT, int | None]]) -> None:
        """Stores each value for its number of seconds, or for ever if that is None."""
        self._run.call(cache_set, self._entries(pairs))

    async def aset(self, pairs: Mapping[FullKey, tuple[ValueT, int | None]]) -> None:
        await self._run.acall(cache_set, self._entries(pairs))

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        """Removes the entries of exactly these namespaces, or all under this `key_prefix`.

        If it raises, run it again to finish. An entry that is set meanwhile may stay.
        """
        self._run.call(cache_clear, self._scopes(namespaces))

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await self._run.acall(cache_clear, self._scopes(namespaces))

    def close(self) -> None:
        """Closes connections. The cache opens new ones if it is used again."""
        loop.wait(self._connections.close())

    async def aclose(self) -> None:
        await loop.join(self._connections.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def _run(self) -> Runner:
        return Runner(self._connections, self.serde, None)

    def _places(self, keys: Sequence[FullKey]) -> dict[FullKey, EntryPlace]:
        checked = map(_checked_key, several("keys", keys))
        return {key: EntryPlace.named(self._key_prefix, *key) for key in checked}

    def _entries(
        self, pairs: Mapping[FullKey, tuple[ValueT, int | None]]
    ) -> dict[EntryPlace, tuple[ValueT, float | None]]:
        if not isinstance(pairs, Mapping) or not all(map(_is_pair, pairs.values())):
            raise InvalidInputError("must map each key to (value, ttl).", option="pairs")
        return {
            EntryPlace.named(self._key_prefix, *_checked_key(key)): (value, _checked_ttl(ttl))
            for key, (value, ttl) in pairs.items()
        }

    def _scopes(self, namespaces: Sequence[Namespace] | None) -> list[Scope]:
        if namespaces is None:
            return [Scope(self._key_prefix)]
        checked = map(_checked_namespace, several("namespaces", namespaces))
        return [Scope.named(self._key_prefix, namespace) for namespace in checked]


def _is_pair(value: object) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _checked_namespace(namespace: object) -> Namespace:
    return tuple(checked_text("A label", label) for label in several("namespace", namespace))


def _checked_key(key: FullKey) -> FullKey:
    if not _is_pair(key):
        raise InvalidInputError("must be a pair: (namespace, key).", option="key")
    return _checked_namespace(key[0]), checked_text("key", key[1])


def _checked_ttl(ttl: object) -> float | None:
    """As in LangGraph's own caches, an entry whose TTL is zero or less has expired already."""
    if ttl is None:
        return None
    if isinstance(ttl, bool) or not isinstance(ttl, int | float) or not ttl < math.inf:
        raise InvalidInputError(
            f"must be a number of seconds or None, not {ttl!r:.40}.", option="ttl"
        )
    return min(max(ttl, 0), CENTURY)
