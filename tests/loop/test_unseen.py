"""Held out means unseen, a run keeps its task, and no path returns a worse model."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
import tiny
import torch

import stepwell
from stepwell.methods.validation.report import SECTION
from stepwell.reports.sentences import training_text

FAST = {"prompts_per_step": 8, "group_size": 2, "max_new_tokens": 3, "device": "cpu"}
SUMS = [{"question": f"{a}+{b}?", "answer": (a + b) % 4 + 1} for a in range(10) for b in range(10)]
LABELS = ("billing", "bug", "other", "refund", "shipping")


def questions(path):
    return {line["question"] for line in tiny.lines(path) if "question" in line}


def config(run):
    return tomllib.loads((run / "config.toml").read_text())


@pytest.fixture
def first(tutored_model, tmp_path):
    data = tiny.write_lines(tmp_path / "sums.jsonl", SUMS)
    stepwell.train(tutored_model, data, method="uniform", holdout=10, steps=8, out=tmp_path / "first", **FAST)
    return tmp_path / "first", data, questions(tmp_path / "first/rollouts.jsonl")


def test_later_runs_hold_out_only_what_no_earlier_one_trained_on(first, tmp_path):
    run, data, trained = first
    assert len(trained) == 64
    second = stepwell.train(run, data, holdout=20, steps=1, out=tmp_path / "second", **FAST)
    assert not trained & questions(tmp_path / "second/evaluations/final.jsonl")
    assert (second["data"]["eval"], second["data"]["validation"]) == (20, 16)
    trained |= questions(tmp_path / "second/rollouts.jsonl")
    shutil.rmtree(run)
    third = stepwell.train(tmp_path / "second", data, holdout=60, steps=1, out=tmp_path / "third", **FAST)
    assert questions(tmp_path / "third/evaluations/final.jsonl") == {row["question"] for row in SUMS} - trained
    assert third["data"]["trained_on_eval"] == 60 - (100 - len(trained))
    assert stepwell.train(out=tmp_path / "third", resume=True, steps=2)["data"] == third["data"]


def test_an_evaluation_file_of_trained_questions_is_refused(first, tmp_path):
    run, data, trained = first
    copies = [row | {"question": f"Question: {row['question']}"} for row in SUMS if row["question"] in trained]
    with pytest.raises(stepwell.InputError, match="trained on all of the evaluation questions"):
        stepwell.train(run, data, eval=copies, steps=1, out=tmp_path / "second", **FAST)


def test_eval_counts_trained_questions_apart_for_a_run_its_adapter_and_its_export(first, tmp_path):
    run, data, trained = first
    export = stepwell.export(run, tmp_path / "export")
    for model in (run, run / "adapter", export):
        result = stepwell.evaluate(model, data)
        assert (result["questions"], result["trained_on"]) == (36, 64)
    texts = [file.read_text(encoding="utf-8") for file in export.iterdir() if file.suffix != ".safetensors"]
    assert not any(question in text for question in trained for text in texts)


def test_a_run_without_a_history_is_known_by_its_logs(first):
    run, data, _ = first
    (run / "trained.jsonl").unlink()
    assert stepwell.evaluate(run, data)["trained_on"] == 64


def test_further_training_keeps_the_prompt_unless_told_otherwise(tutored_model, tmp_path):
    task = {"system_prompt": "Add.", "reply_start": "=", "stop": [";"], "answer_format": "marked", "instruction": "Go."}
    settings = {"data": SUMS, "method": "uniform", "steps": 1, "prompts_per_step": 2, "group_size": 2}
    stepwell.train(tutored_model, out=tmp_path / "a", max_new_tokens=3, **task, **settings)
    stepwell.train(tmp_path / "a", out=tmp_path / "b", **settings)
    stepwell.train(tmp_path / "b", out=tmp_path / "c", reply_start="", **settings)
    stepwell.train(out=tmp_path / "c", resume=True, data=SUMS, steps=2)
    assert config(tmp_path / "b").items() >= (task | {"max_new_tokens": 3}).items()
    assert config(tmp_path / "c").items() >= (task | {"reply_start": ""}).items()
    assert all(text.startswith("=") for text in tiny.lines(tmp_path / "b/rollouts.jsonl")[0]["responses"])


def test_a_run_keeps_its_labels_and_columns(tiny_model, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("stepwell.kinds.label._listed", lambda task: asked.append(task.labels) or "")
    rows = [{"text": f"Ticket {n}", "label": "unsorted", "fixed": LABELS[n % 5]} for n in range(20)]
    settings = {"method": "uniform", "steps": 1, **FAST}
    stepwell.train(tiny_model, rows, answer_column="fixed", out=tmp_path / "a", **settings)
    few = [{"text": f"Letter {n}", "label": "unsorted", "fixed": "bug"} for n in range(4)]
    renamed = [{"text": f"Note {n}", "label": LABELS[n % 2]} for n in range(4)]
    stepwell.evaluate(tmp_path / "a", few, out=tmp_path / "few.jsonl")
    stepwell.evaluate(tmp_path / "a", renamed)
    stepwell.train(tmp_path / "a", few, eval=renamed, out=tmp_path / "b", **settings)
    assert set(asked) == {LABELS}
    assert {line["answer"] for line in tiny.lines(tmp_path / "few.jsonl")[1:]} == {"bug"}
    assert json.loads((tmp_path / "b/summary.json").read_text())["question_form"]["labels"] == list(LABELS)


def test_answers_that_were_not_understood_never_lead_to_votes(tiny_model, tmp_path):
    rows = [
        {"db_id": "hr", "question": f"Who is {n}?", "query": f"SELECT name FROM t WHERE id = {n}"} for n in range(9)
    ]
    with pytest.raises(stepwell.InputError, match="query"):
        stepwell.train(tiny_model, rows, out=tmp_path / "run", **FAST)
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def able_model(tmp_path_factory):
    """Says 7 to everything."""
    model, tokenizer = tiny.model(), tiny.tokenizer()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    texts = [f"<bos><turn>u:{a}+{b}?<end><turn>a:7<end>" for a in range(10) for b in range(0, 10, 3)]
    ids = torch.tensor(tokenizer(texts, add_special_tokens=False).input_ids)
    for _ in range(15):
        model(ids, labels=ids.masked_fill(torch.arange(ids.shape[1]) < ids.shape[1] - 2, -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    for part in (model, tokenizer):
        part.save_pretrained(folder := Path(tmp_path_factory.getbasetemp(), "able"))
    return str(folder)


SEVENS = [row | {"answer": 7} for row in SUMS]


@pytest.mark.parametrize(
    ("settings", "least_trained"),
    [
        ({"data": SEVENS[:79]}, 64),
        ({"data": SEVENS[:4]}, 4),
        ({"data": SEVENS[:79], "method": "uniform"}, 79),
        ({"data": SEVENS[:79], "targets": SEVENS[80:], "embedder": "policy"}, 79),
    ],
    ids=["few rows", "a handful", "a named method", "targets"],
)
def test_a_collapsed_model_never_comes_back(able_model, tmp_path, settings, least_trained):
    ruinous = {"steps": 4, "lr": 1.0, "temperature": 1.5, "eval": SEVENS[80:], **FAST, "group_size": 8, **settings}
    unguarded = stepwell.train(able_model, out=tmp_path / "unguarded", validation=0, **ruinous)
    assert unguarded["after"]["accuracy"] < 0.5
    summary = stepwell.train(able_model, out=tmp_path / "run", **ruinous)
    assert summary["before"]["accuracy"] == summary["after"]["accuracy"] == 1
    assert summary["data"]["train"] + summary["data"].get("lucky_removed", 0) >= least_trained
    assert "The result is the starting model" in training_text(summary, [SECTION])
