"""Variants that are valid by construction, and the votes that they rest on."""

import json
import random
import re
from dataclasses import replace

import pytest
import tiny
from scripted import group

import stepwell
from stepwell import Task
from stepwell.evaluation.answers import agreed_answer
from stepwell.grading.working import corrected
from stepwell.methods.synthesis.edits import NUMBER_EDITS, can_be_edited, edited, working_for
from stepwell.rewards.voting import Voting
from stepwell.rollouts.local import LocalModel

PENS = "Ada has 40 pens, loses 16 and shares the rest among 3 friends. She is 99. How many does each get?"
CHECKED = Voting(copied_votes=False, check_working=True)


@pytest.mark.parametrize(
    ("reply", "stated", "result"),
    [
        ("40 - 16 = 26", "26", "24"),
        ("40 - 16 = 27. Then 27 / 3 = 9", "9", "8"),
        ("40 + 99 = 1. 40 - 16 = 25. 25 / 3 = 7", "7", "8"),
        ("41 - 16 = 26", "26", None),
        ("16 - 40 = 24", "24", None),
        ("40 / 3 = 14", "14", None),
        ("40 - 40 = 5. 16 / 5 = 3", "3", None),
        ("It is 26.", "26", None),
    ],
)
def test_a_slip_is_carried_through_to_the_true_result(reply, stated, result):
    assert corrected(PENS, reply, stated) == result


def test_results_that_grow_without_bound_are_given_up():
    steps = [f"{n} * {n} * {n} = {n + 1}" for n in range(100, 250)]
    assert corrected("100?", "\n".join(steps), "250") is None


def test_slips_outvote_other_sums_and_the_answer_shows_a_reply_without_one():
    replies = group(PENS, "40 - 16 = 26", "40 + 16 = 56", "40 - 16 = 34", "40 - 16 = 24")
    answer = agreed_answer(replies, "any", checked=True)
    assert (answer["answer"], answer["confidence"], answer["response"]) == ("24", 0.75, "40 - 16 = 24")


def test_a_result_that_most_replies_share_is_no_slip():
    replies = group("What is 101 + 11 in binary?", *["101 + 11 = 1000"] * 3, "It is 1100.")
    assert agreed_answer(replies, "any", checked=True)["answer"] == "1000"


def test_a_number_from_the_question_votes_if_it_is_boxed():
    assert CHECKED.ballots(group(PENS, "It is 16.", "It is \\boxed{16}.")) == [None, "16"]


@pytest.mark.parametrize("edit", NUMBER_EDITS)
def test_an_edited_question_has_the_answer_that_the_working_gives(edit):
    working, rng = working_for("8", PENS, "40 - 16 = 27. 27 / 3 = 9", "9"), random.Random(0)
    variants = [edited(PENS, working, edit, rng) for _ in range(30)]
    assert len(set(variants)) > 3
    for question, answer in filter(None, variants):
        pens, lost, friends, age = map(int, re.findall(r"\d+", question))
        assert (int(answer) * friends, age) == (pens - lost, 99)
        assert friends < lost < pens
        assert re.sub(r"\d+", "", question) == re.sub(r"\d+", "", PENS)


def test_working_must_come_to_the_label_and_be_clear():
    assert not working_for("56", PENS, "40 - 16 = 24", "24")
    assert not working_for("8", PENS, "40 - 16 = 99. 99 / 3 = 33", "33")


@pytest.mark.parametrize(
    "question",
    [
        "Add 4 to 4.",
        "Double 7.",
        "From 3:15, wait 20 minutes.",
        "Take 20% off 50.",
        "The 3rd of 12?",
        "x^2 = 9?",
        "1.5 and 2?",
    ],
)
def test_numbers_that_are_not_plain_amounts_are_left_alone(question):
    assert not can_be_edited(Task(id="q", question=question))


@pytest.fixture
def replying(quick, tutored_model, monkeypatch):
    """A run whose every reply is a function of the question and the reply's place."""
    rollouts = LocalModel.rollouts

    def script(reply):
        def rewritten(own):
            texts = (replace(r, text=reply(own.task.question, n), finish="stop") for n, r in enumerate(own.rollouts))
            return replace(own, rollouts=tuple(texts))

        monkeypatch.setattr(LocalModel, "rollouts", lambda *args, **kw: list(map(rewritten, rollouts(*args, **kw))))
        return quick | {
            "model": tutored_model,
            "data": None,
            "reward": None,
            "method": "ttcs",
            "guard": "off",
            "final_votes": 0,
        }

    return script


SUMS = [{"question": f"{n}+20?"} for n in range(11, 19)]


def slipping(question, place):
    first, second = map(int, re.findall(r"\d+", question))
    return f"{first}+{second}={first + second + 100 + place}"


def test_ttcs_edits_what_it_can_and_teaches_results_that_no_reply_had(replying, tmp_path):
    settings = replying(slipping) | {"targets": SUMS, "steps": 9, "max_new_tokens": 16, "lr": 1e-3}
    stepwell.train(**settings)
    run = settings["out"]
    variants = {row["id"]: row for row in tiny.lines(run / "variants.jsonl")}
    tried = [line for line in tiny.lines(run / "rollouts.jsonl") if line["id"] in variants]
    assert len(tried) >= 8
    for line in tried:
        assert line["question"] != variants[line["id"]]["parent"]
        assert variants[line["id"]]["reward"] == 0 == sum(line["rewards"])
    assert all(line["cross_entropy"] for line in tiny.lines(run / "metrics.jsonl"))

    for steps in (3, 6, 9):
        stepwell.train(**settings | {"steps": steps, "out": tmp_path / "resumed"}, resume=True)
    assert tiny.outcome(tmp_path / "resumed") == tiny.outcome(run)
    stepwell.train(**settings | {"steps": 1, "out": tmp_path / "plain"}, mending=False)
    assert tiny.lines(tmp_path / "plain/metrics.jsonl")[0]["updates"] == 0


def test_ttcs_swaps_the_values_of_a_voted_object(replying):
    targets = [{"question": f"to {city}"} for city in ("oslo", "lima", "rome", "bern")]
    settings = replying(lambda question, _: json.dumps({"city": question[3:]}))
    stepwell.train(**settings | {"targets": targets, "steps": 8}, kind="json", real_share=0.25)
    tried = [line for line in tiny.lines(settings["out"] / "rollouts.jsonl") if line["id"].startswith("variant")]
    assert tried
    assert all(all(line["rewards"]) and "the label is" in line["reasons"][0] for line in tried)


@pytest.mark.parametrize(("check", "trained_on"), [(None, {"1?"}), (False, {"1?", "2?"})])
def test_a_written_variant_that_splits_the_vote_is_not_trained_on(replying, endpoint, check, trained_on):
    settings = replying(lambda question, place: "7" if question == "1?" else str(30 + place))
    endpoint.script = ["<question>1?</question>", "<question>2?</question>"]
    settings |= {"synthesizer_model": "writer", "synthesizer_url": endpoint.url, "pool_size": 2, "real_share": 0}
    stepwell.train(**settings | {"targets": SUMS, "steps": 1}, check_variants=check)
    assert {line["question"] for line in tiny.lines(settings["out"] / "rollouts.jsonl")} == trained_on
