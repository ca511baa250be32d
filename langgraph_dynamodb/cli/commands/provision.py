"""The `setup` and `doctor` commands."""

from __future__ import annotations

import typer

from ...admin.api import Admin
from ...admin.doctor import Finding
from ...store.admin import StoreAdmin
from .. import exits, output
from ..options import AsJson, Connection, Dims, ItemTtl, VectorIndex, connected

_STYLES = {"ok": output.GOOD, "warning": output.NOTABLE, "failed": output.BAD}


@connected
def setup(
    connection: Connection,
    vector_index: VectorIndex = None,
    dims: Dims = None,
    item_ttl: ItemTtl = None,
    as_json: AsJson = False,
) -> None:
    """Create what is missing: table, indexes, TTL, lifecycle rule."""
    vectors, store = _vector_index(vector_index, dims), connection.store(item_ttl)
    with connection.saver() as saver, store, output.progress("Setting up"):
        if vectors:
            StoreAdmin(store).setup_table(vectors, connection.index)
        saver.setup()
        if vectors or item_ttl:  # otherwise the store needs only what the saver does
            StoreAdmin(store).setup(vectors)
        days = Admin(saver).lifecycle_days()
    table, index, bucket = connection.table, connection.index, connection.bucket
    if as_json:
        output.say_json(
            {"table": table, "index": index, "bucket": bucket, "lifecycle_days": days}
            | ({"vector_index": vector_index} if vectors else {})
        )
        return
    output.say(f"Table {table} is ready" + (f", with the index {index}." if index else "."))
    if vectors:
        output.say(f"Vector index {vector_index} is ready.")
    if bucket:
        output.say(f"Bucket {bucket} is ready" + (f", with a {days}-day rule." if days else "."))


@connected
def doctor(
    connection: Connection,
    vector_index: VectorIndex = None,
    dims: Dims = None,
    item_ttl: ItemTtl = None,
    as_json: AsJson = False,
) -> None:
    """Check keys, indexes, TTL, lifecycle rule and permissions.

    Each problem comes with its remedy. No data is changed.
    """
    vectors, store = _vector_index(vector_index, dims), connection.store(item_ttl)
    with connection.saver() as saver, store, output.progress("Checking"):
        findings = Admin(saver).diagnose()
        failed = {finding.check for finding in findings if finding.status == "failed"}
        if not failed & {"table", "table access", "bucket"}:  # these would only fail again
            findings += StoreAdmin(store).diagnose(vectors)
    is_healthy = all(finding.status != "failed" for finding in findings)
    if as_json:
        output.say_json({"ok": is_healthy, "checks": [finding._asdict() for finding in findings]})
    else:
        _print(findings)
    if not is_healthy:
        raise typer.Exit(exits.FOUND_PROBLEMS)


def _vector_index(name: str | None, dims: int | None) -> tuple[str, int] | None:
    if name is not None and dims is None:
        raise exits.Failure("--vector-index needs --dims, the model's dimensions.", exits.MISUSED)
    return None if name is None or dims is None else (name, dims)


def _print(findings: list[Finding]) -> None:
    grid = output.columns("", "", "")
    for check, status, detail, remedy in findings:
        grid.add_row(output.text(status, _STYLES[status]), output.text(check), output.text(detail))
        if remedy:
            grid.add_row("", "", output.text(remedy, "bold"))
    output.say(grid)
