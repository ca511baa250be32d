import pytest
from langgraph.types import Command

from langgraph_dynamodb import PayloadTooLargeError, StorageError
from tests.support import wire as faults
from tests.support.graphs import (
    KINDS,
    begin_run,
    chat,
    dialogue,
    nested,
    noise,
    put,
    said,
    say,
    thread,
    values,
)

MB = 1024 * 1024
TRANSACT = "TransactWriteItems"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.sampled
def test_a_run_pauses_on_one_saver_and_resumes_on_another(world, kind, durability):
    paid = []
    first = chat(world.saver(), kind, paid=paid)
    say(first, "hi", durability=durability)
    assert say(first, "pay", durability=durability)["__interrupt__"][0].value == "pay?"

    chat(world.saver(), kind, paid=paid).invoke(Command(resume="yes"), thread())

    assert said(chat(world.saver(), kind)) == [*dialogue("hi"), "pay", "approved: yes", "quoted"]
    assert paid == ["quote"]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_subgraph_keeps_its_own_state_under_ainvoke(world, kind):
    await nested(world.saver(), kind).ainvoke({"log": ["a"]}, thread())
    state = await nested(world.saver(), kind).ainvoke({"log": ["b"]}, thread())
    assert state["log"][-1] == "a|re: a|b|re: b"


@pytest.mark.parametrize("s3", [None, True])
def test_a_megabyte_of_noise_comes_back_from_every_place(world, s3):
    saver, data = world.saver(s3=s3), [noise(MB, seed) for seed in range(4)]
    config = put(saver, thread(), {"state": data[0]}, {"note": data[1]})
    saver.put_writes(config, [("result", data[2]), ("__interrupt__", data[3])], "task")

    found = world.saver(s3=s3).get_tuple(thread())

    assert found.checkpoint["channel_values"] == {"state": data[0]}
    assert found.metadata["note"] == data[1]
    assert [value for _, _, value in found.pending_writes] == [data[3], data[2]]
    assert bool(world.objects()) == bool(s3)


@pytest.mark.one_transport
def test_past_the_limit_the_error_names_the_remedy_and_nothing_is_written(world, saver, wire):
    config, large = put(saver, thread(), {"n": 1}), noise(5 * MB)
    wire.take()
    for call in (
        lambda: put(saver, config, {"n": large}),
        lambda: put(saver, config, {"n": 2}, {"note": large}),
        lambda: saver.put_writes(config, [("n", large)], "task"),
    ):
        with pytest.raises(PayloadTooLargeError, match="S3Offload"):
            call()
    assert not [call for call in wire.take() if call.op in faults.WRITES]
    assert values(world.saver(), thread()) == {"n": 1}


@pytest.mark.one_transport
def test_a_state_that_grows_in_steps_may_pass_the_limit_on_one_call(world, saver):
    config, parts = thread(), []
    for seed in range(3):
        parts.append(noise(3 * MB // 2, seed))
        config = put(saver, config, {"parts": parts})
    assert values(world.saver(), thread()) == {"parts": parts}


@pytest.mark.one_transport
def test_a_state_that_could_not_be_read_back_is_refused(world):
    with pytest.raises(PayloadTooLargeError, match="outside the graph's state"):
        put(world.saver(s3=True), thread(), {"zeros": bytes(256 * MB)})
    assert world.rows() == world.objects() == []


def test_meta_and_payload_land_in_one_transaction(saver, wire):
    begin_run(saver, wire)
    put(saver, thread(), {"n": 1})
    (call,) = wire.take()
    assert call.op == TRANSACT
    assert call.touches("META")
    assert call.touches("PAYLOAD")
    assert call.touches("HEAD")


@pytest.mark.parametrize(
    "fault",
    [
        faults.lose_reply,
        faults.hang_up,
        faults.refuse("InternalServerError", 500),
        faults.refuse("ThrottlingException"),
        faults.refuse("TransactionInProgressException"),
        faults.cancel("None", "TransactionConflict", "None"),
        faults.cancel("ThrottlingError", "None", "None"),
    ],
)
def test_a_put_is_retried_under_one_token(world, saver, wire, fault):
    begin_run(saver, wire)
    wire.inject(fault, TRANSACT, times=2)
    put(saver, thread(), {"n": 1})

    tokens = [call.body.get("ClientRequestToken") for call in wire.take()]
    assert len(tokens) == 3
    assert len(set(tokens)) == 1
    assert tokens[0]
    assert len(world.rows("META")) == len(world.rows("PAYLOAD")) == 1


def test_every_value_is_stored_whatever_new_versions_says(world, saver):
    checkpoint = saver.get_tuple(put(saver, thread(), {"a": 1, "b": None})).checkpoint
    saver.put(thread("fork"), checkpoint, {}, {})
    assert values(world.saver(), thread("fork")) == {"a": 1, "b": None}


def test_putting_an_id_again_replaces_it_and_leaves_its_children_whole(world, saver):
    big = noise(20_000)
    parent = put(saver, thread(), {"big": big, "n": 1}, id="1")
    saver.put_writes(parent, [("n", 2)], "task")
    child = put(saver, parent, {"big": big, "n": 2}, id="2")

    put(world.saver(), thread(), {"other": True}, {"again": True}, id="1")

    found = world.saver().get_tuple(parent)
    assert found.checkpoint["channel_values"] == {"other": True}
    assert (found.metadata, found.pending_writes) == ({"again": True}, [("task", "n", 2)])
    assert values(world.saver(), child) == {"big": big, "n": 2}
    sibling = put(saver, parent, {"big": big, "n": 3}, id="3")  # this saver remembers the old one
    assert values(world.saver(), sibling) == {"big": big, "n": 3}


def test_two_workers_children_of_one_checkpoint_both_stay_whole(world):
    big, workers = noise(20_000), [world.saver(), world.saver()]
    tips = [put(workers[0], thread(), {"big": big, "log": []})] * 2
    for step in range(3):
        tips = [
            put(worker, tip, {"big": big, "log": [name] * (step + 1)})
            for worker, tip, name in zip(workers, tips, "ab", strict=True)
        ]
    logs = [values(world.saver(), tip) for tip in tips]
    assert logs == [{"big": big, "log": ["a"] * 3}, {"big": big, "log": ["b"] * 3}]


def test_a_put_does_not_patch_a_parent_that_another_worker_pruned(world, saver):
    big = noise(20_000)
    parent = put(saver, thread(), {"big": big, "n": 1})
    put(world.saver(), parent, {"n": 2})
    world.saver().prune(["t"])

    fork = put(saver, parent, {"big": big, "n": 3})

    assert values(world.saver(), fork) == {"big": big, "n": 3}


class TestWhatBecomesOfUploads:
    @pytest.fixture(params=["bucket", "table"])
    def attempt(self, request, world, impatient):
        """Puts a large state, and tells whether its upload is still there."""
        s3 = request.param == "bucket" or None
        saver = world.saver(s3=s3)

        def attempt():
            put(saver, thread(), {"big": noise(400_000)})

        attempt.kept = lambda: bool(world.objects() or world.rows("PART"))
        attempt.reads_back = lambda: values(world.saver(s3=s3), thread()) == {"big": noise(400_000)}
        return attempt

    def test_a_put_that_landed_unanswered_succeeds(self, wire, attempt):
        wire.inject(faults.lose_reply, TRANSACT, times=None)
        attempt()
        assert attempt.reads_back()

    def test_a_put_that_landed_and_was_then_refused_succeeds(self, wire, attempt):
        wire.inject(faults.lose_reply, TRANSACT)
        wire.inject(faults.denied, TRANSACT)
        attempt()
        assert attempt.reads_back()

    @pytest.mark.parametrize("fault", [faults.denied, faults.refuse("ThrottlingException")])
    def test_they_are_removed_if_every_attempt_was_refused(self, wire, attempt, fault):
        wire.inject(fault, TRANSACT, times=None)
        with pytest.raises(StorageError):
            attempt()
        assert not attempt.kept()

    @pytest.mark.parametrize(
        "fault",
        [
            faults.hang_up,
            faults.refuse("InternalServerError", 500),
            faults.refuse("TransactionInProgressException"),
        ],
    )
    def test_they_are_kept_if_an_attempt_may_still_land(self, wire, attempt, fault):
        wire.inject(fault, TRANSACT)
        wire.inject(faults.denied, TRANSACT)
        with pytest.raises(StorageError):
            attempt()
        assert attempt.kept()

    def test_a_put_that_lands_after_it_failed_reads_whole(self, wire, attempt):
        late = []
        wire.inject(lambda call, forward: late.append(forward), TRANSACT)
        wire.inject(faults.denied, TRANSACT)
        with pytest.raises(StorageError):
            attempt()
        late[0]()
        assert attempt.reads_back()

    def test_they_are_kept_if_the_read_back_fails(self, wire, attempt):
        wire.inject(faults.denied, lambda call: call.op in (TRANSACT, "GetItem"), times=None)
        with pytest.raises(StorageError, match="TransactWriteItems"):
            attempt()
        assert attempt.kept()


def test_one_failed_upload_removes_the_others(world, wire):
    saver = world.saver(s3=0)
    wire.inject(faults.denied, "PutObject", skip=1)
    with pytest.raises(StorageError, match="s3:PutObject"):
        put(saver, thread(), {"n": 1})
    assert world.rows() == world.objects() == []


def test_an_upload_that_reads_back_wrong_is_never_named(world, wire):
    saver = world.saver(s3=1000)
    wire.inject(lambda call, forward: faults.Response(b"", 200), "PutObject")
    with pytest.raises(StorageError, match="did not read back"):
        put(saver, thread(), {"big": noise(5000)})
    assert world.rows() == []


def test_objects_are_encrypted_with_the_key_that_is_given(world, wire):
    put(world.saver(s3=world.offload(threshold_bytes=0, kms_key_id="alias/ours")), thread())
    keys = {
        c.headers["X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id"]
        for c in wire.take()
        if c.op == "PutObject"
    }
    assert keys == {"alias/ours"}


@pytest.mark.one_transport
@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_put_back_under_its_own_config_keeps_its_history(world, saver, kind):
    say(chat(saver, kind), "a")
    found = saver.get_tuple(thread())
    saver.put(found.config, found.checkpoint, {**found.metadata, "title": "A"}, {})

    again = world.saver().get_tuple(thread())
    assert (again.parent_config, again.metadata["title"]) == (found.parent_config, "A")
    assert said(chat(world.saver(), kind)) == dialogue("a")
