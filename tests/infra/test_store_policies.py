"""What the templates make for the store. `test_policies.py` shows that no grant is spare."""

from fnmatch import fnmatchcase

import pytest
import yaml

from langgraph_dynamodb.store.search import vector_index
from tests.infra.stacks import Stack
from tests.infra.test_policies import needs
from tests.support.contract import TEMPLATE
from tests.support.graphs import noise
from tests.support.world import new_world


def refused(stack, role):
    needed = {need for call in stack.world.wire.take() for need in needs(stack, call)}
    grants = stack.grants(role)
    assert len(needed) > 5
    return {n for n in needed if not any(g[0] == n[0] and fnmatchcase(n[1], g[1]) for g in grants)}


@pytest.mark.parametrize("stack", ["full", "bare"], indirect=True)
@pytest.mark.sampled
def test_the_application_may_use_the_store_without_setup(stack):
    stack.world.wire.take()
    store = stack.store()
    store.put(("users", "ada"), "small", {"text": "tea"})
    store.put(("users", "ada"), "large", {"text": "tea", "file": noise(400_000)})

    assert len(store.search(("users",), query="tea")) == 2
    assert store.list_namespaces() == [("users", "ada")]
    assert store.reindex() == 2
    assert store.delete_namespace(("users", "ada")) == 2
    assert store.sweep_ttl() == 0
    assert refused(stack, "application") == set()


def test_the_operator_may_back_up_the_store_and_restore_it(full):
    store, location = full.store(), f"s3://{full.options['backup_bucket_name']}/items"
    store.put(("kept",), "large", {"text": "tea", "file": noise(400_000)})
    full.world.wire.take()
    store.backup(location)
    store.delete(("kept",), "large")

    assert store.restore(location).copied == 1
    assert refused(full, "operator") == set()
    store.delete(("kept",), "large")


def test_both_roles_may_search_the_vector_index_that_is_named(tool, tmp_path):
    with new_world() as world:
        options = {"vector_index_name": "memories"}
        stack = Stack(world, options, tool(world, options, tmp_path))
        grant = "dynamodb:SearchVectors", f"{stack.outputs['table_arn']}/index/memories"

        assert grant in stack.grants("application") & stack.grants("operator")


def test_the_templates_vector_index_is_the_one_that_setup_makes(monkeypatch):
    monkeypatch.setattr(vector_index, "_check_sdk", lambda: None)
    table = yaml.load(TEMPLATE.read_text(), yaml.BaseLoader)["Resources"]["Table"]["Properties"]
    _, (declared,), _ = table["VectorIndexes"]
    defined = [
        one[1]["AttributeName"] for one in table["AttributeDefinitions"] if "HasVectors" in one
    ]

    parameters = {"IndexName": "memories", "Dimensions": 8}
    assert declared | parameters == vector_index.checked_definition("memories", 8)
    assert defined == [one["AttributeName"] for one in declared["SearchSchema"]]
