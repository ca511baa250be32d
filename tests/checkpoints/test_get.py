import pytest

from langgraph_dynamodb import CorruptDataError, InvalidInputError, UnsupportedFormatError
from langgraph_dynamodb.format import items
from tests.support import wire as faults
from tests.support.graphs import chat, id_of, noise, put, said, say, thread, values

BIG = noise(20_000)


@pytest.fixture(autouse=True)
def _quick_rereads(monkeypatch):
    monkeypatch.setattr("langgraph_dynamodb.operation.retry._PAUSES", (0, 0))


def three_steps(saver):
    config = thread()
    for n in range(3):
        config = put(saver, config, {"big": BIG, "n": n})
    saver.put_writes(config, [("n", 3)], "task")
    return config


def test_what_one_saver_stores_another_reads_at_once(world, wire):
    reader, writer = world.saver(), world.saver()
    put(writer, thread(), {"n": -1})
    assert values(reader, thread()) == {"n": -1}
    config = three_steps(writer)

    found = reader.get_tuple(thread())

    assert (found.config, found.pending_writes) == (config, [("task", "n", 3)])
    assert found.checkpoint["channel_values"] == {"big": BIG, "n": 2}


def test_a_saver_reads_its_own_latest_checkpoint_without_a_second_look(saver, wire):
    three_steps(saver)
    wire.take()

    assert saver.get_tuple(thread()).pending_writes == [("task", "n", 3)]
    assert sorted(call.op for call in wire.take()) == ["BatchGetItem", "Query", "Query"]


def test_a_saver_that_knows_the_latest_checkpoint_sees_what_others_did_since(world, saver):
    config, other = three_steps(saver), world.saver()

    other.put_writes(config, [("n", 4)], "task2")
    assert saver.get_tuple(thread()).pending_writes == [("task", "n", 3), ("task2", "n", 4)]

    newer = put(other, config, {"n": 5})
    found = saver.get_tuple(thread())
    assert (found.config, found.pending_writes) == (newer, [])

    other.delete_thread("t")
    assert saver.get_tuple(thread()) is None


def test_a_saver_that_knows_the_latest_checkpoint_sees_a_deletion_under_way(world, saver, wire):
    three_steps(saver)
    seen = []
    look = faults.before(lambda: seen.append(saver.get_tuple(thread())))
    wire.inject(look, lambda call: call.op == "BatchWriteItem")

    world.saver().delete_thread("t")

    assert seen == [None]


def test_every_read_of_a_thread_is_strongly_consistent(world, wire):
    for _ in range(2):
        say(chat(world.saver(), "delta"), "hi")
    list(world.saver().list(thread()))

    reads = [call.body for call in wire.take() if call.op in ("Query", "GetItem", "BatchGetItem")]
    requests = [r for body in reads for r in body.get("RequestItems", {"": body}).values()]
    assert len(requests) > 5
    assert all(request.get("ConsistentRead") for request in requests)


def test_mutating_a_result_does_not_change_the_next(saver):
    put(saver, thread(), {"log": ["a"]})
    values(saver, thread())["log"].append("b")
    assert values(saver, thread()) == {"log": ["a"]}


@pytest.mark.one_transport
def test_a_missing_payload_raises_instead_of_reading_as_an_older_checkpoint(world, saver):
    three_steps(saver)
    for row in world.rows("PAYLOAD"):
        world.delete_row(row)
        with pytest.raises(CorruptDataError):
            world.saver().get_tuple(thread())
        with pytest.raises(CorruptDataError):
            list(world.saver().list(thread()))
        world.put_row(row)


@pytest.mark.one_transport
def test_a_change_to_any_attribute_raises(world, saver):
    three_steps(saver)
    reader = world.saver(cache_bytes=0)
    for row in (world.rows("META")[-1], world.rows("PAYLOAD")[1], world.rows("WRITE")[0]):
        for name in row.keys() - {"PK", "SK"}:
            ((kind, value),) = row[name].items()
            altered = value + (b"?" if kind == "B" else "7")
            if name == "format":
                altered = "0"
            without = {other: row[other] for other in row.keys() - {name}}
            for damaged in (row | {name: {kind: altered}}, without):
                world.put_row(damaged)
                with pytest.raises(CorruptDataError):
                    reader.get_tuple(thread())
        world.put_row(row)


def test_a_missing_or_altered_object_raises(world):
    three_steps(world.saver(s3=1000))
    (key,) = [entry["Key"] for entry in world.objects()]
    world.s3.put_object(Bucket=world.bucket, Key=key, Body=world.read_object(key)[:-1] + b"?")
    with pytest.raises(CorruptDataError, match="altered"):
        world.saver(s3=1000).get_tuple(thread())
    world.s3.delete_object(Bucket=world.bucket, Key=key)
    with pytest.raises(CorruptDataError, match="missing from bucket"):
        world.saver(s3=1000).get_tuple(thread())


def test_a_missing_part_raises(world, saver):
    put(saver, thread(), {"big": noise(700_000)})
    world.delete_row(world.rows("PART")[1])
    with pytest.raises(CorruptDataError):
        world.saver().get_tuple(thread())


def test_a_saver_without_the_bucket_says_so(world):
    three_steps(world.saver(s3=1000))
    with pytest.raises(InvalidInputError, match="S3Offload"):
        world.saver().get_tuple(thread())


def test_a_row_cannot_point_outside_its_thread(world, wire):
    put(world.saver(s3=1000), thread(), {"big": BIG})
    (row,) = world.rows("PAYLOAD")
    item = {name: int(v["N"]) if "N" in v else next(iter(v.values())) for name, v in row.items()}
    item["remote"] = f'["{world.table}",0,"../../other/0/x",1,"0"]'
    world.put_row(row | {"remote": {"S": item["remote"]}, "sum": {"B": items.checksum(item)}})
    with pytest.raises(CorruptDataError):
        world.saver(s3=1000).get_tuple(thread())
    assert not [call for call in wire.take() if "other" in call.path]


def test_half_of_a_transaction_is_read_again(world, saver, wire):
    three_steps(saver)
    half = faults.edit_reply(lambda reply: reply["Items"].pop())
    hit = wire.inject(half, lambda call: call.op == "Query" and call.touches("PAYLOAD"))
    assert values(world.saver(), thread())["n"] == 2
    assert hit


def test_a_newer_format_is_refused(world, saver):
    three_steps(saver)
    world.put_row(world.rows("META")[-1] | {"format": {"N": "4"}})
    with pytest.raises(UnsupportedFormatError, match="Upgrade"):
        saver.get_tuple(thread())


def test_rows_of_others_are_skipped_and_left_alone(world, saver, caplog):
    config = three_steps(saver)
    strangers = [
        {"PK": {"S": "CHECKPOINT_t"}, "SK": {"S": "#1"}},
        {"PK": world.rows()[0]["PK"], "SK": {"S": "META##zzz"}, "n": {"N": "1.5"}},
    ]
    for row in strangers:
        world.put_row(row)

    assert saver.get_tuple(thread()).config == config
    assert len(list(saver.list(None))) == 3
    assert "META##zzz" in caplog.text
    assert "CHECKPOINT_t" not in caplog.text
    saver.delete_thread("t")
    assert [row for row in world.rows() if "sum" not in row] == strangers


@pytest.mark.one_transport
@pytest.mark.parametrize("removal", ["prune", "delete_thread"])
@pytest.mark.parametrize("warm", [True, False])
def test_a_read_that_races_a_removal_is_whole_or_none(world, wire, removal, warm):
    writer, remover = world.saver(), world.saver()
    config = three_steps(writer)
    put(world.saver(), config, {"n": 4})
    remove = getattr(remover, removal)
    argument = ["t"] if removal == "prune" else "t"
    wire.inject(faults.before(lambda: remove(argument)), lambda call: call.touches("WRITE"))

    assert (writer if warm else world.saver()).get_tuple(config) is None


@pytest.mark.one_transport
def test_no_two_names_share_a_key(world):
    names = ["a", "a#b", "a$23b", "a#", "a b", "\x00", "é/..", ":v0 #PK", "a" * 300, "a" * 301]
    places = [(p, t, ns) for p in ("", "a", "a#") for t in names[:4] for ns in ("", "b")]
    places += [("", name, ns) for name in names[4:] for ns in ["", name]]
    savers = {prefix: world.saver(key_prefix=prefix) for prefix in ("", "a", "a#")}
    for number, (prefix, name, ns) in enumerate(places):
        config = put(savers[prefix], thread(name, checkpoint_ns=ns), {"n": number}, id=name)
        savers[prefix].put_writes(config, [("n", number)], name)

    for number, (prefix, name, ns) in enumerate(places):
        (found,) = savers[prefix].list(thread(name, checkpoint_ns=ns))
        assert found.config == thread(name, checkpoint_ns=ns, checkpoint_id=name)
        assert found.checkpoint["channel_values"] == {"n": number}
        assert found.pending_writes == [(name, "n", number)]
    assert len(list(savers["a"].list(None))) == 8


def test_thread_ids_become_text(world, saver):
    say(chat(saver), "hi", thread(7))
    assert said(chat(world.saver()), thread("7")) == ["hi", "re: hi"]


def test_the_latest_checkpoint_is_the_one_with_the_greatest_id(saver):
    for checkpoint_id in ["a", "a$", "a#", "a b", "a!"]:
        put(saver, thread(), id=checkpoint_id)
    assert [id_of(found.config) for found in saver.list(thread())] == ["a$", "a#", "a!", "a b", "a"]
