import inspect
import re
import shlex
from pathlib import Path

import pytest

import langgraph_dynamodb as db
from langgraph_dynamodb import local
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
        assert main([name, *arguments, *["--yes"] * (name == "delete")]) == 0
    left = sorted(row["SK"]["S"].partition("#")[0] for row in world.rows(table="checkpoints"))
    assert left == ["CONTROL"]


def test_every_link_leads_to_a_file():
    links = [
        (page, to) for page in PAGES for to in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
    ]
    assert len(links) > 20
    assert [to for page, to in links if not (page.parent / to).exists()] == []


def test_every_link_to_a_section_leads_to_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.+)", page.read_text().lower(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}

    links = [
        (page.name, page.parent / (to or page.name), anchor)
        for page in PAGES
        for to, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text())
    ]
    assert len(links) > 20
    assert [
        (name, to.name, anchor) for name, to, anchor in links if anchor not in anchors(to)
    ] == []


def test_every_public_name_method_and_option_is_in_the_manual():
    names = {*db.__all__, *local.__all__, *inspect.signature(db.ThreadSummary).parameters}
    for kind in (db.DynamoDBSaver, db.DynamoDBStore, db.DynamoDBCache, db.S3Offload):
        names |= set(inspect.signature(kind).parameters)
        for name, method in vars(kind).items():
            # A method that has an async twin is one that does I/O.
            if f"a{name}" in vars(kind):
                names |= {name, *inspect.signature(method).parameters}
    called_by_langgraph = {"self", "new_versions", "task_path", "task_id", "ref", "ops", "pairs"}
    positional = {"namespace_prefix", "source_thread_id", "target_thread_id"}
    words = set(re.findall(r"\w+", "".join(page.read_text() for page in ROOT.glob("docs/*.md"))))
    assert names - words - called_by_langgraph - positional == set()


def test_every_test_that_a_guarantee_names_exists():
    named = [name for page in PAGES for name in re.findall(r"`(test_\w+)`", page.read_text())]
    source = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert len(named) > 30
    assert [name for name in named if f"def {name}(" not in source] == []
