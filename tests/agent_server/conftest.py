"""Runs `langgraph dev` on 127.0.0.1, set up as docs/agent-server.md says."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from tests.support.world import new_world

HERE = Path(__file__).parent
GRAPHS = ("plain", "delta", "transcript", "nested")
# Without these, the server would report to its makers and ask for its newest version.
OFFLINE = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
}


def documented(language):
    page = (HERE.parents[1] / "docs/agent-server.md").read_text()
    return re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1]


@pytest.fixture(scope="session")
def world():
    with new_world() as world:
        yield world


@pytest.fixture(scope="session")
def saver(world):
    """Another process's saver, on the server's table."""
    world.s3.create_bucket(Bucket="my-bucket")
    return world.saver("checkpoints", index_name="recent", s3=world.offload("my-bucket"))


@pytest.fixture(scope="session")
def server(world, saver, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    shutil.copy(HERE / "app.py", folder)
    (folder / "persistence.py").write_text(documented("python"))
    graphs = {"graphs": {name: f"./app.py:{name}" for name in GRAPHS}}
    (folder / "langgraph.json").write_text(json.dumps(json.loads(documented("json")) | graphs))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    command += ["--n-jobs-per-worker", "10"]  # as in production; `langgraph dev` has only one
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("LANG")}
    environment = inherited | OFFLINE | {"AWS_ENDPOINT_URL": world.url, "LOG_COLOR": "false"}
    log = folder / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output
        ) as process,
    ):
        try:
            url = f"http://127.0.0.1:{port}"
            while not is_up(url):
                assert process.poll() is None, log.read_text()
                time.sleep(0.2)
            yield url, log
        finally:
            process.kill()


def is_up(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/ok", trust_env=False).is_success
    return False


@pytest.fixture
def client(server):
    url, log = server
    start = log.stat().st_size
    with get_sync_client(url=url, api_key=None) as client:
        yield client
    print(logged := log.read_bytes()[start:].decode())  # shown if the test fails
    assert "[langgraph_dynamodb]" not in logged  # such as a warning of a fork that nobody meant
