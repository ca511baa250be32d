"""What the templates make for the cache."""

from fnmatch import fnmatchcase

import pytest

from tests.infra.test_policies import needs, run_cache
from tests.infra.test_templates import rules
from tests.support.world import new_world


@pytest.mark.parametrize("stack", ["full", "bare"], indirect=True)
@pytest.mark.sampled
def test_the_application_may_use_the_cache_without_setup(stack):
    stack.world.wire.take()
    run_cache(stack.cache())

    needed = {need for call in stack.world.wire.take() for need in needs(stack, call)}
    assert {"dynamodb:PutItem", "dynamodb:Query"} <= {action for action, _ in needed}
    grants = stack.grants("application")
    for action, resource in needed:
        assert any(one == action and fnmatchcase(resource, on) for one, on in grants), action


def test_lifetimes_that_equal_the_caches_share_its_rule(tool, tmp_path):
    options = {"bucket_name": "shared-rule", "bucket_prefix": "app"}
    options |= {"object_lifetime_days": 45, "item_object_lifetime_days": 45}
    with new_world() as world:
        tool(world, options, tmp_path)

        assert [days for _, _, days in rules(world, "shared-rule")] == [45]
