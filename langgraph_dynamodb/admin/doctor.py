"""Compares the table, the bucket and the caller's permissions with what the settings need.

Invariant: no data changes. A permission is tested with a real request, called a probe. A probe that
writes either has a condition that cannot hold, or deletes a random key that does not exist.
"""

from __future__ import annotations

import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..aws import provisioning
from ..aws.bucket import LIFETIME_TAG, Bucket
from ..aws.expressions import ABSENT, equal, render, starts
from ..aws.failures import ConditionError, RequestError
from ..aws.table import INDEX_KEYS, TABLE_KEYS, Check
from ..format import expiry
from ..format.keys import IndexKind, Thread, metas_of
from ..format.rows import Control, Meta
from ..operation.context import Context
from ..runtime.concurrency import each

if TYPE_CHECKING:
    from types_boto3_dynamodb import type_defs as db

Status = Literal["ok", "warning", "failed"]
Probe = Callable[[], Awaitable[object]]

_SETUP = "Run `langgraph-dynamodb setup` with the same options."
_AFTER_RESTORE = "Run `verify --repair` and then `rewrite`, unless you have already."
_IMPOSSIBLE_ETAG = '"' + "0" * 32 + '"'
_EXPECTED_CODES = ("NoSuchKey", "PreconditionFailed")
_QUERY_INDEX = "dynamodb:Query on the index"
# A policy that names the keys it allows, as a tenant's does, can allow the index without these.
_QUERY_RUNNING = "dynamodb:Query on the index's RUNNING keys"
# A role that only runs graphs can do without these.
_OPTIONAL = {
    "dynamodb:Scan": "delete_for_runs, verify, and listing threads without an index",
    _QUERY_RUNNING: "listing stalled and busy threads",
}


class Finding(NamedTuple):
    check: str
    status: Status
    detail: str
    remedy: str | None = None


async def diagnose(context: Context) -> list[Finding]:
    try:
        findings = _check_table(context, await provisioning.describe_table(context.table))
    except RequestError as error:
        findings = [not_checked(error, "table", "dynamodb:DescribeTable")]
    if findings[0].status != "failed":
        findings.append(await _check_ttl(context))
        has_index = all(
            finding.status != "failed" for finding in findings if finding.check == "index"
        )
        findings += await check_permissions("table access", _table_probes(context, has_index))
    if context.bucket:
        findings += await _check_bucket(context, context.bucket)
    return findings


def _is_denied(error: RequestError) -> bool:
    return error.code.startswith("AccessDenied") or error.code == "403"


def not_checked(error: RequestError, check: str, action: str) -> Finding:
    """A warning if the role may not make this check. Any other failure is raised again."""
    if not _is_denied(error):
        raise error
    return Finding(check, "warning", "not checked", f"Use a role that is allowed {action}.")


def _check_table(context: Context, table: db.TableDescriptionTypeDef | None) -> list[Finding]:
    name = context.settings.table_name
    if table is None:
        remedy = f"Check the name, region and profile. To create it: {_SETUP.lower()}"
        return [Finding("table", "failed", f"{name} does not exist", remedy)]
    if not provisioning.has_keys(table, table, TABLE_KEYS):
        detail = f"{name} has other keys than the strings PK and SK"
        return [Finding("table", "failed", detail, "Use another table: keys cannot be changed.")]
    if (status := table["TableStatus"]) not in ("ACTIVE", "UPDATING"):
        return [Finding("table", "failed", f"{name} is {status}", "Wait until it is ACTIVE.")]
    findings = [
        Finding("table", "ok", f"{name}, with the keys PK and SK"),
        _check_index(context, table),
    ]
    if restore := table.get("RestoreSummary"):
        source = restore.get("SourceTableArn", "a backup").rpartition("/")[2]
        detail = f"from {source}, so it may hold halves of transactions"
        findings.append(Finding("restored", "warning", detail, _AFTER_RESTORE))
    return findings


def _check_index(context: Context, table: db.TableDescriptionTypeDef) -> Finding:
    if (name := context.settings.index_name) is None:
        for other in table.get("GlobalSecondaryIndexes", []):
            if provisioning.has_keys(table, other, INDEX_KEYS):
                remedy = f"Pass --index {other['IndexName']}, and the same index_name to the saver."
                return Finding("index", "warning", "the table has one that is not named", remedy)
        return Finding("index", "ok", "none, so listing threads scans the table")
    if (index := provisioning.find_index(table, name)) is None:
        return Finding("index", "failed", f"{name} does not exist", _SETUP)
    if not provisioning.has_keys(table, index, INDEX_KEYS):
        detail = f"{name} has other keys than the strings IPK and ISK"
        return Finding("index", "failed", detail, "Choose another name, and run setup with it.")
    if (status := index.get("IndexStatus", "ACTIVE")) not in ("ACTIVE", "UPDATING"):
        return Finding("index", "failed", f"{name} is {status}", "Wait until it is ACTIVE.")
    return Finding("index", "ok", f"{name}, with the keys IPK and ISK")


async def _check_ttl(context: Context) -> Finding:
    try:
        attribute = await provisioning.ttl_attribute(context.table)
    except RequestError as error:
        return not_checked(error, "TTL", "dynamodb:DescribeTimeToLive")
    if attribute == "ttl":
        return Finding("TTL", "ok", "on, by the attribute ttl")
    # Without `ttl_seconds` this is only a warning, since little but tombstones would pile up.
    status: Status = "failed" if context.settings.ttl_seconds else "warning"
    if attribute is None:
        return Finding("TTL", status, "off, so expired rows are never removed", _SETUP)
    detail = f"by the attribute {attribute}, so expired rows are never removed"
    return Finding("TTL", status, detail, "Use a table that expires rows by ttl.")


async def _check_bucket(context: Context, bucket: Bucket) -> list[Finding]:
    name = bucket.options.bucket
    if name.endswith("--x-s3"):
        detail = f"{name} is a directory bucket, whose objects cannot be tagged to expire"
        return [Finding("bucket", "failed", detail, "Use a general purpose bucket.")]
    try:
        access = await check_permissions("bucket access", _bucket_probes(context, bucket))
    except RequestError as error:
        if error.code != "NoSuchBucket":
            raise
        return [
            Finding("bucket", "failed", f"{name} does not exist", "Create it, or correct --bucket.")
        ]
    return [*access, await check_lifecycle(context, bucket)]


async def check_lifecycle(context: Context, bucket: Bucket) -> Finding:
    if context.settings.ttl_seconds is None:
        return Finding("lifecycle", "ok", "no rule is needed without --ttl-seconds")
    days = expiry.lifetime_days(context.settings.ttl_seconds)
    try:
        configuration = await provisioning.lifecycle(bucket)
    except RequestError as error:
        return not_checked(error, "lifecycle", "s3:GetLifecycleConfiguration")
    rule = f"{days}-day rule for {bucket.root()}"
    if provisioning.has_rule(configuration, provisioning.lifecycle_rule(bucket, days)):
        return Finding("lifecycle", "ok", f"a {rule}")
    return Finding("lifecycle", "failed", f"no {rule}, so objects are never removed", _SETUP)


async def check_permissions(check: str, probes: Mapping[str, Probe]) -> list[Finding]:
    async def is_denied(action: str) -> bool:
        try:
            await probes[action]()
        except RequestError as error:
            if _is_denied(error):
                return True
            if not (isinstance(error, ConditionError) or error.code in _EXPECTED_CODES):
                raise
        return False

    denied = [
        action for action, no in zip(probes, await each(is_denied, probes), strict=True) if no
    ]
    if _QUERY_INDEX in denied and _QUERY_RUNNING in denied:
        denied.remove(_QUERY_RUNNING)  # allowing the index may allow these keys too
    findings = [
        Finding(check, "warning", f"denied: {action}", f"Allow it for {_OPTIONAL[action]}.")
        for action in denied
        if action in _OPTIONAL
    ]
    if needed := [action for action in denied if action not in _OPTIONAL]:
        remedy = "Allow this in the role's IAM policy."
        findings.insert(0, Finding(check, "failed", f"denied: {', '.join(needed)}", remedy))
    return findings or [Finding(check, "ok", f"all {len(probes)} actions are allowed")]


def _random_thread(context: Context) -> Thread:
    return context.thread(f"doctor-{secrets.token_hex(16)}")


def _table_probes(context: Context, has_index: bool) -> dict[str, Probe]:
    table, thread = context.table, _random_thread(context)
    key, never = thread.control_key, ABSENT & equal("holder", "nobody")
    no_row = render(Filter=starts("PK", thread.partition))
    probes: dict[str, Probe] = {
        "dynamodb:GetItem": lambda: table.get(Control, thread.control_key),
        "dynamodb:BatchGetItem": lambda: table.get_many([key]),
        "dynamodb:Query": lambda: table.all(Meta, metas_of(thread)),
        "dynamodb:Scan": lambda: table.request("scan", Limit=1, ConsistentRead=True, **no_row),
        "dynamodb:PutItem": lambda: table.put(Control(thread), never),
        "dynamodb:UpdateItem": lambda: table.set(key, "holder", "nobody", never),
        "dynamodb:DeleteItem": lambda: table.delete(key, never),
        "dynamodb:BatchWriteItem": lambda: table.delete_many([key]),
        "dynamodb:ConditionCheckItem": lambda: table.transact([Check(key, never)]),
    }
    if context.settings.index_name and has_index:

        def query(kind: IndexKind) -> Probe:
            partition = thread.index_partition(kind)
            return lambda: anext(table.index_entries(partition, "0", "~", 1), None)

        probes[_QUERY_INDEX] = query("RECENT")
        probes[_QUERY_RUNNING] = query("RUNNING")
    return probes


def _bucket_probes(context: Context, bucket: Bucket) -> dict[str, Probe]:
    key = f"{bucket.root()}{_random_thread(context).digest}/0/doctor"

    async def put(tagging: str | None = None) -> None:
        upload = bucket.upload_request(key, b"")
        if tagging:
            upload["Tagging"] = tagging
        await bucket.request("put_object", IfMatch=_IMPOSSIBLE_ETAG, **upload)
        await bucket.delete([key])  # reached only on a server that ignores the condition

    async def delete() -> None:
        # The ETag keeps a versioned bucket from adding a delete marker.
        batch = {"Objects": [{"Key": key, "ETag": _IMPOSSIBLE_ETAG}], "Quiet": True}
        reply = await bucket.request("delete_objects", Delete=batch)
        for entry in reply.get("Errors", []):
            refusal = RequestError(f"s3:DeleteObject failed ({entry.get('Code')}).")
            refusal.code = entry.get("Code", "")
            raise refusal

    probes: dict[str, Probe] = {
        "s3:ListBucket": lambda: bucket.request("list_objects_v2", Prefix=bucket.root(), MaxKeys=1),
        "s3:GetObject": lambda: bucket.request("get_object", Key=key),
        "s3:PutObject": put,
        "s3:DeleteObject": delete,
    }
    if context.settings.ttl_seconds:
        tag = f"{LIFETIME_TAG}={expiry.lifetime_days(context.settings.ttl_seconds)}"
        probes["s3:PutObjectTagging"] = lambda: put(tag)
    return probes
