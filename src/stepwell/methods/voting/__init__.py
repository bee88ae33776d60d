"""Training without answers, on majority votes. Alone, on the targets, it is TTRL."""

import random
from dataclasses import replace

from stepwell.core import Curriculum, InputError, ModelFacts, derive_seed, log
from stepwell.kinds import kind_of
from stepwell.loop import CurriculumContext, MakePicker, Method, Problems, RunConfig
from stepwell.loop.settings import RefillSettings
from stepwell.methods.voting.audit import VoteAudit
from stepwell.methods.voting.frontier import Frontier
from stepwell.methods.voting.guard import Guard, resume_hint
from stepwell.methods.voting.report import SECTION
from stepwell.methods.voting.scorer import MajorityScorer
from stepwell.methods.voting.settings import GuardSettings, VoteSettings

STEPS_AT_FULL_RATE = 15


def _defaults(config: RunConfig, method: Method, model: ModelFacts) -> RunConfig:
    """More careful than the papers' values, under which a small model collapses."""
    config = config.by_default(
        mini_batches=1,
        temperature=0.7,
        min_votes=2,
        min_share=0.5,
        copied_votes=False,
        check_working=True,
        frontier=0.5,
    )
    if method.needs_corpus:
        return config
    # Nothing pulls a model back from its own wrong votes, so a longer run takes smaller steps.
    share = min(1, max(1 / 3, STEPS_AT_FULL_RATE / config.steps))
    return config.by_default(
        lr=float(f"{config.usual_learning_rate(model) * share:.3g}"),
        mending=config.part(VoteSettings).check_working and not (config.reward or config.has_episodes),
    )


def _check(config: RunConfig, whole: Method, problems: Problems) -> Problems:
    method, alone = config.method, not whole.needs_corpus
    if whole.needs_targets and not problems.targets:
        raise InputError(f"--method {method} needs at least one question in --targets.")
    if alone and problems.train:
        raise InputError(f"--method {method} takes no --data with answers. Use ttc+{method} to train on that first.")
    if not all(kind_of(task).votable for task in problems.targets):
        raise InputError("Programs can't vote, since no two are spelt alike. Take the code problems out of --targets.")
    if alone and config.reward:
        log.warning("--method %s trains on votes, so --reward has no effect on training. It only evaluates.", method)
    return problems


def _targets(context: CurriculumContext, picker: MakePicker) -> Curriculum:
    config = context.config
    shuffled = random.Random(derive_seed(config.seed, "targets")).sample(context.targets, len(context.targets))
    return Frontier(picker(shuffled), config.part(VoteSettings).frontier, config.refill_budget)


VOTING = Method(
    scorer=MajorityScorer,
    hooks=(Guard, VoteAudit),
    settings=(VoteSettings, GuardSettings, RefillSettings),
    defaults=(_defaults,),
    sections=(SECTION,),
    preparations=(_check,),
    resume_hint=resume_hint,
    votes=True,
)
TTRL = replace(VOTING, source=_targets, needs_targets=True)
