"""Signs, read without any answer, that training on majority votes is making the model worse."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from stepwell.core import Group
from stepwell.grading.equivalence import equivalent
from stepwell.rewards.voting import is_copied, majority

LIMITS = {
    "anchored": ("agreement with the starting model's votes", -0.10),
    "copied": ("the share of answers copied from the question", 0.10),
    "converged": ("the share of questions with one and the same answer", 0.15),
    "answered": ("the share of questions answered", -0.20),
}
"""How far a signal may move, and which way is bad. Healthy runs change length and entropy too, so those have none."""
FEWEST_QUESTIONS = 3
"""On a handful of targets, one or two changed answers prove nothing."""


@dataclass(frozen=True, kw_only=True)
class Signals:
    """Of the greedy responses to a fixed set of targets."""

    answered: float
    converged: float
    """The share of all the targets that get the one commonest answer."""
    copied: float
    anchored: float
    """The share that get the answer for which the starting model voted."""
    length: float
    entropy: float
    """The chosen tokens' mean surprise, in nats."""


def agreements(answers: Sequence[str | None], anchors: Sequence[str | None]) -> list[bool]:
    return [bool(a and b and equivalent(a, b)) for a, b in zip(answers, anchors, strict=True)]


def read_signals(groups: Sequence[Group], answers: Sequence[str | None], anchors: Sequence[str | None]) -> Signals:
    rollouts = [group.rollouts[0] for group in groups]
    return Signals(
        answered=fmean(answer is not None for answer in answers),
        converged=majority(answers).share,
        copied=fmean(a is not None and is_copied(a, group.task) for a, group in zip(answers, groups, strict=True)),
        anchored=fmean(agreements(answers, anchors)),
        length=fmean(len(rollout.token_ids) for rollout in rollouts),
        entropy=-fmean(logprob for rollout in rollouts for logprob in rollout.logprobs),
    )


def symptoms(healthy: Sequence[Signals], now: Signals, questions: int) -> list[str]:
    """What has got worse since the healthy check that agreed most with the starting votes."""
    best = max(healthy, key=lambda signals: signals.anchored)
    # Some of the questions that are newly answered will get copied or equal answers, and that is no harm.
    allowance = max(0.0, now.answered - best.answered) / 2
    found = []
    for name, (what, limit) in LIMITS.items():
        then, value = getattr(best, name), getattr(now, name)
        harm = value - then - allowance if limit > 0 else then - value
        if harm > max(abs(limit), (FEWEST_QUESTIONS - 0.5) / questions):
            found.append(f"{what} {'rose' if limit > 0 else 'fell'} from {then:.0%} to {value:.0%}")
    return found
