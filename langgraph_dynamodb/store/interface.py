"""The public class: signatures and docstrings. Each method hands over to one operation.

Setup and the operations in `bulk` are imported by their methods, so that a process starts sooner.
"""

from __future__ import annotations

import asyncio
import copy
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

from botocore.config import Config
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import (
    NOT_PROVIDED,
    BaseStore,
    IndexConfig,
    Item,
    NotProvided,
    Op,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
)

from ..archive.report import ArchiveReport
from ..checks import checked_flag
from ..copying import Copyable
from ..errors import InvalidInputError
from ..format.store.keys import Namespace, Subtree
from ..migration.report import MigrationReport
from ..runner import Connections, Runner
from ..runtime import loop
from ..settings import S3Offload, Settings
from .batch import store_batch
from .cleanup import delete_namespace, sweep_ttl
from .embedding import aembed, embed
from .options import checked_index, default_seconds
from .requests import Order, Request, Write, checked_batch, checked_subtree, conditional
from .search.vector_index import check_endpoint, checked_definition

if TYPE_CHECKING:
    from .bulk.migrate import Mapper, Migration


class DynamoDBStore(Copyable, BaseStore):
    """Keeps LangGraph's long-term memory in a DynamoDB table, which a saver may share.

    One store serves `invoke` and `ainvoke`, from any thread or event loop and after a fork. Every
    method that does I/O has a twin whose name starts with `a`. Closing it is optional.

    Args:
        table_name: A table with the string keys `PK` and `SK`. `setup()` can make it.
        index: How to embed items for searches with a query: `dims`, `embed` and `fields`.
        ttl: When items expire: `default_ttl`, in minutes, and `refresh_on_read`.
        vector_index: The name of DynamoDB's own vector index. Without it, searches are exact.
        session: A `boto3.Session`, or an `aioboto3.Session` for I/O without threads.
        region_name: Overrides the session's region.
        endpoint_url: DynamoDB's endpoint. `S3Offload` has its own.
        vector_endpoint_url: The endpoint for searches of the vector index, in place of that one.
        boto_config: Merged over the store's timeouts and pool size. Its `retries` are ignored.
        serde: Turns values into bytes. An `EncryptedSerializer` encrypts values and embeddings.
        s3: Where large values go. Without it, a value can take up to 16 MB, compressed.
        key_prefix: Stores that share a table see only the items under their own prefix.
        cache_bytes: The most memory that the embeddings of recent searches may take.
    """

    supports_ttl = True
    _expected: Item | NotProvided | None = NOT_PROVIDED  # see `_expecting`

    def __init__(
        self,
        table_name: str,
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        vector_index: str | None = None,
        session: Any = None,
        region_name: str | None = None,
        endpoint_url: str | None = None,
        vector_endpoint_url: str | None = None,
        boto_config: Config | None = None,
        serde: SerializerProtocol | None = None,
        s3: S3Offload | None = None,
        key_prefix: str = "",
        cache_bytes: int = 64 * 1024 * 1024,
    ) -> None:
        if not (serde is None or hasattr(serde, "dumps_typed")):
            raise InvalidInputError(
                "must have the methods dumps_typed and loads_typed.", option="serde"
            )
        settings = Settings(
            table_name=table_name,
            session=session,
            region_name=region_name,
            endpoint_url=endpoint_url,
            vector_endpoint_url=vector_endpoint_url,
            boto_config=boto_config,
            s3=s3,
            ttl_seconds=default_seconds(ttl),
            index_name=None,
            key_prefix=key_prefix,
            cache_bytes=cache_bytes,
        )
        self.index_config, self.ttl_config = index, ttl
        self._index = checked_index(index, vector_index, serde)
        self._vector_index = None
        if self._index and vector_index is not None:
            check_endpoint(settings)
            self._vector_index = checked_definition(vector_index, self._index.dims)
        self._run = Runner(Connections(settings), serde or JsonPlusSerializer(), None)

    @property
    def table_name(self) -> str:
        return self._run.connections.settings.table_name

    def scoped(self, *, key_prefix: str) -> Self:
        """A view that shares this store's connections and cache. One can be made for each request.

        Args:
            key_prefix: In place of the store's.
        """
        view, settings = copy.copy(self), replace(self._run.own_settings, key_prefix=key_prefix)
        view._run = replace(self._run, settings=settings)
        return view

    def setup(self) -> None:
        """Creates whatever is missing: the table, its TTL and vector index, the lifecycle rule.

        The bucket itself must exist. Safe to run at every start, and from many processes.
        """
        from .admin import store_setup

        self._run.call(store_setup, self._vector_index)

    async def asetup(self) -> None:
        from .admin import store_setup

        await self._run.acall(store_setup, self._vector_index)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Does the reads, then the writes. Each write is all or nothing, and the batch is not."""
        return self._batch(ops, "newest")

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await self._abatch(ops, "newest")

    def put(
        self,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None = None,
        *,
        ttl: float | NotProvided | None = NOT_PROVIDED,
        if_unchanged: Item | NotProvided | None = NOT_PROVIDED,
    ) -> None:
        """Stores an item, in place of any that has this namespace and key.

        Args:
            index: The fields to embed, in place of the store's. False embeds nothing.
            ttl: The lifetime in minutes, in place of `default_ttl`. With None it never expires.
            if_unchanged: The item as `get` or `search` gave it, or None if there was none. If that
                is no longer so, nothing is stored and `ItemChangedError` is raised.
        """
        BaseStore.put(self._expecting(if_unchanged), namespace, key, value, index, ttl=ttl)

    async def aput(
        self,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None = None,
        *,
        ttl: float | NotProvided | None = NOT_PROVIDED,
        if_unchanged: Item | NotProvided | None = NOT_PROVIDED,
    ) -> None:
        await BaseStore.aput(self._expecting(if_unchanged), namespace, key, value, index, ttl=ttl)

    def search(
        self,
        namespace_prefix: Namespace,
        /,
        *,
        query: str | None = None,
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
        order: Order = "newest",
    ) -> list[SearchItem]:
        """The items under a prefix that pass `filter`: most similar to `query`, else newest first.

        Either way, all that is under the prefix is read. With `order="key"` they come by namespace
        and key instead, and reading stops at the end of the page. `limit` and `offset` count
        matches. A damaged item is left out with a warning, and the next page may then repeat one.
        """
        op = SearchOp(namespace_prefix, filter, limit, offset, query, self._refreshes(refresh_ttl))
        found: list[SearchItem] = self._batch([op], order)[0]
        return found

    async def asearch(
        self,
        namespace_prefix: Namespace,
        /,
        *,
        query: str | None = None,
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
        order: Order = "newest",
    ) -> list[SearchItem]:
        op = SearchOp(namespace_prefix, filter, limit, offset, query, self._refreshes(refresh_ttl))
        found: list[SearchItem] = (await self._abatch([op], order))[0]
        return found

    def delete_namespace(self, prefix: Namespace) -> int:
        """Erases every item in this namespace and under it, and gives their number.

        No restore or migration brings them back, unless it is told to `revive`. If it raises, run
        it again to finish. An item that is put meanwhile may stay. It takes at least a second, and
        leaves a digest of the namespace for 30 days, which backups carry to a new table.
        """
        return self._run.call(delete_namespace, self._erasable(prefix))

    async def adelete_namespace(self, prefix: Namespace) -> int:
        return await self._run.acall(delete_namespace, self._erasable(prefix))

    def sweep_ttl(self) -> int:
        """Removes expired items now, and gives their number. It reads the whole store.

        They are hidden without it, and DynamoDB removes them within days. It also removes the
        large values that no item names, which a put that was killed can leave.
        """
        return self._run.call(sweep_ttl)

    async def asweep_ttl(self) -> int:
        return await self._run.acall(sweep_ttl)

    def reindex(self, prefix: Namespace = ()) -> int:
        """Embeds the items under a prefix again, by this store's `index`, and gives their number.

        Run it after a change of model, of `fields` or of `vector_index`. It is safe beside running
        graphs, and can be run again after a crash. If some items cannot be read or embedded, the
        rest are done and `ArchiveError` is raised.
        """
        from .bulk.reindex import reindex

        return self._run.call(reindex, self._index, self._subtree(prefix), None)

    async def areindex(self, prefix: Namespace = ()) -> int:
        from .bulk.reindex import reindex

        caller = asyncio.get_running_loop()
        return await self._run.acall(reindex, self._index, self._subtree(prefix), caller)

    def backup(
        self,
        location: str | os.PathLike[str],
        *,
        prefix: Namespace = (),
        verify: bool = False,
        progress: Callable[[str], object] | None = None,
    ) -> ArchiveReport:
        """Brings the archive in a folder, or at an `s3://` URL, up to date with the store.

        The saver may use the same location. Only what changed is written, and what was deleted is
        erased. `verify` also reads back the archive, and mends it. If some items are damaged,
        their last copies stay, the rest are backed up, and `ArchiveError` is raised.
        """
        from .bulk.backup import store_backup

        return self._run.call(store_backup, location, self._subtree(prefix), verify, progress)

    async def abackup(
        self,
        location: str | os.PathLike[str],
        *,
        prefix: Namespace = (),
        verify: bool = False,
        progress: Callable[[str], object] | None = None,
    ) -> ArchiveReport:
        from .bulk.backup import store_backup

        subtree = self._subtree(prefix)
        return await self._run.acall(store_backup, location, subtree, verify, progress)

    def restore(
        self,
        location: str | os.PathLike[str],
        *,
        prefix: Namespace = (),
        revive: bool = False,
        progress: Callable[[str], object] | None = None,
    ) -> ArchiveReport:
        """Brings back the archived items that this store lacks. It overwrites none.

        What `delete_namespace` erased stays erased, unless `revive` is true. If part of the archive
        is damaged, the rest is restored and `ArchiveError` is raised.
        """
        from .bulk.restore import store_restore

        subtree, revive = self._subtree(prefix), checked_flag("revive", revive)
        return self._run.call(store_restore, location, subtree, revive, progress)

    async def arestore(
        self,
        location: str | os.PathLike[str],
        *,
        prefix: Namespace = (),
        revive: bool = False,
        progress: Callable[[str], object] | None = None,
    ) -> ArchiveReport:
        from .bulk.restore import store_restore

        subtree, revive = self._subtree(prefix), checked_flag("revive", revive)
        return await self._run.acall(store_restore, location, subtree, revive, progress)

    def migrate_from(
        self,
        other: BaseStore,
        *,
        prefix: Namespace = (),
        namespace: Mapper | None = None,
        remove_source: bool = False,
        revive: bool = False,
        progress: Callable[[str], object] | None = None,
    ) -> MigrationReport:
        """Copies another store's items with their times, and embeds them by this store's `index`.

        Items that are here already are left alone, so it can be run again after a crash. A small
        row of digests stays for each item, so that one which is deleted here is not copied again.

        Args:
            prefix: Only the items under this namespace of `other`.
            namespace: Gives an item's labels here, from those that `other` reports. It replaces
                the copies that an earlier call made from AWS's store by guessing their labels.
            remove_source: Deletes each item from `other` once it has been read back from here.
            revive: Also copies what was erased here, or was copied once and has gone since.
        """
        from .bulk.migrate import store_migrate

        asked = self._migration(other, prefix, namespace, remove_source, revive, blocks=True)
        return self._run.call(store_migrate, asked, progress, None)

    async def amigrate_from(
        self,
        other: BaseStore,
        *,
        prefix: Namespace = (),
        namespace: Mapper | None = None,
        remove_source: bool = False,
        revive: bool = False,
        progress: Callable[[str], object] | None = None,
    ) -> MigrationReport:
        from .bulk.migrate import store_migrate

        asked = self._migration(other, prefix, namespace, remove_source, revive, blocks=False)
        return await self._run.acall(store_migrate, asked, progress, asyncio.get_running_loop())

    def close(self) -> None:
        """Closes connections. The store opens new ones if it is used again."""
        loop.wait(self._run.connections.close())

    async def aclose(self) -> None:
        await loop.join(self._run.connections.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def _key_prefix(self) -> str:
        return self._run.own_settings.key_prefix

    def _expecting(self, item: Item | NotProvided | None) -> Self:
        """Carries a put's condition through `BaseStore.put`, whose `PutOp` has no field for it."""
        if isinstance(item, NotProvided):
            return self
        (view := copy.copy(self))._expected = item
        return view

    def _requests(self, ops: Iterable[Op], order: Order) -> list[Request]:
        requests = checked_batch(self._key_prefix, self._index, ops, order)
        if isinstance(self._expected, NotProvided):
            return requests
        return [conditional(r, self._expected) if isinstance(r, Write) else r for r in requests]

    def _batch(self, ops: Iterable[Op], order: Order) -> list[Any]:
        requests = self._requests(ops, order)
        return self._run.call(store_batch, self._index, requests, embed(self._index, requests))

    async def _abatch(self, ops: Iterable[Op], order: Order) -> list[Any]:
        requests = self._requests(ops, order)
        embedded = await aembed(self._index, requests)
        return await self._run.acall(store_batch, self._index, requests, embedded)

    def _migration(
        self,
        other: BaseStore,
        prefix: Namespace,
        mapper: Mapper | None,
        remove_source: bool,
        revive: bool,
        *,
        blocks: bool,
    ) -> Migration:
        from .bulk.migrate import Migration
        from .bulk.sources import source_items

        if not (mapper is None or callable(mapper)):
            raise InvalidInputError(
                "must be a function from labels to labels.",
                option="namespace",
                remedy="To copy only one namespace, pass it as prefix.",
            )
        subtree = self._subtree(prefix)
        return Migration(
            other=other,
            entries=source_items(other, subtree.namespace, blocks=blocks),
            subtree=subtree,
            mapper=mapper,
            remove_source=checked_flag("remove_source", remove_source),
            revive=checked_flag("revive", revive),
            index=self._index,
            default_ttl=(self.ttl_config or {}).get("default_ttl"),
        )

    def _refreshes(self, asked: bool | None) -> bool:
        return (self.ttl_config or {}).get("refresh_on_read", True) if asked is None else asked

    def _subtree(self, prefix: Namespace) -> Subtree:
        return checked_subtree(self._key_prefix, prefix)

    def _erasable(self, prefix: Namespace) -> Subtree:
        if not (subtree := self._subtree(prefix)).namespace:
            raise InvalidInputError(
                "is empty, which would erase the whole store.",
                option="prefix",
                remedy="To do that, delete each of list_namespaces(max_depth=1).",
            )
        return subtree
