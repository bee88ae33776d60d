"""Asks a policy every question and sums up the verdicts."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import compress
from statistics import fmean
from typing import Any

from stepwell.averages import mean_or_none
from stepwell.engine.responder import Responder
from stepwell.engine.sampling import Sampling
from stepwell.errors import StepwellError
from stepwell.evaluation.intervals import Shares, accuracy_interval
from stepwell.rewards.base import Reward, scored
from stepwell.rewards.voting import Voting
from stepwell.seeds import derive_seed
from stepwell.settings.grading import AnswerFormat
from stepwell.tasks.records import Group, Task
from stepwell.terminal import progress_bar

log = logging.getLogger(__name__)

BATCH_RESPONSES = 4096


def measure(
    responder: Responder,
    reward: Reward,
    tasks: Sequence[Task],
    samples: int,
    sampling: Sampling,
    seed: int,
    answer_format: AnswerFormat,
    checkpoint: Callable[[], None] = lambda: None,
) -> tuple[dict[str, Any], Shares]:
    """`checkpoint` is called after every token, and may raise to abandon the evaluation."""
    log.info("Evaluating on %d questions.", len(tasks))
    groups: list[Group] = []
    size = max(1, BATCH_RESPONSES // samples)
    with progress_bar("Evaluating", len(tasks) * samples) as advance:

        def progress(ended: int) -> None:
            advance(ended)
            checkpoint()

        for start in range(0, len(tasks), size):
            batch_seed = derive_seed(seed, "evaluation", start)
            groups += scored(
                reward, responder.respond(tasks[start : start + size], samples, sampling, batch_seed, progress)
            )
    shares = [_share_correct(group) for group in groups]
    voted = {"majority": _majority(groups, Voting(answer_format))} if samples > 1 else {}
    return {**_summary(groups, shares), **voted, "samples": samples, "sampling": asdict(sampling)}, shares


def _majority(groups: list[Group], voting: Voting) -> dict[str, Any] | None:
    """Self-consistency: each question is answered by its commonest answer. Programs can't vote."""
    results = []
    for group in groups:
        if group.task.kind != "code" and group.rewards:
            winners = compress(group.verdicts, voting(group).agrees)
            results.append(next((verdict.solved for verdict in winners if verdict.score is not None), False))
    return {"accuracy": fmean(results), "interval": accuracy_interval(results)} if results else None


def _share_correct(group: Group) -> float | None:
    results = [verdict.solved for verdict in group.verdicts if verdict.score is not None]
    return mean_or_none(results)


def _summary(groups: list[Group], shares: Shares) -> dict[str, Any]:
    verdicts = [verdict for group in groups for verdict in group.verdicts]
    failures = Counter(verdict.reason for verdict in verdicts if verdict.score is None)
    known = [share for share in shares if share is not None]
    if not known:
        raise StepwellError(f"No evaluation response could be scored: {failures.most_common(1)[0][0]}.")
    if failures:
        log.warning(
            "%d responses are unscorable and left out, mostly: %s.", failures.total(), failures.most_common(1)[0][0]
        )
    return {
        "accuracy": fmean(known),
        "interval": accuracy_interval(known),
        "questions": len(known),
        "unscorable": failures.total(),
        "reward": fmean(reward for group in groups for reward in group.rewards),
        "well_formed": fmean(verdict.well_formed for verdict in verdicts if verdict.score is not None),
        "cut_off": fmean(rollout.finish == "length" for group in groups for rollout in group.rollouts),
    }
