import re
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest
from botocore.exceptions import ClientError

from langgraph_dynamodb import DynamoDBSaver, DynamoDBStore, S3Offload, StorageError
from langgraph_dynamodb.local import durable, emulator, server
from tests.support.graphs import chat, dialogue, noise, put, said, say, thread, values
from tests.support.world import session

pytestmark = pytest.mark.moto


@pytest.fixture
def data(tmp_path):
    return tmp_path / "new földer" / "data.sqlite"


@contextmanager
def command(data, port=0):
    """Yields the URL that the command prints, and kills it at the end."""
    words = ["local", "--data", data, "--port", str(port), "--bucket", "large"]
    program = [sys.executable, "-m", "langgraph_dynamodb.cli", *words]
    with subprocess.Popen(program, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = "".join(process.stdout.readline() for _ in range(4))
            yield re.search(r"AWS_ENDPOINT_URL_DYNAMODB=(http://127.0.0.1:\d+)", printed)[1]
        finally:
            process.kill()


@contextmanager
def embedded(data):
    with durable.opened(data) as app, server.serving(app) as url:
        app.create_bucket("large")
        yield url


def connect(kind, url, **options):
    s3 = S3Offload("large", prefix="pré fix+", endpoint_url=url)
    options |= {"session": session(), "boto_config": emulator.CONFIG}
    return kind("app", endpoint_url=url, s3=s3, **options)


def contents(url):
    dynamodb, s3 = (session().client(name, endpoint_url=url) for name in ("dynamodb", "s3"))
    return {
        "tables": dynamodb.list_tables()["TableNames"],
        "table": dynamodb.describe_table(TableName="app")["Table"],
        "ttl": dynamodb.describe_time_to_live(TableName="app")["TimeToLiveDescription"],
        "rows": dynamodb.scan(TableName="app")["Items"],
        "rules": s3.get_bucket_lifecycle_configuration(Bucket="large")["Rules"],
        "objects": [
            (one, s3.get_object_tagging(Bucket="large", Key=one["Key"])["TagSet"])
            for one in s3.list_objects_v2(Bucket="large")["Contents"]
        ],
    }


@pytest.mark.exhaustive
def test_all_that_was_acknowledged_is_there_after_a_kill(data, run):
    options = {"index_name": "recent", "ttl_seconds": 3600}
    with command(data) as url, connect(DynamoDBSaver, url, **options) as saver:
        saver.setup()
        for text in "ab":
            say(chat(saver, "delta"), text)
        saver.prune(["t"])
        for name in ("kept", "deleted"):
            put(saver, thread(name), {"big": noise(100_000)})
        saver.delete_thread("deleted")
        with connect(DynamoDBStore, url) as store:
            store.put(("ada",), "likes", {"tea": True})
        with DynamoDBSaver("dropped", session=session(), endpoint_url=url) as other:
            other.setup()
            put(other, thread())
        session().client("dynamodb", endpoint_url=url).delete_table(TableName="dropped")
        for _ in range(2):  # the second replaces a file, on a condition
            saver.backup("s3://large/archive")
        before = contents(url)
        refused = run("local", "--data", data, "--port", 0)
        assert (refused.code, "Another emulator is using it" in refused.err) == (1, True)

    with embedded(data) as url, connect(DynamoDBSaver, url, **options) as saver:
        assert contents(url) == before
        assert said(chat(saver, "delta")) == dialogue("a", "b")
        assert values(saver, thread("kept")) == {"big": noise(100_000)}
        assert saver.backup("s3://large/archive").copied == 0
        with connect(DynamoDBStore, url) as store:
            assert store.get(("ada",), "likes").value == {"tea": True}
        listed = run("threads", "--table", "app", "--endpoint-url", url, "--json").json
        assert [one["thread_id"] for one in listed["threads"]] == ["kept", "t"]


def test_what_could_not_be_kept_is_refused_and_no_credential_is_kept(data):
    secrets = {"aws_access_key_id": "MYKEYID", "aws_session_token": "MYTOKEN"}
    with embedded(data) as url:
        dynamodb, s3, sts = (
            session().client(name, endpoint_url=url, aws_secret_access_key="x", **secrets)
            for name in ("dynamodb", "s3", "sts")
        )
        s3.put_object(Bucket="large", Key="a", Body=b"MYBODY")
        for request in (
            lambda: dynamodb.execute_statement(Statement="DELETE FROM app"),
            lambda: s3.create_multipart_upload(Bucket="large", Key="b"),
            lambda: s3.copy_object(Bucket="large", Key="b", CopySource="large/a"),
            sts.get_caller_identity,
        ):
            with pytest.raises(ClientError) as raised:
                request()
            assert raised.value.response["ResponseMetadata"]["HTTPStatusCode"] == 400
        s3.meta.events.register("before-sign", lambda request, **_: add_origin(request))
        with pytest.raises(ClientError, match="serves only"):
            s3.get_object(Bucket="large", Key="a")
    assert re.findall(rb"MY(?:KEYID|TOKEN|BODY)", data.read_bytes()) == [b"MYBODY"]


def add_origin(request):
    request.headers["Origin"] = "null"


def test_a_full_disk_stops_it_before_it_acknowledges_anything(data, impatient):
    with (
        durable.opened(data) as app,
        server.serving(app) as url,
        DynamoDBSaver("app", session=session(), endpoint_url=url) as saver,
    ):
        saver.setup()
        put(saver, thread(), {"n": 1})
        app._file.execute("PRAGMA max_page_count = 1")  # no more pages than it has now
        with pytest.raises(StorageError):
            put(saver, thread(), {"big": noise(100_000)})
        with pytest.raises(StorageError, match="disk is full"):
            app.wait()
    with embedded(data) as url, connect(DynamoDBSaver, url) as saver:
        assert values(saver, thread()) == {"n": 1}


def test_a_file_that_is_not_its_own_is_left_as_it_is(run, tmp_path):
    text, database = tmp_path / "notes.txt", tmp_path / "other.sqlite"
    text.write_text("Not a database, but long enough to have a header. " * 9)
    with closing(sqlite3.connect(database)) as other:
        other.execute("CREATE TABLE requests (a)")
    for path, reason in ((text, "not a database"), (database, "another program's")):
        before = path.read_bytes()
        result = run("local", "--data", path, "--port", 0)
        assert (result.code, reason in result.err, path.read_bytes()) == (1, True, before)


def test_a_port_in_use_and_a_bad_bucket_are_named(run, data):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("local", "--data", data, "--port", taken.getsockname()[1])
    assert (result.code, "Pass --port" in result.err) == (1, True)
    for name in ("a", "a/b", ""):
        result = run("local", "--data", data, "--port", 0, "--bucket", name)
        assert (result.code, "--bucket" in result.err) == (2, True)
