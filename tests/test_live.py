"""The check against a user's own account, tried on the emulator."""

import pytest

from tests import live
from tests.format.release_0_1 import TABLE
from tests.support.graphs import put, thread, values

pytestmark = [pytest.mark.one_transport, pytest.mark.moto]


def left(world):
    return world.dynamodb.list_tables()["TableNames"] + world.s3.list_buckets()["Buckets"]


@pytest.mark.exhaustive
def test_it_measures_and_tests_in_one_table_which_it_removes_and_touches_no_other(
    world, wire, monkeypatch, capfd
):
    monkeypatch.setenv("AWS_ENDPOINT_URL", world.url)
    put(theirs := world.saver(TABLE), thread(), {"a": 1})
    tests = [  # the second would write to TABLE
        "tests/store/test_store_graphs.py",
        "tests/lifecycle/test_rewrite.py::test_the_last_releases_table_and_archive_open",
    ]
    assert live.main(["aws", "--yes", "--turns", "2", "--", *tests]) == 0
    printed = capfd.readouterr().out
    assert all(words in printed for words in ("median ms", "write units", " passed"))
    assert [call.op for call in wire.take()].count("CreateTable") == 1
    assert (left(world), values(theirs, thread())) == ([TABLE], {"a": 1})
    wire.history.clear()  # making and removing all this takes more than the shipped policies allow


def test_it_makes_nothing_unasked_and_leaves_nothing_when_interrupted(world, wire, monkeypatch):
    def interrupt(*_):
        assert len(left(world)) == 2
        raise KeyboardInterrupt

    with pytest.raises(SystemExit):
        live.main([])
    assert (live.main([world.url]), wire.take()) == (2, [])
    monkeypatch.setattr(live, "measure", interrupt)
    assert (live.main([world.url, "--yes"]), left(world)) == (130, [])
    wire.history.clear()
