import csv
import re
import shlex
import sys
from pathlib import Path

import pytest
import transformers

import stepwell
from stepwell.cli import main

ROOT = Path(__file__).parents[1]
PAGES = sorted(page for pattern in ("*.md", "docs/*.md", "benchmarks/*.md") for page in ROOT.glob(pattern))
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return [code for own, code in FENCED.findall(text) if own == language]


def labels(output):
    return {line.partition(":")[0] for line in output.splitlines()}


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_tutorial_can_be_followed(tutored_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    script = "".join(blocks("tutorial.md", "sh")).replace("\\\n", "").replace(MODEL, shlex.quote(tutored_model))
    printed = {}
    for program, command, *flags in map(shlex.split, script.splitlines()):
        assert program == "stepwell"
        teacher = ["--teacher-model", tutored_model] if command in ("probe", "train") else []
        monkeypatch.setattr(sys, "argv", [program, command, *flags, *teacher])
        with pytest.raises(SystemExit) as stop:
            main()
        output, errors = capsys.readouterr()
        assert stop.value.code == 0, errors
        assert "skipped" not in errors
        printed[command] = printed.get(command, "") + output

    assert list(printed) == ["inspect", "probe", "train", "eval", "answer", "export"]
    for command, shown in zip(("probe", "train"), blocks("tutorial.md", "text"), strict=True):
        assert labels(shown) <= labels(printed[command])
    assert "100 questions" in printed["eval"]
    assert "Answer: " in printed["answer"]
    assert len(list(csv.DictReader(Path("answers.csv").read_text(encoding="utf-8-sig").splitlines()))) == 5
    assert Path("runs/first/report.html").exists()
    assert transformers.pipeline("text-generation", "models/first").tokenizer.chat_template


def test_the_python_page_names_every_function():
    page = prose(ROOT / "docs/python.md")
    assert [name for name in stepwell.__all__ if name.islower() and f"`{name}(" not in page] == []
