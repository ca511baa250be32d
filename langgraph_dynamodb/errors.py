"""Errors, sorted by who must act: the caller, whoever looks after the data, or the service.

A message is put together from the error's fields, so that the command line can word the same error
for its flags without reading the text. No message contains a graph's state, and ids in messages
pass through `brief`.
"""

from __future__ import annotations

from enum import StrEnum
from typing import Any, Literal

HoleReason = Literal["expired", "gone", "revisited"]


def brief(name: str) -> str:
    """Quotes an id for a message: shortened, and with control characters escaped."""
    return repr(name if len(name) <= 60 else f"{name[:40]}...{name[-12:]}")


class Remedy(StrEnum):
    """Advice that names this library's arguments or methods.

    `cli/exits.py` words each member for the command line. Advice that suits both is a plain string.
    """

    CREATE_WITH_SETUP = "To create it, run setup()."
    REPEAT_SETUP = "Wait a while, and run setup() again."
    SET_REGION = "Either pass region_name, or set AWS_DEFAULT_REGION."
    SET_CREDENTIALS = "Either pass a session, set AWS_PROFILE or attach a role."
    CORRECT_BUCKET = "Create it, or correct S3Offload's bucket."
    ADD_BUCKET = "Pass s3=S3Offload('your-bucket') to the saver, the store or the cache."
    USE_SAME_BUCKET = "Pass the S3Offload that it was written with."
    USE_SAME_KEY = "Pass the EncryptedSerializer, with the key, that it was written with."
    NAME_THREAD = "A config names it as {'configurable': {'thread_id': ...}}."
    ADD_SOURCE_BUCKET = "give the old saver its bucket."
    CORRECT_SOURCE_BUCKET = "Check its bucket and key prefix."
    GIVE_TTL = "Give the saver ttl_seconds, or pass apply_ttl=True to keep it for ever."
    REVIVE = "To bring it back, restore it with revive."
    DELETE_AND_REVIVE = "To replace it, delete it and restore it with revive."


def compose(*parts: str | None) -> str:
    """Joins the parts of a message, leaving out those that are absent."""
    return " ".join(filter(None, parts))


class DynamoDBSaverError(Exception):
    """The base of every error that this package raises.

    Attributes:
        option: The argument or option at fault, if there is one. The message begins with it.
        problem: What is wrong. With an `option`, it is the rest of the sentence that names it.
        remedy: What to do about it, unless `problem` says so already. The message ends with it.
    """

    def __init__(
        self, problem: str = "", *, option: str | None = None, remedy: str | None = None
    ) -> None:
        super().__init__(compose(option, str(problem), remedy))
        self.option, self.problem, self.remedy = option, problem, remedy


# The caller must act.


class InvalidInputError(DynamoDBSaverError, ValueError):
    """An argument or option cannot be used. The message names it."""


class UnserializableError(InvalidInputError, TypeError):
    """The serializer refused a value. Other savers let its `TypeError` through."""


class PayloadTooLargeError(DynamoDBSaverError):
    """A value is past a size limit. Nothing of the call was stored."""


class ThreadDeletedError(DynamoDBSaverError):
    """The thread was deleted while this run or call was using it."""


class ThreadBusyError(DynamoDBSaverError):
    """Another worker holds the thread, or keeps changing it."""


class ThreadChangedError(ThreadBusyError):
    """Another run changed the thread after the caller read it. Read it again."""


class RunCancelledError(ThreadChangedError):
    """`cancel` ended this run's lease, or a later run of the same caller took its place."""


class ItemChangedError(DynamoDBSaverError):
    """A store's item is not the one that `if_unchanged` named. Nothing was stored."""


class ThreadOwnerError(DynamoDBSaverError):
    """The thread is not that of the owner whom the call names, or the call names none."""


class NoOwnerError(ThreadOwnerError, InvalidInputError):
    """The call had to name an owner, and did not."""


# The stored data needs attention.


class AncestorExpiredError(DynamoDBSaverError):
    """A channel is rebuilt from earlier checkpoints, and `checkpoint_id` is a hole among them."""

    def __init__(self, thread_id: str, checkpoint_id: str, reason: HoleReason) -> None:
        self.thread_id, self.checkpoint_id, self.reason = thread_id, checkpoint_id, reason
        what = {
            "expired": "has expired",
            "gone": "is gone, or some of its writes are",
            "revisited": "is its own ancestor",
        }[reason]
        super().__init__(
            f"The history of thread {brief(thread_id)} cannot be rebuilt: checkpoint "
            f"{brief(checkpoint_id)} {what}.",
            remedy="Continue from a checkpoint that still loads, or restore the thread from a "
            "backup.",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.thread_id, self.checkpoint_id, self.reason)


class CorruptDataError(DynamoDBSaverError):
    """Stored data is missing, damaged or cannot be decoded."""

    damage: str | None = None  # what is damaged, as a clause that fits in a list of findings


class UndecodableError(CorruptDataError):
    """The bytes are intact, but this saver's `serde` cannot decrypt or load them."""


class UnsupportedFormatError(DynamoDBSaverError):
    """The data was written by a newer release."""


def damaged(what: str) -> CorruptDataError:
    error = CorruptDataError(
        f"Stored data is damaged: {what}.",
        remedy="Run `langgraph-dynamodb verify` to see the extent, and restore the thread from a "
        "backup.",
    )
    error.damage = what
    return error


# The service, or the way to it, failed.


class StorageError(DynamoDBSaverError):
    """A request to DynamoDB or S3 failed for good. `__cause__` is the SDK's error."""


# These errors concern one thread, so work on many goes on with the others. Any other error, such as
# a failure of the service, would fail the next thread too.
THREAD_FAULTS = (
    AncestorExpiredError,
    CorruptDataError,
    PayloadTooLargeError,
    ThreadBusyError,
    UnsupportedFormatError,
)
