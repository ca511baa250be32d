"""Calls the embedding model for a batch, in the caller's own thread or event loop.

A model's async client belongs to the loop that first used it, so this cannot wait until the batch
is on the background loop.
"""

from __future__ import annotations

import asyncio
import math
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from langgraph.store.base.embed import EmbeddingsLambda

from ..errors import InvalidInputError
from ..format.store.keys import Place
from ..runtime.concurrency import apart, each
from .options import Index
from .requests import Request, Search, Write

Caller = asyncio.AbstractEventLoop | None  # the loop that awaits an operation, if one does


@dataclass(frozen=True)
class Embedded:
    """Each text's vector, as little-endian 32-bit floats."""

    documents: dict[str, bytes] = field(default_factory=dict)
    queries: dict[str, bytes] = field(default_factory=dict)


def embed(index: Index | None, requests: Sequence[Request]) -> Embedded:
    if index is None:
        return Embedded()
    documents, queries = _texts(index, requests)
    vectors = index.embeddings.embed_documents(documents) if documents else []
    asked = [index.embeddings.embed_query(query) for query in queries]
    return _embedded(index, _packed(index, documents, vectors), _packed(index, queries, asked))


async def aembed(index: Index | None, requests: Sequence[Request]) -> Embedded:
    if index is None:
        return Embedded()
    documents, queries = _texts(index, requests)
    vectors = await index.embeddings.aembed_documents(documents) if documents else []
    asked = await each(index.embeddings.aembed_query, queries)
    return _embedded(index, _packed(index, documents, vectors), _packed(index, queries, asked))


async def embed_for(caller: Caller, index: Index | None, requests: Sequence[Request]) -> Embedded:
    """For an operation on the background loop."""
    if caller is None:
        return await apart(embed, index, requests)
    return await asyncio.wrap_future(
        asyncio.run_coroutine_threadsafe(aembed(index, requests), caller)
    )


async def embed_each(
    caller: Caller, index: Index | None, writes: Sequence[Write]
) -> tuple[Embedded, dict[Place, Exception]]:
    """For bulk work: sets aside the items that the model refuses, as it may a text too long.

    If it refuses a plain word as well, the fault is the model's, and is raised.
    """
    with suppress(Exception):  # each provider has errors of its own
        return await embed_for(caller, index, writes), {}
    await embed_for(caller, index, [replace(writes[0], texts=["word"])])
    documents, refused = dict[str, bytes](), dict[Place, Exception]()
    for write in writes:
        try:
            documents |= (await embed_for(caller, index, [write])).documents
        except Exception as error:
            refused[write.place] = error
    return Embedded(documents), refused


def _is_function(index: Index) -> bool:
    """A plain function takes the queries in the same call as the documents. A model may embed a
    query differently from a document, so it is asked for each."""
    return isinstance(index.embeddings, EmbeddingsLambda)


def _texts(index: Index, requests: Sequence[Request]) -> tuple[list[str], list[str]]:
    writes = {one.place: one for one in requests if isinstance(one, Write)}.values()
    documents = [text for write in writes for text in write.texts]
    queries = [one.query for one in requests if isinstance(one, Search) and one.query]
    if _is_function(index):
        documents, queries = documents + queries, []
    return list(dict.fromkeys(documents)), list(dict.fromkeys(queries))


def _embedded(index: Index, documents: dict[str, bytes], queries: dict[str, bytes]) -> Embedded:
    return Embedded(documents, documents if _is_function(index) else queries)


def _packed(index: Index, texts: list[str], vectors: Iterable[Any]) -> dict[str, bytes]:
    packed = [_pack(index.dims, vector) for vector in vectors]
    if len(packed) != len(texts):
        raise InvalidInputError(
            f"returned {len(packed):,} vectors for {len(texts):,} texts.", option="index['embed']"
        )
    return dict(zip(texts, packed, strict=True))


def _pack(dims: int, vector: Any) -> bytes:
    with suppress(TypeError, OverflowError, struct.error):
        if len(vector) != dims:
            raise InvalidInputError(
                f"is {dims:,}, but the model returned a vector of {len(vector):,} dimensions.",
                option="index['dims']",
            )
        if all(map(math.isfinite, vector)):
            return struct.pack(f"<{dims}f", *vector)
    raise InvalidInputError(
        "must return a list of finite 32-bit numbers for each text.", option="index['embed']"
    )
