"""ttrl, ttcs and rzero, on a tiny model that answers at random and writes well-formed questions."""

import json
import os
import signal
from dataclasses import replace

import pytest
import tiny
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import stepwell
from stepwell import InputError, RunInterrupted, StepwellError
from stepwell.core import ModelFacts, Sample
from stepwell.engine.learner import Learner
from stepwell.loop.step import Trainer
from stepwell.methods.config import train_config
from stepwell.methods.registry import find_method
from stepwell.rewards.voting import Voting, majority
from stepwell.rollouts.local import LocalModel
from stepwell.runs.checkpoints import load_checkpoint

TARGETS = [{"id": f"t{n}", "question": f"{n + 10}+20?", "answer": n % 4 + 1} for n in range(8)]
TABLES = ("variants", "synthesizer", "answers", "guard")


@pytest.fixture
def ttrl(quick, tutored_model):
    own = {"model": tutored_model, "data": None, "reward": None, "targets": TARGETS, "max_new_tokens": 3, "lr": 0.002}
    return quick | own | {"method": "ttrl", "guard": "warn", "guard_every": 2, "steps": 4}


@pytest.fixture
def ttcs(ttrl):
    phases = {"solver_steps": 2, "synthesizer_steps": 2, "synthesizer_questions": 2, "consistency_votes": 4}
    phases |= {"frontier": 0.25, "real_share": 0.5}
    return ttrl | phases | {"method": "ttcs", "synthesizer_prompt": "{question}~", "synthesizer_max_new_tokens": 28}


def table(run, name):
    return tiny.lines(run / f"{name}.jsonl")


def outcome(run, without=("seconds",)):
    def kept(lines):
        return [{name: v for name, v in line.items() if not name.startswith(without)} for line in lines]

    result = tiny.outcome(run)
    tables = {name: kept(table(run, name)) for name in TABLES if (run / f"{name}.jsonl").exists()}
    return result | tables | {"metrics": kept(result["metrics"])}


def test_ttrl_rewards_the_majority_and_reports_its_accuracy(ttrl):
    stepwell.train(**ttrl | {"steps": 1, "prompts_per_step": 8})
    right = []
    for line in table(ttrl["out"], "rollouts"):
        winner = max(line["responses"], key=line["responses"].count)
        decided = line["responses"].count(winner) > 2
        assert line["rewards"] == [decided and text == winner for text in line["responses"]]
        right += [int(winner) == TARGETS[int(line["id"][1])]["answer"]] * decided
    assert table(ttrl["out"], "metrics")[0]["pseudo_label_accuracy"] == sum(right) / len(right)
    answers = table(ttrl["out"], "answers")
    assert [row["id"] for row in answers] == [row["id"] for row in TARGETS]
    assert all(row["answer"] in "1234" and 0.25 <= row["vote_share"] <= 1 for row in answers)


@pytest.mark.parametrize(
    ("check_working", "rewards", "answer"), [(None, [0, 0, 1, 1], "13"), (False, [0, 0, 0, 0], "12")]
)
def test_a_small_models_votes_follow_working_that_holds(ttrl, monkeypatch, check_working, rewards, answer):
    texts, rollouts = ["It is 12.", "8 + 5 = 12.", "It is 13.", "8 + 5 = 13."], LocalModel.rollouts

    def scripted(*arguments, **options):
        return [
            replace(
                group,
                rollouts=tuple(replace(r, text=t, finish="stop") for r, t in zip(group.rollouts, texts, strict=True)),
            )
            for group in rollouts(*arguments, **options)
        ]

    monkeypatch.setattr(LocalModel, "rollouts", scripted)
    ttrl |= {"targets": [{"question": "8+5?"}], "steps": 1, "guard": "off", "prompts_per_step": 1}
    stepwell.train(**ttrl, check_working=check_working, final_votes=4)
    assert table(ttrl["out"], "rollouts")[0]["rewards"] == rewards
    assert table(ttrl["out"], "answers")[0]["answer"] == answer


def test_the_final_votes_are_counted_and_logged_piece_by_piece(ttrl, monkeypatch, caplog):
    monkeypatch.setattr("stepwell.methods.voting.scorer.RESPONSES_AT_ONCE", 15)
    with caplog.at_level("INFO", "stepwell"):
        cost = stepwell.train(**ttrl | {"steps": 1, "guard": "off"}, final_votes=5)["cost"]
    pieces = [record.args for record in caplog.records if record.msg.startswith("Final votes")]
    [line] = table(ttrl["out"], "metrics")
    assert [piece[:2] for piece in pieces] == [(3, 8), (6, 8), (8, 8)]
    assert cost["rollouts"] - line["rollouts"] == 40
    assert cost["generated_tokens"] - line["generated_tokens"] == pieces[-1][2] >= 40
    assert cost["seconds"] > line["seconds"]
    assert [row["id"] for row in table(ttrl["out"], "answers")] == [row["id"] for row in TARGETS]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_final_votes_and_keeps_the_result(ttrl, tmp_path, monkeypatch, number):
    ttrl |= {"steps": 1, "guard": "off"}
    whole, run, count, counted = stepwell.train(**ttrl | {"out": tmp_path / "whole"}), ttrl["out"], Voting.weighed, []

    def stop_at_the_second(voting, group):
        if (run / "adapter").exists():
            counted.append(group)
            if len(counted) == 2:
                os.kill(os.getpid(), number)
        return count(voting, group)

    monkeypatch.setattr(Voting, "weighed", stop_at_the_second)
    with pytest.raises(RunInterrupted, match="--resume") as stop:
        stepwell.train(**ttrl)
    assert (stop.value.signal_number, len(counted), (run / "answers.jsonl").exists()) == (number, 2, False)
    weights = "adapter/adapter_model.safetensors"
    assert (run / weights).read_bytes() == (tmp_path / "whole" / weights).read_bytes()
    assert stepwell.train(**ttrl, resume=True)["cost"]["rollouts"] == whole["cost"]["rollouts"]
    assert outcome(run) == outcome(tmp_path / "whole")


def test_a_longer_run_drops_the_answers_of_its_earlier_result(ttrl):
    stepwell.train(**ttrl | {"steps": 1})
    assert table(ttrl["out"], "answers")
    stepwell.train(**ttrl | {"steps": 2}, resume=True, final_votes=0)
    assert not (ttrl["out"] / "answers.jsonl").exists()


def test_more_responses_can_vote_than_are_trained_on(ttrl):
    stepwell.train(**ttrl | {"steps": 1, "guard": "off"}, votes=10, min_share=0)
    [line] = table(ttrl["out"], "metrics")
    assert (line["rollouts"], line["extra_rollouts"], "guard" in line) == (40, 24, False)
    assert all(len(g["rewards"]) == 4 and " of 10 say" in g["reasons"][0] for g in table(ttrl["out"], "rollouts"))


def test_the_guard_can_be_turned_off_on_resuming(ttrl):
    stepwell.train(**ttrl | {"steps": 1})
    stepwell.train(**ttrl | {"steps": 2, "guard": "off"}, resume=True)
    assert ["guard" in line for line in table(ttrl["out"], "metrics")] == [True, False]


def test_the_guard_can_be_turned_on_on_resuming(ttrl):
    stepwell.train(**ttrl | {"steps": 1, "guard": "off"})
    summary = stepwell.train(**ttrl | {"steps": 2, "guard": "stop"}, resume=True)
    assert [check["step"] for check in table(ttrl["out"], "guard")] == [1, 2]
    assert summary["guard"]["last_step"] == 2


def test_a_reward_that_votes_would_ignore_is_named(ttrl, caplog):
    stepwell.train(**ttrl | {"steps": 1, "reward": tiny.lowercase_share})
    assert "--reward has no effect on training" in caplog.text


def test_min_votes_is_checked_against_the_group(ttrl):
    ttrl |= {"steps": 1, "group_size": None, "min_votes": 10, "guard": "off", "embedder": None}
    with pytest.raises(InputError, match="than the 8 responses"):
        stepwell.train(**ttrl)
    assert stepwell.train(**ttrl | {"group_size": 16}, final_votes=0)["cost"]["rollouts"] == 4 * 16


@pytest.mark.parametrize(("steps", "rate"), [(1, 3e-4), (30, 1.5e-4), (100, 1e-4)])
def test_a_small_model_takes_smaller_steps_in_a_longer_run(steps, rate):
    facts = ModelFacts("small", 10**8, 2048, True, "cpu", "float32", weight_scale=0.19)
    for method, expected in [("ttrl", rate), ("ttc+ttrl", 3e-4)]:
        assert find_method(method).resolved(train_config({"method": method, "steps": steps}), facts).lr == expected


def test_the_refill_is_bounded(ttrl):
    stepwell.train(**ttrl | {"steps": 1, "group_size": 3, "guard": "off"}, frontier=0, refill_budget=2)
    [line] = table(ttrl["out"], "metrics")
    assert (line["discarded_groups"], line["rollouts"], line["updates"]) == (8, 24, 0)


def test_ttcs_trains_two_policies_and_keeps_every_variant(ttcs):
    summary, run = stepwell.train(**ttcs, min_share=0, check_variants=False), ttcs["out"]
    metrics, variants = table(run, "metrics"), table(run, "variants")
    assert [line["iteration"] for line in metrics] == [line["iteration"] for line in table(run, "synthesizer")]
    assert len(variants) == 2 * (2 * 2 * 4 + 8)
    questions = {row["id"]: row["question"] for row in TARGETS}
    for variant in variants:
        assert variant["parent"] == questions[variant["parent_id"]]
        if variant["synthesizer_step"] and variant["question"]:
            capability = (4 * variant["consistency"] * (1 - variant["consistency"])) ** 1.2
            kept = capability * (1 - variant["reference_penalty"]) - variant["cluster_penalty"]
            assert variant["reward"] == pytest.approx(max(0, kept))
    trained_on = {line["id"] for line in table(run, "rollouts")}
    assert trained_on & set(questions)
    assert trained_on - set(questions) == {
        v["id"] for v in variants if not v["synthesizer_step"] and v["reward"] is not None
    }

    asked = sum(len({v["question"] for v in variants if v["synthesizer_step"] == n} - {None}) for n in range(1, 5))
    guard = 8 * 8 + 3 * 8
    in_steps, final_votes = sum(line["rollouts"] for line in metrics), 8 * 8
    assert in_steps == 4 * len(table(run, "rollouts")) + len(variants) + 4 * asked + guard
    assert summary["cost"]["rollouts"] == in_steps + final_votes

    checkpoint = load_checkpoint(run / "checkpoints")
    author = checkpoint.state["curriculum"]["synthesizer"]["author"]
    assert not set(author["weights"]) & set(checkpoint.weights)
    for weights in (author["weights"], checkpoint.weights):
        assert all(weight.any() for weight in weights.values())
    assert max(line["logprob_gap"] for line in metrics + table(run, "synthesizer")) < 1e-4
    loaded = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(ttcs["model"]), run / "adapter")
    assert all(torch.equal(loaded.state_dict()[name], weight) for name, weight in checkpoint.weights.items())


@pytest.mark.parametrize("lora_rank", [4, 0])
def test_training_one_policy_leaves_the_other_alone(ttcs, tmp_path, lora_rank):
    ttcs |= {"lora_rank": lora_rank, "lr": 0, "synthesizer_lr": 1e-4, "real_share": 0.9}
    stepwell.train(**ttcs)
    stepwell.train(**ttcs | {"synthesizer_steps": 0, "out": tmp_path / "frozen"})
    assert (
        sum(line["updates"] for line in table(ttcs["out"], "synthesizer"))
        > 0
        == len(table(tmp_path / "frozen", "synthesizer"))
    )
    for part in ("weights", "answers", "guard"):
        assert outcome(ttcs["out"])[part] == outcome(tmp_path / "frozen")[part]


@pytest.mark.parametrize("method", ["ttcs", "ttrl"])
def test_scrambling_the_answers_changes_nothing(ttcs, tmp_path, method):
    versions = {
        "true": TARGETS,
        "scrambled": [
            row | {"answer": "it is all up to the weather on the day" if n % 2 else 3} for n, row in enumerate(TARGETS)
        ],
        "absent": [row | {"answer": None} for row in TARGETS],
    }
    for name, targets in versions.items():
        stepwell.train(**ttcs | {"method": method, "targets": targets, "out": tmp_path / name})
    true, scrambled, absent = (outcome(tmp_path / name, ("seconds", "pseudo_label")) for name in versions)
    assert true == scrambled == absent
    assert any(line["grad_norm"] for line in true["metrics"])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "lora_rank": 0,
            "lr": 1e-4,
            "synthesizer_lr": 1e-4,
            "kl": 0.1,
            "phase_reset": True,
            "method": "ttcs+goldilocks",
        },
        {"method": "rzero", "synthesizer_prompt": "~", "steps": 3},
    ],
    ids=["adapters", "full weights", "rzero"],
)
def test_resume_is_exact_inside_either_phase(ttcs, tiny_model, tmp_path, monkeypatch, settings):
    ttcs |= settings | {"teacher_model": tiny_model}
    stepwell.train(**ttcs | {"out": tmp_path / "whole"})

    def then_stop(work):
        def wrapped(*arguments):
            if result := work(*arguments):
                os.kill(os.getpid(), signal.SIGTERM)
            return result

        return wrapped

    for name in ("step", "side_step"):
        monkeypatch.setattr(Trainer, name, then_stop(getattr(Trainer, name)))
    stops = 0
    while not (ttcs["out"] / "summary.json").exists():
        try:
            stepwell.train(**ttcs, resume=True)
        except RunInterrupted:
            stops += 1
    assert stops == 6 + ttcs["steps"]
    assert outcome(ttcs["out"]) == outcome(tmp_path / "whole")


@pytest.mark.parametrize("method", ["ttcs", "rzero+goldilocks"])
def test_a_model_that_writes_nothing_valid_still_finishes(ttrl, tiny_model, method):
    ttrl |= {"model": tiny_model, "teacher_model": tiny_model, "method": method, "steps": 1}
    stepwell.train(**ttrl, synthesizer_max_new_tokens=2)
    variants, [line] = table(ttrl["out"], "variants"), table(ttrl["out"], "metrics")
    pool = 15 * 4 // 4 if method == "ttcs" else 5 * 4
    assert (len(variants), {v["question"] for v in variants}) == (3 * 4 * 4 + pool, {None})
    assert all(v["reward"] == 0 if method == "ttcs" else v["reward"] < -1 for v in variants if v["synthesizer_step"])
    assert {group["id"][0] for group in table(ttrl["out"], "rollouts")} == ({"t"} if method == "ttcs" else set())
    assert (line["synthesizer_valid_share"], line["updates"]) == (0, 0)


def test_r_zero_sees_no_target_and_keeps_its_labels(ttcs):
    stepwell.train(
        **ttcs | {"method": "rzero", "synthesizer_prompt": "~", "targets": None, "steps": 2, "frontier": None}
    )
    variants = {variant["id"]: variant for variant in table(ttcs["out"], "variants")}
    labels = {}
    for line in table(ttcs["out"], "rollouts"):
        assert variants[line["id"]]["parent"] is None
        assert 0.3 <= variants[line["id"]]["consistency"] <= 0.7
        label = labels.setdefault(line["id"], next(reason[-2] for reason in line["reasons"] if "label" in reason))
        assert line["rewards"] == [text == label for text in line["responses"]]
    assert 0 < len(labels) < 8


def test_external_synthesizers(ttcs, endpoint, tutored_model, tmp_path):
    ttcs |= {"steps": 1, "synthesizer_steps": None, "pool_size": 3, "real_share": 0, "check_variants": False}
    remote = {"synthesizer_model": "writer", "synthesizer_url": endpoint.url}
    endpoint.script = [401]
    with pytest.raises(StepwellError, match=r"HTTP 401.*--resume"):
        stepwell.train(**ttcs, **remote)
    endpoint.script = ["<question>99?</question>"]
    stepwell.train(**ttcs, **remote, resume=True)
    assert {(line["id"], line["question"]) for line in table(ttcs["out"], "rollouts")} == {("variant-1", "99?")}
    stepwell.train(**ttcs | {"out": tmp_path / "local", "synthesizer_steps": 0}, synthesizer_model=tutored_model)
    assert all(line["id"].startswith("variant") for line in table(tmp_path / "local", "rollouts"))


def test_ttc_and_then_ttrl(ttrl, tmp_path):
    corpus = [{"id": f"c{n}", "question": f"{n}+7?", "answer": 2} for n in range(20)]
    ttrl |= {"method": "ttc+ttrl", "data": corpus, "embedder": "policy", "switch_step": 2, "curriculum_size": 8}
    stepwell.train(**ttrl | {"out": tmp_path / "whole"})
    for line in table(tmp_path / "whole", "rollouts"):
        assert line["id"][0] == ("c" if line["step"] <= 2 else "t")
        if line["step"] <= 2:
            assert line["rewards"] == [text == "2" for text in line["responses"]]
    assert [check["step"] for check in table(tmp_path / "whole", "guard")] == [2, 4]
    for steps in (1, 2, 4):
        stepwell.train(**ttrl | {"steps": steps}, resume=True)
    assert outcome(ttrl["out"]) == outcome(tmp_path / "whole")


def test_a_drift_too_small_to_stop_the_run_is_still_not_the_result(ttrl, monkeypatch):
    targets, agreeing = [{"question": f"{n}+5?"} for n in range(100, 200)], [70, 80, 73]

    def answers(count):
        return ["1"] * count + [str(n) for n in range(1000, 1100 - count)]

    script = (answer for count in agreeing for answer in answers(count))
    monkeypatch.setattr("stepwell.methods.voting.guard.stated_answer", lambda *_: next(script))
    monkeypatch.setattr(Voting, "__call__", lambda _, group: majority(["1"] * len(group.rollouts)))
    ttrl |= {"targets": targets, "guard": "stop", "guard_every": 1, "guard_questions": 100, "final_votes": 0}
    summary = stepwell.train(**ttrl | {"steps": 2})
    assert summary["guard"] == {"stopped": False, "last_step": 2, "kept_step": 1, "symptoms": []}
    assert "agreed less with the starting votes" in (ttrl["out"] / "report.html").read_text(encoding="utf-8")


def test_the_guards_result_is_an_average_of_the_steps(ttrl, tmp_path, monkeypatch):
    monkeypatch.setattr("stepwell.methods.voting.guard.near_the_best", lambda *_: True)
    monkeypatch.setattr("stepwell.methods.voting.guard.symptoms", lambda *_: [])
    results = []
    for guard, steps in [("warn", 1), ("warn", 2), ("stop", 2)]:
        out = tmp_path / f"{guard}-{steps}"
        stepwell.train(**ttrl | {"guard": guard, "steps": steps, "out": out}, min_share=0)
        results.append(load_file(out / "adapter/adapter_model.safetensors"))
    first, second, average = results
    assert not all(torch.equal(first[name], second[name]) for name in first)
    assert all(torch.allclose(average[name], first[name].lerp(second[name], 5 / 6)) for name in first)


def test_the_guard_stops_a_collapse_and_returns_the_last_healthy_model(ttrl, tmp_path, caplog, monkeypatch):
    # Where the tiny model's own votes lead differs between processors, so the updates teach it to copy the 7.
    copy = tuple(tiny.tokenizer()("7<end>", add_special_tokens=False).input_ids)
    update = Learner.update

    def towards_copying(learner, samples, *rest):
        prompts = {sample.group: sample.prompt for sample in samples}.values()
        return update(learner, [Sample.of(prompt, copy, 1.0) for prompt in prompts], *rest)

    monkeypatch.setattr(Learner, "update", towards_copying)
    targets = [{"question": f"7+{b}?"} for b in range(10, 30)]
    ttrl |= {"targets": targets, "guard": "stop", "guard_every": 1, "steps": 30, "lr": 0.02, "min_share": 0}
    summary = stepwell.train(**ttrl)
    guard = summary["guard"]
    assert guard["stopped"]
    assert guard["kept_step"] == summary["cost"]["steps"] - 2 < 28
    assert "may be collapsing" in caplog.text
    kept = table(ttrl["out"], "guard")[guard["kept_step"]]
    assert not kept["symptoms"]

    stepwell.train(**ttrl | {"model": ttrl["out"], "out": tmp_path / "again", "steps": 1})
    assert table(tmp_path / "again", "guard")[0]["answers"] == kept["answers"]
    assert stepwell.train(**ttrl, resume=True) == json.loads(json.dumps(summary))
    further = stepwell.train(**ttrl | {"guard": "warn", "steps": guard["last_step"] + 1}, resume=True)
    assert (further["guard"]["stopped"], further["guard"]["kept_step"]) == (False, guard["last_step"] + 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"targets": None, "data": TARGETS}, "needs at least one question in --targets"),
        ({"data": TARGETS}, r"ttc\+ttcs"),
        ({"method": "ttc+ttrl"}, "needs a corpus in --data"),
        ({"method": "ttcs+ttrl"}, "twice"),
        ({"targets": [{"text": "Write f.", "test_list": ["assert f()"]}]}, "Programs can't vote"),
        ({"synthesizer_url": "http://127.0.0.1:1/v1"}, "--synthesizer-model"),
        ({"synthesizer_examples": ["a"]}, "pairs"),
        ({"synthesizer_prompt": "{question}" + "~" * 3000}, "fit its context"),
        ({"min_votes": 5}, "--min-votes"),
    ],
)
def test_bad_input(ttcs, settings, message):
    with pytest.raises(InputError, match=message):
        stepwell.train(**ttcs | settings)
