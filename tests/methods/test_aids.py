"""Each of auto's aids can be left out alone."""

import json
import tomllib
from itertools import cycle
from pathlib import Path
from statistics import fmean

import pytest
import tiny

import stepwell
from stepwell.methods.aids import AidSettings

AIDS = list(AidSettings.model_fields)
FOURS = [{"question": f"{n}+10?", "answer": 4} for n in range(10, 30)]
SUMS = [{"question": f"{'Now, ' * n}10+20?", "answer": 30} for n in range(4)]
LENGTHS = [{"question": f"{'.' * n}10+10?", "answer": 4} for n in range(40)]
CODE = [{"question": "Halve it.", "test_list": ["assert f(2) == 1", "assert f(4) == 2"]}]
NEARLY_RIGHT = "10 + 20 = 31. Done."


@pytest.fixture
def with_and_without(scripted_run):
    def both(aid, data, replies, **settings):
        def train(**more):
            script = cycle(replies)
            return scripted_run(data, lambda _: next(script), race=False, **settings, **more)

        whole, without = train(), train(**{aid: False})
        assert [name for name in AIDS if whole.config[name] != without.config[name]] == [aid]
        assert whole.config[aid]
        return whole, without

    return both


def test_discount_constants(with_and_without):
    programs = [f"def f(n): return {n}" for n in (1, 7, 7, 7)]
    runs = with_and_without("discount_constants", CODE, programs, prompts_per_step=1)
    assert [run.largest_advantage for run in runs] == pytest.approx([0, 1.5], abs=1e-3)


def test_short_first(with_and_without, tiny_model):
    whole, without = with_and_without("short_first", LENGTHS, ["I don't know."], teacher_model=tiny_model, epsilon=0)
    assert fmean(map(len, whole.picks)) < 0.6 * fmean(map(len, without.picks))


def test_coverage(with_and_without, tiny_model):
    settings = {"teacher_model": tiny_model, "epsilon": 0, "steps": 8}
    whole, without = with_and_without("coverage", LENGTHS, ["It comes to 4", "It comes to 3"], **settings)
    assert len(set(whole.picks)) > 1.5 * len(set(without.picks))


def test_mending(with_and_without):
    runs = with_and_without("mending", SUMS, [NEARLY_RIGHT])
    assert [run.imitated for run in runs] == [["10 + 20 = 30<end>"] * 4, []]


def test_rehearsal(with_and_without):
    runs = with_and_without("rehearsal", FOURS, [*["It comes to 3"] * 3, "It comes to 4"], steps=3)
    assert [set(run.imitated) for run in runs] == [{"It comes to 4<end>"}, set()]


def test_learn_start(with_and_without):
    runs = with_and_without("learn_start", FOURS, [" it comes to 3"], reply_start="So")
    assert [run.imitated for run in runs] == [["So"] * 4, []]


def test_every_aid_has_a_test():
    assert [aid for aid in AIDS if f"test_{aid}" not in globals()] == []


def test_a_studys_arm_leaves_one_out(tutored_model, tmp_path):
    tiny.write_lines(tmp_path / "train.jsonl", FOURS)
    tiny.write_lines(tmp_path / "held.jsonl", SUMS[:2])
    shared = {"model": tutored_model, "data": "train.jsonl", "eval": "held.jsonl", "seeds": [0], "steps": 1}
    shared |= {"prompts_per_step": 1, "max_new_tokens": 3, "validation": 0, "device": "cpu"}
    text = "".join(f"{name} = {json.dumps(value)}\n" for name, value in shared.items())
    (tmp_path / "study.toml").write_text(f"{text}[arms.whole]\n[arms.without]\ncoverage = false\n")
    arms = stepwell.study(tmp_path / "study.toml", tmp_path / "out")["arms"]
    whole, without = (tomllib.loads(Path(arm["runs"][0], "config.toml").read_text()) for arm in arms)
    assert [aid for aid in AIDS if whole[aid] != without[aid]] == ["coverage"]
