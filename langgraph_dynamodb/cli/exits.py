"""Decides how a failure is reported: its exit code, and a message that names flags."""

from __future__ import annotations

from .. import ThreadNotice
from ..errors import DynamoDBSaverError, Remedy, brief, compose

FAILED = 1  # the command could not do its work, or all of it
MISUSED = 2  # an argument or option is wrong
FOUND_PROBLEMS = 3  # `doctor` or `verify` ran to its end, and found a problem
INTERRUPTED = 130

REMEDIES: dict[str | None, str] = {
    Remedy.CREATE_WITH_SETUP: "To create it, run `langgraph-dynamodb setup`.",
    Remedy.REPEAT_SETUP: "Wait a while, and run `langgraph-dynamodb setup` again.",
    Remedy.SET_REGION: "Either pass --region, or set AWS_DEFAULT_REGION.",
    Remedy.SET_CREDENTIALS: "Either pass --profile, set AWS_ACCESS_KEY_ID or attach a role.",
    Remedy.CORRECT_BUCKET: "Create it, or correct --bucket.",
    Remedy.ADD_BUCKET: "Pass --bucket.",
    Remedy.USE_SAME_BUCKET: "Pass the --bucket that it was written with.",
    Remedy.USE_SAME_KEY: "Set LANGGRAPH_AES_KEY to the key that it was written with.",
    Remedy.NAME_THREAD: "A thread's id cannot be empty.",
    Remedy.ADD_SOURCE_BUCKET: "pass --from-bucket.",
    Remedy.CORRECT_SOURCE_BUCKET: "Check --from-bucket and --from-s3-prefix.",
    Remedy.GIVE_TTL: "Pass --ttl-seconds: your saver's, or 0 to keep it for ever.",
    Remedy.REVIVE: "To bring it back, restore it with --revive.",
    Remedy.DELETE_AND_REVIVE: "To replace it, delete it and restore it with --revive.",
}
_FLAGS: dict[str | None, str] = {
    "S3Offload's endpoint_url": "--s3-endpoint-url",
    "table_name": "--table",
    "index_name": "--index",
    "key_prefix": "--key-prefix",
    "ttl_seconds": "--ttl-seconds",
    "region_name": "--region",
    "endpoint_url": "--endpoint-url",
    "bucket": "--bucket",
    "prefix": "--s3-prefix",
    "kms_key_id": "--kms-key-id",
    "ttl['default_ttl']": "--item-ttl-minutes",
    "vector_index": "--vector-index",
    "index['dims']": "The number of dimensions",
    "filter": "--filter",
}


class Failure(Exception):
    """Ends the command with this message, which should name the remedy."""

    def __init__(self, message: str, exit_code: int = FAILED) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def missing_extra(what: str, package: object, extra: str) -> Failure:
    return Failure(
        f"{what} needs {package}, from the `{extra}` extra: "
        f"pip install 'langgraph-dynamodb[{extra}]'"
    )


def no_thread(thread_id: str) -> Failure:
    return Failure(f"There is no thread {brief(thread_id)}. Check its id, and --key-prefix.")


def explain(error: Exception | ThreadNotice) -> str:
    """The message of an error or a notice, with flags in place of the library's arguments."""
    if isinstance(error, DynamoDBSaverError):
        subject = _FLAGS.get(error.option, error.option)
    elif isinstance(error, ThreadNotice):
        subject = None if error.thread_id is None else f"Thread {brief(error.thread_id)}:"
    else:
        return str(error)
    return compose(subject, error.problem, REMEDIES.get(error.remedy, error.remedy))
