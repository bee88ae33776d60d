"""A saved score stands only while all that it depends on is the same."""

import shutil
from functools import partial
from pathlib import Path

import pytest
import tiny
from safetensors.torch import load_file, save_file

import stepwell
from stepwell import InputError
from stepwell.core.digests import object_digest, source_digest
from stepwell.evaluation.reuse import model_digest
from stepwell.reports.sentences import NO_UPDATE, training_text
from stepwell.rollouts.local import LocalModel

SUMS = [{"question": f"{n + 10}+20?", "answer": "9"} for n in range(6)]
REWARD = "def r(completions, **_):\n    return [{}] * len(completions)\n"


@pytest.fixture
def model(tutored_model, tmp_path):
    return Path(shutil.copytree(tutored_model, tmp_path / "model"))


@pytest.fixture
def evaluate(model, tmp_path):
    return partial(stepwell.evaluate, model, max_new_tokens=3, instruction="", out=tmp_path / "saved.jsonl")


def change_weights(model):
    weights = load_file(model / "model.safetensors")
    save_file({name: 2 * w for name, w in weights.items()}, model / "model.safetensors", {"format": "pt"})


def test_an_edited_reward_or_a_module_of_it_is_measured_again(evaluate, tmp_path):
    (tmp_path / "scale_of_reward.py").write_text("VALUE = 0\n")
    accuracies = []
    for file, text in [
        ("rw.py", REWARD.format(0.0)),
        ("rw.py", REWARD.format(1.0)),
        ("rw.py", "from scale_of_reward import VALUE\n" + REWARD.format("VALUE")),
        ("scale_of_reward.py", "VALUE = 1.0\n"),
    ]:
        (tmp_path / file).write_text(text)
        accuracies.append(evaluate(SUMS, reward=f"{tmp_path}/rw.py:r")["accuracy"])
    assert accuracies == [0, 1, 0, 1]


def test_other_accepted_answers_and_columns_are_measured_again(evaluate, tmp_path):
    rows = [[{"question": row["question"], "answers": answers} for row in SUMS] for answers in (["9"], list("91234"))]
    assert [evaluate(data)["accuracy"] for data in rows] == [0, 1]
    by_column = partial(evaluate, reward=lambda worth, **_: worth, out=tmp_path / "columns.jsonl")
    assert [by_column([row | {"worth": worth} for row in SUMS])["accuracy"] for worth in (0, 1)] == [0, 1]


def test_a_model_counts_by_its_content(evaluate, model, monkeypatch):
    first = evaluate(SUMS)
    (model / "README.md").write_text("Notes")
    (model / "answers.csv").write_text("question,answer")
    (model / "model.safetensors").touch()
    with monkeypatch.context() as patch:
        patch.delattr(LocalModel, "rollouts")
        assert evaluate(SUMS) == first
    change_weights(model)
    with pytest.raises(InputError, match="the model's files"):
        evaluate(SUMS)


def test_another_system_turn_is_neither_reused_nor_paired(evaluate, tmp_path):
    def chats(system):
        turns = [[{"role": "system", "content": system}, {"role": "user", "content": row["question"]}] for row in SUMS]
        return [{"messages": messages, "answer": "9"} for messages in turns]

    evaluate(chats("A"))
    with pytest.raises(InputError, match="the prompts differ"):
        evaluate(chats("B"))
    evaluate(chats("B"), out=tmp_path / "other.jsonl")
    with pytest.raises(InputError, match="their prompts differ"):
        stepwell.compare([tmp_path / "saved.jsonl", tmp_path / "other.jsonl"])


def test_a_resumed_run_grades_its_start_again_and_keeps_its_prompts(quick, model, tmp_path):
    (tmp_path / "rw.py").write_text(REWARD.format(0.0))
    quick |= {"model": model, "reward": f"{tmp_path}/rw.py:r", "holdout": 6, "method": "uniform", "steps": 1}
    assert stepwell.train(**quick)["before"]["accuracy"] == 0
    (tmp_path / "rw.py").write_text(REWARD.format(1.0))
    summary = stepwell.train(**quick | {"steps": 2}, resume=True)
    assert (summary["before"]["accuracy"], summary["change"]["accuracy"]) == (1, 0)
    assert NO_UPDATE in training_text(summary | {"updates": 0})
    page = (quick["out"] / "report.html").read_text(encoding="utf-8")
    assert f"<h1>{NO_UPDATE}" in page
    assert "No learning signal in 2 of 2 steps" in page
    (model / "chat_template.jinja").write_text("!" + tiny.TEMPLATE)
    with pytest.raises(InputError, match="The prompts differ"):
        stepwell.train(**quick | {"steps": 3}, resume=True)
    adapter = model_digest(str(quick["out"] / "adapter"))
    change_weights(model)
    assert model_digest(str(quick["out"] / "adapter")) != adapter


def test_a_study_reuses_no_score_of_other_code_or_weights(model, tmp_path):
    tiny.write_lines(tmp_path / "sums.jsonl", SUMS)
    (tmp_path / "rw.py").write_text(REWARD.format(0.0))
    (tmp_path / "study.toml").write_text(
        f"model = '{model}'\ndata = './sums.jsonl'\nreward = '{tmp_path}/rw.py:r'\nholdout = 2\nseeds = [0]\n"
        "judge_url = 'http://judge.invalid/v1'\njudge = 'name'\nmethod = 'uniform'\nsteps = 1\nprompts_per_step = 2\n"
        "group_size = 2\nmax_new_tokens = 2\n[arms.a]\n"
    )
    study = partial(stepwell.study, tmp_path / "study.toml", tmp_path / "out")
    study()
    assert "/" not in (tmp_path / "out/results.json").read_text()
    (tmp_path / "rw.py").write_text(REWARD.format(1.0))
    with pytest.raises(InputError, match="a was scored by other code"):
        study()
    shutil.rmtree(tmp_path / "out/a")
    [arm] = study()["arms"]
    assert (arm["before"], arm["accuracy"]) == (1, 1)
    tiny.write_lines(tmp_path / "sums.jsonl", [row | {"answer": "8"} for row in SUMS])
    with pytest.raises(InputError, match="other problems"):
        study()
    change_weights(model)
    with pytest.raises(InputError, match="other files in its model's folder"):
        study()


def test_a_source_counts_with_its_packages_but_without_comments(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "rw.py").write_text("def r():\n    import parts.a\n")
    (tmp_path / "parts/a.py").write_text("from . import b\n")
    digests = []
    for text in ("x = 1", "x = 1  # One", "x = 2"):
        (tmp_path / "parts/b.py").write_text(text)
        digests.append(source_digest(tmp_path / "rw.py"))
    assert digests[0] == digests[1] != digests[2]


def test_an_object_counts_by_its_code_and_options_but_not_its_state():
    def closure(weights):
        calls, cache = [], {}

        def reward(text):
            calls.append(text)
            cache[text] = weights["a"]

        return reward

    class Scorer:
        def __init__(self, scale):
            self.scale, self.calls = scale, 0

        def __call__(self, text):
            self.calls += 1

    for make in (lambda n: closure({"a": n}), Scorer, lambda n: partial(max, "a" * n)):
        used = make(1)
        used("text")
        assert object_digest(used) == object_digest(make(1)) != object_digest(make(2))
    assert object_digest(lambda: 1) != object_digest(lambda: 2)
