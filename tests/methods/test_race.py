"""A fair start: the race among prompts, the measured length, and the account of both in the verdict."""

import re
import time
from types import SimpleNamespace

import pytest
import scripted
import tiny

import stepwell
from stepwell import Task
from stepwell.kinds import KINDS, conversation
from stepwell.methods.registry import find_method
from stepwell.reports.sentences import training_text

SUMS = [{"question": f"{n + 100}+2?", "answer": n + 102} for n in range(100)]
LABELS = [{"text": f"Item {n * 7919}", "label": ("even", "odd")[n % 2]} for n in range(260)]
BRIEFLY = "Answer in one short sentence."
ROOMY = {"steps": 120, "lr": 0, "mending": False, "rehearsal": False, "learn_start": False}
"""So many steps give the race its full budget."""


def result_of(prompt):
    return int(re.findall(r"(\d+)\+2\?", prompt)[-1]) + 2


def right_if(words):
    return lambda prompt: f" it comes to {result_of(prompt) if words in prompt else 0}"


@pytest.fixture
def raced(scripted_run, monkeypatch):
    """Ends after one step, whatever the budget."""
    monkeypatch.setattr("stepwell.loop.plan.Plan.revise", lambda plan, *_: setattr(plan, "steps", 1))
    return lambda data, reply, **settings: scripted_run(data, reply, **ROOMY | settings)


def test_the_winner_is_trained_with_and_its_gain_is_told_apart(raced):
    run = raced(SUMS, right_if(f"{BRIEFLY}<end><turn>a:Calculation:"), holdout=30)
    assert (run.config["instruction"], run.config["reply_start"]) == (BRIEFLY, "Calculation:")
    summary = run.summary
    assert (summary["before"]["accuracy"], summary["change"]["accuracy"]) == (1, 0)
    assert (summary["prompt_gain"]["accuracy"], summary["prompt_gain"]["questions"]) == (1, 30)
    text = training_text(summary, find_method(summary["method"]).sections)
    assert "The prompt's gain over the plain one, untrained: +100.0 points" in text
    assert "Change: +0.0 points" in text


def test_the_race_asks_only_training_questions_and_at_most_a_sixth_of_the_rollouts(raced):
    run = raced(SUMS, lambda _: "It comes to 0", holdout=20, validation=16, steps=60)
    asked = run.prompts[: len(run.prompts) - 2 * 20 - 3 * 16 - 16]  # Less the evaluations, the checks and the step.
    held = {line["question"] for line in tiny.lines(run.folder / "evaluations/final.jsonl")[1:]}
    assert 64 < len(asked) <= 60 * 16 / 6
    assert not [prompt for prompt in asked if any(question in prompt for question in held)]


def test_a_tie_keeps_the_plain_prompt(raced):
    run = raced(SUMS, right_if(""), holdout=10)
    assert ("instruction" in run.config, run.config["reply_start"], "prompt_gain" in run.summary) == (False, "", False)


def test_among_prompts_that_fail_alike_one_with_short_replies_wins(raced):
    run = raced(SUMS, lambda prompt: "It comes to 0." * (1 if BRIEFLY in prompt else 14), max_new_tokens=None)
    assert (run.config["instruction"], run.config["max_new_tokens"], run.config["eval_max_new_tokens"]) == (
        BRIEFLY,
        32,
        64,
    )


@pytest.mark.parametrize(("long", "brief", "instruction"), [(8, 8, BRIEFLY), (2, 4, None)])
def test_long_replies_give_way_to_brief_ones_unless_they_are_more_often_right(raced, long, brief, instruction):
    def reply(prompt):
        words, one_in = ("", brief) if BRIEFLY in prompt else ("Well now. " * 7, long)
        return f"{words}It comes to {0 if result_of(prompt) % one_in else result_of(prompt)}"

    assert raced(SUMS, reply, max_new_tokens=None).config.get("instruction") == instruction


def test_a_prompt_whose_replies_only_look_brief_does_not_win(raced):
    def reply(prompt):
        if "Examples" in prompt:
            return f" {result_of(prompt) - 2} + 2 = 0." * 20
        return "Well now. " * 12 + "It comes to 0"

    assert "instruction" not in raced(SUMS, reply, max_new_tokens=None).config


def test_a_winner_that_does_worse_on_held_out_questions_is_owned_up_to(raced):
    def reply(prompt):
        return f" it comes to {result_of(prompt) if ('a:Calculation:' in prompt) == (result_of(prompt) < 500) else 0}"

    run = raced(SUMS, reply, eval=[{"question": f"{n + 600}+2?", "answer": n + 602} for n in range(20)])
    assert "chose a worse prompt" in training_text(run.summary, find_method(run.summary["method"]).sections)


@pytest.mark.parametrize(
    ("stated", "chosen"),
    [
        ({"instruction": "Mine."}, {"instruction": "Mine.", "reply_start": "Calculation:"}),
        ({"reply_start": ""}, {"reply_start": ""}),
        ({"race": False}, {"reply_start": "", "max_new_tokens": 256}),
        ({"method": "uniform"}, {"reply_start": "", "max_new_tokens": 256}),
        ({"max_new_tokens": 77}, {"reply_start": "Calculation:", "max_new_tokens": 77, "eval_max_new_tokens": 77}),
    ],
)
def test_whatever_the_user_set_is_left_alone(raced, stated, chosen):
    run = raced(SUMS, right_if("a:Calculation:"), **{"max_new_tokens": None} | stated)
    assert {name: run.config[name] for name in chosen} == chosen


def test_a_model_that_needs_room_to_think_gets_it(raced):
    thought = " ".join(str(n * 7919 % 1000) for n in range(90))
    run = raced(SUMS, lambda prompt: f"<think>{thought}</think>{result_of(prompt)}", max_new_tokens=None)
    assert len(thought) < run.config["max_new_tokens"] < 2 * len(thought)
    assert "imitate" not in run.summary["method"]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr("stepwell.commands.train.time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr("stepwell.loop.plan.time", SimpleNamespace(monotonic=lambda: clock.now, time=time.time))
    return clock


@pytest.mark.parametrize(("few_steps", "right", "wins"), [(10**6, 1, True), (10**6, 0, False), (1, 1, False)])
def test_with_time_for_few_steps_brief_replies_may_trail_if_some_are_right(
    raced, clock, monkeypatch, few_steps, right, wins
):
    monkeypatch.setattr("stepwell.methods.fair_start.race.FEW_STEPS", few_steps)
    asked = []

    def reply(prompt):
        clock.now += 1
        result = result_of(prompt)
        if result not in asked:
            asked.append(result)
        if BRIEFLY in prompt:
            return f"It comes to {result if result in asked[:right] else 0}"
        return f"{'Well now. ' * 7}It comes to {result if result in asked[0:16:6] else 0}"

    run = raced(SUMS, reply, max_new_tokens=None, minutes=3000)
    assert (run.config.get("instruction") == BRIEFLY) == wins


def test_under_minutes_it_takes_at_most_a_sixth(raced, clock):
    def slowly(prompt):
        clock.now += 1
        return "It comes to 0"

    run = raced(SUMS, slowly, minutes=12)
    assert 16 < len(run.prompts) - 16 <= 12 * 60 / 6


def test_a_run_resumes_with_its_prompt_and_passes_it_on(raced, monkeypatch, tmp_path):
    reply = right_if("a:Calculation:")
    run = raced(SUMS, reply, holdout=10)
    monkeypatch.undo()
    resumed = scripted.train(monkeypatch, reply, out=run.folder, data=SUMS, resume=True, steps=2)
    assert resumed.summary["prompt_gain"] == run.summary["prompt_gain"]
    assert all(prompt.endswith("Calculation:") for prompt in resumed.prompts)
    further = scripted.train(monkeypatch, reply, model=run.folder, data=SUMS, out=tmp_path / "further", steps=1)
    assert all(prompt.endswith("Calculation:") for prompt in further.prompts)


def test_a_raced_run_is_compared_with_others_without_a_flag(raced):
    reply = right_if("a:Calculation:")
    runs = [raced(SUMS, reply, holdout=10, max_new_tokens=None, method=method) for method in ("uniform", "auto")]
    assert [arm["accuracy"] for arm in stepwell.compare([run.folder for run in runs])["arms"]] == [0, 1]


def test_a_model_that_cannot_follow_instructions_starts_from_the_best_and_trains_on_the_bare_question(raced):
    run = raced(LABELS, lambda prompt: "even" if "Category" in prompt and "7" in prompt[-30:] else "?", holdout=20)
    assert (run.config["instruction"], "{labels}" in run.config["start_prompt"][0]) == ("", True)
    assert all("category" not in scripted.TOKENIZER.decode(sample.prompt).lower() for sample in run.samples)
    assert run.summary["before"]["accuracy"] > run.summary["after"]["accuracy"] == 0
    assert "best prompt found" in training_text(run.summary, find_method(run.summary["method"]).sections)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_every_prompt_shows_the_question_once_and_leaves_no_mark(kind):
    task = Task(id="", question="A {question} with {labels}", kind=kind.name, labels=("x", "y"))
    usual = kind.instruction(large=False, boxed_only=False) or ""
    for prompt in kind.prompts(usual):
        [turn] = conversation(task, {kind.name: usual if prompt.instruction is None else prompt.instruction})
        assert not re.search("{question}|{labels}", turn["content"].replace(task.question, "", 1))
        assert task.question in turn["content"]
