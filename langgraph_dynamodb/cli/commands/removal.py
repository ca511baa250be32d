"""The commands that remove. Each first counts what it would remove, and asks."""

from __future__ import annotations

from typing import Annotated

import typer

from ...admin import inspection
from ...admin.api import Admin
from ...errors import brief
from ...store.admin import StoreAdmin
from .. import output
from ..exits import MISUSED, Failure, no_thread
from ..options import AsJson, Connection, DryRun, ThreadIds, Yes, connected
from .store import labels_of

KeepLast = Annotated[
    int,
    typer.Option("--keep-last", min=1, metavar="N", help="How many to keep in each namespace."),
]
DropSubgraphs = Annotated[
    bool, typer.Option("--drop-subgraphs", help="Also remove finished subgraph calls.")
]
AllThreads = Annotated[bool, typer.Option("--all", help="Every thread under the key prefix.")]
ThreadsToDelete = Annotated[list[str], typer.Argument(metavar="THREAD", help="The threads' ids.")]


@connected
def prune(
    connection: Connection,
    thread_ids: ThreadIds = None,
    all_threads: AllThreads = False,
    keep_last: KeepLast = 1,
    drop_subgraphs: DropSubgraphs = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Remove old checkpoints. The state of the rest stays the same."""
    if bool(thread_ids) == all_threads:
        raise Failure("Name the threads to prune, or pass --all, but not both.", MISUSED)
    named, plan = dict.fromkeys(thread_ids or ()), {}
    with connection.saver() as saver:
        with output.progress("Counting", len(named) or None) as advance:
            for thread_id in named or Admin(saver).thread_ids():
                prunable, total = Admin(saver).count_prunable(thread_id, keep_last)
                if named and not total:
                    raise no_thread(thread_id)
                if prunable or (drop_subgraphs and total):
                    plan[thread_id] = prunable
                advance()
        what = f"{output.count(sum(plan.values()), 'checkpoint')} from {_named([*plan])}"
        what += ", and any finished subgraph calls" if drop_subgraphs else ""
        if plan and not dry_run:
            output.confirm(f"Remove {what}?", yes=yes)
            with output.progress("Pruning", len(plan)) as advance:
                for thread_id in plan:
                    Admin(saver).prune(thread_id, keep_last, drop_subgraphs)
                    advance()
    if as_json:
        pruned = [{"thread_id": name, "checkpoints": number} for name, number in plan.items()]
        output.say_json({"dry_run": dry_run, "threads": pruned})
    elif not plan:
        output.say("There is nothing to prune.")
    else:
        if dry_run and len(plan) > 1:
            for thread_id, number in plan.items():
                output.say_whole(output.text(f"{number:>7,}  {thread_id}"))
        output.say(f"{'Would remove' if dry_run else 'Removed'} {what}.")


@connected
def delete(
    connection: Connection,
    thread_ids: ThreadsToDelete,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete threads, with every row and object."""
    plan = dict.fromkeys(thread_ids, inspection.Inventory())
    with connection.saver() as saver:
        with output.progress("Counting", len(plan)) as advance:
            for thread_id in plan:
                found = plan[thread_id] = Admin(saver).inventory(thread_id)
                if not (found.rows or found.objects or found.is_unfinished):
                    raise no_thread(thread_id)
                advance()
        deleted = {
            name: {
                "checkpoints": one.rows["META"],
                "rows": one.rows.total(),
                "objects": one.objects,
            }
            for name, one in plan.items()
        }
        totals = ", ".join(
            output.count(sum(counts[f"{noun}s"] for counts in deleted.values()), noun)
            for noun in ("checkpoint", "row", "object")
        )
        what = f"{_named([*plan])} ({totals})"
        if not dry_run:
            output.confirm(f"Delete {what}?", yes=yes)
            with output.progress("Deleting", len(plan)) as advance:
                for thread_id in plan:
                    saver.delete_thread(thread_id)
                    advance()
    if as_json:
        threads = [{"thread_id": name, **counts} for name, counts in deleted.items()]
        output.say_json({"dry_run": dry_run, "threads": threads})
    else:
        output.say(f"{'Would delete' if dry_run else 'Deleted'} {what}.")


@connected
def delete_owner(
    connection: Connection,
    owner: Annotated[str, typer.Argument(help="The owner's id.")],
    namespace: Annotated[
        str | None,
        typer.Option(
            "--store-namespace",
            metavar="NAMESPACE",
            help="Also erase the store's items in and under this, such as users.ada.",
        ),
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete every thread of one owner. The next backup erases them too."""
    labels = labels_of(namespace or "")
    if namespace == "":
        raise Failure("--store-namespace is empty, which would erase the whole store.", MISUSED)

    def counted(threads: int, items: int | None) -> str:
        what = f"{output.count(threads, 'thread')} of {brief(owner)}"
        if items is None:
            return what
        return f"{what}, and {output.count(items, 'item')} in and under {brief('.'.join(labels))}"

    with connection.saver() as saver, connection.store() as store:
        threads = Admin(saver).count_owned(owner)
        items = StoreAdmin(store).count_items(labels) if labels else None
        if not dry_run:
            output.confirm(f"Delete {counted(threads, items)}?", yes=yes)
            threads = saver.delete_owner(owner)  # first, so that no run goes on to put more items
            items = store.delete_namespace(labels) if labels else None
    if as_json:
        output.say_json({"dry_run": dry_run, "threads": threads, "items": items})
        return
    output.say(f"{'Would delete' if dry_run else 'Deleted'} {counted(threads, items)}.")
    if items is None:
        advice = "To erase their items too, name their namespace with --store-namespace."
        output.say(f"Nothing in the store is erased. {advice}", output.NOTABLE)


def _named(thread_ids: list[str]) -> str:
    if len(thread_ids) == 1:
        return f"thread {brief(thread_ids[0])}"
    return output.count(len(thread_ids), "thread")
