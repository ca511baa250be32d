import asyncio
import gc
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from langgraph_dynamodb.aws import client, provisioning
from langgraph_dynamodb.thread import lease
from tests.support import contract, shortcuts
from tests.support.world import ELSEWHERE, TEST_ON, new_world

if not ELSEWHERE:
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="local",
        AWS_SECRET_ACCESS_KEY="local",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        # A client that a test forgets to point at the emulator reaches nothing.
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
    )
os.environ["LANGSMITH_TRACING"] = "false"
shortcuts.take()
if TEST_ON == "moto":
    shortcuts.skip_signing()
if not ELSEWHERE:
    provisioning._READ_PAUSE = 0.001  # an emulator's lifecycle rules are never stale


def pytest_generate_tests(metafunc):
    if "transport" in metafunc.fixturenames:
        # MiniStack needs a newer botocore than aioboto3 admits.
        once = TEST_ON == "ministack" or metafunc.definition.get_closest_marker("one_transport")
        metafunc.parametrize("transport", ["boto3"] if once else ["boto3", "aioboto3"])


def pytest_collection_modifyitems(items):
    # The longest tests start first, so that no worker ends long after the others.
    items.sort(key=lambda item: item.path.parent.name != "soak")
    seen = set()
    for item in items:
        if item.get_closest_marker("sampled"):
            test = item.function, item.callspec.params.get("transport")
            if test in seen:
                item.add_marker("exhaustive")
            seen.add(test)
        for emulator in {"moto", "ministack"} - {TEST_ON}:
            if item.get_closest_marker(emulator):
                item.add_marker(pytest.mark.skip(f"runs only with TEST_ON={emulator}"))


def pytest_collection_finish():
    gc.freeze()  # what was imported is never garbage, and is slow to search for it


@pytest.fixture
def world(transport):
    with new_world(transport) as world:
        yield world
    if not ELSEWHERE:
        contract.check(world.wire.history)


@pytest.fixture
def wire(world):
    return world.wire


@pytest.fixture
def saver(world):
    return world.saver()


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as pool:
        yield pool


@pytest.fixture
def impatient(monkeypatch):
    """Shortens the retry budget, for faults that never end."""
    monkeypatch.setattr(client, "BUDGET_SECONDS", 0.3)


@pytest.fixture
def frozen(monkeypatch):
    """No lease is renewed between puts, as if every worker were frozen inside its node."""
    monkeypatch.setattr(lease, "_renew", lambda *_: asyncio.sleep(0))


class Clock:
    """`time.time`, which stands still until it is advanced."""

    def __init__(self):
        self.now = time.time()

    def advance(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    if ELSEWHERE:
        pytest.skip("needs an emulator")
    clock = Clock()
    monkeypatch.setattr(time, "time", lambda: clock.now)
    return clock
