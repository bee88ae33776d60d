import pytest
import tiny

import stepwell
from stepwell import Task
from stepwell.methods.hints.solutions import worked

ROWS = [{"question": f"{n + 10}+20?", "answer": 7, "solution": "so it is 7"} for n in range(12)]


@pytest.fixture
def hints(quick, tutored_model):
    return quick | {"model": tutored_model, "data": ROWS, "reward": None, "max_new_tokens": 12, "method": "hints"}


@pytest.mark.parametrize(
    ("solution", "answer", "shown"),
    [
        ("( 76.0 - 25.0 )", "51", "( 76.0 - 25.0 )\nThe answer is "),
        (
            "Half of 510 is <<510/2=255>>255. A fifth of it is 51.0.\n#### 51",
            "51",
            "Half of 510 is 255. A fifth of it is ",
        ),
        ("That is 1,200 in all, so 1200.", "1200", "That is "),
        ("It falls by 5, to -5.", "-5", "It falls by "),
        ("Halve it: x / 2, so \\boxed{x/2}", "x/2", "Halve it: "),
        ("One of two: \\boxed{\\frac{1}{2}}", "0.5", "One of two: "),
    ],
)
def test_a_hint_ends_before_the_answer_shows(solution, answer, shown):
    own = worked(Task(id="", question="?", answer=answer, solution=solution))
    assert own.text[: own.safe] == shown
    assert stepwell.equivalent(answer, stepwell.final_answer(own.text))


def test_hints_open_some_training_replies_and_no_evaluation_reply(hints):
    stepwell.train(**hints | {"steps": 1, "prompts_per_step": 8}, holdout=2)
    groups = tiny.lines(hints["out"] / "rollouts.jsonl")
    assert {tuple({text.startswith("so it is ") for text in group["responses"]}) for group in groups} == {
        (True,),
        (False,),
    }
    before = tiny.lines(hints["out"] / "evaluations/00000000.jsonl")[1:]
    assert not any("so" in row["responses"][0] for row in before)
    assert tiny.lines(hints["out"] / "metrics.jsonl")[0]["logprob_gap"] < 1e-4


@pytest.mark.parametrize("method", ["sft", "hints+goldilocks"])
def test_solutions_teach_what_sampling_would_not_find(hints, method):
    summary = stepwell.train(**hints | {"method": method, "lora_rank": 0, "steps": 40, "lr": 0.005}, holdout=3)
    assert (summary["before"]["accuracy"], summary["after"]["accuracy"]) == (0, 1)
    last = tiny.lines(hints["out"] / "metrics.jsonl")[-1]
    assert last["rollouts"] == 0 if method == "sft" else last["hint_share"] < 1


@pytest.mark.parametrize("method", ["sft", "hints"])
def test_data_without_solutions_is_refused(hints, method):
    with pytest.raises(stepwell.InputError, match="--solution-column"):
        stepwell.train(**hints | {"method": method, "data": "builtin:arithmetic?size=5"})
    with pytest.raises(stepwell.InputError, match="don't fit in 4 tokens"):
        stepwell.train(**hints | {"method": method, "max_new_tokens": 4})
