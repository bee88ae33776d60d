"""Signs, read without any answer, that training on majority votes is making the model worse."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from stepwell.rewards.equivalence import equivalent
from stepwell.rewards.voting import is_copied, majority
from stepwell.tasks.records import Group

DRIFT, COPYING, CONVERGENCE, SILENCE = 0.10, 0.10, 0.15, 0.20
"""How far each share may move the wrong way."""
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


def read_signals(groups: Sequence[Group], answers: Sequence[str | None], anchors: Sequence[str | None]) -> Signals:
    rollouts = [group.rollouts[0] for group in groups]
    return Signals(
        answered=fmean(answer is not None for answer in answers),
        converged=majority(answers).share,
        copied=fmean(a is not None and is_copied(a, group.task) for a, group in zip(answers, groups, strict=True)),
        anchored=fmean(bool(a and b and equivalent(a, b)) for a, b in zip(answers, anchors, strict=True)),
        length=fmean(len(rollout.token_ids) for rollout in rollouts),
        entropy=-fmean(logprob for rollout in rollouts for logprob in rollout.logprobs),
    )


def symptoms(healthy: Sequence[Signals], now: Signals, questions: int) -> list[str]:
    """Compares with the healthy check that agreed most with the starting votes. Length and entropy decide nothing:
    they fall in healthy runs too."""
    best = max(healthy, key=lambda signals: signals.anchored)
    # A model that has only now learnt to answer also copies more, and agrees with itself more, than one that didn't.
    newly = max(0.0, now.answered - best.answered)
    checks = [
        (
            "agreement with the starting model's votes fell",
            best.anchored,
            now.anchored,
            best.anchored - now.anchored,
            DRIFT,
        ),
        (
            "answers copied from the question rose",
            best.copied,
            now.copied,
            now.copied - best.copied - newly / 2,
            COPYING,
        ),
        (
            "the share of questions with one and the same answer rose",
            best.converged,
            now.converged,
            now.converged - best.converged - newly / 2,
            CONVERGENCE,
        ),
        ("the share of questions answered fell", best.answered, now.answered, best.answered - now.answered, SILENCE),
    ]
    return [
        f"{what} from {then:.0%} to {value:.0%}"
        for what, then, value, harm, allowed in checks
        if harm > max(allowed, (FEWEST_QUESTIONS - 0.5) / questions)
    ]
