"""A run's training, evaluation and target tasks, kept apart."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from stepwell.core.errors import InputError
from stepwell.core.records import Task
from stepwell.core.reward import Reward
from stepwell.data.overlap import hold_out, shares_questions, without_questions
from stepwell.data.reading import read_tasks
from stepwell.grading.choosing import scorable
from stepwell.methods.ttc.retriever import cleaned
from stepwell.settings.commands import TrainSettings

if TYPE_CHECKING:
    from stepwell.engine.responder import Responder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Problems:
    train: list[Task]
    evaluation: list[Task]
    targets: list[Task]
    counts: dict[str, int]
    """How many tasks were left out, by cause."""
    answered_targets: list[Task]
    """For methods that vote, the targets as they were read. Only the audit of the votes may see them."""

    @property
    def transductive(self) -> bool:
        return shares_questions(self.evaluation, self.targets)

    def within_limit(self, responder: "Responder", *, asks_targets: bool) -> "Problems":
        train = responder.within_limit(self.train, "training")
        evaluation = responder.within_limit(self.evaluation, "evaluation")
        overlong = {
            "overlong_train": len(self.train) - len(train),
            "overlong_eval": len(self.evaluation) - len(evaluation),
        }
        targets = responder.within_limit(self.targets, "target") if asks_targets else self.targets
        overlong |= {"overlong_targets": len(self.targets) - len(targets)} if asks_targets else {}
        return replace(self, train=train, evaluation=evaluation, targets=targets, counts=self.counts | overlong)

    def cleaned(self, settings: TrainSettings) -> "Problems":
        """For methods that search the data for what is most like the targets, and so would find any leak."""
        train, counts = cleaned(self.train, self.targets, settings)
        return replace(self, train=train, counts=self.counts | counts)

    def fingerprint(self) -> str:
        """Changes if the data does, which would make a resumed run another run."""
        digest = hashlib.sha256()
        for tasks in (self.train, self.evaluation, self.targets):
            for task in tasks:
                tests = [(test.input, test.expected) for test in task.suite.tests] if task.suite else None
                digest.update(ascii((task.question, task.answer, task.messages, tests)).encode())
            digest.update(b"|")
        return digest.hexdigest()


def load_problems(
    settings: TrainSettings, objects: Mapping[str, Any], reward: Reward, *, keep_columns: bool = False
) -> Problems:
    def read(name: str, split: str) -> list[Task]:
        if not getattr(settings, name):
            return []
        source = objects.get(name, getattr(settings, name))
        return read_tasks(source, settings, split=split, keep_columns=keep_columns or bool(settings.reward))

    data, evaluation = read("data", "train"), read("eval", "test")
    answered = read("targets", "test")
    targets = [task.without_labels() for task in answered]
    train = scorable(data, reward, "training")
    counts = {"unscorable_train": len(data) - len(train)}
    if settings.holdout:
        train, evaluation = hold_out(train, settings.holdout)
    clean = without_questions(train, evaluation)
    counts["eval_overlap_removed"] = len(train) - len(clean)
    if train and not clean:
        raise InputError("Every training question is also an evaluation question. Use --holdout N in place of --eval.")
    if len(clean) < len(train):
        log.warning("Removed %d evaluation questions from the training data.", len(train) - len(clean))
    usable = scorable(evaluation, reward, "evaluation")
    counts["unscorable_eval"] = len(evaluation) - len(usable)
    if settings.label_free:
        if any(task.kind == "code" for task in targets):
            raise InputError(
                "Programs can't vote, since no two are spelt alike. Take the code problems out of --targets."
            )
        return Problems(clean, usable, targets, counts, answered)
    # Targets carry no answers, so training on them leaks nothing, even if they are evaluated too.
    return Problems(clean if data else scorable(targets, reward, "target"), usable, targets, counts, [])
