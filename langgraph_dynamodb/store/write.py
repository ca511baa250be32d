"""Stores and deletes items.

Invariant: an ITEM row, its VECTOR rows and its blob are all of one put. The rows change in one
transaction. A blob outside the row is uploaded before it, and the old one is removed after it.

1. The first attempt reads nothing. Its condition says that the old row, if there is one, is
   older and leaves nothing behind: no blob, no more VECTOR rows than the new one overwrites, and no
   `created` of an item that has expired.
2. If the condition fails, the old row is read. The next attempt is dated after that row, whatever
   this host's clock says, and names that row's put if it has something to remove.

A put with `if_unchanged` begins at step 2. It compares the row's times, and always names that row's
put. If a refresh or `reindex` writes the row in between, it reads again and finds the same times.

Races:
- An attempt that went unanswered may land after its retry, and bring back an item that was deleted
  meanwhile. Only a transaction has a token against that, so even one row is written in one.
- One failure does not cancel the batch's other writes, which could then land after it has raised.
- A write that raised may land later still. Step 1 keeps it from replacing a later put.
- `cleanup` removes uploads that no row names, and a put in flight has such an upload. So a put
  reads its partition's FENCE row before it uploads, and commits only if that has not changed.
- An item from an archive or another store must not outlive an erasure that runs beside its write.
  `marks` says how the FENCE row sees to that too.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..aws.client import Backoff
from ..aws.expressions import ABSENT, Expression, compare, equal, lacks, overwrite, written_by
from ..aws.failures import ConditionError
from ..aws.table import Action, Check, Delete, Put, Rows, Update, decode_as
from ..content import blobs
from ..errors import CorruptDataError, ItemChangedError, StorageError, damaged
from ..format import items
from ..format.items import Item
from ..format.rows import Remote
from ..format.store.keys import Place, fence_key
from ..format.store.rows import FORMAT, ItemRow, VectorRow
from ..operation.context import Context
from ..runtime import clock
from ..runtime.concurrency import each, each_to_its_end
from ..runtime.ids import new_id
from . import marks
from .changes import MOST_VECTOR_ROWS, Change
from .read import is_live
from .times import Version, stamp

_GROUP = 25  # A transaction could take 100, but a conflict on any item has all of it billed again.
# A transaction bills double, so this is within the 1,000 units that a partition takes a second.
_MOST_ACTIONS, _MOST_BYTES = 100, 480 * 1024

# What became of a change. With all but the first, the row that was there is as it was.
Outcome = Literal["written", "left", "damaged", "erased"]


@dataclass(frozen=True)
class _Plan:
    change: Change
    row: ItemRow | None  # None for a delete
    condition: Expression
    is_blind: bool  # the condition does not depend on what was read
    old_vectors: int = 0
    old_blob: Remote | None = None
    has_upload: bool = False
    fence: Check | None = None  # only with an upload, or for an item from elsewhere

    @property
    def action_count(self) -> int:
        return 1 + max(len(self.change.vectors), self.old_vectors)

    @property
    def size(self) -> int:
        keys = 2048 * self.action_count
        return keys + len(self.change.sealed or b"") + sum(v.size for v in self.change.vectors)

    def actions(self) -> Iterator[Action]:
        place, row = self.change.place, self.row
        if row is None:
            yield Delete(place.item_key, self.condition)
        elif self.is_blind:
            item = dict.fromkeys([*row.attributes(), "ttl"]) | items.encode(row)
            del item["PK"], item["SK"]
            yield Update(row.key, overwrite(item, unless_set="created"), self.condition)
        else:
            yield Put(row, self.condition)
        if row:
            for number, vectors in enumerate(self.change.vectors):
                yield Put(VectorRow(place, number, row.put, *vectors, row.ttl))
        for number in range(len(self.change.vectors), self.old_vectors):
            yield Delete(place.vector_key(number))


async def write(context: Context, changes: Sequence[Change], *, read_first: bool = False) -> int:
    """Applies changes to distinct items, each all or nothing. Gives the number that took effect.

    `read_first` saves the first attempt where it would probably fail.
    """
    return [*(await _write(context, changes, read_first)).values()].count("written")


async def write_if_unchanged(context: Context, change: Change) -> None:
    """Raises if the item is not what the change is to replace."""
    outcome = (await _write(context, [change], True))[change.place]
    if outcome == "damaged":
        cause = damaged(f"the row of {change.place} cannot be read")
        raise CorruptDataError(cause.problem, remedy="Put the item without if_unchanged.")
    if outcome != "written":
        what = "exists" if change.replaces == "nothing" else "has changed or gone since it was read"
        raise ItemChangedError(f"The {change.place} {what}.", remedy="Get it, and try again.")


async def bring_in(context: Context, changes: Sequence[Change]) -> dict[Place, Outcome]:
    """As `write`, for items from an archive or another store. Says what became of each."""
    # Transactions that check one fence take turns, so each should check as few as it can.
    return await _write(context, sorted(changes, key=lambda one: one.place.partition), True)


async def _write(
    context: Context, changes: Sequence[Change], read_first: bool
) -> dict[Place, Outcome]:
    groups = [changes[start : start + _GROUP] for start in range(0, len(changes), _GROUP)]
    done = await each_to_its_end(lambda group: _write_group(context, group, read_first), groups)
    return {place: outcome for group in done for place, outcome in group.items()}


async def _write_group(
    context: Context, changes: Sequence[Change], read_first: bool
) -> dict[Place, Outcome]:
    backoff, done = Backoff(), dict[Place, Outcome]()
    has_read = read_first or any(c.replaces != "anything" or _is_large(context, c) for c in changes)
    while True:
        found = await _read(context, changes) if has_read else Rows({})
        plans = []
        for change in changes:
            plan = _plan(context, change, found)
            done[change.place] = "written" if isinstance(plan, _Plan) else plan
            plans += [plan] if isinstance(plan, _Plan) else []
        sends = list(_transactions(plans))
        outcomes = await each_to_its_end(lambda send: _send(context, send), sends)
        refused = [p for send, sent in zip(sends, outcomes, strict=True) if not sent for p in send]
        if not (changes := [plan.change for plan in refused]):
            return done
        if has_read and not await backoff.pause():
            raise StorageError(f"Other writers kept changing {changes[0].place}.", remedy="Retry.")
        has_read = True


async def _read(context: Context, changes: Sequence[Change]) -> Rows:
    keys = [change.place.item_key for change in changes]
    keys += [fence_key(c.place.partition) for c in changes if _is_large(context, c)]
    arrivals = [change.place for change in changes if change.put_at is not None]
    keys += [fence_key(place.partition) for place in arrivals]
    found = await context.table.get_many(keys)
    # Only after the fences, or an erasure could come between the two unseen.
    erased = await context.table.get_many(k for place in arrivals for k in marks.mark_keys(place))
    return Rows(found.found | erased.found)


def _is_large(context: Context, change: Change) -> bool:
    return len(change.sealed or b"") > blobs.inline_limit(context)


def _plan(context: Context, change: Change, found: Rows) -> _Plan | Outcome:
    """An outcome at once, if the change is not to replace what was found."""
    stored, now = found.found.get(change.place.item_key), clock.now()
    was_live = stored is not None and is_live(stored.get("expires"), now)
    match change.replaces:
        case ItemRow(put=put) if stored is None or stored.get("put") != put:
            return "left"
        case Version() as version:
            if stored is None or not was_live:
                return "left"
            if (old := _decoded(stored)) is None or (old.created, old.updated) != version:
                return "left" if old else "damaged"
        case "nothing" if stored and was_live:
            return "left" if _decoded(stored) else "damaged"
        case "expired" if was_live or stored is None:
            return "left"
    if change.put_at is not None:
        until = marks.erased_until(found, change.place, change.put_at)
        if until is not None and not change.revives:
            return "erased"
        change = change if until is None else replace(change, revived=until + 1)
    if change.expires and stored:  # a read may have refreshed it since
        change = replace(change, expires=max(change.expires, _number(stored, "expires")))
    updated = max(stamp(now), _number(stored or {}, "updated") + 1)
    row, condition = _row(change, now, updated), _blind_condition(change, now, updated)
    plan = _Plan(change, row, condition, is_blind=True, has_upload=_is_large(context, change))
    if plan.has_upload or change.put_at is not None:
        watched = ["put"] if change.put_at is None else ["put", "erasure"]
        plan = replace(plan, fence=marks.unchanged_fence(found, change.place.partition, *watched))
    if stored is None:
        is_blind = change.replaces == "anything"
        return plan if is_blind else replace(plan, condition=written_by(None), is_blind=False)
    return _over(plan, stored, was_live)


def _over(plan: _Plan, stored: Item, was_live: bool) -> _Plan:
    """The plan for an item that has a row. A damaged row can be replaced too."""
    change, row, old = plan.change, plan.row, _decoded(stored)
    vectors = min(_number(stored, "vectors"), MOST_VECTOR_ROWS)
    blob = old.blob if old and isinstance(old.blob, Remote) else None
    is_plain = old and old.created <= old.updated and was_live and not blob
    if is_plain and vectors <= len(change.vectors) and change.replaces == "anything":
        return plan
    same = equal("put", stored["put"]) if isinstance(stored.get("put"), str) else lacks("put")
    if not was_live or (change.expires and "expires" in stored):  # a read may yet refresh it
        same &= equal("expires", stored["expires"])
    if row and old and was_live and change.times is None:
        row = replace(row, created=min(old.created, old.updated))
    return replace(
        plan, row=row, condition=same, is_blind=False, old_vectors=vectors, old_blob=blob
    )


def _decoded(stored: Item) -> ItemRow | None:
    try:
        return decode_as(ItemRow, stored)
    except CorruptDataError:
        return None


def _number(item: Item, name: str) -> int:
    """Zero if the attribute is absent or damaged."""
    return number if isinstance(number := item.get(name), int) else 0


def _row(change: Change, now: float, updated: int) -> ItemRow | None:
    if change.sealed is None:
        return None
    times = change.times or (updated, updated)
    row = ItemRow(change.place, new_id(), change.sealed, times[0], times[1], len(change.vectors))
    row = replace(row, revived=change.revived)
    if change.lifetime is None:
        return row
    expires = change.expires or int(now * 1000) + change.lifetime
    # The rows outlast the item by half a lifetime, so that most refreshes change only `expires`.
    ttl = max(math.ceil(expires / 1000), int((expires + change.lifetime // 2) / 1000))
    return replace(row, lifetime=change.lifetime, expires=expires, ttl=ttl)


def _blind_condition(change: Change, now: float, updated: int) -> Expression:
    condition = lacks("remote") & (lacks("format") | compare("format", "<=", FORMAT))
    condition &= lacks("vectors") | compare("vectors", "<=", len(change.vectors))
    if change.sealed is not None:
        condition &= lacks("expires") | compare("expires", ">", int(now * 1000))
    is_older = compare("updated", "<", updated) & compare("created", "<", updated)
    return condition & (ABSENT | is_older)


def _transactions(plans: Sequence[_Plan]) -> Iterator[list[_Plan]]:
    """Packs plans within DynamoDB's limits. One with an upload goes alone."""
    packed: list[_Plan] = []
    for plan in plans:
        more = [*packed, plan]
        if plan.has_upload:
            yield [plan]
        elif packed and (
            sum(one.action_count for one in more) + len(_fences(more)) > _MOST_ACTIONS
            or sum(one.size for one in more) > _MOST_BYTES
        ):
            yield packed
            packed = [plan]
        else:
            packed = more
    if packed:
        yield packed


def _fences(plans: Sequence[_Plan]) -> set[Check]:
    return {plan.fence for plan in plans if plan.fence}


async def _send(context: Context, plans: list[_Plan]) -> bool:
    """False if a condition did not hold."""
    first = plans[0]
    ttl = first.row.ttl if first.row else None
    async with blobs.Uploads(context, first.change.place, 0, ttl) as uploads:
        if first.has_upload and first.row and first.change.sealed:
            blob = await uploads.place(first.change.sealed)
            plans = [replace(first, row=replace(first.row, blob=blob))]
        uploads.may_be_named = True
        actions = [action for plan in plans for action in plan.actions()]
        try:
            await context.table.transact([*actions, *_fences(plans)])
        except ConditionError as refusal:
            # An attempt that went unanswered may yet land, and its row would name the upload.
            uploads.may_be_named = refusal.in_doubt
            return False
    replaced = [(plan.change.place, plan.old_blob) for plan in plans if plan.old_blob]
    await each(lambda old: blobs.tidy(context, old[0], [old[1]]), replaced)
    return True
