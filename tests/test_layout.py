import ast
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


def test_a_test_that_kills_at_each_write_is_left_out_of_make_test():
    texts = [path.read_text() for path in TESTS.rglob("test_*.py") if path != Path(__file__)]
    marks = {
        node.name: [ast.unparse(decorator) for decorator in node.decorator_list]
        for text in texts
        if "killed_at_each_write" in text
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and ".killed_at_each_write(" in ast.unparse(node)
    }
    assert len(marks) > 10
    assert [name for name in marks if "pytest.mark.exhaustive" not in marks[name]] == []
