"""A small embedding model, and shorthands for calling a store."""

import base64
import math
import random

from langgraph.store.base import PutOp

from tests.support.wire import edit_reply

DIMS = 8


def vector_of(text, dims=DIMS):
    """The sum of a fixed random vector for each word, so texts that share words are alike."""
    generators = [random.Random(word) for word in text.split() or [""]]
    return [sum(one.uniform(-1, 1) for one in generators) for _ in range(dims)]


def embed(texts):
    return [vector_of(text) for text in texts]


def similarity(one, other):
    first, second = vector_of(one), vector_of(other)
    product = sum(a * b for a, b in zip(first, second, strict=True))
    return product / (math.hypot(*first) * math.hypot(*second))


INDEX = {"dims": DIMS, "embed": embed, "fields": ["text"]}


def text_noise(size, seed=0):
    """Text of `size` characters, which compresses to three quarters of that."""
    return base64.b64encode(random.Random(seed).randbytes(size)).decode()[:size]


def fill(store, namespace, values):
    store.batch([PutOp(namespace, key, value) for key, value in values.items()])


def keys(items):
    return [item.key for item in items]


def contents(store):
    """Every item's value and times, by its namespace and key."""
    found = store.search((), limit=10**6, refresh_ttl=False)
    return {(i.namespace, i.key): (i.value, i.created_at, i.updated_at) for i in found}


def store_rows(world):
    """All but the FENCE, ERASED and MOVED rows, which hold nothing of any item."""
    rows = [row for row in world.rows() if row["PK"]["S"].startswith("STORE#")]
    return [row for row in rows if not row["SK"]["S"].startswith(("FENCE", "ERASED#", "MOVED#"))]


def rows_read(wire):
    """A list that gathers the sort key of each row that a query returns from now on."""
    read = []
    note = edit_reply(lambda reply: read.extend(row["SK"]["S"] for row in reply["Items"]))
    wire.inject(note, "Query", times=None)
    return read
