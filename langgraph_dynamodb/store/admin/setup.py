"""Makes what the store needs: the saver's resources, and then its own vector index."""

from __future__ import annotations

from ...admin.setup import setup
from ...aws.transport import Json
from ...operation.context import Context
from ..search import vector_index


async def store_setup(context: Context, index: Json | None) -> None:
    await setup(context, index)
    if index:
        await vector_index.ensure(context.table, index)
