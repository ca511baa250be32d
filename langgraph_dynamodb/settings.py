"""A saver's options, checked once so that no operation has to."""

from __future__ import annotations

import re
from dataclasses import KW_ONLY, dataclass
from typing import Any

from botocore.config import Config

from .checks import checked_count, checked_seconds, checked_text
from .errors import InvalidInputError

_NAME = r"[A-Za-z0-9_.-]{3,255}"
_NAME_RULE = "3 to 255 letters, digits, '_', '-' or '.'"
CENTURY = 100 * 365 * 86_400


def _check_form(option: str, value: object, pattern: str, rule: str) -> None:
    if not (isinstance(value, str) and re.fullmatch(pattern, value)):
        raise InvalidInputError(f"must be {rule}, not {value!r:.80}.", option=option)


def check_name(option: str, name: object) -> None:
    """Checks the name of an index."""
    _check_form(option, name, _NAME, _NAME_RULE)


def check_ttl(seconds: object) -> None:
    if seconds is not None:
        checked_count("ttl_seconds", seconds, 1, CENTURY)


def _check_endpoint(option: str, url: object) -> None:
    if url is not None:
        _check_form(option, url, r"https?://\S+", "a URL that starts with http:// or https://")


@dataclass(frozen=True)
class S3Offload:
    """Where values of more than `threshold_bytes`, once compressed, are kept.

    Objects lie under `prefix/<table name>/<region>/`. With `kms_key_id` they are encrypted with
    that key instead of the bucket's default.
    """

    bucket: str
    _: KW_ONLY
    prefix: str = "langgraph"
    endpoint_url: str | None = None
    threshold_bytes: int = 64 * 1024
    kms_key_id: str | None = None

    def __post_init__(self) -> None:
        _check_form("bucket", self.bucket, _NAME, "a bucket's name, without s3:// or a path")
        # S3's requests to delete are XML, which cannot carry control characters.
        if len(checked_text("prefix", self.prefix).encode()) > 512 or not self.prefix.isprintable():
            raise InvalidInputError(
                "must be printable, and at most 512 bytes long.", option="prefix"
            )
        _check_endpoint("S3Offload's endpoint_url", self.endpoint_url)
        checked_count("threshold_bytes", self.threshold_bytes, 0)
        if self.kms_key_id is not None:
            _check_form("kms_key_id", self.kms_key_id, r"\S+", "a KMS key's id, alias or ARN")


@dataclass(frozen=True)
class Settings:
    table_name: str
    session: Any
    region_name: str | None
    endpoint_url: str | None
    boto_config: Config | None
    s3: S3Offload | None
    ttl_seconds: int | None
    index_name: str | None
    key_prefix: str
    cache_bytes: int
    on_conflict: str = "wait"
    owner_key: str | None = None
    keep_last: int | None = None
    wait_seconds: float = 60
    vector_endpoint_url: str | None = None  # only a store has one
    # Only a view has these.
    owner: str | None = None  # it is confined to this owner's threads
    is_trusted: bool = False  # a config that names no owner passes

    def __post_init__(self) -> None:
        _check_form("table_name", self.table_name, rf"(arn:\S+:table/)?{_NAME}", _NAME_RULE)
        if self.session is not None and not hasattr(self.session, "get_available_services"):
            raise InvalidInputError(
                "must be a boto3.Session or an aioboto3.Session.", option="session"
            )
        if self.region_name is not None:
            _check_form("region_name", self.region_name, r"[A-Za-z0-9-]+", "like 'us-east-1'")
        _check_endpoint("endpoint_url", self.endpoint_url)
        _check_endpoint("vector_endpoint_url", self.vector_endpoint_url)
        if not isinstance(self.boto_config, Config | None):
            raise InvalidInputError("must be a botocore.config.Config.", option="boto_config")
        if not isinstance(self.s3, S3Offload | None):
            raise InvalidInputError(
                "must be an S3Offload, such as S3Offload('my-bucket').", option="s3"
            )
        check_ttl(self.ttl_seconds)
        if self.index_name is not None:
            check_name("index_name", self.index_name)
        if len(checked_text("key_prefix", self.key_prefix).encode()) > 256:
            raise InvalidInputError("is too long: the limit is 256 bytes.", option="key_prefix")
        checked_count("cache_bytes", self.cache_bytes, 0)
        _check_form("on_conflict", self.on_conflict, "wait|raise|fork", "'wait', 'raise' or 'fork'")
        checked_seconds("wait_seconds", self.wait_seconds, 0)
        if self.owner_key is not None:
            _check_form(
                "owner_key", self.owner_key, r"(?s).+", "a key of the config, like 'user_id'"
            )
        if self.keep_last is not None:
            checked_count("keep_last", self.keep_last, 1)

    @property
    def bare_table_name(self) -> str:
        """The table's name, also when it was given as an ARN."""
        return self.table_name.rpartition("/")[2]
