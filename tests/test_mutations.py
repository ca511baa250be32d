"""The table in `mutations.py` still fits the code. That takes none of its slow runs."""

import ast
import re
from functools import cache

from tests.mutations import MUTATIONS, ROOT


@cache
def parsed(path):
    return ast.parse(path.read_text())


def fault_in_edit(source, old, new):
    path = ROOT / "langgraph_dynamodb" / source
    if not path.exists():
        return f"there is no {source}"
    text = path.read_text()
    if text.count(old) != 1:
        return f"{source} has {old!r} {text.count(old)} times"
    try:
        edited = ast.parse(text.replace(old, new))
    except SyntaxError as error:
        return f"the edit leaves invalid Python: {error}"
    return "the edit changes nothing" if ast.dump(edited) == ast.dump(parsed(path)) else None


def fault_in_test(test):
    file, *parts = test.partition("[")[0].split("::")
    if not (ROOT / "tests" / file).exists():
        return f"there is no tests/{file}"
    scope = parsed(ROOT / "tests" / file)
    for part in parts:
        defined = {node.name: node for node in scope.body if hasattr(node, "name")}
        if part not in defined:
            return f"tests/{file} has no {part}"
        scope = defined[part]
    return None


def test_each_edit_applies_in_one_place_and_the_test_that_must_notice_exists():
    faults = [
        f"{name}: {fault}"
        for name, (source, edit, test) in MUTATIONS.items()
        for fault in (fault_in_edit(source, *edit), fault_in_test(test))
        if fault
    ]
    assert not faults, "\n".join(faults)


def test_every_guarantee_names_a_test_that_a_mutation_must_fail():
    page = (ROOT / "docs/guarantees.md").read_text()
    guarantees = re.findall(r"^\| (.+) \| (`test_.+) \|$", page, re.MULTILINE)
    must_fail = {test.partition("[")[0].split("::")[-1] for _, _, test in MUTATIONS.values()}
    assert len(guarantees) > 40
    assert [
        guarantee
        for guarantee, tests in guarantees
        if must_fail.isdisjoint(re.findall(r"`(\w+)`", tests))
    ] == []
