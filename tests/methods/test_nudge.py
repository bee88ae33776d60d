"""Opening replies so that they show a sum, and learning from sums whose result is wrong."""

import pytest
import tiny

import stepwell
from stepwell.engine.learner import Learner
from stepwell.methods.algorithms.nudge import PREFILL
from stepwell.rollouts.renderer import Renderer

ROWS = [{"question": f"{'Now, ' * n}10+20?", "answer": 30} for n in range(6)]
RIGHT_SUM, WRONG_SUM = "10 + 20 = 31. Done.", "10 * 10 = 100"


@pytest.fixture
def sums(quick, tutored_model):
    return quick | {"model": tutored_model, "data": ROWS, "reward": None, "max_new_tokens": 32, "steps": 1}


@pytest.fixture
def auto(sums, tiny_model):
    """Without checks, every question is trained on, and only the trial and the steps sample."""
    return sums | {"teacher_model": tiny_model, "validation": 0}


@pytest.fixture
def replying(monkeypatch):
    """Scripts the text of the replies, and returns what the updates then imitate."""
    imitated, update, completion_text = [], Learner.update, Renderer.completion_text

    def spy(learner, samples, *rest):
        imitated.extend(tiny.tokenizer().decode(s.targets) for s in samples if s.loss == "cross_entropy")
        return update(learner, samples, *rest)

    def script(plain, nudged=""):
        def scripted(*given):
            return f"{PREFILL} {nudged}" if completion_text(*given).startswith(PREFILL) else plain

        monkeypatch.setattr(Renderer, "completion_text", scripted)
        monkeypatch.setattr(Learner, "update", spy)
        return imitated

    return script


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
    ("plain", "nudged", "flags", "method", "trial"),
    [
        (WRONG_SUM, RIGHT_SUM, {}, "auto+goldilocks+nudge", 12),
        ("30", RIGHT_SUM, {}, "auto+goldilocks+nudge", 12),
        ("30", WRONG_SUM, {}, "auto+goldilocks", 12),
        (WRONG_SUM, WRONG_SUM, {}, "auto+goldilocks", 12),
        (WRONG_SUM, RIGHT_SUM, {"reply_start": "So"}, "auto+goldilocks", 0),
        (WRONG_SUM, RIGHT_SUM, {"max_new_tokens": 20}, "auto+goldilocks", 0),
        (WRONG_SUM, RIGHT_SUM, {"reward": f"{tiny.__file__}:lowercase_share"}, "auto+goldilocks", 0),
    ],
)
def test_auto_nudges_where_a_counted_trial_favours_it(auto, replying, plain, nudged, flags, method, trial):
    replying(plain, nudged)
    assert stepwell.probe(**{name: own for name, own in (auto | flags).items() if name != "out"})["method"] == method
    assert stepwell.train(**auto | flags)["method"] == method
    resumed = stepwell.train(**auto | flags | {"steps": 2}, resume=True)
    assert (resumed["method"], resumed["cost"]["rollouts"]) == (method, trial + 2 * 16)


@pytest.mark.parametrize(
    ("reply", "flags", "lessons"),
    [
        (RIGHT_SUM, {}, ["10 + 20 = 30<end>"] * 4),
        (f"So {RIGHT_SUM}", {"reply_start": "So"}, [" 10 + 20 = 30<end>"] * 4),
        (RIGHT_SUM, {"steps": 2}, ["10 + 20 = 30<end>"] * 12),
        (WRONG_SUM, {}, []),
        (RIGHT_SUM, {"answer_format": "boxed"}, []),
        (RIGHT_SUM, {"max_new_tokens": 12}, []),
        (RIGHT_SUM, {"method": "uniform"}, []),
    ],
)
def test_a_right_sum_is_imitated_with_its_right_result(auto, replying, reply, flags, lessons):
    imitated = replying(reply)
    stepwell.train(**auto | flags)
    assert imitated == lessons
    assert {line["reward"] for line in tiny.lines(auto["out"] / "metrics.jsonl")} == {0}


def test_a_nudged_run_resumes_exactly(auto, replying, tmp_path):
    replying(WRONG_SUM, RIGHT_SUM)
    stepwell.train(**auto | {"out": tmp_path / "whole", "steps": 4})
    for steps in (2, 4):
        assert stepwell.train(**auto | {"steps": steps}, resume=True)["method"] == "auto+goldilocks+nudge"
    assert tiny.outcome(auto["out"]) == tiny.outcome(tmp_path / "whole")
