"""Asks a policy every question and sums up the verdicts."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from stepwell.engine.responder import Responder
from stepwell.engine.sampling import Sampling
from stepwell.errors import StepwellError
from stepwell.evaluation.intervals import Shares, accuracy_interval
from stepwell.rewards.base import Reward, scored
from stepwell.seeds import derive_seed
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
    return {**_summary(groups, shares), "samples": samples, "sampling": asdict(sampling)}, shares


def _share_correct(group: Group) -> float | None:
    results = [v.score >= 1 if v.correct is None else v.correct for v in group.verdicts if v.score is not None]
    return fmean(results) if results else None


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
