"""Whole runs through the Python interface."""

import json
import tomllib
from statistics import fmean

import pytest
import tiny
import torch
from datasets import Dataset
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import stepwell
from stepwell.core.facts import ModelFacts
from stepwell.methods.config import train_config
from stepwell.methods.curricula.uniform import Uniform
from stepwell.methods.fair_start.race import PROBED
from stepwell.methods.registry import find_method


def metrics(settings):
    return tiny.lines(settings["out"] / "metrics.jsonl")


@pytest.mark.parametrize("lora_rank", [8, 0])
def test_a_model_learns_and_its_result_loads_anywhere(quick, tmp_path, lora_rank):
    quick |= {"steps": 25, "group_size": 8, "lora_rank": lora_rank, "eval": "builtin:arithmetic?size=20"}
    quick |= {"race": False}
    summary = stepwell.train(**quick)
    rewards = [line["reward"] for line in metrics(quick)]
    assert fmean(rewards[-5:]) > fmean(rewards[:5]) + 0.1
    assert summary == json.loads((quick["out"] / "summary.json").read_text())
    checked = sum(len(check["scores"]) for check in tiny.lines(quick["out"] / "validation.jsonl"))
    assert summary["cost"]["rollouts"] == PROBED + 25 * 4 * 8 + checked

    if lora_rank:
        trained = PeftModel.from_pretrained(
            AutoModelForCausalLM.from_pretrained(quick["model"]), quick["out"] / "adapter"
        )
    else:
        trained = AutoModelForCausalLM.from_pretrained(quick["out"] / "model")
    exported = stepwell.export(quick["out"], tmp_path / "export")
    ids = AutoTokenizer.from_pretrained(exported)("1+1", return_tensors="pt").input_ids
    assert torch.allclose(AutoModelForCausalLM.from_pretrained(exported)(ids).logits, trained(ids).logits, atol=1e-4)
    again = stepwell.evaluate(quick["out"], quick["eval"], reward=quick["reward"])
    assert again["reward"] == summary["after"]["reward"] > summary["before"]["reward"]
    with pytest.raises(stepwell.InputError, match="already exists"):
        stepwell.export(quick["out"], exported)

    warm = stepwell.train(**quick | {"model": quick["out"], "out": tmp_path / "warm", "steps": 1})
    assert warm["before"]["reward"] == summary["after"]["reward"]


def test_the_run_folder_holds_what_is_documented(quick):
    stepwell.train(**quick, teacher_model=quick["model"])
    config = tomllib.loads((quick["out"] / "config.toml").read_text())
    assert (config["format_version"], config["dtype"], config["lora_alpha"]) == (1, "float32", 32)
    assert [line["step"] for line in metrics(quick)] == [1, 2, 3]
    first = metrics(quick)[0]
    assert first["rollouts"] == PROBED + 16 <= first["generated_tokens"]
    assert {"seconds", "reward", "zero_variance_fraction", "grad_norm", "teacher_mae"} <= set(first)
    groups = tiny.lines(quick["out"] / "rollouts.jsonl")
    assert len(groups) == 12
    assert all(group["rewards"] == tiny.lowercase_share(group["responses"]) for group in groups)


@pytest.mark.parametrize("sampling", [{"temperature": 0.6}, {"top_p": 0.5, "top_k": 20}, {"fast_paths": False}])
def test_ratios_start_at_one_in_every_step(quick, sampling):
    stepwell.train(**quick | sampling, mini_batches=1)
    assert all(line["logprob_gap"] < 1e-4 and line["clip_fraction"] == 0 for line in metrics(quick))


def test_mini_batches_take_several_clipped_updates(quick):
    stepwell.train(**quick | {"mini_batches": 4, "lr": 0.05})
    assert max(line["updates"] for line in metrics(quick)) == 4
    assert max(line["clip_fraction"] for line in metrics(quick)) > 0


def test_own_objects_and_a_base_model(quick):
    rows = Dataset.from_list([{"prompt": f"Say {n}", "level": n} for n in range(6)])
    seen = []

    def reward(prompts, completions, level, trainer_state, log_metric, **_):
        seen.append((trainer_state.global_step, prompts == [f"Say {n}" for n in level]))
        log_metric("length", len(completions))
        return tiny.lowercase_share(completions)

    own = {"model": tiny.model("gpt2"), "tokenizer": tiny.tokenizer(chat=False), "data": rows, "reward": reward}
    stepwell.train(**quick | own)
    checks = [(2, True)] * 2  # Of the first and the last weights.
    assert seen == [(0, True), (0, True), (1, True), (2, True), *checks]  # The probe comes first.
    assert metrics(quick)[0]["reward/length"] == 16
    with pytest.raises(stepwell.InputError, match="Python object"):
        stepwell.train(out=quick["out"], resume=True, steps=4)


def test_a_steps_results_reach_the_very_next_selection(quick):
    class Follow(stepwell.Curriculum):
        latest = "start"

        def propose(self, count):
            return [stepwell.Task(id="", question=self.latest)] * count

        def observe(self, groups):
            self.latest = repr(groups[0].rewards)

    stepwell.train(**quick | {"method": Follow(), "data": None})
    firsts = tiny.lines(quick["out"] / "rollouts.jsonl")[::4]
    assert [group["question"] for group in firsts] == ["start", *(repr(group["rewards"]) for group in firsts[:2])]


def test_selection_and_sampling_have_separate_randomness(quick, tmp_path):
    quick |= {"method": "uniform", "data": "builtin:arithmetic?size=2"}
    stepwell.train(**quick)
    stepwell.train(**quick | {"out": tmp_path / "wider", "group_size": 6})
    narrow, wide = (tiny.lines(out / "rollouts.jsonl") for out in (quick["out"], tmp_path / "wider"))
    assert [group["question"] for group in narrow] == [group["question"] for group in wide]
    assert len({tuple(group["responses"]) for group in narrow}) == len(narrow)


def test_dapo_refills_within_its_budget_and_reports_discards(quick, tmp_path):
    def odd_rows_vary(completions, n, **_):
        return [index % 2 * (row % 2) for index, row in enumerate(n)]

    rows = [{"question": f"{n}?", "n": n} for n in range(40)]
    quick |= {"method": "dapo", "data": rows, "reward": odd_rows_vary, "refill_budget": 10}
    stepwell.train(**quick)
    for line in metrics(quick):
        assert line["rollouts"] == 4 * (4 + line["discarded_groups"])
        assert line["zero_variance_fraction"] == line["discarded_groups"] / (4 + line["discarded_groups"])
    assert sum(line["discarded_groups"] for line in metrics(quick)) > 0
    quick |= {"out": tmp_path / "hopeless", "data": rows[::2], "refill_budget": 3}
    stepwell.train(**quick)
    assert [(line["discarded_groups"], line["updates"]) for line in metrics(quick)] == [(12, 0)] * 3


def test_evaluation_questions_are_removed_from_training(quick):
    rows = [{"question": f"What is {n} + 1?", "answer": n + 1} for n in range(6)]
    held = [{"question": "what is 0+1", "answer": 1}, {"question": "What is 1 - 1?", "answer": 0}]
    summary = stepwell.train(**quick | {"data": rows + rows[:1], "eval": held, "method": Uniform})
    assert (summary["data"]["eval_overlap_removed"], summary["data"]["train"]) == (2, 5)
    assert rows[0]["question"] not in (quick["out"] / "rollouts.jsonl").read_text()
    assert not summary["transductive"]


def test_targets_are_exempt_unlabelled_and_transductive(quick, tmp_path):
    file = tiny.write_lines(tmp_path / "targets.jsonl", [{"question": f"{n}?", "answer": "secret"} for n in range(4)])
    answers = []

    def reward(completions, answer, **_):
        answers.append(set(answer))
        return tiny.lowercase_share(completions)

    summary = stepwell.train(**quick | {"data": None, "targets": file, "eval": file, "reward": reward})
    probe, steps, checks = {None}, [{None}] * 3, [{None}] * 2
    assert answers == [probe, {"secret"}, *steps, *checks, {"secret"}]
    assert (summary["data"]["train"], summary["transductive"]) == (4, True)
    assert stepwell.evaluate(quick["out"], file)["transductive"]


def test_holdout_is_the_same_for_every_seed(quick, tmp_path):
    asked = []

    def reward(prompts, completions, **_):
        asked.append(set(prompts))
        return tiny.lowercase_share(completions)

    held_out = []
    for seed in (0, 1):
        asked.clear()
        stepwell.train(
            **quick | {"holdout": 30, "reward": reward, "seed": seed, "out": tmp_path / str(seed), "steps": 1}
        )
        after = asked[-1]
        [before] = [questions for questions in asked[:-1] if questions == after]
        trained_or_checked = [questions for questions in asked if questions != after]
        assert trained_or_checked
        assert not before & set().union(*trained_or_checked)
        held_out.append(before)
    assert held_out[0] == held_out[1]
    assert len(held_out[0]) == 30


def test_overlong_prompts_are_left_out_and_counted(quick, caplog):
    rows = [{"question": "short"}, {"question": "long " * 50}]
    assert stepwell.train(**quick | {"data": rows, "max_prompt_tokens": 50})["data"]["overlong_train"] == 1
    assert "--max-prompt-tokens" in caplog.text


@pytest.mark.parametrize(("rule", "reward"), [("grade", 1.0), ("zero", 0.0), ("mask", None)])
def test_rules_for_cut_off_responses(quick, rule, reward):
    stepwell.train(**quick | {"truncated": rule, "reward": lambda completions, **_: [1.0] * len(completions)})
    groups = tiny.lines(quick["out"] / "rollouts.jsonl")
    pairs = {pair for group in groups for pair in zip(group["finish"], group["rewards"], strict=True)}
    assert pairs - {("stop", 1.0)} == {("length", reward)}


def test_a_run_without_signal_says_what_to_change(quick, caplog):
    stepwell.train(**quick | {"reward": None, "steps": 5, "answer_format": "boxed"})
    assert "No learning signal for 5 steps" in caplog.text
    assert "--max-new-tokens" in caplog.text


def test_updates_that_are_not_finite_are_refused(quick):
    model = tiny.model()
    model.lm_head.weight.register_hook(lambda gradient: gradient * torch.nan)
    before = model.lm_head.weight.clone()
    with pytest.raises(stepwell.StepwellError, match="not finite in 5 steps"):
        stepwell.train(**quick | {"model": model, "tokenizer": tiny.tokenizer(), "lora_rank": 0, "steps": 9})
    assert torch.equal(model.lm_head.weight, before)
    assert [(line["refused_updates"] > 0, line["updates"]) for line in metrics(quick)] == [(True, 0)] * 5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"group_sise": 4}, "Did you mean 'group_size'"),
        ({"learning_rate": 1}, "TRL's name for lr"),
        ({"method": "goldilox"}, "Did you mean 'goldilocks'"),
        ({"method": "uniform+goldilocks"}, "picker twice"),
        ({"group_size": 1}, "--group-size can't be 1"),
        ({"lr": float("nan")}, "--lr"),
        ({"mini_batches": 9}, "--mini-batches"),
        ({"data": "missing.jsonl"}, "No such file: missing.jsonl"),
        ({"data": [{"question": "?"}], "reward": None, "method": "uniform"}, "no reference answer"),
        ({"eval": "builtin:arithmetic?split=train"}, "Every training question"),
        ({"model": "/no/such/model"}, "Can't load the model"),
        ({"device": "tpu"}, "--device cpu"),
        ({"max_new_tokens": 5000}, "context of 2048"),
        ({"max_prompt_tokens": 2}, "Every training prompt"),
        ({"reward": f"{tiny.__file__}:lowercase"}, "Did you mean 'lowercase_share'"),
    ],
)
def test_bad_input_is_named_and_leaves_no_folder(quick, changes, message):
    with pytest.raises(stepwell.InputError, match=message):
        stepwell.train(**quick | changes)
    assert not quick["out"].exists()


@pytest.mark.parametrize(
    ("parameters", "expected"), [(135 * 10**6, (256, 256, 0.7, 0.5, False)), (4 * 10**9, (4096, 1024, 0.7, 0.5, False))]
)
def test_defaults_follow_the_models_size_but_never_override_the_user(parameters, expected):
    facts = ModelFacts("model", parameters, 32768, True, "cpu", "float32")

    def resolved(**values):
        return find_method(values["method"]).resolved(train_config(values), facts)

    names = ("max_new_tokens", "synthesizer_max_new_tokens", "temperature", "min_share", "copied_votes")
    assert tuple(getattr(resolved(method="ttcs"), name) for name in names) == expected
    assert resolved(method="ttcs", temperature=1).temperature == resolved(method="goldilocks").temperature == 1


def test_a_local_judge_runs_on_the_runs_device(quick, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    rows = [{"question": "Why rain?", "answer": "clouds grow heavy with water"}]
    result = stepwell.evaluate(quick["model"], rows, judge=quick["model"], device="cpu", max_new_tokens=2)
    assert result["questions"] + result["unscorable"] == 1
    with pytest.raises(stepwell.InputError, match=r"judge.* 'tpu'"):
        stepwell.train(**quick | {"reward": None, "judge": quick["model"], "device": "tpu"})


def test_a_small_evaluation_file_is_asked_with_the_training_labels(quick):
    rows = [{"text": f"Message {n}", "label": ["spam", "bug report", "praise"][n % 3]} for n in range(30)]
    asked = [{"text": "Another", "label": "spam"}]
    stepwell.train(**quick | {"data": rows, "eval": asked, "reward": None, "steps": 1, "method": "uniform"})
    assert tiny.lines(quick["out"] / "evaluations/final.jsonl")[1]["answer"] == "spam"
    assert "{labels}" in str(tiny.lines(quick["out"] / "evaluations/final.jsonl")[0]["protocol"])
