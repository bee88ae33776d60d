"""TAROT: code is rewarded by tiers of tests, which `tiering` makes."""

import logging

from stepwell.core.code_tests import TIERS
from stepwell.core.errors import InputError
from stepwell.core.given import Given
from stepwell.core.parts import Scorer
from stepwell.loop.method import Context, Method
from stepwell.loop.problems import Problems
from stepwell.methods.tarot.report import SECTION
from stepwell.methods.tarot.scorer import AdaptiveScorer, TieredScorer, tiers_of
from stepwell.methods.tarot.settings import TarotSettings

log = logging.getLogger(__name__)


def _check(given: Given, problems: Problems) -> Problems:
    if given["reward"]:
        raise InputError("tarot is the reward, so it can't be combined with --reward.")
    tiers = [tiers_of(task) for task in problems.train]
    if not any(tiers):
        raise InputError("No problem has tiered tests. Make them with: stepwell tiers --data FILE --out tiered.jsonl")
    if partial := sum(len(own) < len(TIERS) for own in tiers):
        log.warning("%d of %d problems lack a tier. Their other tiers stand in for it.", partial, len(tiers))
    return problems


def _scorer(context: Context) -> Scorer:
    return (AdaptiveScorer if context.given["tier_policy"] == "adaptive" else TieredScorer)(context)


TAROT = Method(scorer=_scorer, settings=(TarotSettings,), sections=(SECTION,), preparations=(_check,))
