"""LangGraph's checkpoint saver, store and cache, on Amazon DynamoDB."""

from .archive.report import ArchiveError, ArchiveReport, ThreadNotice
from .cache.interface import DynamoDBCache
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
from .migration.migrate import MigrationReport
from .saver import DynamoDBSaver
from .settings import S3Offload
from .store.interface import DynamoDBStore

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
