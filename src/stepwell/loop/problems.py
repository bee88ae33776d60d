"""A run's training, evaluation and target tasks, kept apart."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from stepwell.core import InputError, Reward, Task, log
from stepwell.core.given import Given
from stepwell.data.kinds import with_labels_of
from stepwell.data.overlap import hold_out, shares_questions, without_questions
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.grading.choosing import reads_columns, scorable

if TYPE_CHECKING:
    from stepwell.engine.responder import Responder


@dataclass(frozen=True)
class Problems:
    train: list[Task]
    evaluation: list[Task]
    targets: list[Task]
    counts: dict[str, int]
    """How many tasks were left out, by cause."""
    answered_targets: list[Task]
    """The targets as they were read. Nothing that affects training may see them."""
    first_rules: bool = False
    validation: Sequence[Task] = ()
    """Set aside from the training tasks."""

    @property
    def transductive(self) -> bool:
        return shares_questions(self.evaluation, self.targets)

    def within_limit(self, responder: "Responder", *, asks_targets: bool) -> "Problems":
        train = responder.within_limit(self.train, "training")
        evaluation = responder.within_limit(self.evaluation, "evaluation")
        validation = list(filter(responder.fits, self.validation))
        overlong = {
            "overlong_train": len(self.train) - len(train),
            "overlong_eval": len(self.evaluation) - len(evaluation),
        }
        targets = responder.within_limit(self.targets, "target") if asks_targets else self.targets
        overlong |= {"overlong_targets": len(self.targets) - len(targets)} if asks_targets else {}
        return replace(
            self,
            train=train,
            evaluation=evaluation,
            targets=targets,
            validation=validation,
            counts=self.counts | overlong,
        )

    def fingerprints(self) -> tuple[str, str]:
        """These change if the data does, which would make a resumed run another run.

        The second covers the rest of what a reward reads. The oldest checkpoints have only the first.
        """
        return self._digest(_asked), self._digest(_graded)

    def matches(self, fingerprints: Sequence[str | None]) -> bool:
        """Runs with only the first are from a release that found answers in fewer columns."""
        if fingerprints[1] is not None:
            return tuple(fingerprints) == self.fingerprints()
        return fingerprints[0] in (self._digest(_asked), self._digest(lambda task: _asked(replace(task, answer=None))))

    def _digest(self, describe: Callable[[Task], str]) -> str:
        digest = hashlib.sha256()
        for tasks in ([*self.train, *self.validation], self.evaluation, self.targets):
            for task in tasks:
                digest.update(describe(task).encode())
            digest.update(b"|")
        return digest.hexdigest()


def _asked(task: Task) -> str:
    tests = [(test.input, test.expected) for test in task.suite.tests] if task.suite else None
    return ascii((task.question, task.answer, task.messages, tests))


def _graded(task: Task) -> str:
    suite = task.suite
    tests = suite and ([test.tier for test in suite.tests], suite.setup, suite.function, suite.stub, suite.seconds)
    return ascii((task.other_answers, task.choices, tests, _plain(task.columns)))


def _plain(value: Any) -> Any:
    """The same in every process: without addresses, the order of sets, or an array's abridged form."""
    if isinstance(value, Mapping):
        return sorted((str(name), ascii(_plain(own))) for name, own in value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(_plain, value if isinstance(value, list | tuple) else sorted(value, key=repr)))
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return value if isinstance(value, str) else re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


@dataclass(frozen=True)
class Inputs:
    """A run's files as they were read, before its method is known."""

    data: list[Task]
    evaluation: list[Task]
    targets: list[Task]
    first_rules: bool


def read_inputs(
    given: Given, objects: Mapping[str, Any], *, keep_columns: bool = False, first_rules: bool = False
) -> Inputs:
    """`first_rules` is for a run from the first release, which knew no labels and kept ungradable references."""
    settings, keep_columns = given.part(DataSettings), keep_columns or reads_columns(given)

    def read(name: str, split: str) -> list[Task]:
        source = objects.get(name, given[name])
        tasks = read_tasks(source, settings, split=split, keep_columns=keep_columns) if given[name] else []
        return [replace(t, kind="math", labels=()) if first_rules and t.kind == "label" else t for t in tasks]

    data = read("data", "train")
    evaluation, targets = (with_labels_of(read(name, "test"), data) for name in ("eval", "targets"))
    return Inputs(data, evaluation, targets, first_rules)


def load_problems(given: Given, objects: Mapping[str, Any], reward: Reward, *, keep_columns: bool = False) -> Problems:
    return problems_of(read_inputs(given, objects, keep_columns=keep_columns), given, reward)


def problems_of(inputs: Inputs, given: Given, reward: Reward) -> Problems:
    data, evaluation, answered, first_rules = inputs.data, inputs.evaluation, inputs.targets, inputs.first_rules
    if "asks targets" in given.traits and "needs data" not in given.traits and not any(t.labelled for t in data):
        if data and given["holdout"]:
            raise InputError("--holdout needs answers, and the data has none. Name them with --answer-column.")
        data, answered = [], [*answered, *data]
    targets = [task.without_labels() for task in answered]
    train = scorable(data, reward, "training", keep_ungradable=first_rules)
    counts = {"unscorable_train": len(data) - len(train)}
    if given["holdout"]:
        train, evaluation = hold_out(train, given["holdout"])
    clean = without_questions(train, evaluation)
    counts["eval_overlap_removed"] = len(train) - len(clean)
    if train and not clean:
        raise InputError("Every training question is also an evaluation question. Use --holdout N in place of --eval.")
    if len(clean) < len(train):
        log.warning("Removed %d evaluation questions from the training data.", len(train) - len(clean))
    usable = scorable(evaluation, reward, "evaluation", keep_ungradable=first_rules)
    counts["unscorable_eval"] = len(evaluation) - len(usable)
    if not data and "asks targets" not in given.traits:
        # Targets carry no answers, so training on them leaks nothing, even if they are evaluated too.
        clean = scorable(targets, reward, "target")
    return Problems(clean, usable, targets, counts, answered, first_rules)
