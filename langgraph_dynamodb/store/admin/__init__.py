"""The entry point to the store's parts of `setup`, `doctor` and `verify`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from ...admin.doctor import Finding
from ...admin.setup import setup_table
from ...format.store.keys import Subtree
from ...lifecycle.prefixes import check_key_prefix
from ...operation.context import Context
from ...runner import Runner
from ...runtime import clock
from ..read import in_key_order, is_live
from ..search import vector_index
from .doctor import store_diagnose
from .setup import store_setup
from .verify import CheckedItem, count_store_leaks, remove_store_leaks, store_verify

__all__ = ["StoreAdmin", "store_setup"]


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

    def setup_table(self, index: tuple[str, int], savers_index: str | None) -> None:
        """If the table is missing, makes it with the vector index and the saver's index at once."""
        settings = replace(self._run.own_settings, index_name=savers_index)
        wanted = vector_index.checked_definition(*index)
        replace(self._run, settings=settings).call(setup_table, wanted)

    def diagnose(self, index: tuple[str, int] | None) -> list[Finding]:
        """The table must exist."""
        wanted = vector_index.checked_definition(*index) if index else None
        return self._run.call(store_diagnose, wanted)

    def verify(self) -> Iterator[CheckedItem]:
        return self._run.iterate(store_verify)

    def count_items(self, prefix: tuple[str, ...]) -> int:
        return self._run.call(count_items, prefix)

    def check_key_prefix(self) -> None:
        self._run.call(check_key_prefix, "item")

    def count_leaks(self) -> int:
        return self._run.call(count_store_leaks)

    def remove_leaks(self) -> int:
        return self._run.call(remove_store_leaks)


async def count_items(context: Context, prefix: tuple[str, ...]) -> int:
    """Decodes no row, so that damaged items can be counted before they are deleted."""
    count, now = 0, clock.now()
    async for item in in_key_order(context, Subtree(context.settings.key_prefix, prefix), 1000):
        count += is_live(item.get("expires"), now)
    return count
