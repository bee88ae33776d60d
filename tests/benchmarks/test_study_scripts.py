"""The scripts around the study, on a few made-up questions."""

import gzip
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import stepwell
from stepwell.commands.studies.plan import read_plan
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings

STUDY = Path(__file__).parents[2] / "benchmarks/study"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(STUDY)


def test_word_problems_are_split_apart(tmp_path):
    from splits import WORD_PROBLEMS, word_problems

    rows = [{"question": f"{a}+{a * a}?", "answer": a + a * a} for a in range(60)]
    texts = "\n".join(map(json.dumps, rows[:20])), json.dumps(rows[20:40]), "\n".join(map(json.dumps, rows[40:]))
    for name, text in zip(WORD_PROBLEMS, texts, strict=True):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()))
    splits = word_problems(tmp_path, 5, 5)
    ids = {name: {row["id"] for row in own} for name, own in splits.items()}
    assert len(ids["development"] | ids["held-out"] | ids["too-hard"]) == 10 + len(ids["too-hard"])
    assert {name[0] for name in ids["within-reach"] | ids["development"] | ids["held-out"]} == {"1"}
    assert ids["within-reach"] < ids["too-hard"]


def test_code_is_trained_on_the_same_problems_with_and_without_tiers(tmp_path):
    from splits import CODE_PROBLEMS, code_problems

    rows = [
        {"task_id": n, "text": f"Add {n}.", "code": f"def f(x): return x + {n}", "test_list": [f"assert f(0) == {n}"]}
        for n in range(1, 5)
    ]
    (tmp_path / CODE_PROBLEMS).write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    splits = code_problems(tmp_path, tmp_path / "all.jsonl", 1, 1)
    tiered, plain = (read_tasks(splits[f"code-{name}"], DataSettings()) for name in ("tiered", "untiered"))
    assert [task.question for task in tiered] == [task.question for task in plain]
    assert [len(task.suite.tests) for task in plain] == [1, 1]
    assert all(len(task.suite.tests) > 1 for task in tiered)


def test_a_generated_function_does_what_its_words_say():
    from branches import splits

    for row in splits({"train": 30})["train"]:
        exec("\n".join([row["code"], *row["test_list"]]), {})
        assert re.findall(r"return (-?\d+)\.", row["text"]) == re.findall(r" {8}return (-?\d+)", row["code"])


def test_the_model_from_scratch_never_sees_a_test_question_and_can_be_trained_on(tmp_path):
    from scratch import lessons, pretrain

    taught = {task.question for task in lessons(400)}
    for file in STUDY.glob("scratch-*.toml"):
        asked = read_tasks(tomllib.loads(file.read_text())["eval"], DataSettings(), split="test")
        assert not taught & {task.question for task in asked}
    pretrain(tmp_path / "model", problems=64, steps=8)
    summary = stepwell.train(tmp_path / "model", asked[:8], method="uniform", steps=1, out=tmp_path / "run")
    assert summary["cost"]["rollouts"] >= 64


@pytest.mark.parametrize("file", sorted(STUDY.glob("*.toml")), ids=lambda file: file.stem)
def test_our_studies_can_be_read(file):
    # That baseline has a grading of its own, so it can't be paired with other arms.
    assert len(read_plan(file).arms) > (0 if file.stem.endswith("pass-all") else 1)


def test_the_manual_shows_the_yardsticks_results(monkeypatch):
    monkeypatch.syspath_prepend(STUDY.parent / "yardstick")
    from run import RESULTS, results, table

    tested = [row for row in results(RESULTS) if row["split"] == "test"]
    assert tested
    assert table(tested) in (STUDY.parents[1] / "docs/study.md").read_text(encoding="utf-8")


def test_the_manual_shows_the_agents_results():
    table = subprocess.run([sys.executable, STUDY.parent / "agents/run.py"], capture_output=True, text=True).stdout
    assert "words-calculator" in table and table in (STUDY.parents[1] / "docs/study.md").read_text(encoding="utf-8")
