"""The default method: what it chooses, when it stops, and the weights that it returns."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
import tiny
from safetensors.torch import load_file

import stepwell
from stepwell import Group, Rollout, Task, Verdict
from stepwell.core.code_tests import CodeSuite, CodeTest
from stepwell.methods.algorithms.constants import without_constants
from stepwell.methods.algorithms.rehearsal import Rehearsal
from stepwell.methods.auto import fitted_to_data
from stepwell.methods.config import train_config
from stepwell.methods.job import Job
from stepwell.methods.validation.checks import holds_up
from stepwell.methods.validation.report import SECTION
from stepwell.rollouts.loading import model_facts
from stepwell.runs.checkpoints import load_checkpoint

FOURS = [{"question": f"{a}+{b}?", "answer": 4} for a in range(10, 20) for b in range(10, 20)]


@pytest.fixture
def auto(quick, tutored_model, tiny_model):
    quick |= {"teacher_model": tiny_model}  # Which has auto choose goldilocks.
    quick |= {"race": False}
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
        ({}, [SUM], ""),
        ({"candidates": 4}, [SUM], "goldilocks"),
        ({"targets": "t"}, [SUM], "ttc"),
        ({"targets": "t"}, [], "ttrl"),
        ({}, [SUM.without_labels()], "ttrl"),
        ({"reward": "r.py:f"}, [SUM.without_labels()], ""),
        ({}, [TIERED], "tarot"),
        ({"distill_from": "big"}, [SUM], "imitate"),
        ({"method": "auto+uniform+tarot"}, [TIERED], ""),
        ({"targets": "t", "method": "auto+ttcs"}, [], ""),
    ],
)
def test_auto_adds_only_the_parts_that_are_missing(values, data, added):
    assert added_methods(values, data * 201) == added


def test_a_named_method_gets_no_further_part(auto):
    assert stepwell.train(**auto | {"method": "dapo", "steps": 1, "validation": 0})["method"] == "dapo"


@pytest.mark.parametrize(
    ("questions", "reply", "picker"),
    [(201, "It comes to 3", "goldilocks"), (200, "It comes to 3", "uniform"), (201, "It comes to 4", "uniform")],
)
def test_a_teacher_picks_only_among_many_problems_that_are_mostly_out_of_reach(
    scripted_run, tiny_model, monkeypatch, questions, reply, picker
):
    monkeypatch.setattr("stepwell.methods.curricula.goldilocks.EMBEDDING_MODEL", tiny_model)
    rows = [{"question": f"{n + 10}+10?", "answer": 4} for n in range(questions)]
    assert scripted_run(rows, lambda _: reply).summary["method"] == f"auto+{picker}"


def test_under_a_reward_of_ones_own_the_teacher_waits(scripted_run, tiny_model, monkeypatch):
    monkeypatch.setattr("stepwell.methods.curricula.goldilocks.EMBEDDING_MODEL", tiny_model)
    rows = [{"question": f"{n + 10}+10?"} for n in range(201)]
    run = scripted_run(rows, lambda _: "It comes to 3", reward=f"{tiny.__file__}:lowercase_share")
    assert (run.summary["method"], run.config["teacher_waits"], run.config["coverage"]) == (
        "auto+goldilocks",
        True,
        False,
    )


def test_no_task_is_left_out_because_its_answer_is_in_the_question(scripted_run):
    assert scripted_run([*FOURS[:10], {"question": "4+0?", "answer": 4}]).summary["data"]["train"] == 11


def test_nothing_flips_at_1b_parameters(scripted_run, monkeypatch):
    def config_at(parameters):
        facts = lambda *given: replace(model_facts(*given), parameters=parameters)  # noqa: E731
        monkeypatch.setattr("stepwell.rollouts.engines.model_facts", facts)
        return scripted_run(FOURS, lambda _: "It comes to 3", max_new_tokens=None, lr=None, group_size=None).config

    below, above = config_at(10**9 - 1), config_at(10**9)
    assert {name for name in below if below[name] != above[name]} == {"out", "gradient_checkpointing"}


def test_the_rate_follows_the_size_of_the_weights(quick, tmp_path):
    model = tiny.model()
    for weight in model.parameters():
        weight.data /= 10
    for name, start, rate in (("usual", quick["model"], 3e-4), ("smaller", model, 3e-5)):
        settings = {"model": start, "tokenizer": quick["model"], "out": tmp_path / name, "lr": None, "steps": 1}
        stepwell.train(**quick | settings)
        assert lines(tmp_path / name, "metrics")[0]["lr"] == rate


def test_without_a_budget_a_run_stops_once_validation_stops_improving(scripted_run):
    settings = {"steps": None, "validation": 16, "prompts_per_step": 16, "group_size": 10, "race": False}
    run = scripted_run(FOURS, lambda _: "It comes to 3", **settings)
    assert [check["step"] for check in run.lines("validation")][:4] == [0, 2, 4, 6]
    assert run.summary["cost"]["steps"] == 7
    longer = scripted_run(FOURS, lambda _: "It comes to 3", **settings | {"steps": 9}, out=run.folder, resume=True)
    assert longer.summary["cost"]["steps"] == 9


def with_solutions(count):
    rows = [row | {"answer": 7, "solution": "so it is 7"} for row in FOURS[:count]]
    return {"data": rows, "max_new_tokens": 12}


def test_a_run_that_only_imitated_is_not_blamed_on_its_groups(auto):
    auto |= with_solutions(20) | {"steps": 1, "lr": 1e-9, "validation": 4}
    assert "No step sampled" in SECTION.sentences(stepwell.train(**auto))[1]


def test_steps_that_only_imitate_show_no_reward_and_draw_no_warning(auto, caplog):
    auto |= with_solutions(40) | {"prompts_per_step": 1, "steps": 5}
    with caplog.at_level("INFO", "stepwell"):
        stepwell.train(**auto, validation=4, kl=0.1)
    assert "step 1/5  imitating" in caplog.text
    assert "groups with signal" not in caplog.text
    assert "No learning signal" not in caplog.text


def test_data_without_answers_is_voted_on(auto):
    auto |= {"data": [{"question": row["question"]} for row in FOURS[:6]], "steps": 1}
    assert stepwell.train(**auto)["method"] == "auto+ttrl"
    assert len(lines(auto["out"], "answers")) == 6
    assert stepwell.train(**auto | {"steps": 2}, resume=True)["cost"]["steps"] == 2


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


@pytest.mark.parametrize(("flags", "rehearses"), [({"rehearsal": True}, True), ({}, False)])
def test_right_replies_are_rehearsed_a_few_times(auto, monkeypatch, flags, rehearses):
    steps, samples = [], Rehearsal.samples

    def noted(rehearsal, step, model):
        steps.append((step.admitted, samples(rehearsal, step, model)))
        return steps[-1][1]

    monkeypatch.setattr(Rehearsal, "samples", noted)
    stepwell.train(**auto | {"validation": 0, "prompts_per_step": 2, "method": "uniform"}, **flags)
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


def test_a_later_check_is_kept_unless_it_is_clearly_worse_or_below_the_start():
    start, best = [1] * 4 + [0] * 16, [1] * 12 + [0] * 8
    assert holds_up([0] * 3 + [1] * 11 + [0] * 6, [start, best])
    assert not holds_up([1] * 6 + [0] * 14, [start, best])
    assert not holds_up([0] * 10 + [1] * 3 + [0] * 7, [start])


def test_validation_is_apart_counted_and_chooses_the_result(auto):
    summary = stepwell.train(**auto, holdout=10, method="uniform", validation=64)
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
    auto |= {"validation": 2, "method": "goldilocks", "rehearsal": True}
    stepwell.train(**auto | {"out": tmp_path / "whole"})
    for steps in (3, 4, 8):
        stepwell.train(**auto | {"steps": steps}, resume=True)
    assert tiny.outcome(auto["out"]) == tiny.outcome(tmp_path / "whole")
    assert lines(auto["out"], "validation") == lines(tmp_path / "whole", "validation")
    assert [check["step"] for check in lines(auto["out"], "validation")] == [0, 3, 6, 8, 8]
