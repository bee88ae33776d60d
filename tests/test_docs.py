import csv
import dataclasses
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

import stepwell
from stepwell.core.trl_names import SAME

ROOT = Path(__file__).parents[1]
PAGES = sorted(page for pattern in ("*.md", "docs/**/*.md", "benchmarks/*.md") for page in ROOT.glob(pattern))
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
JOBS = sorted(page.name for page in ROOT.glob("docs/jobs/*.md") if page.name != "README.md")
SERVING = re.compile(r"ollama |python (llama\.cpp/|ask\.py)")
SHORT = ["--steps", "1", "--holdout", "4", "--validation", "0", "--prompts-per-step", "4", "--group-size", "2"]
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


@pytest.fixture
def follow(run, tutored_model, tmp_path, monkeypatch):
    """Runs a script's lines with a tiny model, except those that need a server. Returns what each command printed."""
    monkeypatch.chdir(tmp_path)

    def commands(script, more_flags):
        printed = {}
        for line in script.replace("\\\n", "").replace(MODEL, shlex.quote(tutored_model)).splitlines():
            if line.startswith("stepwell "):
                _, command, *flags = shlex.split(line.partition(" > ")[0])
                status, output, errors = run(command, *flags, *more_flags.get(command, ()))
                assert status == 0, errors
                assert "skipped" not in errors
                printed[command] = printed.get(command, "") + output + errors
            elif not SERVING.match(line):
                subprocess.run(re.sub("^python ", f"{shlex.quote(sys.executable)} ", line), shell=True, check=True)
        return printed

    return commands


@pytest.mark.parametrize("page", JOBS)
def test_a_job_can_be_followed(follow, page):
    page = f"jobs/{page}"
    for code in blocks(page, "python"):
        Path(code.partition("\n")[0].removeprefix("# ")).write_text(code, encoding="utf-8")
    printed = follow("".join(blocks(page, "sh")), {"train": SHORT})
    assert {"Accuracy before", "Accuracy after", "Change"} <= labels(printed["train"])
    assert Path(printed["export"].splitlines()[0], "Modelfile").exists()
    # What is shown of the data doesn't depend on the model.
    shown = "".join(blocks(page, "text")).splitlines()
    about_data = [
        line for line in shown if line.startswith(("Tasks:", "Labels", "Tools", '{"id"')) or "correct, " in line
    ]
    assert about_data
    assert set(about_data) <= set("".join(printed.values()).splitlines())

    [(language, rows)] = [(name, rows) for name in ("csv", "json") for rows in blocks(page, name)]
    Path(f"sample.{language}").write_text(rows, encoding="utf-8")
    assert "Skipped: 0" in follow(f"stepwell inspect sample.{language}", {})["inspect"]


def test_the_demo_ends_with_replies_before_and_after(follow):
    recipe = re.search(r"^demo:.*\n((?:\t.*\n)+)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1]
    script = recipe.replace("\t", "").replace("$(BIN)/", "").replace("$(OUT)", "demo")
    printed = follow(script.replace("examples/", shlex.quote(f"{ROOT}/examples/")), {"train": SHORT})
    assert re.search(
        r"Change: .*Still wrong: 4 of 4, such as\n  asked: .*  before: .*  after: ", printed["train"], re.DOTALL
    )


def test_the_page_for_users_of_trl_runs_and_has_every_name(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("trl.md", "python")[0].replace(MODEL, tiny_model), {})
    assert Path("runs/brief/summary.json").exists()
    page = prose(ROOT / "docs/trl.md")
    assert [name for name in SAME if f"`{name}`" not in page] == []


def test_the_tutorial_can_be_followed(follow, tutored_model):
    teacher = ["--teacher-model", tutored_model]
    printed = follow("".join(blocks("tutorial.md", "sh")), {"probe": teacher, "train": teacher})
    assert list(printed) == ["inspect", "probe", "train", "eval", "answer", "export"]
    for command, shown in zip(("probe", "train"), blocks("tutorial.md", "text"), strict=True):
        assert labels(shown) <= labels(printed[command])
    assert "100 questions" in printed["eval"]
    assert "Answer: " in printed["answer"]
    assert len(list(csv.DictReader(Path("answers.csv").read_text(encoding="utf-8-sig").splitlines()))) == 5
    assert Path("runs/first/report.html").exists()
    assert transformers.pipeline("text-generation", "models/first").tokenizer.chat_template


def test_the_python_page_names_every_function_and_field():
    page = prose(ROOT / "docs/python.md")
    assert [name for name in stepwell.__all__ if name.islower() and f"`{name}(" not in page] == []
    fields = [field.name for record in (stepwell.Task, stepwell.Group) for field in dataclasses.fields(record)]
    assert [name for name in fields if f"`{name}`" not in page] == []
