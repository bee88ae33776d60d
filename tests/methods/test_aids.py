"""Each of auto's aids can be left out alone."""

import json
import tomllib
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from statistics import fmean

import pytest
import tiny

import stepwell
from stepwell import Task
from stepwell.engine.learner import Learner
from stepwell.methods.aids import AidSettings
from stepwell.methods.algorithms.nudge import PREFILL
from stepwell.rollouts.loading import model_facts
from stepwell.rollouts.renderer import Renderer

AIDS = list(AidSettings.model_fields)
FOURS = [{"question": f"{n}+10?", "answer": 4} for n in range(10, 30)]
COPYABLE = [*FOURS, {"question": "4+0?", "answer": 4}]
SOLVED = [row | {"answer": 7, "solution": "so it is 7"} for row in FOURS]
SUMS = [{"question": f"{'Now, ' * n}10+20?", "answer": 30} for n in range(4)]
LENGTHS = [{"question": f"{'.' * n}10+10?", "answer": 4} for n in range(40)]
CHOICES = [{"question": "Which?", "choices": ["w", "x", "y", "z"], "answer": "B"}]
CODE = [{"question": "Halve it.", "test_list": ["assert f(2) == 1", "assert f(4) == 2"]}]
LABELS = [Task(id="0", question="10+10?", kind="label", labels=("red", "blue"), answer="red")]
NEARLY_RIGHT = "10 + 20 = 31. Done."


@dataclass
class Run:
    folder: Path
    summary: dict
    samples: list
    """All that the learner was given."""

    @property
    def config(self):
        return tomllib.loads((self.folder / "config.toml").read_text())

    @property
    def picks(self):
        return [line["question"] for line in tiny.lines(self.folder / "rollouts.jsonl")]

    @property
    def imitated(self):
        return [tiny.tokenizer().decode(sample.targets) for sample in self.samples if sample.loss == "cross_entropy"]

    @property
    def largest_advantage(self):
        return max(max(sample.advantages) for sample in self.samples)


@pytest.fixture
def train(quick, tutored_model, tmp_path_factory, monkeypatch):
    """Trains with auto. `replies` take the place of the completions' texts, in turn."""
    update, completion_text = Learner.update, Renderer.completion_text
    quick |= {"model": tutored_model, "reward": None, "steps": 1, "validation": 0, "max_new_tokens": 32, "lr": 1e-6}

    def train(data, replies=(), **settings):
        out, samples, script = tmp_path_factory.mktemp("aids") / "run", [], cycle(replies)
        monkeypatch.setattr(Learner, "update", lambda *given: samples.extend(given[1]) or update(*given))
        monkeypatch.setattr(Renderer, "completion_text", (lambda *_: next(script)) if replies else completion_text)
        return Run(out, stepwell.train(**quick | {"data": data, "out": out} | settings), samples)

    return train


@pytest.fixture
def with_and_without(train):
    def both(aid, *given, **settings):
        whole, without = train(*given, **settings), train(*given, **settings, **{aid: False})
        assert [name for name in AIDS if whole.config[name] != without.config[name]] == [aid]
        assert whole.config[aid]
        return whole, without

    return both


def test_drop_copyable(with_and_without):
    assert [run.summary["data"]["train"] for run in with_and_without("drop_copyable", COPYABLE)] == [20, 21]


def test_discount_luck(with_and_without):
    runs = with_and_without("discount_luck", CHOICES, [f"The answer is {letter}." for letter in "ABCD"])
    assert [run.largest_advantage for run in runs] == pytest.approx([0.866, 1.5], abs=1e-3)


def test_discount_constants(with_and_without):
    programs = [f"def f(n): return {n}" for n in (1, 7, 7, 7)]
    runs = with_and_without("discount_constants", CODE, programs, prompts_per_step=1)
    assert [run.largest_advantage for run in runs] == pytest.approx([0, 1.5], abs=1e-3)


def test_short_first(with_and_without, tiny_model):
    whole, without = with_and_without("short_first", LENGTHS, teacher_model=tiny_model, epsilon=0)
    assert fmean(map(len, whole.picks)) < 0.6 * fmean(map(len, without.picks))


def test_coverage(with_and_without, tiny_model):
    settings = {"teacher_model": tiny_model, "epsilon": 0, "steps": 8, "max_new_tokens": 3}
    whole, without = with_and_without("coverage", LENGTHS, ["4", "3"], **settings)
    assert len(set(whole.picks)) > 1.5 * len(set(without.picks))


def test_mending(with_and_without):
    runs = with_and_without("mending", SUMS, [NEARLY_RIGHT], try_nudge=False)
    assert [run.imitated for run in runs] == [["10 + 20 = 30<end>"] * 4, []]


def test_rehearsal(with_and_without, tiny_model):
    runs = with_and_without("rehearsal", FOURS, teacher_model=tiny_model, steps=3, max_new_tokens=3)
    assert [set(run.imitated) for run in runs] == [{"4<end>"}, set()]


def test_imitate_first(with_and_without):
    runs = with_and_without("imitate_first", SOLVED, method="auto+hints")
    assert [(run.summary["cost"]["rollouts"], bool(run.imitated)) for run in runs] == [(0, True), (16, True)]


def test_try_hints(with_and_without):
    runs = with_and_without("try_hints", SOLVED, max_new_tokens=12)
    assert [run.summary["method"] for run in runs] == ["auto+uniform+hints", "auto+uniform"]
    assert [bool(run.imitated) for run in runs] == [True, False]


def test_try_nudge(with_and_without):
    runs = with_and_without("try_nudge", SUMS, [NEARLY_RIGHT])
    assert [(run.summary["method"], run.summary["cost"]["rollouts"], PREFILL in run.imitated) for run in runs] == [
        ("auto+uniform+nudge", 2 * 4 + 16, True),
        ("auto+uniform", 16, False),
    ]


def test_right_label(with_and_without):
    runs = with_and_without("right_label", LABELS, ["blue"], prompts_per_step=1, instruction="")
    assert [(run.imitated, run.largest_advantage > 0) for run in runs] == [(["red<end>"], True), ([], False)]


def test_every_aid_has_a_test():
    assert [aid for aid in AIDS if f"test_{aid}" not in globals()] == []


@pytest.mark.parametrize(("parameters", "aided"), [(10**9 - 1, True), (10**9, False)])
def test_the_aids_for_small_models_go_off_from_1b_parameters(train, tiny_model, monkeypatch, parameters, aided):
    def of_that_size(*given):
        return replace(model_facts(*given), parameters=parameters)

    monkeypatch.setattr("stepwell.rollouts.engines.model_facts", of_that_size)
    run = train(SUMS, [NEARLY_RIGHT], teacher_model=tiny_model, steps=2)
    off = [aid for aid in AIDS if not run.config[aid]]
    assert off == ([] if aided else ["mending", "rehearsal", "imitate_first"])
    assert ("nudge" in run.summary["method"], bool(run.imitated)) == (aided, aided)
    assert run.config["temperature"] == (0.7 if aided else 1)


def test_a_studys_arm_leaves_one_out(tutored_model, tmp_path):
    tiny.write_lines(tmp_path / "train.jsonl", COPYABLE)
    tiny.write_lines(tmp_path / "held.jsonl", SUMS[:2])
    shared = {"model": tutored_model, "data": "train.jsonl", "eval": "held.jsonl", "seeds": [0], "steps": 1}
    shared |= {"prompts_per_step": 1, "max_new_tokens": 3, "validation": 0, "device": "cpu"}
    text = "".join(f"{name} = {json.dumps(value)}\n" for name, value in shared.items())
    (tmp_path / "study.toml").write_text(f"{text}[arms.whole]\n[arms.without]\ndrop_copyable = false\n")
    arms = stepwell.study(tmp_path / "study.toml", tmp_path / "out")["arms"]
    folders = [Path(arm["runs"][0]) for arm in arms]
    whole, without = (Run(folder, json.loads((folder / "summary.json").read_text()), []) for folder in folders)
    assert [aid for aid in AIDS if whole.config[aid] != without.config[aid]] == ["drop_copyable"]
    assert [run.summary["data"]["train"] for run in (whole, without)] == [20, 21]
