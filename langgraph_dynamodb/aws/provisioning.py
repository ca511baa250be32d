"""Creates the table, its index and TTL, and the bucket's lifecycle rule.

Each step looks first and adds only what is missing, so any number of processes may run it at once.
"""

from __future__ import annotations

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any, cast

from ..errors import InvalidInputError, Remedy, StorageError
from .bucket import LIFETIME_TAG, Bucket
from .client import Backoff
from .failures import RequestError
from .table import INDEX_KEYS, TABLE_KEYS, Table
from .transport import Json

if TYPE_CHECKING:
    from types_boto3_dynamodb import type_defs as db
    from types_boto3_s3 import type_defs as s3

_WAIT_SECONDS = 600
# A bucket's lifecycle rules are believed once this many reads in a row agree.
_AGREEING_READS, _READ_PAUSE = 4, 0.25


def _schema(keys: tuple[str, str]) -> list[db.KeySchemaElementTypeDef]:
    return [
        {"AttributeName": keys[0], "KeyType": "HASH"},
        {"AttributeName": keys[1], "KeyType": "RANGE"},
    ]


def _strings(*names: str) -> list[db.AttributeDefinitionTypeDef]:
    return [{"AttributeName": name, "AttributeType": "S"} for name in names]


def searched_attributes(vector_index: Json) -> list[db.AttributeDefinitionTypeDef]:
    return _strings(*(element["AttributeName"] for element in vector_index["SearchSchema"]))


def vector_indexes(description: Mapping[str, Any]) -> list[Json]:
    return list(description.get("VectorIndexes", []))


def has_keys(
    description: db.TableDescriptionTypeDef,
    table_or_index: db.TableDescriptionTypeDef | db.GlobalSecondaryIndexDescriptionTypeDef,
    keys: tuple[str, str],
) -> bool:
    are_strings = all(wanted in description["AttributeDefinitions"] for wanted in _strings(*keys))
    return are_strings and table_or_index["KeySchema"] == _schema(keys)


def find_index(
    description: db.TableDescriptionTypeDef, name: str
) -> db.GlobalSecondaryIndexDescriptionTypeDef | None:
    indexes = description.get("GlobalSecondaryIndexes", [])
    return next((index for index in indexes if index["IndexName"] == name), None)


async def describe_table(table: Table) -> db.TableDescriptionTypeDef | None:
    try:
        reply = await table.request("describe_table")
    except RequestError as error:
        if error.code == "ResourceNotFoundException":
            return None
        raise
    description = reply["Table"] | {"VectorIndexes": reply["VectorIndexes"]}  # see `sdk.py`
    return cast("db.TableDescriptionTypeDef", description)


async def ttl_attribute(table: Table) -> str | None:
    """The attribute that the table expires rows by, if it does."""
    found = (await table.request("describe_time_to_live"))["TimeToLiveDescription"]
    is_on = found.get("TimeToLiveStatus") in ("ENABLED", "ENABLING")
    return found["AttributeName"] if is_on else None


async def looks() -> AsyncIterator[None]:
    """Yields after longer and longer pauses, for ten minutes."""
    deadline, pause = time.monotonic() + _WAIT_SECONDS, 0.0
    while time.monotonic() < deadline:
        yield
        await asyncio.sleep(pause)
        pause = min(pause + 0.25, 5)


async def ensure_table(table: Table, vector_index: Json | None) -> None:
    """Returns once rows can be stored, which is also so while the table is `UPDATING`.

    A new table is made with its indexes, since to add one later takes many minutes.
    """
    name, status = table.name, "CREATING"
    async for _ in looks():
        if (description := await describe_table(table)) is None:
            await _create_table(table, vector_index)
            continue
        if not has_keys(description, description, TABLE_KEYS):
            raise InvalidInputError(
                f"{name!r} has other keys than the strings PK and SK.",
                option="table_name",
                remedy="Use another table.",
            )
        if index_name := table.client.settings.index_name:
            _our_index(description, index_name)
        if (status := description["TableStatus"]) in ("ACTIVE", "UPDATING"):
            return
        if status not in ("CREATING", "DELETING"):
            raise StorageError(f"The table {name!r} is {status}: check its KMS key.")
    raise StorageError(f"The table {name!r} is still {status}.", remedy=Remedy.REPEAT_SETUP)


async def _create_table(table: Table, vector_index: Json | None) -> None:
    index_name = table.client.settings.index_name
    request: Json = {
        "TableName": table.client.settings.bare_table_name,
        "BillingMode": "PAY_PER_REQUEST",
        "KeySchema": _schema(TABLE_KEYS),
        "AttributeDefinitions": _strings(*TABLE_KEYS, *(INDEX_KEYS if index_name else ())),
    }
    if index_name:
        request["GlobalSecondaryIndexes"] = [_index(index_name)]
    if vector_index:
        request["VectorIndexes"] = [vector_index]
        request["AttributeDefinitions"] += searched_attributes(vector_index)
    try:
        await table.request("create_table", **request)
    except RequestError as error:
        if error.code != "ResourceInUseException":  # which says that another process was first
            raise


def _index(name: str) -> db.CreateGlobalSecondaryIndexActionTypeDef:
    return {
        "IndexName": name,
        "KeySchema": _schema(INDEX_KEYS),
        "Projection": {"ProjectionType": "KEYS_ONLY"},
    }


def _our_index(
    description: db.TableDescriptionTypeDef, name: str
) -> db.GlobalSecondaryIndexDescriptionTypeDef | None:
    if (index := find_index(description, name)) and not has_keys(description, index, INDEX_KEYS):
        raise InvalidInputError(
            f"{name!r} has other keys than the strings IPK and ISK.",
            option="index_name",
            remedy="Choose another name.",
        )
    return index


def is_built(index: Mapping[str, Any]) -> bool:
    return index.get("IndexStatus", "ACTIVE") == "ACTIVE" and not index.get("Backfilling")


def can_add_index(description: db.TableDescriptionTypeDef) -> bool:
    """DynamoDB builds one index of either kind at a time, mostly while the table is `ACTIVE`."""
    others: list[Mapping[str, Any]] = [*description.get("GlobalSecondaryIndexes", [])]
    others += vector_indexes(description)
    return description["TableStatus"] == "ACTIVE" and all(map(is_built, others))


async def ensure_index(table: Table, name: str) -> None:
    """Returns once the index can be queried."""
    async for _ in looks():
        if (description := await describe_table(table)) is None:
            continue  # a description can lag behind the table's creation
        if index := _our_index(description, name):
            if is_built(index):
                return
        elif can_add_index(description):
            await _add_index(table, description, name)
    raise StorageError(
        f"The index {name!r} is not built yet, which can take hours on a large table. The table "
        f"{table.name!r} is usable meanwhile: only what looks across threads "
        "needs the index.",
        remedy=Remedy.REPEAT_SETUP,
    )


async def _add_index(table: Table, description: db.TableDescriptionTypeDef, name: str) -> None:
    wanted = _index(name)
    if description.get("BillingModeSummary", {}).get("BillingMode") != "PAY_PER_REQUEST":
        capacity = description["ProvisionedThroughput"]
        wanted["ProvisionedThroughput"] = {
            "ReadCapacityUnits": capacity["ReadCapacityUnits"],
            "WriteCapacityUnits": capacity["WriteCapacityUnits"],
        }
    try:
        await table.request(
            "update_table",
            AttributeDefinitions=_strings(*TABLE_KEYS, *INDEX_KEYS),
            GlobalSecondaryIndexUpdates=[{"Create": wanted}],
        )
    except RequestError as error:
        # DynamoDB refuses the second of two rivals in several ways, so the table has to tell.
        now = await describe_table(table) or description
        is_overtaken = find_index(now, name) or not can_add_index(now)
        if not (is_overtaken or error.code == "ResourceInUseException"):
            raise


async def ensure_ttl(table: Table) -> None:
    """Turns TTL on even without `ttl_seconds`, because tombstones and leases expire too."""
    if (attribute := await ttl_attribute(table)) is None:
        await _turn_ttl_on(table)
    elif attribute != "ttl" and table.client.settings.ttl_seconds:
        raise InvalidInputError(
            "needs a table that expires rows by 'ttl', and "
            f"{table.name!r} expires them by {attribute!r}.",
            option="ttl_seconds",
            remedy="Use another table.",
        )


async def _turn_ttl_on(table: Table) -> None:
    name, wanted = table.name, {"Enabled": True, "AttributeName": "ttl"}
    async for _ in looks():
        try:
            await table.request("update_time_to_live", TimeToLiveSpecification=wanted)
            return
        except RequestError as error:
            if await ttl_attribute(table) == "ttl":  # another process was first
                return
            if error.code != "ResourceInUseException":
                raise
    raise StorageError(
        f"The table {name!r} is usable, but its TTL cannot be turned on while it is being updated.",
        remedy=Remedy.REPEAT_SETUP,
    )


def lifecycle_rule(bucket: Bucket, days: int) -> s3.LifecycleRuleTypeDef:
    """The rule matches only our objects of this lifetime, so it never has to change."""
    app = hashlib.sha256(bucket.root().encode()).hexdigest()[:16]
    tag: s3.TagTypeDef = {"Key": LIFETIME_TAG, "Value": str(days)}
    return {
        "ID": f"langgraph-dynamodb-{app}-{days}d",
        "Status": "Enabled",
        "Filter": {"And": {"Prefix": bucket.root(), "Tags": [tag]}},
        "Expiration": {"Days": days},
    }


async def lifecycle(bucket: Bucket) -> s3.GetBucketLifecycleConfigurationOutputTypeDef | None:
    """The bucket's lifecycle configuration, if it has one."""
    try:
        reply = await bucket.request("get_bucket_lifecycle_configuration")
        return cast("s3.GetBucketLifecycleConfigurationOutputTypeDef", reply)
    except RequestError as error:
        if error.code == "NoSuchLifecycleConfiguration":
            return None
        raise


def has_rule(
    configuration: s3.GetBucketLifecycleConfigurationOutputTypeDef | None,
    wanted: s3.LifecycleRuleTypeDef,
) -> bool:
    """Ignores the rule's id, because a CloudFormation or Terraform template may have chosen it."""
    same = ("Status", "Filter", "Expiration")
    rules = map(_without_blanks, configuration["Rules"] if configuration else [])
    return any(all(rule.get(part) == wanted.get(part) for part in same) for rule in rules)


async def lifetimes(bucket: Bucket) -> list[int]:
    """The lifetimes, in days, for which the bucket has a rule. Empty if the role may not look."""
    try:
        found = await lifecycle(bucket)
    except RequestError as error:
        if error.code != "AccessDenied":
            raise
        return []
    ages = {rule.get("Expiration", {}).get("Days", 0) for rule in (found["Rules"] if found else [])}
    return [days for days in ages if has_rule(found, lifecycle_rule(bucket, days))]


def _without_blanks(value: Any) -> Any:
    """Drops empty fields, since other tools write out defaults such as a minimum size of 0."""
    if not isinstance(value, dict):
        return value
    return {name: _without_blanks(inner) for name, inner in value.items() if inner}


def _with_filter(rule: s3.LifecycleRuleOutputTypeDef) -> s3.LifecycleRuleOutputTypeDef:
    """Converts a rule from the older form, with a bare `Prefix`. S3 refuses a mix of the two."""
    converted = rule.copy()
    converted.setdefault("Filter", {"Prefix": converted.pop("Prefix", "")})
    return converted


async def ensure_lifecycle_rule(bucket: Bucket, days: int) -> None:
    """Adds the rule, and reads again until it is there.

    To put a configuration replaces every rule, S3 takes no condition on that, and a read can be
    stale. So nothing is put until several reads agree, and a rule that any read showed is kept.
    Another app's `setup` may still undo ours, and then it is put again.
    """
    wanted, backoff = lifecycle_rule(bucket, days), Backoff(share=3)
    seen: dict[str, s3.LifecycleRuleOutputTypeDef] = {}
    reads: list[list[s3.LifecycleRuleOutputTypeDef]] = []
    request: Json = {}
    while not has_rule(current := await lifecycle(bucket), wanted):
        if backoff.is_spent:
            raise StorageError(
                "The bucket's lifecycle rule did not appear.", remedy=Remedy.REPEAT_SETUP
            )
        reads.append(rules := current["Rules"] if current else [])
        seen |= {rule.get("ID") or str(rule): _with_filter(rule) for rule in rules}
        if current and (minimum := current.get("TransitionDefaultMinimumObjectSize")):
            request["TransitionDefaultMinimumObjectSize"] = minimum
        if reads[-_AGREEING_READS:] == [rules] * _AGREEING_READS:
            others = [rule for name, rule in seen.items() if name != wanted["ID"]]
            request["LifecycleConfiguration"] = {"Rules": [*others, wanted]}
            await bucket.request("put_bucket_lifecycle_configuration", **request)
            reads.clear()
        await asyncio.sleep(_READ_PAUSE)
