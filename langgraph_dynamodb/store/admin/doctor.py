"""The checks that `doctor` adds for the store: its permissions, vector index and lifecycle rule."""

from __future__ import annotations

import secrets

from ...admin.doctor import Finding, Probe, check_lifecycle, check_permissions, not_checked
from ...aws import provisioning
from ...aws.expressions import ABSENT, equal
from ...aws.failures import RequestError
from ...aws.transport import Json
from ...format.store.keys import Place
from ...format.store.rows import VECTOR_PARTITION
from ...operation.context import Context
from ..search import vector_index

_SETUP = "Run `langgraph-dynamodb setup` with the same options."


async def store_diagnose(context: Context, index: Json | None) -> list[Finding]:
    """The store needs the saver's actions, but a policy may allow them on threads' keys alone."""
    table = context.table
    place = Place(context.settings.key_prefix, ("doctor",), secrets.token_hex(16))
    never = ABSENT & equal("put", "nobody")
    probes: dict[str, Probe] = {
        "dynamodb:BatchGetItem": lambda: table.get_many([place.item_key]),
        "dynamodb:Query": lambda: table.page(place.span("PART")),
        "dynamodb:UpdateItem": lambda: table.set(place.item_key, "put", "nobody", never),
        "dynamodb:DeleteItem": lambda: table.delete(place.item_key, never),
    }
    findings = [await _check_index(context, index)] if index else []
    if index and findings[0].status != "failed":
        vector, where = (1.0,) * index["Dimensions"], equal(VECTOR_PARTITION, "doctor")
        probes["dynamodb:SearchVectors"] = lambda: table.nearest(
            index["IndexName"], vector, where, 1
        )
    for found in await check_permissions("store access", probes):
        if found.status == "failed" and not (index or context.settings.ttl_seconds):
            found = found._replace(status="warning", remedy="Allow it if this role uses the store.")
        findings.append(found)
    if context.bucket and context.settings.ttl_seconds:
        found = await check_lifecycle(context, context.bucket)
        findings.append(found._replace(check="store lifecycle"))
    return findings


async def _check_index(context: Context, wanted: Json) -> Finding:
    check, name = "vector index", wanted["IndexName"]
    try:
        table = await provisioning.describe_table(context.table)
    except RequestError as error:
        return not_checked(error, check, "dynamodb:DescribeTable")
    if (index := vector_index.find(table or {}, name)) is None:
        return Finding(check, "failed", f"{name} does not exist", _SETUP)
    if part := vector_index.difference(index, wanted):
        detail = f"the {part} of {name} is not what the store needs"
        return Finding(check, "failed", detail, "Correct --dims, or delete that index.")
    if not provisioning.is_built(index):
        return Finding(check, "failed", f"{name} is being built", "Wait until it is ACTIVE.")
    return Finding(check, "ok", f"{name}, of {wanted['Dimensions']:,} dimensions")
