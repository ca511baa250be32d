import re
import shlex
from pathlib import Path

import pytest

from langgraph_dynamodb.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


@pytest.mark.one_transport
def test_the_readmes_code_and_commands_run_and_print_what_it_says(world, wire, monkeypatch, capsys):
    monkeypatch.setenv("AWS_ENDPOINT_URL", world.url)
    source = "\n".join(blocks("python"))
    exec(source, {"__name__": "readme"})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", source)

    export, *commands = map(shlex.split, blocks("sh")[1].splitlines())
    for setting in export[1:]:
        monkeypatch.setenv(*setting.split("="))
    for _, name, *arguments in commands:
        assert (
            main([name, *arguments, *["--yes"] * bool({"prune", "delete"} & {name, *arguments})])
            == 0
        )
    left = sorted(row["SK"]["S"].partition("#")[0] for row in world.rows(table="checkpoints"))
    assert left == ["CONTROL", "ERASED", "FENCE"]


def test_every_link_leads_to_a_file():
    links = [
        (page, to) for page in PAGES for to in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
    ]
    assert len(links) > 20
    assert [to for page, to in links if not (page.parent / to).exists()] == []


def test_every_test_that_a_guarantee_names_exists():
    named = [name for page in PAGES for name in re.findall(r"`(test_\w+)`", page.read_text())]
    source = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert len(named) > 30
    assert [name for name in named if f"def {name}(" not in source] == []
