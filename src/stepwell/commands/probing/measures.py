"""A few steps' worth of samples from the untrained model, and their figures."""

import random
import sys
import time
from collections.abc import Sequence
from itertools import compress
from statistics import fmean

from stepwell.core import Group, Rollout, StepwellError, Summary, Task, derive_seed
from stepwell.core.reward import scored
from stepwell.core.terminal import progress_bar
from stepwell.evaluation.scores import estimate
from stepwell.grading.equivalence import equivalent
from stepwell.loop import Context
from stepwell.loop.step import group_metrics
from stepwell.rewards.voting import Vote, Voting, final_ballots, majority

QUESTIONS = 32
CLEAR_VOTE = 3 / 8


def sample(context: Context, tasks: Sequence[Task]) -> tuple[list[Group], float]:
    """Also returns the seconds that a step's groups take. Questions with answers come first, since they say more."""
    seed, size = derive_seed(context.config.seed, "probe"), context.config.prompts_per_step
    asked = sorted(random.Random(seed).sample(tasks, len(tasks)), key=lambda task: not task.labelled)[:QUESTIONS]
    groups, started = [], time.perf_counter()
    with progress_bar("Probing", len(asked)) as advance:
        for start in range(0, len(asked), size):
            batch = asked[start : start + size]
            groups += context.ask(batch, context.config.group_size, derive_seed(seed, start))
            advance(len(batch))
    return groups, (time.perf_counter() - started) * size / len(asked)


def update_seconds(context: Context, groups: Sequence[Group]) -> float:
    """For a step in which every group has signal. One group is timed, at a rate that changes nothing."""
    group = sorted(groups, key=lambda group: group.generated_tokens)[len(groups) // 2]
    started = time.perf_counter()
    context.learner.update([group.sample_of(rollout, 1.0) for rollout in group.rollouts if rollout.token_ids], 0.0)
    return (time.perf_counter() - started) * context.config.prompts_per_step


def peak_memory(device: str) -> int:
    if device.startswith("cuda"):
        import torch

        return torch.cuda.max_memory_reserved(device)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def reach(groups: Sequence[Group]) -> Summary:
    shares, metrics = [group.share_solved for group in groups], group_metrics(groups)
    if (accuracy := estimate(shares)) is None:
        raise StepwellError(f"No response could be scored: {groups[0].verdicts[0].reason}")
    return {
        **accuracy,
        "signal": 1 - metrics["zero_variance_fraction"],
        "never_solved": fmean(share == 0 for share in shares if share is not None),
        "always_solved": fmean(share == 1 for share in shares if share is not None),
        **{name: metrics[name] for name in ("reward", "well_formed", "cut_off")},
    }


def _stating(group: Group, vote: Vote, voting: Voting) -> Group:
    """With one reply that gives the vote's answer. That may be the correction of a slip, which no reply gave."""
    pairs = compress(zip(group.rollouts, voting.ballots(group), strict=True), vote.agrees)
    stating = (rollout for rollout, own in pairs if own and vote.answer and equivalent(vote.answer, own))
    correction = Rollout(text=f"\\boxed{{{vote.answer}}}" if vote.answer else "")
    return Group(task=group.task, rollouts=(next(stating, correction),))


def consensus(context: Context, groups: Sequence[Group]) -> Summary:
    """How much the samples agree, and, on any questions that have answers, whether they are right to."""
    form, checked = context.config.answer_format, context.config.stated.get("check_working", True)
    voting = Voting(form)
    greedy = context.ask_greedily([group.task for group in groups])
    # A copied number wins many votes, and is seldom right.
    shares = [Voting(form, copied_votes=False, check_working=checked)(group).share for group in groups]
    figures: Summary = {"agreement": fmean(shares), "clear": fmean(share >= CLEAR_VOTE for share in shares)}
    accuracy: Summary = {"accuracy": None, "interval": None}
    known = [place for place, group in enumerate(groups) if not context.grader.obstacle(group.task)]
    if known:
        sampled, first = (scored(context.grader, [side[place] for place in known]) for side in (groups, greedy))
        votes = [majority(*final_ballots(group, form, checked=checked)) for group in sampled]
        winners = scored(context.grader, [_stating(g, vote, voting) for g, vote in zip(sampled, votes, strict=True)])
        figures["answered"] = len(known)
        figures["vote"] = fmean(group.verdicts[0].solved for group in winners)
        figures["greedy"] = fmean(group.verdicts[0].solved for group in first)
        accuracy |= estimate([group.share_solved for group in sampled]) or {}
    return {
        **accuracy,
        "signal": fmean(1 < voting(group).count < len(group.rollouts) for group in groups),
        "well_formed": fmean(ballot is not None for group in groups for ballot in voting.ballots(group)),
        "cut_off": fmean(rollout.finish == "length" for group in groups for rollout in group.rollouts),
        "votes": figures,
    }
