"""With `owner_key`, nothing is served to a call that is not plainly made for a thread's owner."""

import inspect
import itertools
import pickle
import uuid
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from langgraph_dynamodb import DynamoDBSaver, InvalidInputError, ThreadOwnerError
from langgraph_dynamodb.langgraph_internals.types import TranscriptRef
from tests.support.gates import Gate, gated_chat, logs, pays, steps
from tests.support.graphs import chat, dialogue, id_of, said, say, thread

ADA, BOB = thread(user_id="ada"), thread(user_id="bob")


@pytest.fixture
def saver(world):
    return world.saver(owner_key="user_id")


def owned(saver, owner):
    return [found.thread_id for found in saver.list_threads(owner=owner)]


@pytest.mark.parametrize(
    "config", [thread(), thread(user_id=None), thread(user_id=""), thread(userid="bob")]
)
def test_a_config_that_names_no_owner_is_refused(world, saver, config):
    say(app := chat(saver), "secret", ADA)
    rows = world.rows()
    for attempt in (
        lambda: say(app, "hi", config),
        lambda: app.get_state(config),
        lambda: list(app.get_state_history(config)),
        lambda: app.update_state(config, {"messages": []}),
        lambda: say(app, "hi", {"configurable": config["configurable"] | {"thread_id": "new"}}),
    ):
        with pytest.raises(ThreadOwnerError, match="signed in"):
            attempt()
    assert world.rows() == rows


def test_a_trusted_view_is_the_application_but_still_keeps_owners_apart(saver):
    say(chat(saver), "hi", ADA)
    app = chat(saver.scoped(trusted=True))
    assert said(app) == said(app, thread(user_id=None)) == dialogue("hi")
    with pytest.raises(ThreadOwnerError):
        said(app, BOB)


def test_none_for_an_owner_is_never_everyone(saver, tmp_path):
    say(chat(saver), "hi", ADA)
    for attempt in (
        lambda: list(saver.list_threads(owner=None)),
        lambda: saver.backup(tmp_path, owner=None),
        lambda: saver.scoped(owner=None),
        lambda: saver.scoped(owner=""),
        lambda: saver.delete_owner(None),
    ):
        with pytest.raises(ThreadOwnerError, match="names no owner") as refused:
            attempt()
        assert isinstance(refused.value, InvalidInputError)
    assert (list(tmp_path.iterdir()), len(list(saver.list_threads()))) == ([], 1)


@dataclass
class User:
    user_id: object


@pytest.mark.parametrize("context", [{"user_id": "ada"}, User("ada")])
def test_the_owner_is_found_in_a_runs_context(saver, context):
    app = steps(saver, steps(None, pays(5, [])))
    app.invoke({}, thread(), context=context)
    assert owned(saver, "ada") == ["t"]
    for config, other in ((thread(), User("bob")), (BOB, context), (ADA, User("bob"))):
        with pytest.raises(ThreadOwnerError):
            app.invoke(Command(resume="no"), config, context=other)
    with pytest.raises(ThreadOwnerError, match=r"scoped\(owner="):
        app.get_state(thread())
    assert steps(saver.scoped(owner="ada"), logs("a")).get_state(thread()).values == {"log": []}
    assert app.invoke(Command(resume="yes"), thread(), context=context) == {"log": ["$5: yes"]}
    assert saver.delete_owner("ada") == 1


@pytest.mark.parametrize("signed_in", ["bob", None])
def test_a_config_that_came_back_does_not_outvote_who_is_signed_in(saver, signed_in):
    say(app := chat(saver), "a", ADA)
    link, user = app.get_state(ADA).config, {"user_id": signed_in}
    with pytest.raises(ThreadOwnerError):
        app.get_state({**link, "metadata": user})
    with pytest.raises(ThreadOwnerError):
        app.invoke({"messages": []}, link, context=user)


@pytest.mark.parametrize("owner", ["ada", 7, uuid.UUID(int=7)])
@pytest.mark.sampled
async def test_the_configs_that_come_back_carry_the_owner(saver, owner):
    app, config = chat(saver, "delta"), thread(user_id=owner)
    for text in "ab":
        say(app, text, config)
    state = app.get_state(config)
    assert said(app, state.parent_config) == [*dialogue("a"), "b"]
    edited = app.update_state(state.config, {"messages": [HumanMessage("x")]})
    copied = await app.aupdate_state(edited, None, as_node="__copy__")
    assert copied["configurable"]["user_id"] == owner
    oldest_answer = list(app.get_state_history(config))[-3].config
    assert len(say(app, "c", oldest_answer)["messages"]) == 4
    assert saver.get_thread("t").metadata["user_id"] == (owner if owner == 7 else str(owner))


async def test_a_subgraphs_state_and_a_child_graph_inherit_the_owner(saver):
    child = chat(saver)

    def call_child(_):
        return {"log": [say(child, "hi", thread("child"))["messages"][-1].content]}

    app = steps(saver, call_child, steps(None, logs("x"), steps(None, pays(5, []))))
    app.invoke({}, ADA)
    for state in (app.get_state(ADA, subgraphs=True), await app.aget_state(ADA, subgraphs=True)):
        assert state.tasks[0].state.tasks[0].state.interrupts[0].value == "pay $5?"
    assert sorted(owned(saver, "ada")) == ["child", "t"]
    with pytest.raises(ThreadOwnerError):
        app.invoke({}, thread("bob's", user_id="bob"))

    inner = app.get_state(ADA).tasks[0].state
    with pytest.raises(ThreadOwnerError, match=r"scoped\(owner="):
        app.get_state(inner)
    assert saver.scoped(owner="ada").get_tuple(inner) is not None


def test_a_thread_with_no_owner_goes_only_to_whom_its_metadata_names(world, saver):
    unaware = world.saver()
    say(chat(unaware), "secret", ADA)
    say(chat(unaware), "secret", thread("uuid", user_id=uuid.UUID(int=1)))
    for name, owner in (("t", "bob"), ("uuid", "bob"), ("uuid", uuid.UUID(int=1))):
        for attempt in (said, lambda app, config: say(app, "hi", config)):
            with pytest.raises(ThreadOwnerError, match="update_thread"):
                attempt(chat(saver), thread(name, user_id=owner))
    assert said(chat(saver), ADA) == dialogue("secret")
    say(chat(saver), "hi", ADA)
    assert (owned(saver, "ada"), saver.get_thread("t").owner) == (["t"], "ada")

    assert [(one.thread_id, one.reason) for one in saver.rewrite().skipped] == [
        ("uuid", "ownerless")
    ]
    saver.update_thread("uuid", owner=uuid.UUID(int=1))
    assert said(chat(saver), thread("uuid", user_id=uuid.UUID(int=1))) == dialogue("secret")


def test_a_thread_that_was_left_with_no_owner_stays_so(world, saver, tmp_path):
    say(chat(saver), "hi", ADA)
    saver.update_thread("t", owner=None)
    assert saver.rewrite().skipped == ()
    saver.copy_thread("t", "copy")
    saver.backup(tmp_path)
    (restored := saver.scoped(key_prefix="restored")).restore(tmp_path)
    (moved := saver.scoped(key_prefix="moved")).migrate_from(saver)
    for one, name in ((saver, "t"), (saver, "copy"), (restored, "t"), (moved, "t")):
        assert one.get_thread(name).owner is None
        with pytest.raises(ThreadOwnerError):
            said(chat(one), thread(name, user_id="ada"))


def remembering(saver, gate=lambda: None):
    inner = gated_chat(True)

    def call(state):
        reply = inner.invoke({"messages": [HumanMessage(state["log"][-1])]})
        gate()
        return {"log": [[one.content for one in reply["messages"]]]}

    return steps(saver, call)


@pytest.mark.parametrize("on_conflict", ["wait", "fork"])
@pytest.mark.parametrize("then", ["goes on", "is cancelled"])
def test_a_first_run_that_has_stored_only_a_subgraph_keeps_others_out(
    world, pool, on_conflict, then
):
    def host():
        return world.saver(owner_key="user_id", on_conflict=on_conflict)

    gate = Gate()
    run = pool.submit(remembering(host(), gate).invoke, {"log": ["secret"]}, ADA, durability="exit")
    gate.reached()
    if then == "is cancelled":
        host().cancel("t")
    assert host().get_thread("t") is None
    with pytest.raises(ThreadOwnerError):
        remembering(host()).invoke({"log": ["mine?"]}, BOB)
    with pytest.raises(ThreadOwnerError):
        host().get_tuple(thread(user_id="bob", checkpoint_ns="a"))
    gate.open()
    run.exception()
    host().delete_owner("ada")
    assert world.rows("META") == []


def test_a_subgraphs_memory_is_not_served_to_the_next_user_of_an_expired_thread(world, clock):
    lasting = world.saver(owner_key="user_id", ttl_seconds=10_000)
    remembering(lasting).invoke({"log": ["secret"]}, ADA)
    for row in world.rows():  # as if the root's rows had had a shorter TTL
        if row["SK"]["S"].split("#")[1] in ("", "thread", "t"):
            world.delete_row(row)
    with pytest.raises(ThreadOwnerError):
        remembering(world.saver(owner_key="user_id")).invoke({"log": ["mine?"]}, BOB)


def test_a_first_run_that_is_refused_leaves_no_claim(world, saver):
    with pytest.raises(Exception, match="does not have the checkpoint"):
        say(chat(saver), "hi", thread(user_id="ada", checkpoint_id="typo"))
    assert world.rows() == []


def test_an_owners_view_cannot_be_widened_and_survives_a_pickle(saver):
    say(chat(saver), "hi", ADA)
    view = saver.scoped(owner="bob")
    for options in ({"trusted": True}, {"owner": "ada"}):
        with pytest.raises(ThreadOwnerError):
            view.scoped(**options)
    for same in (
        view.scoped(ttl_seconds=5),
        view.with_allowlist([("a", "b")]),
        pickle.loads(pickle.dumps(view)),
    ):
        with pytest.raises(ThreadOwnerError):
            same.get_thread("t")


def test_an_owners_view_does_all_of_it_for_their_own_threads(world, saver, tmp_path):
    say(chat(saver), "hi", thread("bob's", user_id="bob"))
    view, run = saver.scoped(owner="ada"), thread() | {"metadata": {"run_id": "r"}}
    assert view.update_thread("t", labels={"title": "T"}).owner == "ada"
    say(chat(view), "a")
    with view.lease("t"):
        say(chat(view), "b", run)
        view.copy_thread("t", "copy")
    view.delete_for_runs(["r"])
    view.prune(["t"])
    assert (view.cancel("t"), view.rewrite().copied, view.backup(tmp_path).copied) == (False, 2, 2)
    assert {one.config["configurable"]["thread_id"] for one in view.list(None)} == {"t", "copy"}
    view.delete_thread("copy")
    view.delete_thread("never used")
    assert view.restore(tmp_path, thread_ids=["copy"], revive=True).copied == 1
    assert view.scoped(key_prefix="new").migrate_from(saver).moved == 2
    assert (said(chat(view)), view.delete_owner("ada")) == (dialogue("a"), 2)
    assert {row["PK"]["S"] for row in world.rows("CONTROL") if "never" in row["PK"]["S"]} == set()


REFUSED, EMPTY = "is refused", "does nothing"
# What each public method does to Ada's thread "t" through Bob's view. `at` has what a call needs.
RULES = {
    "get": [(REFUSED, lambda at: ((thread(),), {}))],
    "get_tuple": [
        (REFUSED, lambda at: ((thread(),), {})),
        (REFUSED, lambda at: ((ADA,), {})),
        (REFUSED, lambda at: ((at.latest,), {})),
    ],
    "list": [
        (REFUSED, lambda at: ((thread(),), {})),
        (REFUSED, lambda at: ((thread(),), {"filter": {"user_id": "nobody"}})),
        (EMPTY, lambda at: ((None,), {})),
    ],
    "put": [(REFUSED, lambda at: ((at.latest, empty_checkpoint(), {}, {}), {}))],
    "put_writes": [(REFUSED, lambda at: ((at.latest, [("n", 1)], "task"), {}))],
    "get_delta_channel_history": [
        (REFUSED, lambda at: ((), {"config": at.latest, "channels": ["messages"]}))
    ],
    "get_transcript": [
        (REFUSED, lambda at: ((), {"config": thread(), "ref": TranscriptRef("any", 1)}))
    ],
    "get_thread": [
        (REFUSED, lambda at: (("t",), {})),
        (REFUSED, lambda at: (("only labels",), {})),
    ],
    "update_thread": [
        (REFUSED, lambda at: (("t",), {"labels": {"title": "x"}})),
        (REFUSED, lambda at: (("t",), {"owner": "bob"})),
        (REFUSED, lambda at: (("new",), {"owner": "ada"})),
    ],
    "list_threads": [
        (EMPTY, lambda at: ((), {})),
        (EMPTY, lambda at: ((), {"status": "interrupted"})),
        (REFUSED, lambda at: ((), {"owner": "ada"})),
    ],
    "delete_thread": [
        (REFUSED, lambda at: (("t",), {})),
        (REFUSED, lambda at: (("only labels",), {})),
    ],
    "prune": [
        (REFUSED, lambda at: ((["t"],), {})),
        (REFUSED, lambda at: ((["t"],), {"strategy": "delete"})),
    ],
    "delete_for_runs": [(REFUSED, lambda at: ((["ada's run"],), {}))],
    "copy_thread": [
        (REFUSED, lambda at: (("t", "mine"), {})),
        (REFUSED, lambda at: (("mine", "t"), {})),
    ],
    "delete_owner": [(REFUSED, lambda at: (("ada",), {}))],
    "lease": [(REFUSED, lambda at: (("t",), {}))],
    "cancel": [(REFUSED, lambda at: (("t",), {}))],
    "rewrite": [(EMPTY, lambda at: ((), {})), (REFUSED, lambda at: ((["t"],), {}))],
    "backup": [
        (EMPTY, lambda at: ((at.folder / "new",), {})),
        (REFUSED, lambda at: ((at.folder / "new",), {"thread_ids": ["t"]})),
        (REFUSED, lambda at: ((at.folder / "new",), {"owner": "ada"})),
    ],
    "restore": [
        (EMPTY, lambda at: ((at.folder / "all",), {"revive": True, "progress": at.heard.append})),
        (REFUSED, lambda at: ((at.folder / "all",), {"thread_ids": ["deleted"], "revive": True})),
    ],
    "migrate_from": [
        (EMPTY, lambda at: ((at.old,), {"remove_source": True, "progress": at.heard.append})),
        (REFUSED, lambda at: ((at.old,), {"thread_ids": ["old"]})),
    ],
}
TOUCH_NO_THREAD = {"setup", "close", "scoped", "with_allowlist", "get_next_version"}


def test_every_public_method_has_a_rule():
    methods = {n for n, _ in inspect.getmembers(DynamoDBSaver, inspect.isfunction) if n[0] != "_"}
    twins = {f"a{name}" for name in [*RULES, "setup", "close"]}
    assert methods == RULES.keys() | twins | TOUCH_NO_THREAD


async def outcome_of(result):
    if hasattr(result, "__aenter__"):
        async with result:
            return []
    if hasattr(result, "__enter__"):
        with result:
            return []
    if hasattr(result, "__aiter__"):
        return [one async for one in result]
    result = await result if inspect.isawaitable(result) else result
    return list(result) if inspect.isgenerator(result) else result


@pytest.mark.parametrize("index_name", [None, "recent"])
@pytest.mark.sampled
async def test_no_method_of_another_owners_view_reaches_a_thread(world, tmp_path, index_name):
    saver = world.saver(owner_key="user_id", index_name=index_name)
    say(chat(saver, "delta"), "pay", ADA | {"metadata": {"run_id": "ada's run"}})
    say(chat(saver), "hi", thread("deleted", user_id="ada"))
    saver.update_thread("only labels", labels={"title": "T"})
    saver.backup(tmp_path / "all")
    saver.delete_thread("deleted")
    say(chat(old := InMemorySaver()), "hi", thread("old", user_id="ada"))
    latest = thread(checkpoint_id=id_of(saver.get_tuple(ADA).config))
    at = SimpleNamespace(latest=latest, folder=tmp_path, old=old, heard=[])
    view, rows = saver.scoped(owner="bob"), world.rows()

    for name, rules in RULES.items():
        for (rule, arguments), prefix in itertools.product(rules, ("", "a")):
            given, options = arguments(at)
            try:
                result = await outcome_of(getattr(view, prefix + name)(*given, **options))
            except ThreadOwnerError:
                assert rule == REFUSED, name
            else:
                assert rule == EMPTY, name
                assert result == [] or not any((vars(result) | {"as_of": None}).values()), name
    assert (world.rows(), at.heard, len(list(old.list(None)))) == (rows, [], 3)
    assert not list((tmp_path / "new").glob("threads/*"))
