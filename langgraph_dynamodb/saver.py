"""The saver's public methods. Each hands its call over to one operation, through `runner.py`.

An operation that a turn does not need is imported by its method, so that a process starts sooner.
"""

from __future__ import annotations

import copy
import os
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from types import EllipsisType
from typing import Any, Literal, Self
from uuid import UUID

from botocore.config import Config
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from .archive.report import ArchiveReport
from .catalog.status import Status
from .catalog.summaries import ThreadSummary, get_thread
from .catalog.update import OwnerChange, TtlChange, update_thread
from .checkpoints import versions
from .checkpoints.get import get_tuple
from .checkpoints.history import get_delta_channel_history
from .checkpoints.listing import list_checkpoints
from .checkpoints.transcripts import get_transcript
from .checkpoints.writing.put import put
from .checkpoints.writing.put_writes import put_writes
from .checks import several
from .copying import Copyable
from .errors import InvalidInputError, ThreadOwnerError
from .format.owners import checked_owner
from .langgraph_internals import callers
from .langgraph_internals.types import Transcript, TranscriptRef
from .lifecycle.deletion import delete_thread
from .lifecycle.prune import checked_keep, prune, prune_if_due
from .migration.report import MigrationReport
from .runner import Connections, Runner
from .runs.blocks import acquire_lease, new_block, release_lease
from .runs.cancel import cancel
from .runs.edits import put_edit
from .runs.start import start_run
from .runtime import loop
from .settings import S3Offload, Settings
from .thread import fence

Owner = str | int | UUID


class DynamoDBSaver(Copyable, BaseCheckpointSaver[str]):
    """Keeps LangGraph's checkpoints in a DynamoDB table.

    One saver serves `invoke` and `ainvoke`, from any thread or event loop and after a fork. Every
    method that does I/O has a twin whose name starts with `a`. Closing it is optional.

    Args:
        table_name: A table with the string keys `PK` and `SK`. `setup()` can make it.
        session: A `boto3.Session`, or an `aioboto3.Session` for I/O without threads.
        region_name: Overrides the session's region.
        endpoint_url: DynamoDB's endpoint. `S3Offload` has its own.
        boto_config: Merged over the saver's timeouts and pool size. Its `retries` are ignored.
        serde: Turns values into bytes. An `EncryptedSerializer` encrypts all content.
        s3: Where large values go. Without it, one call can add up to 4 MB, compressed.
        ttl_seconds: How long a checkpoint stays visible after it is stored.
        index_name: The recency index. Without it, listings across threads scan the table.
        key_prefix: Savers that share a table see only the threads under their own prefix.
        fallback: The saver being migrated from. Each thread is moved when it is first used.
        cache_bytes: The most memory that recent states may take.
        on_conflict: What a run does if another holds its thread. `"wait"` waits its turn, and
            `"raise"` gets `ThreadChangedError` at once. `"fork"` takes no lease and heeds none, so
            that of two runs that overlap, only one is in the latest state.
        wait_seconds: How long a run waits for its thread before it gets `ThreadBusyError`.
        owner_key: The key of a run's config that names its owner, such as `"user_id"`. A config
            that names none, or another than the thread's first, gets `ThreadOwnerError`.
        keep_last: Prunes each thread to this many checkpoints, once about 100 more have gathered.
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
        ttl_seconds: int | None = None,
        index_name: str | None = None,
        key_prefix: str = "",
        fallback: BaseCheckpointSaver[Any] | None = None,
        cache_bytes: int = 64 * 1024 * 1024,
        on_conflict: Literal["wait", "raise", "fork"] = "wait",
        wait_seconds: float = 60,
        owner_key: str | None = None,
        keep_last: int | None = None,
    ) -> None:
        if serde is not None and not (hasattr(serde, "dumps_typed") or hasattr(serde, "dumps")):
            raise InvalidInputError("serde must have the methods dumps_typed and loads_typed.")
        super().__init__(serde=serde)
        if fallback is not None:
            from .migration.migrate import checked_source

            checked_source("fallback", fallback)
        self._fallback = fallback
        self._connections = Connections(
            Settings(
                table_name=table_name,
                session=session,
                region_name=region_name,
                endpoint_url=endpoint_url,
                boto_config=boto_config,
                s3=s3,
                ttl_seconds=ttl_seconds,
                index_name=index_name,
                key_prefix=key_prefix,
                cache_bytes=cache_bytes,
                on_conflict=on_conflict,
                owner_key=owner_key,
                keep_last=keep_last,
                wait_seconds=wait_seconds,
            )
        )
        self._settings = self._connections.settings  # a view from `scoped` has its own

    @property
    def table_name(self) -> str:
        return self._connections.settings.table_name

    @property
    def _runner(self) -> Runner:
        # Made for each call: `with_allowlist` gives a shallow copy another `serde`.
        return Runner(self._connections, self.serde, self._fallback, settings=self._settings)

    def _deleting(self, *thread_ids: object) -> Runner:
        """A thread is not moved from the fallback to be deleted, unless its owner must be known."""
        return self._runner.on(*thread_ids) if self._settings.owner else self._runner

    def scoped(
        self,
        *,
        key_prefix: str | None = None,
        ttl_seconds: int | EllipsisType | None = ...,
        owner: Owner | EllipsisType = ...,
        trusted: bool = False,
    ) -> Self:
        """A view that shares this saver's connections and cache. One can be made for each request.

        Args:
            key_prefix, ttl_seconds: In place of the saver's.
            owner: Every call is made for this owner, and every method is confined to their threads.
            trusted: The view is the application itself, so a config that names no owner passes.
        """
        view, settings = copy.copy(self), self._settings
        if not isinstance(trusted, bool):
            raise InvalidInputError("must be True or False.", option="trusted")
        name = settings.owner if owner is ... else checked_owner("owner", owner)
        if (trusted and name) or settings.owner not in (None, name):
            raise ThreadOwnerError("An owner's view cannot be trusted, or be given another owner.")
        if trusted or name:
            settings = replace(settings, owner=name, is_trusted=trusted)
        if key_prefix is not None and key_prefix != settings.key_prefix:
            if self._fallback is not None:
                raise InvalidInputError(
                    "cannot be changed on a saver that has a fallback: every prefix would be given "
                    "the old saver's threads.",
                    option="key_prefix",
                )
            settings = replace(settings, key_prefix=key_prefix)
        view._settings = (
            settings if ttl_seconds is ... else replace(settings, ttl_seconds=ttl_seconds)
        )
        return view

    def setup(self) -> None:
        """Creates whatever is missing: the table, its index and TTL, the bucket's lifecycle rule.

        The bucket itself must exist. Safe to run at every start, and from many processes.
        """
        from .admin.setup import setup

        self._runner.call(setup)

    async def asetup(self) -> None:
        from .admin.setup import setup

        await self._runner.acall(setup)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """The checkpoint that `config` names, else the thread's latest. Strongly consistent."""
        runner = self._runner.at(config)
        if run := runner.starting(config, is_sync=True):
            return replace(runner, run=run).call(start_run, run, config)
        return runner.call(get_tuple, config, callers.history_target())

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        runner = self._runner.at(config)
        if run := runner.starting(config, is_sync=False):
            return await replace(runner, run=run).acall(start_run, run, config)
        return await runner.acall(get_tuple, config, callers.history_target())

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Streams a thread's checkpoints, newest first in each namespace.

        With `None` for `config`, it streams every thread's: newest first through the index, or
        in no order by a scan. `filter` must equal the metadata on each of its keys.
        """
        return self._runner.at(config).iterate(list_checkpoints, config, filter, before, limit)

    def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        return self._runner.at(config).aiterate(list_checkpoints, config, filter, before, limit)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Stores a checkpoint, all or nothing. One with the same id is replaced."""
        runner, given = self._runner.at(config), (config, checkpoint, metadata, new_versions)
        if runner.edit:
            stored = runner.call(put_edit, runner.edit, *given)
        else:
            stored = runner.call(put, *given, callers.may_stop_at(checkpoint, metadata))
        if self._settings.keep_last:
            self._runner.call(prune_if_due, stored)
        return stored

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        runner, given = self._runner.at(config), (config, checkpoint, metadata, new_versions)
        if runner.edit:
            stored = await runner.acall(put_edit, runner.edit, *given)
        else:
            stored = await runner.acall(put, *given, callers.may_stop_at(checkpoint, metadata))
        if self._settings.keep_last:
            await self._runner.acall(prune_if_due, stored)
        return stored

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Stores a task's writes, all or nothing. They may come before their checkpoint."""
        if edit := (runner := self._runner.at(config)).edit:
            edit.deferred.append((config, writes, task_id, task_path))
        else:
            runner.call(put_writes, config, writes, task_id, task_path)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        if edit := (runner := self._runner.at(config)).edit:
            edit.deferred.append((config, writes, task_id, task_path))
        else:
            await runner.acall(put_writes, config, writes, task_id, task_path)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Each channel's seed and later writes. A hole raises `AncestorExpiredError`."""
        return self._runner.at(config).call(get_delta_channel_history, config, channels)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self._runner.at(config).acall(get_delta_channel_history, config, channels)

    def get_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        """A `TranscriptChannel`'s entries, up to `ref.head`."""
        return self._runner.at(config).call(get_transcript, config, ref)

    async def aget_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        return await self._runner.at(config).acall(get_transcript, config, ref)

    def delete_thread(self, thread_id: str) -> None:
        """Removes a thread's every row and object. A run in flight gets `ThreadDeletedError`.

        If it raises, run it again to finish. The id can be used again at once.
        """
        self._deleting(thread_id).call(delete_thread, thread_id)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._deleting(thread_id).acall(delete_thread, thread_id)

    def prune(
        self,
        thread_ids: Sequence[str],
        *,
        strategy: str = "keep_latest",
        keep_last: int | None = None,
        drop_subgraphs: bool = False,
    ) -> None:
        """Removes all but the newest checkpoint of each namespace, or the newest `keep_last`.

        The state of what is kept does not change, and a graph may be running. `drop_subgraphs`
        also removes the subgraph calls that no kept checkpoint can resume. The strategy `"delete"`
        deletes the threads.
        """
        ids, keep = several("thread_ids", thread_ids), checked_keep(strategy, keep_last)
        (self._runner.on(*ids) if keep else self._deleting(*ids)).call(
            prune, ids, keep, drop_subgraphs
        )

    async def aprune(
        self,
        thread_ids: Sequence[str],
        *,
        strategy: str = "keep_latest",
        keep_last: int | None = None,
        drop_subgraphs: bool = False,
    ) -> None:
        ids, keep = several("thread_ids", thread_ids), checked_keep(strategy, keep_last)
        await (self._runner.on(*ids) if keep else self._deleting(*ids)).acall(
            prune, ids, keep, drop_subgraphs
        )

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Removes the checkpoints with these `run_id`s. Later ones keep their state.

        It is given no thread. It finds recent runs through the index, and otherwise scans the
        table, once for the whole list. The head moves back to what it was before the runs, and a
        question that they answered waits again.
        """
        from .lifecycle.rollback import delete_for_runs

        self._runner.call(delete_for_runs, run_ids)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        from .lifecycle.rollback import delete_for_runs

        await self._runner.acall(delete_for_runs, run_ids)

    def copy_thread(
        self, source_thread_id: str, target_thread_id: str, *, checkpoint_id: str | None = None
    ) -> None:
        """Makes an independent copy, which appears whole or not at all.

        The owner, the labels and the thread's own TTL are copied too. A target that has checkpoints
        or labels of its own is refused. An empty source copies nothing.

        Args:
            checkpoint_id: Branches from this checkpoint of the root graph. Only it and what led
                to it are copied, so the step that started from it has not run in the copy.
        """
        from .lifecycle.copying.copy import copy_thread

        self._runner.on(source_thread_id, target_thread_id).call(
            copy_thread, source_thread_id, target_thread_id, checkpoint_id
        )

    async def acopy_thread(
        self, source_thread_id: str, target_thread_id: str, *, checkpoint_id: str | None = None
    ) -> None:
        from .lifecycle.copying.copy import copy_thread

        await self._runner.on(source_thread_id, target_thread_id).acall(
            copy_thread, source_thread_id, target_thread_id, checkpoint_id
        )

    def get_thread(self, thread_id: str) -> ThreadSummary | None:
        """A thread's owner, labels, status and version. No state is loaded."""
        return self._runner.on(thread_id).call(get_thread, thread_id)

    async def aget_thread(self, thread_id: str) -> ThreadSummary | None:
        return await self._runner.on(thread_id).acall(get_thread, thread_id)

    def update_thread(
        self,
        thread_id: str,
        *,
        labels: Mapping[str, Any] | None = None,
        owner: OwnerChange = ...,
        ttl_seconds: TtlChange = ...,
    ) -> ThreadSummary:
        """Changes what is given, and leaves the rest. It may come before the thread's first run.

        Args:
            labels: JSON values to merge into the thread's labels. None removes a label.
            owner: Hands the thread over. None leaves it with no owner.
            ttl_seconds: The thread's own TTL, counted from now. None keeps the thread for ever, and
                `"default"` returns to the saver's TTL. This rewrites all of the thread's rows.
        """
        runner = self._runner.on(thread_id).in_run(var_child_runnable_config.get(), thread_id)
        return runner.call(update_thread, thread_id, labels, owner, ttl_seconds)

    async def aupdate_thread(
        self,
        thread_id: str,
        *,
        labels: Mapping[str, Any] | None = None,
        owner: OwnerChange = ...,
        ttl_seconds: TtlChange = ...,
    ) -> ThreadSummary:
        runner = self._runner.on(thread_id).in_run(var_child_runnable_config.get(), thread_id)
        return await runner.acall(update_thread, thread_id, labels, owner, ttl_seconds)

    def list_threads(
        self,
        *,
        filter: dict[str, Any] | None = None,
        interrupted: bool | None = None,
        limit: int | None = None,
        owner: Owner | EllipsisType = ...,
        labels: Mapping[str, Any] | None = None,
        after: str | None = None,
        status: Status | None = None,
    ) -> Iterator[ThreadSummary]:
        """Each thread once, most recently active first. No state is loaded.

        Args:
            filter: Must equal the latest checkpoint's metadata on each of its keys.
            interrupted: True gives the threads that wait for an answer, and False the others.
            owner: Only this owner's threads, without a scan. Leave it out for everyone's.
            labels: A filter on the labels, as the store takes one: `{"archived": {"$ne": True}}`.
            after: The `cursor` of the last summary of the page before.
            status: Only the threads that have it. With the index, `"stalled"` and `"busy"` read
                only what is running or has stalled.
        """
        from .catalog.listing import list_threads

        return self._runner.iterate(
            list_threads, filter, interrupted, limit, owner, labels, after, status
        )

    def alist_threads(
        self,
        *,
        filter: dict[str, Any] | None = None,
        interrupted: bool | None = None,
        limit: int | None = None,
        owner: Owner | EllipsisType = ...,
        labels: Mapping[str, Any] | None = None,
        after: str | None = None,
        status: Status | None = None,
    ) -> AsyncIterator[ThreadSummary]:
        from .catalog.listing import list_threads

        return self._runner.aiterate(
            list_threads, filter, interrupted, limit, owner, labels, after, status
        )

    def delete_owner(self, owner: Owner) -> int:
        """Deletes every thread of this owner, and returns how many there were.

        The next backup erases them from its archive. If this raises, run it again to finish.
        """
        from .catalog.erasure import delete_owner

        return self._runner.call(delete_owner, owner)

    async def adelete_owner(self, owner: Owner) -> int:
        from .catalog.erasure import delete_owner

        return await self._runner.acall(delete_owner, owner)

    @contextmanager
    def lease(
        self,
        thread_id: str,
        *,
        wait_seconds: float = 0,
        ttl_seconds: float = 30,
        if_version: str | None = None,
    ) -> Iterator[None]:
        """Holds a thread for the length of a `with` block. The runs inside it take turns.

        A run needs no such block. Use one to do several things with no other run in between, or
        with `if_version`, which raises `ThreadChangedError` unless the thread still has that
        `ThreadSummary.version`. The lease renews itself, and lapses `ttl_seconds` after its holder
        dies. Once another worker has taken it over, this one's writes are refused.
        """
        block = new_block(self._settings, thread_id, ttl_seconds, is_sync=True)
        try:
            self._runner.on(thread_id).call(acquire_lease, block, wait_seconds, if_version)
            with fence.inside(block):
                yield
        finally:
            block.has_left = True
            self._runner.finish(release_lease, block)

    @asynccontextmanager
    async def alease(
        self,
        thread_id: str,
        *,
        wait_seconds: float = 0,
        ttl_seconds: float = 30,
        if_version: str | None = None,
    ) -> AsyncIterator[None]:
        block = new_block(self._settings, thread_id, ttl_seconds, is_sync=False)
        try:
            await self._runner.on(thread_id).acall(acquire_lease, block, wait_seconds, if_version)
            with fence.inside(block):
                yield
        finally:
            block.has_left = True
            await self._runner.afinish(release_lease, block)

    def cancel(self, thread_id: str) -> bool:
        """Ends the thread's run or lease, in whichever process it is. False if there was none.

        The thread is free at once, and the run stores no further checkpoint. It gets
        `RunCancelledError` when its node has finished. A stalled thread becomes a stopped one.
        """
        return self._runner.call(cancel, thread_id)

    async def acancel(self, thread_id: str) -> bool:
        return await self._runner.acall(cancel, thread_id)

    def backup(
        self,
        location: str | os.PathLike[str],
        *,
        thread_ids: Sequence[Any] | None = None,
        owner: Owner | EllipsisType = ...,
        verify: bool = False,
        progress: Callable[[str], object] | None = None,
    ) -> ArchiveReport:
        """Brings the archive in a folder, or at an `s3://` URL, up to date with the table.

        Only what changed is written, and threads may be running. `verify` also reads back what
        the archive holds, and mends what it can. If some threads fail, the rest are backed up
        and `ArchiveError` is raised. `progress` is called with the id of each thread visited.
        `owner` backs up one owner's threads only.
        """
        from .archive.backup import backup

        return self._runner.call(backup, location, thread_ids, verify, progress, owner)

    async def abackup(
        self,
        location: str | os.PathLike[str],
        *,
        thread_ids: Sequence[Any] | None = None,
        owner: Owner | EllipsisType = ...,
        verify: bool = False,
        progress: Callable[[str], object] | None = None,
    ) -> ArchiveReport:
        from .archive.backup import backup

        return await self._runner.acall(backup, location, thread_ids, verify, progress, owner)

    def restore(
        self,
        location: str | os.PathLike[str],
        *,
        thread_ids: Sequence[Any] | None = None,
        revive: bool = False,
        apply_ttl: bool | None = None,
        progress: Callable[[str], object] | None = None,
    ) -> ArchiveReport:
        """Brings an archive's threads into this table, each whole or not at all.

        It never overwrites a thread that has checkpoints, and without `revive` it leaves a
        deleted one deleted. If some threads fail, the rest are restored and `ArchiveError` is
        raised. It can be run again after a crash.

        Threads get this saver's TTL. If it has none, a thread that had one is refused, unless
        `apply_ttl` is true. If that is false, a thread that never expired still does not.
        """
        from .archive.restore import restore

        return self._runner.call(restore, location, thread_ids, revive, progress, apply_ttl)

    async def arestore(
        self,
        location: str | os.PathLike[str],
        *,
        thread_ids: Sequence[Any] | None = None,
        revive: bool = False,
        apply_ttl: bool | None = None,
        progress: Callable[[str], object] | None = None,
    ) -> ArchiveReport:
        from .archive.restore import restore

        return await self._runner.acall(restore, location, thread_ids, revive, progress, apply_ttl)

    def rewrite(
        self,
        thread_ids: Sequence[Any] | None = None,
        previous_serde: SerializerProtocol | None = None,
        *,
        apply_ttl: bool | None = None,
        progress: Callable[[str], object] | None = None,
    ) -> ArchiveReport:
        """Stores threads again under this saver's format, TTL, serializer and `owner_key`.

        It takes every thread unless some are named. What this saver cannot read is read with
        `previous_serde`. Graphs may be running, and it can be run again after a crash. If some
        threads fail, the rest are rewritten and `ArchiveError` is raised.

        The TTL counts from now. With `apply_ttl` false, threads expire when they were going to.
        That is the default if the saver has no TTL: pass true to make them last for ever.
        """
        from .admin.rewrite import rewrite

        return self._runner.call(rewrite, thread_ids, previous_serde, progress, apply_ttl)

    async def arewrite(
        self,
        thread_ids: Sequence[Any] | None = None,
        previous_serde: SerializerProtocol | None = None,
        *,
        apply_ttl: bool | None = None,
        progress: Callable[[str], object] | None = None,
    ) -> ArchiveReport:
        from .admin.rewrite import rewrite

        return await self._runner.acall(rewrite, thread_ids, previous_serde, progress, apply_ttl)

    def migrate_from(
        self,
        other: BaseCheckpointSaver[Any],
        *,
        thread_ids: Sequence[Any] | None = None,
        remove_source: bool = False,
        progress: Callable[[str], object] | None = None,
    ) -> MigrationReport:
        """Copies another saver's threads, each whole and read back before it is served.

        Threads that are here already are left alone, so it can be run again after a crash.
        `remove_source` deletes each thread from `other`, unless it went on there after it moved.
        `progress` is called with the id of each thread that has been dealt with.
        """
        from .migration.migrate import migrate_from

        return self._runner.call(migrate_from, other, thread_ids, progress, remove_source)

    async def amigrate_from(
        self,
        other: BaseCheckpointSaver[Any],
        *,
        thread_ids: Sequence[Any] | None = None,
        remove_source: bool = False,
        progress: Callable[[str], object] | None = None,
    ) -> MigrationReport:
        from .migration.migrate import migrate_from

        return await self._runner.acall(migrate_from, other, thread_ids, progress, remove_source)

    def get_next_version(self, current: Any, channel: None) -> Any:
        """A zero-padded string. A thread that has numbers for versions keeps them."""
        return versions.following(current, secrets.randbelow(10**8))

    def with_allowlist(
        self, extra_allowlist: Collection[tuple[str, ...]]
    ) -> BaseCheckpointSaver[str]:
        """Extends the fallback's too, or it would load the graph's own types as plain data."""
        clone = super().with_allowlist(extra_allowlist)
        if self._fallback is None:
            return clone
        extended = copy.copy(self)
        extended.serde = clone.serde
        extended._fallback = self._fallback.with_allowlist(extra_allowlist)
        return extended

    def close(self) -> None:
        """Closes connections. The saver opens new ones if it is used again."""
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
