import copy
import json
import operator
import pickle
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import CachePolicy, Send

from langgraph_dynamodb import InvalidInputError, PayloadTooLargeError, StorageError
from langgraph_dynamodb.cli import main
from langgraph_dynamodb.local import local_cache
from tests.support import wire as faults
from tests.support.graphs import chat, encrypted, noise, say
from tests.support.world import session
from tests.test_copying import Reversing

DAY = 86_400
KEY, OTHER = (("node",), "a"), (("other",), "a")
LARGE = noise(320_000)  # too large for a row

# Where a large value lies: in PART rows, or in the bucket.
both_places = pytest.mark.parametrize("s3", [None, True])


class State(TypedDict):
    questions: list[str]
    answers: Annotated[list, operator.add]


class Oracle:
    """A graph that answers each question in a cached node, and notes which it had to work out."""

    def __init__(self, cache, ttl=None, answer=str.upper, saver=None):
        def work(question):
            self.worked.append(question)
            return {"answers": [answer(question)]}

        builder = StateGraph(State).add_node(work, cache_policy=CachePolicy(ttl=ttl))
        builder.add_conditional_edges(START, lambda s: [Send("work", q) for q in s["questions"]])
        self.graph, self.worked = builder.compile(saver, cache=cache), []

    def ask(self, *questions):
        return self.graph.invoke({"questions": questions})["answers"]


def uploads(world):
    """How many large values are stored."""
    return len({row["SK"]["S"][:-4] for row in world.rows("PART")}) + len(world.objects())


def test_a_node_runs_once_for_each_input_in_any_process(world, wire):
    first, second = Oracle(world.cache()), Oracle(world.cache())
    assert first.ask("a") == ["A"]
    assert [call.op for call in wire.take()] == ["BatchGetItem", "PutItem"]
    assert second.ask("a") == ["A"]
    assert [call.op for call in wire.take()] == ["BatchGetItem"]
    assert second.ask("a", "b") == ["A", "B"]
    assert (first.worked, second.worked) == (["a"], ["b"])


async def test_an_async_task_is_cached_beside_a_saver_until_it_is_cleared(world):
    cache, worked = world.cache(), []

    @task(cache_policy=CachePolicy())
    async def double(n):
        worked.append(n)
        return 2 * n

    @entrypoint(checkpointer=world.saver(), cache=cache)
    async def app(n):
        return await double(n)

    for name in "ab":
        assert await app.ainvoke(2, {"configurable": {"thread_id": name}}) == 4
    assert worked == [2]
    await double.aclear_cache(cache)
    await app.ainvoke(2, {"configurable": {"thread_id": "c"}})
    assert worked == [2, 2]


@both_places
def test_a_large_result_is_cached_and_cleared(world, s3):
    oracle = Oracle(world.cache(s3=s3), answer=lambda _: LARGE)
    assert oracle.ask("a") == oracle.ask("a") == [LARGE]
    assert oracle.worked == ["a"]
    assert (len(world.rows("PART")), len(world.objects())) == ((0, 1) if s3 else (2, 0))
    oracle.graph.clear_cache()
    assert world.rows() == world.objects() == []


def test_an_expired_entry_is_a_miss_and_its_rows_go(world, clock):
    oracle = Oracle(world.cache(), ttl=60, answer=lambda _: LARGE)
    for seconds, runs in [(0, 1), (59, 1), (1, 2)]:
        clock.advance(seconds)
        assert oracle.ask("a") == [LARGE] and len(oracle.worked) == runs
    assert uploads(world) == 1
    clock.advance(61)
    world.sweep_rows()
    assert world.rows() == []


def test_a_lifecycle_rule_outlasts_and_removes_the_object_of_any_ttl(world, clock):
    cache = world.cache(s3=100)
    ttls = {"short": 1, "long": 400 * DAY, "none": None}
    entries = {(("node",), name): (noise(200), ttl) for name, ttl in ttls.items()}
    cache.set(entries | {KEY: ("small", 400 * DAY)})

    (rule,) = world.s3.get_bucket_lifecycle_configuration(Bucket=world.bucket)["Rules"]
    keys, matching = [entry["Key"] for entry in world.objects()], rule["Filter"]["And"]
    tags = [world.s3.get_object_tagging(Bucket=world.bucket, Key=key)["TagSet"] for key in keys]
    assert sorted(tags, key=len) == [[], matching["Tags"], matching["Tags"]]
    assert all(key.startswith(matching["Prefix"]) for key in keys)
    assert rule["Expiration"]["Days"] == 45
    for days, left in [(29, ["long", "none", "a"]), (2, ["none", "a"]), (4000, ["none"])]:
        clock.advance(days * DAY)
        assert [name for _, name in cache.get([*entries, KEY])] == left


@both_places
def test_an_overwrite_removes_the_value_that_it_replaces(world, wire, s3):
    cache = world.cache(s3=s3)
    for value in (LARGE, LARGE[1:], "small"):
        wire.inject(faults.lose_reply, lambda call: call.op == "PutItem" and call.touches("ITEM"))
        cache.set({KEY: (value, None)})
        assert cache.get([KEY]) == {KEY: value}
        assert uploads(world) == (value != "small")


def test_of_two_writers_at_once_one_value_stays(world, wire):
    cache, rival = world.cache(s3=0), world.cache(s3=0)
    cache.set({KEY: ("old", None)})
    wire.inject(faults.before(lambda: rival.set({KEY: ("rival's", None)})), "PutItem")
    cache.set({KEY: ("mine", None)})
    assert cache.get([KEY]) == {KEY: "rival's"}
    assert uploads(world) == 1


def test_a_set_that_fails_leaves_no_upload_and_clear_finds_that_of_a_killed_one(world, wire):
    cache = world.cache(s3=0)
    wire.inject(faults.denied, "PutItem")
    with pytest.raises(StorageError):
        cache.set({KEY: ("refused", None)})
    assert uploads(world) == 0

    with wire.dead_after_writes(1), pytest.raises(StorageError):
        cache.set({KEY: ("killed", None)})
    assert uploads(world) == 1
    cache.clear([KEY[0]])
    assert uploads(world) == 0


def with_row(**changes):
    return lambda world: world.put_row(world.rows("ITEM")[0] | changes)


def without_object(world):
    world.s3.delete_object(Bucket=world.bucket, Key=world.objects()[0]["Key"])


@pytest.mark.parametrize(
    "harm", [with_row(sum={"B": b"altered"}), with_row(format={"N": "99"}), without_object]
)
def test_an_unreadable_entry_is_a_miss_and_is_replaced(world, harm, caplog):
    oracle = Oracle(world.cache(s3=0))
    oracle.ask("a", "b")
    harm(world)
    assert oracle.ask("a", "b") == oracle.ask("a", "b") == ["A", "B"]
    assert len(oracle.worked) == 3
    assert uploads(world) == 2
    assert caplog.text.count("counts as a miss") == 1


def test_without_its_bucket_an_entry_is_a_miss_and_is_not_half_cleared(world):
    world.cache(s3=0).set({KEY: ("value", None)})
    assert world.cache().get([KEY]) == {}
    with pytest.raises(InvalidInputError, match="no bucket was named"):
        world.cache().clear()
    assert len(world.rows()) == 1


def test_a_failure_of_the_service_is_not_taken_for_a_miss(world, wire):
    oracle = Oracle(world.cache())
    wire.inject(faults.denied)
    with pytest.raises(StorageError):
        oracle.ask("a")


def test_an_encrypted_entry_is_a_miss_without_its_key(world):
    secret = noise(40)
    key = (("private-label",), "private-key")
    world.cache(key_prefix="plain").set({key: (secret, None)})
    assert world.holds(secret)
    world.cache(key_prefix="plain").clear()

    world.cache(serde=encrypted()).set({key: (secret, None)})
    assert not world.holds(secret) and not world.holds(b"private")
    assert world.cache(serde=encrypted()).get([key]) == {key: secret}
    for serde in (None, encrypted(b"another key 0123")):
        assert world.cache(serde=serde).get([key]) == {}


def test_clear_removes_only_what_it_names_and_never_scans(world, wire):
    child = (("node", "child"), "a")
    ours, theirs = world.cache(s3=0, key_prefix="a"), world.cache(s3=0, key_prefix="a#1")
    for cache in (ours, theirs):
        cache.set(dict.fromkeys((KEY, OTHER, child), (None, None)))

    for namespaces, left in [([], [KEY, OTHER, child]), ([KEY[0]], [OTHER, child]), (None, [])]:
        ours.clear(namespaces)
        assert list(ours.get([KEY, OTHER, child])) == left
        assert len(world.rows()) == len(world.objects()) == 3 + len(left)
    assert len(theirs.get([KEY, OTHER, child])) == 3
    assert "Scan" not in [call.op for call in wire.take()]


def test_any_text_is_a_key_of_its_own(world):
    namespaces = [(), ("",), ("", ""), ("a", "b"), ("a#b",), ("a$23b",), ("../\0é" * 999,)]
    keys = [(namespace, "") for namespace in namespaces] + [(("a",), "b"), ((), "#" * 9999)]
    (cache := world.cache()).set({key: (n, None) for n, key in enumerate(keys)})
    assert cache.get(keys) == {key: n for n, key in enumerate(keys)}
    cache.clear([()])
    assert list(cache.get(keys)) == keys[1:-1]


def test_backups_verify_and_listings_pass_over_the_cache(world, clock, tmp_path, capsys):
    saver, store = world.saver(s3=True, ttl_seconds=900 * DAY), world.store(s3=True)
    say(chat(saver), "hi")
    store.put(("node",), "a", {"text": "tea"})
    (cache := world.cache(s3=True)).set({KEY: (LARGE, None)})
    world.cache().set({OTHER: (LARGE, None)})
    clock.advance(2 * DAY)

    options = f"--table {world.table} --bucket {world.bucket} --endpoint-url {world.url} --json"
    assert main(["verify", "--remove-leaks", "--repair", "--yes", *options.split()]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["leaks"], found["other_objects"], found["store"]["items"]) == ([], 0, 1)
    assert saver.backup(tmp_path / "threads").copied == store.backup(tmp_path / "items").copied == 1
    assert [found.thread_id for found in saver.list_threads()] == ["t"]
    assert store.list_namespaces() == [("node",)] and store.sweep_ttl() == 0
    assert cache.get([KEY, OTHER]) == {KEY: LARGE, OTHER: LARGE}

    cache.clear()
    assert saver.get_thread("t") and store.get(("node",), "a")


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_used_cache_is_copied_with_its_settings(world, duplicate):
    serde = EncryptedSerializer(Reversing()) if duplicate is pickle.dumps else None
    (cache := world.cache(s3=0, key_prefix="app", serde=serde)).set({KEY: (1, None)})
    other = duplicate(cache)
    with pickle.loads(other) if isinstance(other, bytes) else other as other:
        assert other.get([KEY]) == {KEY: 1}


def test_bad_input_is_refused_before_any_request(world, wire):
    cache = world.cache()
    for call, argument in [
        (cache.get, KEY),
        (cache.get, [("node", "a")]),
        (cache.get, [((1,), "a")]),
        (cache.get, [(("node",), "\ud83d")]),
        (cache.set, [KEY]),
        (cache.set, {KEY: "value"}),
        (cache.set, {KEY: (1, "60")}),
        (cache.set, {KEY: (1, float("nan"))}),
        (cache.set, {OTHER: (1, None), KEY: (object(), None)}),
        (cache.clear, ("node",)),
    ]:
        with pytest.raises(InvalidInputError):
            call(argument)
    with pytest.raises(PayloadTooLargeError, match="S3Offload"):
        cache.set({OTHER: (1, None), KEY: (noise(4_300_000), None)})
    assert wire.take() == []

    cache.set({KEY: (1, -(10**30)), OTHER: (1, 10**400)})
    assert cache.get([KEY, OTHER]) == {OTHER: 1}


def test_local_cache_is_ready_to_use(transport):
    with local_cache(session=session(transport)) as cache:
        oracle = Oracle(cache)
        assert oracle.ask("a") == oracle.ask("a") == ["A"]
        assert oracle.worked == ["a"]
