import pytest
import torch

from stepwell import Group, Rollout, Task, Verdict
from stepwell.engine.objective import Objective, kl_estimate, probability_ratio
from stepwell.engine.schedule import learning_rate
from stepwell.evaluation.intervals import accuracy_interval, difference_interval
from stepwell.methods.algorithms.grpo import GrpoSettings, group_samples


def advantages(scores, **options):
    rollouts, verdicts = (
        (Rollout(text="", token_ids=(5,)),) * len(scores),
        tuple(Verdict(score=score) for score in scores),
    )
    group = Group(task=Task(id="", question=""), rollouts=rollouts, verdicts=verdicts)
    return [sample.advantages[0] for sample in group_samples(group, 0, GrpoSettings(**options))]


def test_advantages():
    assert advantages([1, 0, 0, 0]) == pytest.approx([1.5, -0.5, -0.5, -0.5], abs=1e-3)
    assert advantages([1, 0, 0, 0], advantage="centred") == [0.75, -0.25, -0.25, -0.25]
    assert advantages([0.1] * 3) == [0, 0, 0]


def test_unscorable_responses_stay_out_of_the_baseline():
    assert advantages([1, None, 1]) == [0, 0]
    assert advantages([None, None]) == []


def test_low_high_and_dual_clips():
    ratio = torch.tensor([0.5, 1.25, 1.5, 0.5, 2.0, 9.0], requires_grad=True)
    loss, clipped = Objective().policy_loss(ratio, torch.tensor([1.0, 1, 1, -1, -1, -1]))
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([-0.5, -1.25, -1.28, 0.8, 2, 3])
    assert clipped.tolist() == (ratio.grad == 0).tolist() == [False, False, True, True, False, True]
    assert Objective(clip_dual=0).policy_loss(ratio, -torch.ones(6))[0][-1] == 9


def test_extreme_log_probabilities_stay_finite():
    logprobs, others = torch.tensor([-500.0, 0.0], requires_grad=True), torch.tensor([0.0, -500.0])
    loss = probability_ratio(logprobs, others) * kl_estimate(logprobs, others)
    loss.sum().backward()
    assert loss.isfinite().all()
    assert logprobs.grad.isfinite().all()


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("constant", [0.5, 1, 1, 1]), ("linear", [0.5, 1, 2 / 3, 1 / 3]), ("cosine", [0.5, 1, 0.75, 0.25])],
)
def test_schedules(schedule, expected):
    assert [learning_rate(1.0, schedule, step, 4, 1) for step in range(1, 5)] == pytest.approx(expected)


def test_intervals():
    assert accuracy_interval([1] * 50 + [0] * 50) == pytest.approx([0.4038, 0.5962], abs=1e-4)
    assert accuracy_interval([0] * 10) == pytest.approx([0, 0.2775], abs=1e-4)
    assert difference_interval([1, 1])[0] < 0 < difference_interval([1] * 20 + [0] * 80)[0]
