"""Decides whether the location that a user gave for an archive is a folder or a bucket."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..errors import InvalidInputError
from ..operation.context import Context
from ..settings import S3Offload
from .backend import Backend
from .disk import DiskBackend
from .s3 import S3Backend

Location = str | os.PathLike[str]

_RULE = "location must be a folder, or a string like 's3://bucket/prefix'"
# One slash is enough to match, because `Path` turns `s3://bucket` into `s3:/bucket`.
_URL = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]+:/|arn:)")


def backend_at(context: Context, location: Location) -> Backend:
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise InvalidInputError(f"{_RULE}, not {location!r:.80}.")
    if text[:5].lower() == "s3://":
        bucket, _, prefix = text[5:].partition("/")
        return _in_bucket(context, bucket, prefix.strip("/"))
    if _URL.match(text):
        raise InvalidInputError(f"{_RULE}, not {location!r:.80}.")
    return DiskBackend(Path(os.path.expanduser(text)).absolute())


def _in_bucket(context: Context, bucket: str, prefix: str) -> Backend:
    own = context.bucket if context.bucket and context.bucket.options.bucket == bucket else None
    if own and f"{prefix}/".startswith(own.root()):
        raise InvalidInputError(
            f"location lies under {own.root()!r}, among the table's own objects. "
            "Choose another prefix, or better another bucket."
        )
    try:
        place = S3Offload(bucket, prefix=prefix, kms_key_id=own.options.kms_key_id if own else None)
    except InvalidInputError as error:
        raise InvalidInputError(f"{_RULE}: its {error}") from None
    return S3Backend(context.table.client, place)
