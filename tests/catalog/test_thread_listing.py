import re
from datetime import UTC, datetime, timedelta

import pytest
from langgraph.types import Command

from langgraph_dynamodb import InvalidInputError
from tests.support.graphs import chat, nested, say, thread
from tests.support.hosts import clock_off_by


@pytest.fixture(params=[None, "recent"], ids=["scan", "index"])
def saver(request, world):
    return world.saver(index_name=request.param, owner_key="user_id").scoped(trusted=True)


def names(found):
    return [one.thread_id for one in found]


async def test_each_thread_comes_once_most_recently_active_first(saver, wire):
    for name in "abca":
        say(chat(saver), "hi", thread(name, owner="odd" if name in "ac" else "even"))
    wire.take()

    found = [one async for one in saver.alist_threads()]

    assert not any(call.touches("PAYLOAD") for call in wire.take())
    assert names(found) == ["a", "c", "b"]
    assert found[0].metadata["owner"] == "odd"
    assert abs(datetime.now(UTC) - found[0].updated_at) < timedelta(minutes=5)
    assert names(saver.list_threads(limit=2)) == ["a", "c"]
    assert names(saver.list_threads(filter={"owner": "even"}, limit=1)) == ["b"]


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.sampled
def test_the_inbox_holds_exactly_the_threads_that_wait(saver, durability):
    app = chat(saver)
    for name in ("answered", "moved on", "deleted", "waiting"):
        say(app, "pay", thread(name), durability=durability)
    app.invoke(Command(resume="yes"), thread("answered"), durability=durability)
    say(app, "never mind", thread("moved on"), durability=durability)
    saver.delete_thread("deleted")
    nested(saver).invoke({"log": ["pay"]}, thread("nested"), durability=durability)

    inbox = list(saver.list_threads(interrupted=True))

    assert names(inbox) == ["nested", "waiting"]
    assert inbox[1].interrupts == app.get_state(thread("waiting")).interrupts
    assert [found.value for one in inbox for found in one.interrupts] == ["pay?", "pay?"]
    assert names(saver.list_threads(interrupted=False)) == ["moved on", "answered"]


@pytest.mark.one_transport
def test_with_the_index_the_inbox_costs_no_more_as_checkpoints_pile_up(world, wire):
    saver = world.saver(index_name="recent")
    say(chat(saver), "pay", thread("waiting"))
    for n in range(4):
        say(chat(saver), "pay", thread(n))
        chat(saver).invoke(Command(resume="yes"), thread(n))
    wire.take()

    assert names(saver.list_threads(interrupted=True)) == ["waiting"]

    on_the_table = [call.op for call in wire.take() if "IndexName" not in call.body]
    assert sorted(on_the_table) == ["BatchGetItem", "BatchGetItem", "Query"]


def test_a_tenant_sees_only_its_own_threads(world):
    for prefix in ("a", "ab"):
        say(chat(world.saver(key_prefix=prefix)), "pay", thread(f"of {prefix}"))
    for index_name in (None, "recent"):
        saver = world.saver(key_prefix="a", index_name=index_name)
        assert (
            names(saver.list_threads()) == names(saver.list_threads(interrupted=True)) == ["of a"]
        )


def paged(world, saver, size, between=lambda: None, **options):
    """Each page is asked of another process."""
    found, after = [], None
    while True:
        other = world.saver(index_name=saver._settings.index_name)
        page = list(other.list_threads(limit=size, after=after, **options))
        found += page
        if len(page) < size:
            return names(found)
        after = page[-1].cursor
        assert re.fullmatch(r"[\w-]+", after)
        between()


@pytest.mark.one_transport
@pytest.mark.parametrize("options", [{}, {"owner": "ada"}, {"interrupted": True}])
@pytest.mark.sampled
def test_paging_shows_each_thread_once(world, saver, options):
    for name in "abcdeab":
        say(chat(saver), "pay", thread(name, user_id="ada"))
    with clock_off_by(-60):
        say(chat(saver), "pay", thread("c", user_id="ada"))
    nested(saver).invoke({"log": ["pay"]}, thread("nested", user_id="ada"))

    whole = names(saver.list_threads(**options))

    assert sorted(whole) == [*"abcde", "nested"]
    assert whole[:3] == ["nested", "b", "a"]
    assert paged(world, saver, 2, **options) == whole

    def touch():
        say(chat(saver), "pay", thread("d", user_id="ada"))

    assert [name for name in paged(world, saver, 2, touch, **options) if name != "d"] == [
        name for name in whole if name != "d"
    ]


@pytest.mark.one_transport
def test_threads_of_the_same_instant_are_paged_whole(world, saver, clock):
    for name in "abcde":
        saver.update_thread(name, owner="ada", labels={"pinned": name < "c"})
    assert (
        sorted(paged(world, saver, 2)) == sorted(paged(world, saver, 2, owner="ada")) == [*"abcde"]
    )
    assert sorted(paged(world, saver, 1, labels={"pinned": True})) == ["a", "b"]
    assert list(saver.list(None)) == []


@pytest.mark.one_transport
def test_an_owners_threads_come_in_the_order_of_their_runs_and_a_rename_moves_none(saver):
    for name in "abc":
        say(chat(saver), "pay", thread(name, user_id="ada"))
    say(chat(saver), "hi", thread("other", user_id="bob"))
    saver.update_thread("a", labels={"title": "A"})
    assert names(saver.list_threads(owner="ada")) == ["c", "b", "a"]

    chat(saver).invoke(Command(resume="yes"), thread("b", user_id="ada"))
    saver.copy_thread("a", "branch")

    assert names(saver.list_threads(owner="ada")) == ["branch", "b", "c", "a"]
    assert names(saver.list_threads(owner="ada", interrupted=False)) == ["b"]
    assert names(saver.list_threads(owner="nobody")) == []


@pytest.mark.one_transport
def test_a_sidebar_takes_a_few_requests_and_one_for_each_waiting_thread(world, saver, wire):
    def fill(owner, count):
        for number in range(count):
            config = thread(f"{owner} {number}", user_id=owner)
            say(chat(saver), "pay" if number > 3 else "hi", config, durability="exit")

    def sidebar():
        wire.take()
        found = list(saver.list_threads(owner="ada", limit=5))
        assert [one.status for one in found] == ["interrupted"] * 2 + ["idle"] * 3
        return sorted(call.op for call in wire.take())

    finding = 2 if saver._settings.index_name else 1  # the index has two partitions of hers
    fill("ada", 6)
    assert sidebar() == ["BatchGetItem"] * 2 + ["Query"] * (finding + 2)
    fill("bob", 12)
    assert sidebar() == ["BatchGetItem"] * 2 + ["Query"] * (finding + 2)


@pytest.mark.one_transport
def test_a_bad_cursor_and_a_config_with_no_thread_are_explained(saver):
    with pytest.raises(InvalidInputError, match="after must be the cursor"):
        list(saver.list_threads(after="page 2"))
    with pytest.raises(InvalidInputError, match="pass None as the config"):
        list(saver.list({}))
