"""The `store` commands. None of them restarts an item's lifetime."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import typer
from langchain_core.embeddings import Embeddings
from langgraph.store.base import IndexConfig, Item, PutOp, SearchItem, ensure_embeddings

from ... import CorruptDataError
from ...errors import brief
from ...store.admin import StoreAdmin
from .. import output, summaries
from ..exits import MISUSED, Failure
from ..options import AsJson, Connection, DryRun, Everything, ItemTtl, Yes, connected
from ..plain import plain
from . import archive
from .threads import condition

app = typer.Typer(
    help="List, show, search, delete and back up the store's items.", no_args_is_help=False
)

_DOTTED = "Labels joined by dots, such as users.ada."
_NO_LIMIT = 2**53

Prefix = Annotated[str, typer.Argument(metavar="[PREFIX]", help=f"{_DOTTED} All by default.")]
Namespace = Annotated[str, typer.Argument(metavar="NAMESPACE", help=_DOTTED)]
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, metavar="N", help="The first N.")]
Filters = Annotated[
    list[str] | None,
    typer.Option(
        "--filter",
        metavar="FIELD=VALUE",
        help="""Only items with this field. The value is JSON if it parses: 'age={"$gt":30}'.""",
    ),
]


def labels_of(dotted: str) -> tuple[str, ...]:
    labels = tuple(dotted.split(".")) if dotted else ()
    if not all(labels):
        raise Failure(f"The namespace {brief(dotted)} has an empty label. {_DOTTED}", MISUSED)
    return labels


@app.command()
@connected
def namespaces(
    connection: Connection,
    prefix: Prefix = "",
    depth: Annotated[
        int | None, typer.Option("--depth", min=1, metavar="N", help="Only the first N labels.")
    ] = None,
    limit: Limit = 100,
    everything: Everything = False,
    as_json: AsJson = False,
) -> None:
    """List namespaces. In the prefix, * stands for any label."""
    most = _NO_LIMIT if everything else limit
    with connection.store() as store, output.progress("Listing"):
        found = store.list_namespaces(prefix=labels_of(prefix), max_depth=depth, limit=most + 1)
    if as_json:
        output.say_json({"namespaces": found[:most], "more": len(found) > most})
        return
    for namespace in found[:most]:
        output.say_whole(output.text(".".join(namespace)))
    _print_end("namespaces", len(found), most)


@app.command("list")
@connected
def list_items(
    connection: Connection,
    prefix: Prefix = "",
    limit: Limit = 20,
    everything: Everything = False,
    as_json: AsJson = False,
) -> None:
    """List items by namespace and key."""
    most = _NO_LIMIT if everything else limit
    with connection.store() as store, output.progress("Listing"):
        found = store.search(labels_of(prefix), limit=most + 1, order="key", refresh_ttl=False)
    _print_items(found, most, as_json)


@app.command()
@connected
def search(
    connection: Connection,
    prefix: Prefix = "",
    filters: Filters = None,
    query: Annotated[
        str | None, typer.Option("--query", metavar="TEXT", help="Rank by likeness to this.")
    ] = None,
    embed: Annotated[
        str | None,
        typer.Option("--embed", metavar="MODEL", help="The store's model, as provider:name."),
    ] = None,
    limit: Limit = 20,
    everything: Everything = False,
    as_json: AsJson = False,
) -> None:
    """Find items: newest first, or most like a query."""
    if query and not embed:
        raise Failure("--query needs --embed, such as openai:text-embedding-3-small.", MISUSED)
    labels, wanted = labels_of(prefix), dict(map(condition, filters or ()))
    most = _NO_LIMIT if everything else limit
    with output.progress("Searching"):
        index = _index_for(query, embed) if query and embed else None
        with connection.store(index=index) as store:
            found = store.search(
                labels, query=query, filter=wanted, limit=most + 1, refresh_ttl=False
            )
    _print_items(found, most, as_json)


def _index_for(query: str, model: str) -> IndexConfig:
    """Embeds the query first, which tells the model's dimensions."""
    try:
        embeddings: Embeddings = ensure_embeddings(model)
        vector = embeddings.embed_query(query)
    except Exception as error:  # each provider has errors of its own
        raise Failure(f"The model {brief(model)} cannot embed the query: {error}") from error

    def embed(texts: Sequence[str]) -> list[list[float]]:
        return [vector]

    return {"dims": len(vector), "embed": embed}


@app.command()
@connected
def show(
    connection: Connection,
    namespace: Namespace,
    key: Annotated[str, typer.Argument(metavar="KEY", help="The item's key.")],
    as_json: AsJson = False,
) -> None:
    """Print an item, whole."""
    with connection.store() as store:
        item = store.get(labels_of(namespace), key, refresh_ttl=False)
    if item is None:
        raise _no_item(namespace, key)
    if as_json:
        output.say_json(_described(item))
        return
    output.say_whole(output.text(f"{namespace}  {key}", "bold"))
    times = f"Created {output.when(item.created_at)}, updated {output.when(item.updated_at)} UTC"
    output.say(times, output.QUIET)
    for line in json.dumps(plain(item.value), indent=2, ensure_ascii=False).split("\n"):
        output.say_whole(output.text(line))


@app.command()
@connected
def delete(
    connection: Connection,
    namespace: Namespace,
    keys: Annotated[list[str] | None, typer.Argument(metavar="[KEY]...", help="The keys.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every item in the namespace and under it.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete items, or a namespace and all under it."""
    labels, named = labels_of(namespace), [*dict.fromkeys(keys or ())]
    if not labels or bool(named) == everything:
        raise Failure("Name a namespace, and then either keys or --all.", MISUSED)
    with connection.store() as store:
        for key in named:
            try:
                if store.get(labels, key, refresh_ttl=False) is None:
                    raise _no_item(namespace, key)
            except CorruptDataError:  # it is there, and can be deleted without being read
                continue
        count = len(named) or StoreAdmin(store).count_items(labels)
        where = f"{'from' if named else 'in and under'} {brief(namespace)}"
        if not dry_run:
            # Even with no items, an erasure that was cut short may have left something.
            output.confirm(f"Delete {output.count(count, 'item')} {where}?", yes=yes)
            with output.progress("Deleting"):
                if named:
                    store.batch([PutOp(labels, key, None) for key in named])
                else:
                    count = store.delete_namespace(labels)
    if as_json:
        output.say_json({"dry_run": dry_run, "items": count})
    else:
        done = "Would delete" if dry_run else "Deleted"
        output.say(f"{done} {output.count(count, 'item')} {where}.")
        if not count and "*" in labels:
            output.say("Here * is a label like any other, and not a pattern.", output.QUIET)


@app.command()
@connected
def backup(
    connection: Connection,
    location: archive.Location,
    prefix: Prefix = "",
    verify: archive.Verify = False,
    as_json: AsJson = False,
) -> None:
    """Bring an archive up to date with the store."""
    with connection.store() as store:
        operation = partial(store.backup, location, prefix=labels_of(prefix), verify=verify)
        report = archive.with_progress("Backing up", operation, noun="item")
    archive.print_backup(report, as_json, noun="item")


@app.command()
@connected
def restore(
    connection: Connection,
    location: archive.Location,
    prefix: Prefix = "",
    item_ttl: ItemTtl = None,
    revive: Annotated[
        bool, typer.Option("--revive", help="Also bring back namespaces that were erased.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Bring back the archived items that the store lacks."""
    with connection.store(item_ttl) as store:
        operation = partial(store.restore, location, prefix=labels_of(prefix), revive=revive)
        report = archive.with_progress("Restoring", operation, noun="item")
    summary = f"Restored {output.count(report.copied, 'item')}. Left alone: {report.unchanged:,}."
    archive.print_report(report, summary, "restored", as_json, noun="part")


def _no_item(namespace: str, key: str) -> Failure:
    return Failure(
        f"There is no item {brief(key)} in {brief(namespace)}. Check both, and --key-prefix."
    )


def _described(item: Item) -> dict[str, Any]:
    return item.dict() | {"value": plain(item.value)}


def _print_items(found: Sequence[SearchItem], most: int, as_json: bool) -> None:
    if as_json:
        output.say_json({"items": [*map(_described, found[:most])], "more": len(found) > most})
        return
    if found:
        output.say(f"{'UPDATED (UTC)':19}  NAMESPACE, KEY AND VALUE", output.QUIET)
    for item in found[:most]:
        start = f"{output.when(item.updated_at)}  {'.'.join(item.namespace)}  "
        output.say_whole(output.text(start) + output.text(item.key, "bold"))
        score = "" if item.score is None else f"score {item.score:.3f}"
        value = summaries.inline(plain(item.value), 300)
        output.say_cut(output.text(f"{score:>19}  {value}", output.QUIET))
    _print_end("items", len(found), most)


def _print_end(what: str, count: int, most: int) -> None:
    if count == 0:
        output.say(f"No {what} were found.")
    elif count > most:
        output.say("There are more: pass --limit or --all.", output.QUIET)
