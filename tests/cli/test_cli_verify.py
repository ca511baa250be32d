import pytest

from langgraph_dynamodb import StorageError
from tests.support.graphs import KINDS, chat, encrypted, noise, put, say, thread, values
from tests.support.wire import WRITES, before, denied

pytestmark = pytest.mark.one_transport

DAYS = 86_400


def verify(cli, *words):
    result = cli("verify", "--json", *words)
    assert result.code == (0 if result.json["ok"] else 3)
    return result.json


def problems(report):
    return " ".join(fault["problem"] for fault in report["damage"])


def patched(saver, name="t"):
    """A keyframe in S3, and two patches on it."""
    config = thread(name)
    for step in range(3):
        config = put(saver, config, {"a": noise(20_000), "step": step})
    return config


def leak_an_upload(saver, wire, config, size=20_000):
    """The transaction is refused, and so is the tidying up."""
    wire.inject(
        denied,
        lambda c: c.op in ("TransactWriteItems", "DeleteObjects", "BatchWriteItem"),
        times=None,
    )
    with pytest.raises(StorageError):
        put(saver, config, {"a": noise(size, seed=1)})
    wire.heal()


def test_sound_threads_have_no_damage_and_no_leaks(world, wire, cli):
    saver = world.saver(s3=300)
    for kind in KINDS:
        app = chat(saver, kind, snapshot_frequency=3)
        say(app, "hi", thread(kind))
        fork = app.get_state(thread(kind)).config
        say(app, "pay", thread(kind))
        say(app, "again", fork)
    saver.copy_thread("delta", "copy")
    saver.prune(["copy"], keep_last=2)
    wire.take()
    report = verify(cli, "--remove-leaks", "--yes")
    assert (report["damage"], report["leaks"], report["other_objects"]) == ([], [], 0)
    assert (report["threads"], report["checkpoints"]) == (4, len(world.rows("META")))
    assert (report["rows"], report["objects"]) == (len(world.rows()), len(world.objects()))
    assert not WRITES & {call.op for call in wire.take()}


@pytest.mark.exhaustive
def test_each_kind_of_damage_is_found_in_one_run(world, cli):
    saver = world.saver(s3=10_000)

    def row(name, kind, position):
        return [r for r in world.rows(kind) if r["PK"]["S"].endswith(name)][position]

    patched(saver, "lost-object")
    world.s3.delete_object(Bucket=world.bucket, Key=world.objects()[0]["Key"])
    patched(saver, "altered-object")
    world.s3.put_object(Bucket=world.bucket, Key=world.objects()[0]["Key"], Body=b"other")
    for name in ("altered-row", "lost-patch", "lost-parent", "sound"):
        patched(saver, name)
    world.put_row(row("altered-row", "META", 2) | {"put": {"S": "other"}})
    world.delete_row(row("lost-patch", "PAYLOAD", 1))
    world.delete_row(row("lost-parent", "META", 1))
    say(chat(saver, "delta"), "hi", thread("lost-write"))
    world.delete_row(row("lost-write", "WRITE", 0))

    found = {}
    for fault in verify(cli)["damage"]:
        found[fault["thread_id"]] = found.get(fault["thread_id"], "") + fault["problem"]
    expected = {
        "lost-object": "is missing from bucket",
        "altered-object": "incomplete or altered",
        "altered-row": "the row was altered",
        "lost-patch": "a payload that it is built from is missing",
        "lost-parent": "its parent is missing",
        "lost-write": "delta history has a hole",
    }
    assert found.keys() == expected.keys()
    assert all(words in found[name] for name, words in expected.items())
    assert "Damaged: lost-patch" in cli("verify", "lost-patch").out


def test_encrypted_data_is_checked_but_not_called_damaged(world, cli, with_key):
    saver = world.saver(s3=10_000, serde=encrypted())
    say(chat(saver, "delta"), "pay", thread("chat"))
    patched(saver)
    assert (report := verify(cli))["ok"] and report["encrypted_threads"] == 2
    with_key()
    assert (report := verify(cli))["ok"] and report["encrypted_threads"] == 0
    with_key("")
    world.s3.put_object(Bucket=world.bucket, Key=world.objects()[0]["Key"], Body=b"e other")
    assert "altered" in problems(verify(cli))


def test_a_prune_during_the_reading_is_not_damage(world, wire, cli):
    saver = world.saver(s3=10_000)
    patched(saver)
    hit = wire.inject(before(lambda: saver.prune(["t"])), "GetObject")
    assert verify(cli)["ok"] and hit


def test_expired_and_half_pruned_threads_are_not_damaged(world, wire, cli, clock):
    patched(world.saver(s3=10_000, ttl_seconds=DAYS), "expired")
    world.s3.delete_object(Bucket=world.bucket, Key=world.objects()[0]["Key"])
    patched(saver := world.saver(s3=10_000))
    wire.inject(denied, "BatchWriteItem")
    with pytest.raises(StorageError):
        saver.prune(["t"])
    clock.advance(2 * DAYS)
    assert (report := verify(cli))["ok"] and report["half_pruned"] == ["t"]


def test_leaks_are_removed_only_when_old_enough_and_confirmed(world, wire, cli, clock):
    saver = world.saver(s3=10_000)
    ended = world.saver(s3=10_000)
    put(ended, thread("ended"), {"a": noise(20_000)})
    sound = patched(saver)
    sound_objects = len(world.objects()) - 1
    wire.inject(denied, "DeleteItem", times=None)
    with pytest.raises(StorageError):
        ended.delete_thread("ended")
    wire.heal()
    leak_an_upload(saver, wire, sound)
    leak_an_upload(world.saver(), wire, thread("no-bucket"), size=400_000)
    saver.put_writes(thread(checkpoint_id="never"), [("a", noise(20_000))], "task")
    stored = world.rows(), world.objects()

    young = verify(cli, "--remove-leaks", "--yes")
    kinds = sorted(leak["kind"] for leak in young["leaks"])
    assert kinds == [*["ended"] * 4, "object", "part", "part", "write"]
    clock.advance(2 * DAYS)
    assert "Would remove 8 leaks." in cli("verify", "--remove-leaks", "--dry-run").out
    assert cli("verify", "--remove-leaks").code == 2
    assert (world.rows(), world.objects()) == stored

    assert verify(cli, "--remove-leaks", "--yes")["removed"] == 8
    assert (report := verify(cli))["ok"] and report["leaks"] == []
    assert (len(world.objects()), world.rows("PART"), world.rows("WRITE")) == (
        sound_objects,
        [],
        [],
    )
    assert values(world.saver(s3=True), thread()) == {"a": noise(20_000), "step": 2}


def test_objects_of_other_prefixes_damaged_and_arriving_threads_stay(world, wire, cli, clock):
    saver = world.saver(s3=10_000)
    patched(world.saver(s3=10_000, key_prefix="other"))
    patched(saver, "damaged")
    patched(saver, "source")
    # The copy gets as far as its upload, and can then neither go on nor withdraw.
    wire.inject(before(lambda: wire.inject(denied, times=None)), "PutObject")
    with pytest.raises(StorageError):
        saver.copy_thread("source", "arriving")
    wire.heal()
    for row in world.rows():
        if row["PK"]["S"].endswith("damaged"):
            world.put_row(row | {"gen": {"N": "5"}})
    stored = world.rows(), world.objects()
    clock.advance(2 * DAYS)
    report = verify(cli, "--remove-leaks", "--yes")
    assert (report["arriving"], report["other_objects"], report["leaks"]) == (["arriving"], 1, [])
    assert (world.rows(), world.objects()) == stored


def test_a_write_stays_if_its_checkpoint_comes_just_before_the_removal(world, wire, cli, clock):
    saver = world.saver()
    saver.put_writes(thread(checkpoint_id="late"), [("a", 1)], "task")
    clock.advance(2 * DAYS)
    hit = wire.inject(before(lambda: put(saver, thread(), id="late")), "GetItem")
    assert verify(cli, "--remove-leaks", "--yes")["removed"] == 0 and hit
    assert world.saver().get_tuple(thread()).pending_writes == [("task", "a", 1)]


def test_objects_whose_thread_has_expired_are_leaks_once_they_outlive_the_ttl(world, cli, clock):
    patched(world.saver(s3=10_000, ttl_seconds=DAYS), "expired")
    (expired,) = world.objects()
    patched(world.saver(s3=10_000, key_prefix="other"))
    patched(world.saver(s3=10_000))
    clock.advance(3 * DAYS)
    world.sweep_rows()

    for words in ([], ["--ttl-seconds", 30 * DAYS]):
        report = verify(cli, "--remove-leaks", "--yes", *words)
        assert [(one["kind"], one["key"]) for one in report["leaks"]] == [
            ("expired", expired["Key"])
        ]
        assert (report["removed"], report["other_objects"]) == (0, 1)
    assert "only with --ttl-seconds" in cli("verify").out
    assert verify(cli, "--remove-leaks", "--yes", "--ttl-seconds", DAYS)["removed"] == 1
    assert len(world.objects()) == 2 and expired not in world.objects()
