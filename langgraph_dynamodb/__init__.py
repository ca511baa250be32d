"""LangGraph's checkpoint saver, store and cache, on Amazon DynamoDB."""

from importlib import import_module
from typing import TYPE_CHECKING

from .archive.report import ArchiveError, ArchiveReport, ThreadNotice
from .catalog.summaries import ThreadSummary
from .errors import (
    AncestorExpiredError,
    CorruptDataError,
    DynamoDBSaverError,
    InvalidInputError,
    ItemChangedError,
    PayloadTooLargeError,
    RunCancelledError,
    StorageError,
    ThreadBusyError,
    ThreadChangedError,
    ThreadDeletedError,
    ThreadOwnerError,
    UnsupportedFormatError,
)
from .migration.report import MigrationReport
from .saver import DynamoDBSaver
from .settings import S3Offload

if TYPE_CHECKING:
    from .cache.interface import DynamoDBCache
    from .store.interface import DynamoDBStore
else:
    # Imported at their first use, so that a process with only a saver starts sooner.
    _MODULES = {"DynamoDBCache": ".cache.interface", "DynamoDBStore": ".store.interface"}

    def __getattr__(name: str) -> type:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULES]


__all__ = [
    "AncestorExpiredError",
    "ArchiveError",
    "ArchiveReport",
    "CorruptDataError",
    "DynamoDBCache",
    "DynamoDBSaver",
    "DynamoDBSaverError",
    "DynamoDBStore",
    "InvalidInputError",
    "ItemChangedError",
    "MigrationReport",
    "PayloadTooLargeError",
    "RunCancelledError",
    "S3Offload",
    "StorageError",
    "ThreadBusyError",
    "ThreadChangedError",
    "ThreadDeletedError",
    "ThreadNotice",
    "ThreadOwnerError",
    "ThreadSummary",
    "UnsupportedFormatError",
]
