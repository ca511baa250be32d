"""The store's parts of `setup`, `doctor` and `verify`."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple, Protocol

from ..admin.doctor import Finding, Probe, check_lifecycle, check_permissions, not_checked
from ..admin.setup import setup
from ..aws import provisioning
from ..aws.expressions import ABSENT, equal
from ..aws.failures import RequestError
from ..aws.table import decode_as
from ..aws.transport import Json
from ..errors import CorruptDataError, UndecodableError
from ..format.store import values
from ..format.store.keys import Place, Subtree
from ..format.store.rows import VECTOR_PARTITION, ItemRow
from ..lifecycle.prefixes import check_key_prefix
from ..operation.context import Context
from ..runner import Runner
from ..runtime import clock
from ..runtime.concurrency import batches
from . import cleanup
from .read import Stored, by_size, in_key_order, is_live, place_of, with_vectors
from .search import vector_index

_SETUP = "Run `langgraph-dynamodb setup` with the same options."


class Checked(NamedTuple):
    place: Place
    damage: str | None = None
    is_undecodable: bool = False  # intact by its checksums, but encrypted with a key we lack


class _Store(Protocol):
    @property
    def _run(self) -> Runner: ...


class StoreAdmin:
    """Runs an operator's tasks with a store's settings and connections. Every method blocks.

    A vector index is given by its name and dimensions, since an operator may have no model.
    """

    def __init__(self, store: _Store) -> None:
        self._run = store._run

    def setup(self, index: tuple[str, int] | None) -> None:
        self._run.call(store_setup, vector_index.checked_definition(*index) if index else None)

    def diagnose(self, index: tuple[str, int] | None) -> list[Finding]:
        """The table must exist."""
        wanted = vector_index.checked_definition(*index) if index else None
        return self._run.call(store_diagnose, wanted)

    def verify(self) -> Iterator[Checked]:
        return self._run.iterate(store_verify)

    def count_items(self, prefix: tuple[str, ...]) -> int:
        return self._run.call(count_items, prefix)

    def check_key_prefix(self) -> None:
        self._run.call(check_key_prefix, "item")

    def count_leaks(self) -> int:
        return self._run.call(count_store_leaks)

    def remove_leaks(self) -> int:
        return self._run.call(remove_store_leaks)


async def store_setup(context: Context, index: Json | None) -> None:
    await setup(context)
    if index:
        await vector_index.ensure(context.table, index)


def _everything(context: Context) -> Subtree:
    return Subtree(context.settings.key_prefix, ())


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
    if not vector_index.is_ready(index):
        return Finding(check, "failed", f"{name} is being built", "Wait until it is ACTIVE.")
    return Finding(check, "ok", f"{name}, of {wanted['Dimensions']:,} dimensions")


async def store_verify(context: Context) -> AsyncIterator[Checked]:
    def checked(place: Place, found: Stored | CorruptDataError) -> Checked:
        try:
            if isinstance(found, CorruptDataError):
                raise found
            values.unseal(context.codec, found.sealed)
        except UndecodableError:
            return Checked(place, is_undecodable=True)
        except CorruptDataError as error:
            return Checked(place, error.damage or error.problem)
        return Checked(place)

    async for items in batches(in_key_order(context, _everything(context), 100), 100):
        rows = []
        for item in (item for item in items if is_live(item.get("expires"), clock.now())):
            try:
                rows.append(decode_as(ItemRow, item))
            except CorruptDataError as error:
                yield checked(place_of(item), error)
        for group in by_size(rows):
            for row, found in zip(group, await with_vectors(context, group), strict=True):
                if found:
                    yield await asyncio.to_thread(checked, row.place, found)


async def count_items(context: Context, prefix: tuple[str, ...]) -> int:
    """Decodes no row, so that damaged items can be counted before they are deleted."""
    count, now = 0, clock.now()
    async for item in in_key_order(context, Subtree(context.settings.key_prefix, prefix), 1000):
        count += is_live(item.get("expires"), now)
    return count


async def count_store_leaks(context: Context) -> int:
    return len(await cleanup.unnamed_uploads(context, _everything(context)))


async def remove_store_leaks(context: Context) -> int:
    return await cleanup.delete_unnamed_uploads(context, _everything(context))
