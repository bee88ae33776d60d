"""Training without answers, on majority votes. Alone, on the targets, it is TTRL."""

import random
from dataclasses import replace

from stepwell.core import Curriculum, InputError, derive_seed, log
from stepwell.core.given import Given, by_size
from stepwell.engine.settings import usual_rate
from stepwell.kinds import kind_of
from stepwell.loop import Context, MakePicker, Method, Problems
from stepwell.loop.settings import RefillSettings
from stepwell.methods.voting.audit import VoteAudit
from stepwell.methods.voting.frontier import Frontier
from stepwell.methods.voting.guard import Guard, way_on
from stepwell.methods.voting.report import SECTION
from stepwell.methods.voting.scorer import MajorityScorer
from stepwell.methods.voting.settings import GuardSettings, VoteSettings

STEPS_AT_FULL_RATE = 15


def _rate(given: Given) -> float:
    """Nothing pulls a small model back from its own wrong votes, so a longer run takes smaller steps."""
    if given.facts.large or "needs data" in given.traits:
        return usual_rate(given)
    return float(f"{usual_rate(given) * min(1, max(1 / 3, STEPS_AT_FULL_RATE / given['steps'])):.3g}")


def _check(given: Given, problems: Problems) -> Problems:
    method, alone = given["method"], "needs data" not in given.traits
    if "needs targets" in given.traits and not problems.targets:
        raise InputError(f"--method {method} needs at least one question in --targets.")
    if alone and problems.train:
        raise InputError(f"--method {method} takes no --data with answers. Use ttc+{method} to train on that first.")
    if not all(kind_of(task).votable for task in problems.targets):
        raise InputError("Programs can't vote, since no two are spelt alike. Take the code problems out of --targets.")
    if alone and given["reward"]:
        log.warning("--method %s trains on votes, so --reward has no effect on training. It only evaluates.", method)
    return problems


def _targets(context: Context, picker: MakePicker) -> Curriculum:
    shuffled = random.Random(derive_seed(context.seed, "targets")).sample(context.targets, len(context.targets))
    return Frontier(picker(shuffled), context.given["frontier"], context.given["refill_budget"])


VOTING = Method(
    scorer=MajorityScorer,
    hooks=(Guard, VoteAudit),
    settings=(VoteSettings, GuardSettings, RefillSettings),
    defaults={"temperature": by_size(0.7, 1.0), "lr": _rate},
    traits=frozenset({"asks targets"}),
    sections=(SECTION,),
    preparations=(_check,),
    way_on=way_on,
)
TTRL = replace(VOTING, source=_targets, traits=VOTING.traits | {"needs targets"})
