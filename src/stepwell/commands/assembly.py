"""Puts a run together from its method, its problems and its engines."""

import logging
from functools import partial

from stepwell.core.reward import Reward
from stepwell.engine.engines import Engines
from stepwell.loop.method import Context
from stepwell.loop.problems import Problems
from stepwell.loop.run import Run
from stepwell.loop.step import Trainer
from stepwell.methods.combining import Method
from stepwell.methods.ttcs.generators import build_author
from stepwell.methods.voting.audit import VoteAudit
from stepwell.methods.voting.guard import Guard
from stepwell.runs.folder import RunFolder
from stepwell.settings.commands import TrainSettings

log = logging.getLogger(__name__)


def assemble(
    settings: TrainSettings, engines: Engines, folder: RunFolder, method: Method, reward: Reward, problems: Problems
) -> Run:
    settings, solver = engines.solver(settings)
    policy, tokenizer = solver.learner.policy, solver.responder.prompter.tokenizer
    problems = problems.within_limit(solver.responder, asks_targets=settings.label_free)
    make_author = partial(build_author, settings, engines, solver.extra)
    context = Context(problems.train, problems.targets, settings, policy.model, tokenizer, reward, solver, make_author)
    scoring, curriculum = method.scoring(context), method.curriculum(context)
    for learner in engines.learners:
        learner.begin_training()
    trained = sum(weight.numel() for weight in policy.parameters.values())
    where = f"{engines.world.size} ranks" if engines.world else settings.device
    log.info(
        "Training %.1fM of %.1fM weights on %s in %s, with %d tasks.",
        *(trained / 1e6, policy.size / 1e6, where, settings.dtype, len(problems.train or problems.targets)),
    )
    guard, audit = Guard(settings, problems.targets, solver), VoteAudit(problems.answered_targets, reward)
    return Run(folder, Trainer(settings, curriculum, scoring, solver, guard, audit), problems)
