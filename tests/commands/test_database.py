"""What a source adds to the prompt, and the figures for its parts, from training to the export."""

import shutil
import sqlite3
from contextlib import closing

import pytest
import tiny
import transformers

import stepwell
from stepwell import Group, InputError, Rollout
from stepwell.core.reward import scored
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.evaluation.scores import QuestionResult, summarise
from stepwell.grading.settings import RewardSettings
from stepwell.rewards.reference import ReferenceReward
from stepwell.rewards.voting import Voting

TABLE = "CREATE TABLE t(n INT);"


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize("as_conversations", [False, True])
def test_the_database_follows_a_run(quick, tmp_path, as_conversations):
    project = tmp_path / "project"
    project.mkdir()
    execute(project / "my.db", f"{TABLE} INSERT INTO t VALUES (99)")
    rows = [{"question": f"Over {n}?", "query": f"SELECT n FROM t WHERE n > {n}"} for n in range(8)]
    if as_conversations:
        rows = [{"prompt": [{"role": "user", "content": row.pop("question")}], **row} for row in rows]
    data = tiny.write_lines(project / "rows.jsonl", rows)
    settings = {"data": data, "out": project / "run", "reward": None, "method": "uniform", "steps": 1, "holdout": 2}
    stepwell.train(**quick | settings, database=project / "my.db")
    moved = shutil.move(project, tmp_path / "moved")
    run, data, out = moved / "run", moved / "rows.jsonl", tmp_path / "eval.jsonl"

    assert stepwell.evaluate(run, data, out=out)["left_out"] == 0
    digests = tiny.lines(out)[0]["protocol"]["digests"]
    execute(moved / "my.db", "INSERT INTO t VALUES (3)")
    stepwell.evaluate(run, data, out=out)
    assert {name for name, value in tiny.lines(out)[0]["protocol"]["digests"].items() if value != digests[name]} == {
        "code"
    }

    exported = stepwell.export(run, tmp_path / "export")
    assert not any(b"my.db" in file.read_bytes() for file in exported.iterdir())
    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
    assert tokenizer.apply_chat_template([{"role": "user", "content": "?"}], tokenize=False).count(TABLE) == 1
    first = tiny.lines(out)[1]["responses"]
    assert [row["response"] for row in stepwell.answer(run, question="Over 0?", samples=1)] == first
    shutil.rmtree(run)
    assert [row["response"] for row in stepwell.answer(exported, question="Over 0?", samples=1)] == first
    with pytest.raises(InputError, match="pass --database"):
        stepwell.evaluate(exported, data)


def figures_of(column, answers, replies):
    tasks = read_tasks([{"text": "x" * n, column: answer} for n, answer in enumerate(answers, 1)], DataSettings())
    groups = [Group(task=task, rollouts=(Rollout(text=text),)) for task, text in zip(tasks, replies, strict=True)]
    groups = scored(ReferenceReward(RewardSettings()), groups)
    figures = summarise([QuestionResult.of(group, group, "", Voting()) for group in groups])
    parts = figures.get("fields") or figures["labels"]
    return {name: (part["accuracy"], part["questions"]) for name, part in parts.items()}


def test_accuracy_by_field_and_by_label():
    answers = [{"city": "Oslo", "day": 1}, {"city": "Lima"}, {"day": 2}, {"city": "Rome"}]
    replies = ['{"city": "Oslo", "day": 3}', '{"city": "Lima", "day": 1, "x": 1}', '{"day": 2, "city": null}', "?"]
    assert figures_of("answer", answers, replies) == {"city": (2 / 3, 3), "day": (1 / 3, 3)}
    assert figures_of("label", ["hot", "hot", "cold"], ["hot", "cold", "cold"]) == {"cold": (1, 1), "hot": (1 / 2, 2)}
    assert figures_of("label", [["hot", "dry"], ["hot"]], ["hot, dry", "dry"]) == {"dry": (1 / 2, 2), "hot": (1 / 2, 2)}


def test_the_verdict_and_the_report_name_the_weakest_labels(quick):
    rows = [{"text": f"Note {n}", "label": ["<b>hot", "cold"][n % 2]} for n in range(16)]
    summary = stepwell.train(**quick | {"data": rows, "reward": None, "method": "uniform", "steps": 1, "holdout": 8})
    assert sum(part["questions"] for part in summary["after"]["labels"].values()) == 8
    page = (quick["out"] / "report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("By label: ", "Accuracy by label", "<td>&lt;b&gt;hot</td>"))
