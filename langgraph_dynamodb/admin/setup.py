"""Decides which resources the saver's options call for, and in which order they are made."""

from __future__ import annotations

from ..aws import provisioning
from ..aws.transport import Json
from ..format import expiry
from ..operation.context import Context


async def setup_table(context: Context, vector_index: Json | None) -> None:
    if bucket := context.bucket:  # Checked first, so that a mistyped bucket leaves no table behind.
        await bucket.request("list_objects_v2", Prefix=bucket.root(), MaxKeys=1)
    await provisioning.ensure_table(context.table, vector_index)


async def setup(context: Context, vector_index: Json | None = None) -> None:
    """`vector_index` is the store's, and is made here only together with a new table."""
    await setup_table(context, vector_index)
    await provisioning.ensure_ttl(context.table)
    if context.bucket and (days := await lifecycle_days(context)):
        await provisioning.ensure_lifecycle_rule(context.bucket, days)
    if index_name := context.settings.index_name:  # Last, because a backfill can take hours.
        await provisioning.ensure_index(context.table, index_name)


async def lifecycle_days(context: Context) -> int | None:
    """How long the bucket's lifecycle rule lets an object live. None if no rule is needed."""
    seconds = context.settings.ttl_seconds
    return expiry.lifetime_days(seconds) if context.bucket and seconds else None


async def endpoint_url(context: Context) -> str | None:
    return context.settings.endpoint_url
