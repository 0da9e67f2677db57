"""The docs' commands, snippets and links, as they are printed. tests/clients.py has the clients."""

import re
import shlex
from pathlib import Path

import pytest
from jsonargparse import ArgumentParser

from lit_tasks.cli import main
from tests.answers import table
from tests.jobs import LAY_OUT, shorten_finetune, without_downloads
from tests.support import REPO, TASKS

PAGES = [REPO / "README.md", REPO / "CHANGELOG.md", *sorted(REPO.glob("docs/*.md"))]
# Snippets that use the run of a task's walk-through, by their pages.
FOLLOW_UPS = {"classification": "inference", "face": "python", "gait": "gait"}


def text_of(page):
    return (REPO / ("README.md" if page == "README" else f"docs/{page}.md")).read_text("utf-8")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands(text):
    lines = "".join(blocks(text, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("lit-tasks")]


def walk_through(task):
    return text_of(task).split("\n## ")[1]


def run_snippets(page, after_a_run):
    for snippet in blocks(text_of(page), "python"):
        if ('"runs/' in snippet) == after_a_run:
            exec(snippet, {})


@pytest.mark.parametrize("task", TASKS)
def test_a_walk_through_runs_and_gives_the_table_that_it_shows(task, tiny, monkeypatch):
    without_downloads(monkeypatch)
    shorten_finetune(task, steps=2)
    LAY_OUT[task](tiny[task])
    text = walk_through(task)
    for command in commands(text):
        main(command)
    assert command[0] == "predict"
    output = Path(command[command.index("--output") + 1])
    rows = table(output, "poses.csv" if task == "pose" else "predictions.csv")
    assert len(rows) == (1 if task == "gait" else 2)
    # The page's animal has other body parts.
    heads = blocks(text, "text")[-1].splitlines()[0].replace("snout", "head").split()
    assert set(heads) <= set(rows[0])
    for name in re.findall(r"`([\w/.]+\.(?:csv|png|mp4)|\w+/\w+/)`", text):
        assert Path(name).exists() or Path(f"runs/{task}/finetune", name).exists(), name
    if task == "face":
        assert all(row["path"] == f"{row['identity']}.png" for row in rows)
    if task == "gait":
        assert rows[0]["identity_1"] == "3"
    if task in FOLLOW_UPS:
        run_snippets(FOLLOW_UPS[task], after_a_run=True)


def test_the_readmes_jobs_are_the_walk_throughs():
    jobs = [found for part in text_of("README").split("\n### ")[1:] if (found := commands(part))]
    assert sorted(jobs) == sorted(commands(walk_through(task)) for task in TASKS)


@pytest.mark.parametrize("page", ["face", "python", pytest.param("README", marks=pytest.mark.slow)])
def test_a_snippet_that_needs_no_files_runs(page):
    assert any('"runs/' not in snippet for snippet in blocks(text_of(page), "python"))
    run_snippets(page, after_a_run=False)


class Parsed(BaseException):
    pass


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_other_commands_have_only_options_that_exist(page, monkeypatch):
    """They need data or weights that the tests lack."""
    parse = ArgumentParser.parse_args

    def only_parse(parser, *args, **kwargs):
        parse(parser, *args, **kwargs)
        raise Parsed

    monkeypatch.setattr(ArgumentParser, "parse_args", only_parse)
    tried = [command for task in TASKS for command in commands(walk_through(task))]
    for command in commands(page.read_text("utf-8")):
        # An ONNX file is opened before the options are read, since it supplies some of them.
        opens_onnx = command[0] == "validate" and any(word.endswith(".onnx") for word in command)
        if command not in tried and command[0] != "configs" and not opens_onnx:
            own_config = re.compile(r"CONFIG|(RUN|runs/.*)/config\.yaml")
            with pytest.raises(Parsed):
                main([own_config.sub("configs/pose/demo.yaml", word) for word in command])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            heads = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in heads]
