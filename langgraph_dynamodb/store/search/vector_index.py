"""DynamoDB's own vector index: how it is created, and when and how it is asked.

It is partitioned as the table is, and filters on a digest of the namespace's first labels. It
gives at most 100 rows, and lags behind the table. DynamoDB refuses searches while it builds the
index and for a moment afterwards, so a refused search is left to the exact one.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import botocore.session

from ...aws import provisioning
from ...aws.expressions import Expression, equal
from ...aws.failures import RequestError
from ...aws.table import Table
from ...aws.transport import Json
from ...checks import checked_count
from ...errors import InvalidInputError, Remedy, StorageError
from ...format.keys import Key
from ...format.store.keys import Place, digest_of
from ...format.store.rows import EMBEDDING, VECTOR_FILTERS, VECTOR_PARTITION, floats
from ...operation.context import Context
from ...runtime.concurrency import each
from ...settings import Settings, check_name
from ..options import Index
from ..requests import Search

logger = logging.getLogger("langgraph_dynamodb")

_MOST_HITS, _MOST_DIMS = 100, 4_096
_AWS_TABLE_HOST = re.compile(r"https?://[^/]*\b(dynamodb|ddb)\b[^/]*\.(amazonaws\.com|api\.aws)\b")


@dataclass(frozen=True)
class Nearest:
    scores: dict[Place, float]
    floor: float | None  # what the rows that were left out score at most; None if none were

    def is_enough(self, scores: Sequence[float], wanted: int) -> bool:
        """Whether the matches among these hits fill the page, and no row left out beats one.

        A short page tells the caller that there are no more, which an index that lags cannot know.
        """
        return len(scores) == wanted and (self.floor is None or scores[-1] >= self.floor - 1e-6)


@cache
def _check_sdk() -> None:
    model = botocore.session.get_session().get_service_model("dynamodb")
    if "SearchVectors" not in model.operation_names:
        raise InvalidInputError(
            "needs boto3 1.43.64 or later.",
            option="vector_index",
            remedy="Upgrade boto3, or leave it out to search exactly.",
        )


async def nearest(context: Context, index: Index, search: Search, query: bytes) -> Nearest | None:
    """None if there is no index, it cannot be searched, or this search is past its limits."""
    namespace, name, vector = search.subtree.namespace, index.vector_index, floats(query)
    is_too_deep = len(namespace) > len(VECTOR_FILTERS)
    if name is None or search.end > _MOST_HITS or is_too_deep or not any(vector):
        return None

    async def ask(partition: str) -> list[tuple[Key, float]]:
        where = equal(VECTOR_PARTITION, partition)
        if namespace:  # joined by hand, because this condition takes no parentheses
            under = equal(VECTOR_FILTERS[len(namespace) - 1], digest_of(namespace))
            where = Expression(f"{where.template} AND {under.template}", where.terms + under.terms)
        return await context.table.nearest(name, vector, where, _MOST_HITS)

    try:
        replies, scores = await each(ask, search.subtree.partitions), dict[Place, float]()
    except RequestError as error:
        if error.code != "ValidationException":
            raise
        logger.warning(
            "Searched exactly, because the vector index %r is being built or is missing. %s",
            name,
            error.__cause__,
        )
        return None
    for key, distance in (hit for hits in replies for hit in hits):
        # IAM cannot confine a search of the index, so nothing but our own check does.
        if key.partition in search.subtree.partitions:
            place = Place.of(key)
            if place.namespace[: len(namespace)] == namespace:
                scores[place] = max(scores.get(place, -1), 1 - distance)
    floors = [1 - max(d for _, d in hits) for hits in replies if len(hits) == _MOST_HITS]
    return Nearest(scores, max(floors, default=None))


def check_endpoint(settings: Settings) -> None:
    """An emulator serves searches at the table's endpoint, and AWS does not."""
    if _AWS_TABLE_HOST.match(settings.endpoint_url or "") and not settings.vector_endpoint_url:
        raise InvalidInputError(
            "would get the searches of the vector index, which AWS serves from another host.",
            option="endpoint_url",
            remedy="Leave it out, or pass that host as vector_endpoint_url.",
        )


def checked_definition(name: str, dims: int) -> Json:
    """The index as DynamoDB's API describes it."""
    check_name("vector_index", name)
    checked_count("index['dims']", dims, 1, _MOST_DIMS)
    _check_sdk()
    roles = {VECTOR_PARTITION: "HASH"} | dict.fromkeys(VECTOR_FILTERS, "INLINE_FILTER")
    return {
        "IndexName": name,
        "VectorAttribute": {"AttributeName": EMBEDDING},
        "SearchSchema": [
            {"AttributeName": attribute, "SearchSchemaElementType": role}
            for attribute, role in roles.items()
        ],
        "Projection": {"ProjectionType": "KEYS_ONLY"},
        "Dimensions": dims,
        "DistanceFunction": "COSINE",
    }


def find(table: Mapping[str, Any], name: str) -> Json | None:
    indexes = provisioning.vector_indexes(table)
    return next((index for index in indexes if index["IndexName"] == name), None)


def difference(found: Json, wanted: Json) -> str | None:
    """The first part of an index's definition that is not as the store needs it."""
    for part in ("Dimensions", "DistanceFunction", "VectorAttribute"):
        if found.get(part) != wanted[part]:
            return part
    has_schema = all(one in found.get("SearchSchema", []) for one in wanted["SearchSchema"])
    return None if has_schema else "SearchSchema"


async def ensure(table: Table, wanted: Json) -> None:
    """Adds the index to the table if it is missing, and waits until it can be searched."""
    name = wanted["IndexName"]
    async for _ in provisioning.looks():
        if (description := await provisioning.describe_table(table)) is None:
            continue  # a description can lag behind the table's creation
        if found := find(description, name):
            if part := difference(found, wanted):
                raise InvalidInputError(
                    f"{name!r} exists, and its {part} is not what this store needs.",
                    option="vector_index",
                    remedy="Correct index['dims'], or delete that index.",
                )
            if provisioning.is_built(found):
                return
        elif description.get("BillingModeSummary", {}).get("BillingMode") != "PAY_PER_REQUEST":
            raise InvalidInputError(
                "needs a table that is billed on demand.", option="vector_index"
            )
        elif provisioning.can_add_index(description):
            await _create(table, wanted)
    raise StorageError(
        f"The vector index {name!r} is still being built. The store is usable meanwhile, and "
        "its searches are exact.",
        remedy=Remedy.REPEAT_SETUP,
    )


async def _create(table: Table, wanted: Json) -> None:
    request: Json = {
        "AttributeDefinitions": provisioning.searched_attributes(wanted),
        "VectorIndexUpdates": [{"Create": wanted}],
    }
    try:
        await table.request("update_table", **request)
    except RequestError as error:
        # Another process may have got there first.
        description = await provisioning.describe_table(table) or {}
        if error.code != "ResourceInUseException" and not find(description, wanted["IndexName"]):
            raise StorageError(
                f"The vector index {wanted['IndexName']!r} cannot be created. {error.__cause__}"
            ) from error.__cause__
