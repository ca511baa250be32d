"""The store beside AWS's, on MiniStack, because AWS's needs a vector index to answer a query.

Run it with `make bench-store`.
"""

from __future__ import annotations

import asyncio
import random
import secrets
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import boto3
from botocore.config import Config
from langchain_core.embeddings import Embeddings
from langgraph.store.base import GetOp, PutOp
from langgraph_checkpoint_aws import DynamoDBStore as AwsStore

from langgraph_dynamodb import DynamoDBStore
from langgraph_dynamodb.local import emulator
from langgraph_dynamodb.local.server import serving
from tests.support import ministack

from .meter import Meter, MiniStackMeter
from .report import Figures, show
from .text import Text

ADA, ITEMS, DIMS = ("users", "ada", "facts"), 1000, 1536
_OVERLAP = 1.0  # long enough for parallel requests to be seen as one round trip
_PATIENT = emulator.CONFIG.merge(Config(read_timeout=900))  # MiniStack is slow to search vectors


class Model(Embeddings):
    """Random vectors, with the nine digits that a 32-bit float needs."""

    def embed_query(self, text: str) -> list[float]:
        return _vector(text)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [*map(_vector, texts)]


@cache
def _vector(text: str) -> list[float]:
    dice = random.Random(text)
    return [float(f"{dice.gauss(0, DIMS**-0.5):.9g}") for _ in range(DIMS)]


class Bench:
    def __init__(self, meter: Meter, url: str) -> None:
        self._meter, text = meter, Text()
        self._session = boto3.Session(**emulator.CREDENTIALS)
        self._where = {"endpoint_url": url, "boto_config": _PATIENT}
        self.values = [{"text": text.prose(200), "topic": n % 10} for n in range(ITEMS)]

    def store(self, kind: str, *, embeds: bool) -> Any:
        """A new table that holds the items of one user."""
        self._meter.configure(0, False)
        options = self._where | {"index": {"dims": DIMS, "embed": Model(), "fields": ["text"]}}
        options, name = options if embeds else self._where, f"t{secrets.token_hex(8)}"
        if kind == "aws":
            store: Any = AwsStore(name, boto3_session=self._session, **options)
        else:
            vector_index = "memories" if kind == "ours, indexed" else None
            store = DynamoDBStore(name, session=self._session, vector_index=vector_index, **options)
        store.setup()
        puts = self.puts(ADA, ITEMS)
        for start in range(0, ITEMS, 25):  # the emulator serves one request at a time
            store.batch(puts[start : start + 25])
        return store

    def puts(self, namespace: tuple[str, ...], count: int) -> list[PutOp]:
        return [PutOp(namespace, f"{n:04}", value) for n, value in enumerate(self.values[:count])]

    def crowd(self, store: Any) -> None:
        """Adds ten times as many items, of 100 other users."""
        self._meter.configure(0, False)
        for user in range(100):
            store.batch(self.puts(("users", f"user{user}", "facts"), ITEMS // 10))

    def measure(self, name: str, call: Callable[[], Any], *, in_turn: bool = False) -> Figures:
        """`in_turn` says that it sends one request at a time, and so needs no delay."""
        self._meter.take()
        self._meter.configure(0 if in_turn else _OVERLAP, True)
        result, bill = call(), self._meter.take()
        figures = {
            "round trips": bill.requests if in_turn else bill.round_trips,
            "read units": bill.read_units,
            "write units": bill.write_units,
        }
        if isinstance(result, list) and any(result):
            figures["results"] = len(result)
        return {f"{name}: {figure}": number for figure, number in figures.items()}


def plain(bench: Bench, kind: str) -> Figures:
    store, measure = bench.store(kind, embeds=False), partial(bench.measure, in_turn=kind == "aws")
    puts, topic = bench.puts(ADA, 100), {"topic": 3}
    gets = [GetOp(put.namespace, put.key) for put in puts]
    figures = measure("get", lambda: store.get(ADA, "0000"))
    figures |= measure("put", lambda: store.put(ADA, "0000", bench.values[0]))
    figures |= measure("100 gets", lambda: store.batch(gets))
    figures |= measure("100 puts", lambda: store.batch(puts))
    figures |= bench.measure("100 puts, async", lambda: asyncio.run(store.abatch(puts)))
    figures |= measure("filter", lambda: store.search(ADA, filter=topic))
    in_key_order = {"limit": 100} if kind == "aws" else {"order": "key"}
    figures |= measure("filter, by key", lambda: store.search(ADA, filter=topic, **in_key_order))
    bench.crowd(store)
    figures |= measure("filter, crowded", lambda: store.search(ADA, filter=topic))
    figures |= measure("one user's namespaces", lambda: store.list_namespaces(prefix=ADA[:2]))
    return figures | measure("all namespaces", lambda: store.list_namespaces(limit=1000))


def embedded(bench: Bench, kind: str) -> Figures:
    store, measure = bench.store(kind, embeds=True), partial(bench.measure, in_turn=kind == "aws")

    def search() -> Sequence[Any]:
        found: Sequence[Any] = store.search(ADA, query=bench.values[7]["text"])
        assert found[0].key == "0007"
        return found

    figures = measure("get", lambda: store.get(ADA, "0000"))
    figures |= measure("put", lambda: store.put(ADA, "0000", bench.values[0]))
    figures |= measure("query", search)
    if kind == "ours":
        bench.crowd(store)
        show("Exact search, crowded", {kind: measure("query", search)})
    return figures


def main() -> None:
    packages = "langgraph-checkpoint-aws", "boto3", "ministack"
    print(*(f"{package} {version(package)}" for package in packages), sep=", ")
    meter = MiniStackMeter(account := ministack.new_account())
    with serving(meter) as url, serving(account) as direct:
        session = boto3.Session(**emulator.CREDENTIALS)
        meter.client = session.client("dynamodb", endpoint_url=direct, config=emulator.CONFIG)
        bench = Bench(meter, url)
        show("No embeddings", {kind: plain(bench, kind) for kind in ("ours", "aws")})
        kinds = "ours", "ours, indexed", "aws"
        show(f"{DIMS:,} dimensions", {kind: embedded(bench, kind) for kind in kinds})


if __name__ == "__main__":
    main()
