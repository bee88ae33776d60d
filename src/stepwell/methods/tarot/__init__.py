"""TAROT: code is rewarded by tiers of tests, which `tiering` makes."""

from stepwell.core import TIERS, InputError, ModelFacts, Scorer, log
from stepwell.loop import Context, Method, Problems, RunConfig
from stepwell.methods.tarot.report import SECTION
from stepwell.methods.tarot.scorer import AdaptiveScorer, TieredScorer, tiers_of
from stepwell.methods.tarot.settings import TarotSettings


def _check(config: RunConfig, method: Method, problems: Problems) -> Problems:
    if config.reward:
        raise InputError("tarot is the reward, so it can't be combined with --reward.")
    tiers = [tiers_of(task) for task in problems.train]
    if not any(tiers):
        raise InputError("No problem has tiered tests. Make them with: stepwell tiers --data FILE --out tiered.jsonl")
    if partial := sum(len(own) < len(TIERS) for own in tiers):
        log.warning("%d of %d problems lack a tier. Their other tiers stand in for it.", partial, len(tiers))
    return problems


def _scorer(context: Context) -> Scorer:
    return (AdaptiveScorer if context.config.part(TarotSettings).tier_policy == "adaptive" else TieredScorer)(context)


def _defaults(config: RunConfig, method: Method, model: ModelFacts) -> RunConfig:
    """Partial credit teaches a model to leave out the hard cases, since trying them often breaks the easy ones."""
    settings = config.part(TarotSettings)
    return config.by_default(tier_policy="custom" if settings.is_customised or settings.tier_order else "pass-all")


TAROT = Method(
    defaults=(_defaults,), scorer=_scorer, settings=(TarotSettings,), sections=(SECTION,), preparations=(_check,)
)
