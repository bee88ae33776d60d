import pytest
import tiny

import stepwell
from stepwell import Task
from stepwell.methods.algorithms.hints import BATCHES, longest_hint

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
    assert longest_hint(Task(id="", question="?", answer=answer, solution=solution)) == shown


def test_hints_open_some_training_replies_and_no_evaluation_reply(hints):
    # With a KL term, groups without signal reach the update too, and so count in the gap.
    stepwell.train(**hints | {"steps": 1, "prompts_per_step": 8}, holdout=2, kl=0.1)
    groups = tiny.lines(hints["out"] / "rollouts.jsonl")
    assert {tuple({text.startswith("so it is ") for text in group["responses"]}) for group in groups} == {
        (True,),
        (False,),
    }
    before = tiny.lines(hints["out"] / "evaluations/00000000.jsonl")[1:]
    assert not any("so" in row["responses"][0] for row in before)
    assert any(group["responses"][0].startswith("so it is ") for group in groups[::BATCHES])  # The first mini-batch.
    assert tiny.lines(hints["out"] / "metrics.jsonl")[0]["logprob_gap"] < 1e-4


def test_solutions_teach_what_sampling_would_not_find_and_then_fade(hints, tiny_model):
    hints |= {"method": "hints+goldilocks", "lora_rank": 0, "steps": 50, "lr": 0.005}
    summary = stepwell.train(**hints, teacher_model=tiny_model, holdout=3)
    assert (summary["before"]["accuracy"], summary["after"]["accuracy"]) == (0, 1)
    last = tiny.lines(hints["out"] / "metrics.jsonl")[-1]
    assert max(last["hint_need"], last["hint_length"]) < 1


@pytest.mark.parametrize(("mini_batches", "updates"), [(1, 3), (4, 4)])
def test_a_step_learns_from_its_solutions_in_several_updates(hints, mini_batches, updates):
    stepwell.train(**hints | {"steps": 1, "prompts_per_step": 4, "mini_batches": mini_batches})
    assert tiny.lines(hints["out"] / "metrics.jsonl")[0]["updates"] == updates


def test_hints_and_nudge_combine(hints):
    stepwell.train(**hints | {"method": "hints+nudge", "steps": 1, "prompts_per_step": 8, "max_new_tokens": 16})
    groups = tiny.lines(hints["out"] / "rollouts.jsonl")
    assert {text[:8] for group in groups for text in group["responses"]} == {"so it is", "Calculat"}


def test_a_hinted_run_resumes_exactly(hints, tmp_path):
    stepwell.train(**hints | {"out": tmp_path / "whole", "steps": 4})
    for steps in (2, 4):
        stepwell.train(**hints | {"steps": steps}, resume=True)
    assert tiny.outcome(hints["out"]) == tiny.outcome(tmp_path / "whole")


def test_data_without_usable_solutions_is_refused(hints):
    with pytest.raises(stepwell.InputError, match="--solution-column"):
        stepwell.train(**hints | {"data": "builtin:arithmetic?size=5"})
    with pytest.raises(stepwell.InputError, match="don't fit in 4 tokens"):
        stepwell.train(**hints | {"max_new_tokens": 4})
