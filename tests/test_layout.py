from collections import Counter
from pathlib import Path

import langgraph_dynamodb
from tests import live

PACKAGE, TESTS = Path(langgraph_dynamodb.__file__).parent, Path(__file__).parent

NOT_IN_THE_PACKAGE = {
    "agent_server",  # the package behind LangGraph's Agent Server
    "examples",  # the repository's folder of that name
    "infra",  # likewise
    "soak",  # long random runs of the whole package
    "support",  # what the tests share
}


def folders_with_code(root):
    return {path.parent.relative_to(root).as_posix() for path in root.rglob("*.py")}


def test_no_folder_holds_more_than_14_modules():
    modules = Counter(path.parent for path in PACKAGE.rglob("*.py"))
    assert len(modules) > 1
    assert {folder: count for folder, count in modules.items() if count > 14} == {}


def test_each_folder_of_tests_is_a_folder_of_the_package():
    assert folders_with_code(TESTS) - folders_with_code(PACKAGE) == NOT_IN_THE_PACKAGE


def test_the_tests_that_make_live_runs_exist():
    assert [path for path in live.SUBSET if not (TESTS.parent / path).exists()] == []
