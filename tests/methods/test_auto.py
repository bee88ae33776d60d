"""The default method: what it chooses, the tasks that it leaves out, and the weights that it returns."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
import tiny
from safetensors.torch import load_file
from stepwell.methods.algorithms.luck import luck_discount, without_constants

import stepwell
from stepwell import Group, Rollout, Task, Verdict
from stepwell.core.code_tests import CodeSuite, CodeTest
from stepwell.methods.algorithms.grpo import GrpoSettings, group_samples
from stepwell.methods.algorithms.rehearsal import Rehearsal
from stepwell.methods.auto import fitted_to_data
from stepwell.methods.config import train_config
from stepwell.methods.job import Job
from stepwell.methods.validation.checks import holds_up
from stepwell.methods.validation.report import SECTION
from stepwell.runs.checkpoints import load_checkpoint

FOURS = [{"question": f"{a}+{b}?", "answer": 4} for a in range(10, 20) for b in range(10, 20)]


@pytest.fixture
def auto(quick, tutored_model, tiny_model):
    quick |= {"teacher_model": tiny_model}  # Which has auto choose goldilocks.
    return quick | {"model": tutored_model, "data": FOURS, "reward": None, "max_new_tokens": 3, "lr": 0.003, "steps": 8}


def lines(run, name):
    return tiny.lines(run / f"{name}.jsonl")


def added_methods(values, data):
    job = Job(inputs=SimpleNamespace(data=data), grader=None)
    return "+".join(fitted_to_data(train_config(values), job)[1])


SUM = Task(id="", question="1+1?", answer="2")
TIERED = replace(SUM, kind="code", suite=CodeSuite(tests=(CodeTest(style="assert", input="assert f()", tier="basic"),)))


@pytest.mark.parametrize(
    ("values", "data", "added"),
    [
        ({}, [SUM], "goldilocks"),
        ({"candidates": 4}, [replace(SUM, answer="Yes")], "goldilocks"),
        ({"targets": "t"}, [SUM], "ttc+goldilocks"),
        ({"targets": "t"}, [], "ttrl"),
        ({}, [SUM.without_labels()], "ttrl"),
        ({"reward": "r.py:f"}, [SUM.without_labels()], "goldilocks"),
        ({"targets": "t", "reward": "r.py:f"}, [], "uniform"),
        ({}, [TIERED], "tarot+goldilocks"),
        ({}, [replace(SUM, answer="Yes"), replace(SUM, choices=("a", "b")), SUM], "uniform"),
        ({"method": "auto+uniform+tarot"}, [TIERED], ""),
        ({"targets": "t", "method": "auto+ttcs"}, [], ""),
        ({"method": "auto+sft"}, [SUM], ""),
    ],
)
def test_auto_adds_only_the_parts_that_are_missing(values, data, added):
    assert added_methods(values, data * 201) == added


def test_a_named_method_gets_no_further_part(auto):
    assert stepwell.train(**auto | {"method": "dapo", "steps": 1, "validation": 0})["method"] == "dapo"


def test_a_small_set_is_visited_whole():
    assert added_methods({}, [SUM] * 200) == "uniform"


@pytest.mark.parametrize(("answer", "method"), [(7, "auto+goldilocks+hints"), (4, "auto+goldilocks")])
def test_solutions_are_used_only_where_the_model_fails_and_the_choice_lasts(auto, answer, method):
    rows = [row | {"answer": answer, "solution": f"so it is {answer}"} for row in FOURS[:20]]
    auto |= {"data": rows, "max_new_tokens": 12, "method": "auto", "validation": 0}
    first = stepwell.train(**auto | {"steps": 1})
    second = stepwell.train(**auto | {"steps": 2}, resume=True)
    assert first["method"] == second["method"] == method
    assert second["cost"]["rollouts"] == 64 + (1 if "hints" in method else 2) * 16


def with_solutions(count):
    rows = [row | {"answer": 7, "solution": "so it is 7"} for row in FOURS[:count]]
    return {"data": rows, "max_new_tokens": 12, "method": "auto+hints"}


def test_a_small_model_imitates_every_solution_before_it_samples(auto, tmp_path):
    auto |= with_solutions(20) | {"prompts_per_step": 2}
    stepwell.train(**auto | {"out": tmp_path / "whole", "steps": 3})
    for steps in (1, 3):
        stepwell.train(**auto | {"steps": steps}, resume=True)
    steps = lines(auto["out"], "metrics")
    assert [(bool(step["rollouts"]), step["updates"]) for step in steps] == [(False, 7), (False, 7), (True, 3)]
    assert tiny.outcome(auto["out"]) == tiny.outcome(tmp_path / "whole")


def test_a_run_that_only_imitated_is_not_blamed_on_its_groups(auto):
    auto |= with_solutions(20) | {"steps": 1, "lr": 1e-9, "validation": 4}
    assert "No step sampled" in SECTION.sentences(stepwell.train(**auto))[1]


def test_steps_that_only_imitate_show_no_reward_and_draw_no_warning(auto, caplog):
    auto |= with_solutions(40) | {"prompts_per_step": 1, "steps": 5}
    with caplog.at_level("INFO", "stepwell"):
        stepwell.train(**auto, validation=4, kl=0.1)
    assert "step 1/5" in caplog.text
    assert "groups with signal" not in caplog.text
    assert "No learning signal" not in caplog.text


def test_solutions_that_the_grader_would_reject_are_not_used(auto, caplog):
    rows = [row | {"answer": 7, "solution": "so it is 7"} for row in FOURS[:20]]
    summary = stepwell.train(**auto | {"data": rows, "max_new_tokens": 12, "method": "auto", "steps": 1}, stop="is")
    assert "hints" not in summary["method"]
    assert "16 of 16 fail as replies" in caplog.text


def test_data_without_answers_is_voted_on(auto):
    auto |= {"data": [{"question": row["question"]} for row in FOURS[:6]], "steps": 1}
    assert stepwell.train(**auto)["method"] == "auto+ttrl"
    assert len(lines(auto["out"], "answers")) == 6
    assert stepwell.train(**auto | {"steps": 2}, resume=True)["cost"]["steps"] == 2


@pytest.mark.parametrize(
    ("choices", "right", "advantage"), [(4, 1, 0.94), (4, 3, 0.94), (4, 7, 0.35), (0, 1, 2.47), (50, 2, 1.62)]
)
def test_a_success_that_guessing_explains_gets_no_large_advantage(choices, right, advantage):
    verdicts = tuple(Verdict.binary(n < right, "", well_formed=True) for n in range(8))
    rollouts = (Rollout(text="", token_ids=(5,)),) * 8
    group = Group(task=replace(SUM, choices=("x",) * choices), rollouts=rollouts, verdicts=verdicts)
    assert group_samples(group, 0, GrpoSettings(), luck_discount(group))[0].advantages[0] == pytest.approx(
        advantage, abs=0.01
    )


ASSERTS = [CodeTest(style="assert", input=f"assert f({n}) == {n // 2}") for n in (2, 3, 4, 6)]
PRINTS = [CodeTest(style="stdio", input=str(n), expected=(str(n // 2),)) for n in (2, 3, 4, 6)]


@pytest.mark.parametrize(
    ("tests", "passed", "score"),
    [
        (ASSERTS, "1000", 0),
        (ASSERTS, "1100", 0),
        (PRINTS, "1100", 0),
        (ASSERTS, "1010", 0.5),
        (PRINTS, "1010", 0.5),
        (ASSERTS[:2], "11", 1),
        ([replace(test, tier="basic") for test in ASSERTS], "1100", 0.5),
        ([replace(test, input=f"assert f(9) == 4\n{test.input}") for test in ASSERTS], "1100", 0.5),
    ],
)
def test_a_program_earns_nothing_by_tests_that_a_constant_would_pass(tests, passed, score):
    marks = tuple(mark == "1" for mark in passed)
    verdict = Verdict(score=sum(marks) / len(marks), correct=all(marks), tests=marks)
    task = Task(id="", question="Halve it.", kind="code", suite=CodeSuite(tests=tuple(tests)))
    assert without_constants(Group(task=task, rollouts=(Rollout(text=""),), verdicts=(verdict,))).rewards == [score]


@pytest.mark.parametrize(
    ("flags", "rehearses"), [({}, True), ({"method": "goldilocks"}, False), ({"method": "auto+uniform"}, False)]
)
def test_right_replies_are_rehearsed_a_few_times(auto, monkeypatch, flags, rehearses):
    steps, samples = [], Rehearsal.samples

    def noted(rehearsal, step, model):
        steps.append((step.admitted, samples(rehearsal, step, model)))
        return steps[-1][1]

    monkeypatch.setattr(Rehearsal, "samples", noted)
    stepwell.train(**auto | {"validation": 0, "prompts_per_step": 2}, **flags)
    found, uses = {}, Counter()
    for groups, rehearsed in steps:
        for sample in rehearsed:
            assert sample.targets in found[sample.prompt]
            uses[sample.prompt] += 1
            assert uses[sample.prompt] <= 4
        for group in filter(lambda group: any(v.correct for v in group.verdicts), groups):
            pairs = zip(group.rollouts, group.verdicts, strict=True)
            found[group.prompt_ids] = [rollout.token_ids for rollout, verdict in pairs if verdict.solved]
            uses[group.prompt_ids] = 0
    assert any("cross_entropy" in line for line in lines(auto["out"], "metrics")) == rehearses
    assert any(uses.values()) == rehearses


@pytest.mark.parametrize(
    ("lucky", "flags", "removed"), [(2, {}, 2), (9, {}, None), (2, {"method": "goldilocks"}, None)]
)
def test_a_few_tasks_that_copying_solves_are_left_out(auto, lucky, flags, removed):
    rows = [*FOURS[:10], *({"question": f"4+{n}?", "answer": 4} for n in range(lucky))]
    counts = stepwell.train(**auto | {"data": rows, "steps": 1, "validation": 0}, **flags)["data"]
    assert (counts.get("lucky_removed"), counts["train"]) == (removed, len(rows) - (removed or 0))


def test_a_later_check_is_kept_unless_it_is_clearly_worse_or_below_the_start():
    start, best = [1] * 4 + [0] * 16, [1] * 12 + [0] * 8
    assert holds_up([0] * 3 + [1] * 11 + [0] * 6, [start, best])
    assert not holds_up([1] * 6 + [0] * 14, [start, best])
    assert not holds_up([0] * 10 + [1] * 3 + [0] * 7, [start])


def test_validation_is_apart_counted_and_chooses_the_result(auto):
    summary = stepwell.train(**auto, holdout=10)
    assert (summary["data"]["train"], summary["data"]["validation"], summary["data"]["eval"]) == (72, 18, 10)
    checks, found = lines(auto["out"], "validation"), summary["validation"]
    assert [(check["step"], check["averaged"]) for check in checks] == [(0, False), (8, False), (8, True)]
    assert summary["cost"]["rollouts"] == 8 * 16 + 3 * 18
    assert (found["score"] > found["start"], found["averaged"]) == (True, True)
    average = load_checkpoint(auto["out"] / "checkpoints").state["validation"]["average"]
    saved = load_file(auto["out"] / "adapter/adapter_model.safetensors")
    assert all(saved[name.replace(".default", "")].equal(weight) for name, weight in average.items())


@pytest.mark.parametrize("lora_rank", [4, 0])
def test_training_that_harms_hands_back_the_start(auto, lora_rank):
    def away_from(completions, **_):
        return [-2 * (text in "1234") - 0.1 * ("4" in text) for text in completions]

    def digit(completions):
        return [text in list("1234") for text in completions]

    auto |= {"reward": away_from, "measure": digit, "lora_rank": lora_rank, "lr": 0.03, "temperature": 2.5, "steps": 12}
    summary = stepwell.train(**auto, holdout=10)
    assert lines(auto["out"], "validation")[-1]["score"] < summary["validation"]["start"]
    assert (summary["validation"]["kept_step"], summary["change"]["accuracy"]) == (0, 0)
    assert "The result is the starting model" in SECTION.sentences(summary)[0]


def test_a_validated_run_can_be_extended_exactly(auto, tmp_path):
    auto |= {"validation": 2}
    stepwell.train(**auto | {"out": tmp_path / "whole"})
    for steps in (3, 4, 8):
        stepwell.train(**auto | {"steps": steps}, resume=True)
    assert tiny.outcome(auto["out"]) == tiny.outcome(tmp_path / "whole")
    assert lines(auto["out"], "validation") == lines(tmp_path / "whole", "validation")
    assert [check["step"] for check in lines(auto["out"], "validation")] == [0, 3, 6, 8, 8]
