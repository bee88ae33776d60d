"""Supervised training on worked solutions, or else on the answers. Nothing is sampled."""

from dataclasses import replace
from typing import TYPE_CHECKING

from stepwell.core import InputError, ModelFacts, Sample, Step, log
from stepwell.loop import Algorithm, Context, Method, Problems, RunConfig
from stepwell.methods.algorithms.demonstrations import check_lengths, imitation_rate, known_sample, with_known_replies
from stepwell.runs.migrations import Rules

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel


class Supervised(Algorithm):
    name = "sft"
    wants_rollouts = False

    def __init__(self, context: Context) -> None:
        self.context = context
        check_lengths(context.data, context)

    def samples(self, step: Step, model: "LocalModel") -> list[Sample]:
        return [sample for group in step.sampled if (sample := known_sample(group.task, self.context))]


def _only_known(config: RunConfig, method: Method, problems: Problems) -> Problems:
    is_current = problems.rules == Rules.CURRENT
    known = (
        with_known_replies(problems.train, config) if is_current else [task for task in problems.train if task.solution]
    )
    if not known and config.has_episodes:
        raise InputError(f"With tools or an environment, --method {config.method} needs recorded conversations.")
    if not known:
        raise InputError(
            f"--method {config.method} needs answers or worked solutions. "
            "Name them with --answer-column or --solution-column."
        )
    if unsolved := len(problems.train) - len(known):
        log.warning("Left out %d training tasks without a reply to imitate.", unsolved)
    return replace(problems, train=known, counts=problems.counts | {"without_solution": unsolved})


def _defaults(config: RunConfig, method: Method, model: ModelFacts) -> RunConfig:
    return config.by_default(temperature=1.0, mini_batches=1, lr=imitation_rate(config, model), lr_schedule="linear")


SFT = Method(algorithms=(Supervised,), preparations=(_only_known,), defaults=(_defaults,))
