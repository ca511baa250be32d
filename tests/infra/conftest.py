import json
import secrets
from contextlib import contextmanager

import pytest

from tests.infra import stacks
from tests.support.world import TEST_ON, new_world

TOOLS = ["cloudformation", pytest.param("terraform", marks=pytest.mark.terraform)]


@pytest.fixture(scope="session", params=TOOLS)
def tool(request):
    if TEST_ON != "moto":
        pytest.skip("deploys only on moto")
    return getattr(stacks, request.param)


@contextmanager
def full_stack(tool, folder):
    with new_world() as world:
        options = {
            "table_name": "agents",
            "bucket_name": f"state-{secrets.token_hex(8)}",
            "bucket_prefix": "apps/agent",
            "object_lifetime_days": 30,
            "item_object_lifetime_days": 90,
            "kms_key_arn": world.client("kms").create_key()["KeyMetadata"]["Arn"],
            "backup_bucket_name": world.new_bucket(),
            "alarm_topic_arn": "arn:aws:sns:us-east-1:123456789012:on-call",
        }
        outputs, bucket = tool(world, options, folder), {"Bucket": options["bucket_name"]}
        # The emulator speaks plain HTTP, so the policy that demands TLS is set aside.
        policy = json.loads(world.s3.get_bucket_policy(**bucket)["Policy"])
        world.s3.delete_bucket_policy(**bucket)
        yield stacks.Stack(world, options, outputs, policy)


@pytest.fixture(scope="session")
def full(tool, tmp_path_factory):
    """A stack with a bucket, a key and all else that a careful team would ask for."""
    with full_stack(tool, tmp_path_factory.mktemp("full")) as stack:
        yield stack


@pytest.fixture
def expendable(tool, tmp_path):
    """Like `full`, for a test that takes it apart."""
    with full_stack(tool, tmp_path) as stack:
        yield stack


@pytest.fixture(scope="session")
def bare(tool, tmp_path_factory):
    """A stack with every option the other way: a table alone, which the application scans."""
    options = {
        "index_name": "",
        "point_in_time_recovery": False,
        "deletion_protection": False,
        "allow_scan": True,
    }
    with new_world() as world:
        yield stacks.Stack(world, options, tool(world, options, tmp_path_factory.mktemp("bare")))


@pytest.fixture
def stack(request, full, bare):
    """Whichever of the two the test is parametrized with."""
    return {"full": full, "bare": bare}[request.param]
