"""The store beside AWS's, on MiniStack, because AWS's needs a vector index to answer a query.

Run it with `make bench-store`. With the argument `repeated` it measures only repeated searches,
which need no vector index and run on moto.
"""

from __future__ import annotations

import asyncio
import copy
import random
import secrets
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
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
        store = copy.deepcopy(store)  # with nothing cached
        show("Exact search, crowded", {kind: measure("query", search)})
    return figures


class Searchers:
    """A table, a store that writes to it, and two that search it: with a cache and without."""

    def __init__(self, meter: Meter, url: str) -> None:
        self._meter, name = meter, f"t{secrets.token_hex(8)}"
        store = partial(
            DynamoDBStore,
            name,
            index={"dims": DIMS, "embed": Model(), "fields": ["text"]},
            session=boto3.Session(**emulator.CREDENTIALS),
            endpoint_url=url,
            boto_config=_PATIENT,
        )
        self._writer, self._stores = store(), {"default": store(), "no cache": store(cache_bytes=0)}
        self._writer.setup()
        self.figures: dict[str, Any] = {kind: Counter() for kind in self._stores}

    def write(self, values: dict[int, dict[str, Any] | None]) -> None:
        self._meter.configure(0, False)
        puts = [PutOp(ADA, f"{number:04}", value) for number, value in values.items()]
        for start in range(0, len(puts), 25):
            self._writer.batch(puts[start : start + 25])

    def search(self, name: str, query: str, **options: Any) -> None:
        """Adds to the figures of this name. Requests are never fewer than round trips."""
        self._meter.configure(0, True)
        answers = []
        for kind, store in self._stores.items():
            self._meter.take()
            answers.append([item.dict() for item in store.search(ADA, query=query, **options)])
            bill = self._meter.take()
            self.figures[kind][f"{name}: requests"] += bill.requests
            self.figures[kind][f"{name}: read units"] += bill.read_units
        assert answers[0] == answers[1] and len(answers[0]) == 10


def repeated(meter: Meter, url: str) -> None:
    text = Text()

    def memories(numbers: Iterable[int], **more: str) -> dict[int, dict[str, Any] | None]:
        return {n: {"text": text.prose(200), "topic": n % 10, **more} for n in numbers}

    (table := Searchers(meter, url)).write(memories(range(ITEMS)))
    table.search("first", "tea")
    table.write(memories([0]))
    table.search("one changed", "golf")
    show("1,000 items", table.figures)

    (table := Searchers(meter, url)).write(memories(range(200)))
    for turn in range(20):
        table.search("20 turns", f"turn {turn}", filter={"topic": turn % 10})
        table.write(memories([200 + 2 * turn, 201 + 2 * turn, 100 + turn]) | {turn: None})
    show("200 items, and each turn adds two, edits one and deletes one", table.figures)

    file = random.Random(0).randbytes(20_000).hex()
    (table := Searchers(meter, url)).write(memories(range(200), file=file))
    for name in ("first", "second", "third"):
        table.search(name, name)
    show("200 items with values of 20 KB", table.figures)


def main() -> None:
    meters: list[Meter] = []

    def metered(app: Any) -> Meter:
        meters.append(Meter(app))
        return meters[0]

    with emulator.running(metered) as moto:
        repeated(meters[0], moto.url)
    if sys.argv[1:] != ["repeated"]:
        beside_aws()


def beside_aws() -> None:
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
