import pickle
from pathlib import Path

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command

from langgraph_dynamodb import ArchiveError, CorruptDataError, InvalidInputError, StorageError
from tests.support.graphs import (
    KINDS,
    chat,
    dialogue,
    encrypted,
    nested,
    noise,
    put,
    said,
    say,
    thread,
    values,
)
from tests.support.wire import WRITES, before, denied

once = pytest.mark.one_transport


def failures(operation, *args, **options):
    with pytest.raises(ArchiveError) as raised:
        operation(*args, **options)
    return [(notice.thread_id, notice.reason) for notice in raised.value.report.failed]


@once
@pytest.mark.parametrize(("kind", "secret"), [*((kind, False) for kind in KINDS), ("delta", True)])
@pytest.mark.sampled
def test_a_paused_conversation_finishes_after_its_table_and_bucket_are_lost(
    world, folder, kind, secret
):
    serde, paid = encrypted() if secret else None, []
    saver = world.saver(s3=2000, serde=serde)
    app = chat(saver, kind, paid=paid)
    app.invoke({"document": noise(5000), "messages": [HumanMessage("hi")]}, thread())
    say(app, "pay")
    history = list(saver.list(thread()))
    assert world.objects()

    world.saver(s3=2000).backup(folder.location)  # without the key
    world.lose_table()
    world.delete_bucket(world.bucket)
    options = {"s3": world.offload(world.new_bucket(), threshold_bytes=2000)}
    assert world.saver(**options).restore(folder.location).copied == 1

    saver = world.saver(serde=serde, **options)
    assert list(saver.list(thread())) == history
    assert [one.thread_id for one in saver.list_threads(interrupted=True)] == ["t"]
    app = chat(saver, kind, paid=paid)
    assert app.invoke(Command(resume="yes"), thread())["document"] == noise(5000)
    assert said(app) == [*dialogue("hi"), "pay", "approved: yes", "quoted"]
    assert paid == ["quote"]
    if secret:
        with pytest.raises(CorruptDataError, match="encrypted"):
            world.saver(**options).get_tuple(thread())


async def test_a_subgraph_goes_through_s3_to_another_table_and_prefix(world, saver, in_s3):
    await nested(saver).ainvoke({"log": ["a"]}, thread())
    assert (await saver.abackup(in_s3.location)).copied == 1
    other = world.saver(f"{world.table}-2", key_prefix="tenant#2", s3=0)
    assert (await other.arestore(in_s3.location)).copied == 1
    result = await nested(other).ainvoke({"log": ["b"]}, thread())
    assert result["log"][-1] == "|".join(dialogue("a", "b"))


@once
def test_a_value_larger_than_a_part_may_be_comes_back(world, folder):
    saver, content = world.saver(s3=True), noise(17 * 2**20)
    put(saver, thread(), {"content": content})
    report = saver.backup(folder.location)
    assert max(map(len, folder.files().values())) <= 4 * 2**20
    assert report.part_bytes < 1.34 * len(content)
    other = world.saver(f"{world.table}-2", s3=True)
    other.restore(folder.location)
    assert values(other, thread())["content"] == content


@once
def test_any_id_comes_back_and_no_file_name_tells_it(saver, elsewhere, folder):
    ids = ["../../x", "Ana", "ana", "a#b$23\n\x00", "é😀" * 300]
    for name in ids:
        put(saver, thread(name, checkpoint_ns="sub|" * 200), {"n": name})
    saver.backup(folder.location)
    assert not any("ana" in path.lower() or len(path) > 120 for path in folder.files())
    seen = []
    elsewhere.restore(folder.location, progress=seen.append)
    assert sorted(seen) == sorted(ids)
    for name in ids:
        assert values(elsewhere, thread(name, checkpoint_ns="sub|" * 200)) == {"n": name}


@once
def test_a_thread_with_checkpoints_is_never_overwritten(saver, elsewhere, folder, caplog):
    put(saver, thread("a"), {"n": 1}), put(saver, thread("b"), {"n": 2})
    saver.backup(folder.location)
    put(elsewhere, thread("a"), {"n": "mine"})
    report = elsewhere.restore(folder.location, revive=True)
    assert (report.copied, [(n.thread_id, n.reason) for n in report.skipped]) == (
        1,
        [("a", "occupied")],
    )
    assert "'a'" in caplog.text
    assert values(elsewhere, thread("a")) == {"n": "mine"}
    put(elsewhere, elsewhere.get_tuple(thread("b")).config, {"n": 3})
    assert elsewhere.restore(folder.location, thread_ids=["b"]).unchanged == 1
    assert values(elsewhere, thread("b")) == {"n": 3}
    assert failures(elsewhere.restore, folder.location, thread_ids=["a", "typo"]) == [
        ("a", "occupied"),
        ("typo", "missing"),
    ]


@once
def test_a_deleted_thread_comes_back_only_when_told_to(saver, folder):
    put(saver, thread(), {"n": 1})
    saver.backup(folder.location)
    saver.delete_thread("t")
    assert [notice.reason for notice in saver.restore(folder.location).skipped] == ["deleted"]
    assert failures(saver.restore, folder.location, thread_ids=["t"]) == [("t", "deleted")]
    assert saver.get_tuple(thread()) is None
    assert saver.restore(folder.location, revive=True).copied == 1
    assert values(saver, thread()) == {"n": 1}
    report = saver.backup(folder.location)
    assert (report.unchanged, report.erased, report.parts) == (1, 0, 0)


@once
def test_an_expired_thread_stays_archived_and_gets_a_new_ttl(world, wire, folder, clock):
    saver = world.saver(ttl_seconds=1000)
    saver.delete_thread("t")  # an earlier thread of that id must not count against this one
    say(chat(saver, "delta"), "hi")
    saver.backup(folder.location)
    clock.advance(2000)
    world.sweep_rows()
    wire.inject(denied, lambda call: call.op in WRITES and call.touches("PAYLOAD"))
    with pytest.raises(StorageError):
        saver.restore(folder.location)
    assert saver.backup(folder.location).erased == 0

    assert saver.restore(folder.location).copied == 1
    clock.advance(999)
    world.sweep_rows()
    assert said(chat(saver, "delta")) == dialogue("hi")
    clock.advance(2)
    assert saver.get_tuple(thread()) is None


SPOILS = {
    "altered part": lambda a: a.flip(a.parts()[-1]),
    "empty part": lambda a: a.write(a.parts()[0], b""),
    "longer part": lambda a: a.write(a.parts()[0], a.files()[a.parts()[0]] + b"\n"),
    "lost part": lambda a: a.remove(a.parts()[-1]),
    "altered manifest": lambda a: a.flip(a.manifest_path()),
    "empty manifest": lambda a: a.write(a.manifest_path(), b""),
    "huge manifest": lambda a: a.write(a.manifest_path(), b" " * 2**21),
    "lost manifest": lambda a: a.remove(a.manifest_path()),
    "another's manifest": lambda a: a.write(a.manifest_path(), a.files()[a.manifest_path("fine")]),
}


@once
@pytest.mark.sampled
def test_a_damaged_thread_is_reported_restores_nothing_and_is_mended_by_a_backup(
    world, saver, elsewhere, archive, small_parts
):
    put(saver, thread(), {"content": noise(4000)}), put(saver, thread("fine"), {"n": 1})
    saver.backup(archive.location)
    assert len(archive.parts()) > 1
    for name, spoil in SPOILS.items():
        spoil(archive)
        ((thread_id, reason),) = failures(elsewhere.restore, archive.location)
        assert (thread_id, reason) == ("t" if "part" in name else None, "damaged"), name
        assert {row["PK"]["S"] for row in world.rows(table=elsewhere.table_name)} == {
            "THREAD##fine"
        }
        mended = saver.backup(archive.location, thread_ids=["t"], verify=name == "altered part")
        assert mended.copied == 1
    assert archive.parts() == archive.named_parts()
    assert elsewhere.restore(archive.location).copied == 1
    assert values(elsewhere, thread()) == {"content": noise(4000)}


@once
def test_a_newer_format_is_neither_read_nor_replaced(saver, elsewhere, folder):
    put(saver, thread(), {"n": 1})
    saver.backup(folder.location)
    folder.write(folder.manifest_path(), b'{"format":3}')
    with pytest.raises(ArchiveError, match="Upgrade") as raised:
        elsewhere.restore(folder.location)
    assert pickle.loads(pickle.dumps(raised.value)).report == raised.value.report
    assert failures(saver.backup, folder.location) == [("t", "unsupported")]
    assert folder.thread_manifest() == {"format": 3}


@once
def test_threads_outlive_the_manifest_and_strangers_files(saver, elsewhere, folder, caplog):
    put(saver, thread(), {"n": 1})
    saver.backup(folder.location)
    folder.flip("archive.json")
    for path in ("threads/.DS_Store", folder.manifest_path().replace("head.json", "notes.txt")):
        folder.write(path, b"x")
    report = elsewhere.restore(folder.location)
    assert (report.copied, report.as_of) == (1, None)
    assert "archive.json" in caplog.text


@once
def test_a_restore_follows_a_backup_that_replaces_the_parts_under_it(saver, elsewhere, wire, in_s3):
    config = put(saver, thread(), {"n": 1})
    saver.backup(in_s3.location)
    put(saver, config, {"n": 2})
    hit = wire.inject(
        before(lambda: saver.backup(in_s3.location)),
        lambda call: call.op == "GetObject" and call.path.endswith(".jsonl"),
    )
    assert elsewhere.restore(in_s3.location).copied == 1
    assert hit
    assert values(elsewhere, thread()) == {"n": 2}


@once
def test_a_location_that_cannot_be_meant_is_refused_by_name(world, tmp_path, monkeypatch):
    saver = world.saver(s3=True)
    monkeypatch.chdir(tmp_path)
    own = f"s3://{world.bucket}/langgraph/{world.table}"
    for location in [
        "",
        " ",
        None,
        b"x",
        "s3://",
        "gs://b/x",
        " s3://abc",
        Path("s3://abc/x"),
        own,
    ]:
        with pytest.raises(InvalidInputError, match=r"^location"):
            saver.backup(location)
    with pytest.raises(InvalidInputError, match="holds no archive"):
        saver.restore("mistyped")
    with pytest.raises(InvalidInputError, match="thread_ids"):
        saver.backup("here", thread_ids="t")
    with pytest.raises(InvalidInputError, match="revive"):
        saver.restore("here", revive="no")
    with pytest.raises(InvalidInputError, match="progress"):
        saver.backup("here", progress=True)
    assert not list(tmp_path.iterdir())
    with pytest.raises(StorageError, match=f"'{world.bucket}-not' does not exist"):
        saver.backup(f"s3://{world.bucket}-not/x")
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="file' cannot be used as an archive"):
        saver.backup("file")


@once
def test_locations_are_read_as_users_type_them(world, saver, elsewhere, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    put(saver, thread(), {"n": 1})
    saver.backup("~/my backups?#/é/")
    assert elsewhere.restore(tmp_path / "my backups?#" / "é").copied == 1
    for written, read in [("", "/"), ("/a b+é/", "/a b+é")]:
        saver.backup(f"s3://{world.bucket}{written}")
        assert elsewhere.restore(f"S3://{world.bucket}{read}").unchanged == 1
