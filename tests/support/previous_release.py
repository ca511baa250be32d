"""Release 0.1, imported under another name, so that tests can store threads as it did."""

import importlib.util
import io
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import pytest

from langgraph_dynamodb.local import emulator
from tests.support.world import session

COMMIT = "6c9cfc5"
_folder = tempfile.TemporaryDirectory()


@cache
def package():
    command = ["git", "archive", COMMIT, "langgraph_dynamodb"]
    found = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if found.returncode:
        pytest.skip(f"needs a clone that has commit {COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(found.stdout)) as files:
        files.extractall(_folder.name, filter="data")
    path = Path(_folder.name, "langgraph_dynamodb", "__init__.py")
    spec = importlib.util.spec_from_file_location("previous_release", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def saver(world, *, s3=None, **options):
    """`s3` is a threshold in bytes. The table must be set up already."""
    old = package()
    offload = s3 and old.S3Offload(world.bucket, endpoint_url=world.url, threshold_bytes=s3)
    connection = {"session": session(), "endpoint_url": world.url, "boto_config": emulator.CONFIG}
    return old.DynamoDBSaver(world.table, s3=offload, **connection, **options)
