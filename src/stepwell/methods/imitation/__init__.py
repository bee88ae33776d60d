"""Imitation of the data's own replies, or of a stronger model's, beside GRPO."""

from stepwell.core import InputError, ModelFacts, Summary
from stepwell.kinds import KINDS
from stepwell.loop import Method, Problems, RunConfig
from stepwell.methods.algorithms.demonstrations import imitation_rate, with_known_replies
from stepwell.methods.imitation.algorithm import Imitation
from stepwell.methods.imitation.settings import ImitationSettings
from stepwell.reports.sections import Section
from stepwell.reports.tables import counted

RATE_AFTERWARDS = 1 / 3
"""Rewards are noisy, and at their usual rate they undo what imitation has taught."""


def _defaults(config: RunConfig, method: Method, model: ModelFacts) -> RunConfig:
    settings = config.part(ImitationSettings)
    rate = config.usual_learning_rate(model) * (RATE_AFTERWARDS if settings.imitation_epochs else 1)
    return config.by_default(
        imitated_kinds=[] if settings.distills else list(KINDS),
        imitation_epochs=settings.imitation_epochs,
        imitation_lr=config.stated.get("lr", imitation_rate(config, model)),
        lr=float(f"{rate:.2g}"),
        temperature=1.0,
    )


def _need_replies(config: RunConfig, method: Method, problems: Problems) -> Problems:
    if not (config.part(ImitationSettings).distills or with_known_replies(problems.train, config)):
        needs = "recorded conversations" if config.has_episodes else "answers, worked solutions or --distill-from"
        raise InputError(f"--method {config.method} needs {needs}.")
    return problems


def _sentences(summary: Summary) -> list[str]:
    lines = []
    for name, kept in (("labelling", "gave a label"), ("distillation", "were accepted")):
        if (usage := summary.get(name)) and usage["asked"]:
            lines.append(
                f"The stronger model was asked {counted(usage['asked'], 'question')} "
                f"({usage['cached']:,} from the cache), and {usage['accepted']:,} of its replies {kept}. "
                f"That took {usage['generated_tokens']:,} of its tokens and {usage['seconds'] / 60:.1f} minutes."
            )
    if (first := summary.get("imitation")) and first["replies_first"]:
        lines.append(
            f"The first steps only imitated, on {counted(first['replies_first'], 'task')} with repeats counted."
        )
    return lines


IMITATE = Method(
    algorithms=(Imitation,),
    settings=(ImitationSettings,),
    defaults=(_defaults,),
    preparations=(_need_replies,),
    sections=(Section(sentences=_sentences),),
)
