"""Opening replies so that they show a sum, and learning from sums whose result is wrong."""

import pytest
import tiny

import stepwell
from stepwell.methods.algorithms.nudge import PREFILL

ROWS = [{"question": f"{'Now, ' * n}10+20?", "answer": 30} for n in range(6)]
RIGHT_SUM, WRONG_SUM = "10 + 20 = 31. Done.", "10 * 10 = 100"


@pytest.fixture
def sums(quick, tutored_model):
    return quick | {"model": tutored_model, "data": ROWS, "reward": None, "max_new_tokens": 32, "steps": 1}


def test_the_model_learns_to_open_its_replies_by_itself(sums):
    stepwell.train(**sums | {"method": "nudge", "lora_rank": 0, "steps": 40, "lr": 0.005}, holdout=2)
    before, after = (tiny.lines(sums["out"] / f"evaluations/{name}.jsonl")[1:] for name in ("00000000", "final"))
    assert [row["responses"][0].startswith(PREFILL) for row in before + after] == [False, False, True, True]


def test_only_questions_that_ask_for_a_number_are_opened_and_within_the_limit(sums):
    rows = [*ROWS[:2], {"question": "x+x?", "answer": "2x"}, {"question": "y+y?", "answer": "2y"}]
    stepwell.train(**sums | {"method": "nudge", "data": rows, "max_new_tokens": len(PREFILL) + 1})
    for group in tiny.lines(sums["out"] / "rollouts.jsonl"):
        assert {text.startswith(PREFILL) for text in group["responses"]} == {"10+20" in group["question"]}
    assert tiny.lines(sums["out"] / "metrics.jsonl")[0]["response_tokens"] == 1
    with pytest.raises(stepwell.InputError, match="answers are numbers"):
        stepwell.train(**sums | {"method": "nudge", "data": rows[2:], "out": sums["out"].with_name("other")})


@pytest.mark.parametrize(
    ("reply", "flags", "lessons"),
    [
        (RIGHT_SUM, {}, ["10 + 20 = 30<end>"] * 4),
        (f" {RIGHT_SUM}", {"reply_start": "So", "learn_start": False}, [" 10 + 20 = 30<end>"] * 4),
        (RIGHT_SUM, {"steps": 2}, ["10 + 20 = 30<end>"] * 12),
        (WRONG_SUM, {}, []),
        (RIGHT_SUM, {"answer_format": "boxed"}, []),
        (RIGHT_SUM, {"max_new_tokens": 12}, []),
        (RIGHT_SUM, {"method": "uniform"}, []),
        (RIGHT_SUM + " And so on." * 6, {"max_new_tokens": 100}, []),
    ],
)
def test_a_right_sum_in_a_short_reply_is_imitated_with_its_right_result(scripted_run, reply, flags, lessons):
    run = scripted_run(ROWS, lambda _: reply, race=False, **flags)
    assert run.imitated == lessons
    assert {line["reward"] for line in run.lines("metrics")} == {0}


def test_a_nudged_run_resumes_exactly(sums, tmp_path):
    sums |= {"method": "nudge", "validation": 0}
    stepwell.train(**sums | {"out": tmp_path / "whole", "steps": 4})
    for steps in (2, 4):
        stepwell.train(**sums | {"steps": steps}, resume=True)
    assert tiny.outcome(sums["out"]) == tiny.outcome(tmp_path / "whole")
