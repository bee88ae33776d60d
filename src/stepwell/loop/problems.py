"""A run's training, evaluation and target tasks, kept apart."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from stepwell.core import InputError, Reward, Summary, Task, log
from stepwell.core.settings import Settings
from stepwell.data.forms import QuestionForm, with_labels_of
from stepwell.data.layouts import Episodes
from stepwell.data.overlap import distinct, hold_out, shares_questions, without_questions
from stepwell.data.reading import Reading, read_sources
from stepwell.data.settings import DataSettings
from stepwell.envs.settings import EpisodeSettings
from stepwell.loop.config import RunConfig
from stepwell.rewards.choosing import scorable
from stepwell.runs.history import History
from stepwell.runs.migrations import Rules, labels_as_math

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel


@dataclass(frozen=True)
class Problems:
    train: list[Task]
    evaluation: list[Task]
    targets: list[Task]
    counts: dict[str, int]
    """How many tasks were left out, by cause."""
    answered_targets: list[Task]
    """The targets as they were read. Nothing that affects training may see them."""
    rules: Rules = Rules.CURRENT
    history: History = field(default_factory=History)
    """Of the runs that made the starting model."""
    validation: Sequence[Task] = ()
    """Set aside from the training tasks."""
    labelling: Summary | None = None

    @property
    def transductive(self) -> bool:
        return shares_questions(self.evaluation, [*self.targets, *self.history.targets])

    @property
    def trained_on(self) -> set[int]:
        """The keys of evaluation tasks that are not unseen. Only older rules left any among them."""
        if self.rules == Rules.CURRENT:
            return set()
        return History([*self.train, *self.history.trained]).seen_keys(self.evaluation)

    def not_held_out(self, tasks: Sequence[Task]) -> list[Task]:
        return without_questions(tasks, [*self.evaluation, *self.validation])

    def within_limit(self, model: "LocalModel", *, votes: bool) -> "Problems":
        train = model.within_limit(self.train, "training")
        evaluation = model.within_limit(self.evaluation, "evaluation")
        validation = list(filter(model.fits, self.validation))
        overlong = {
            "overlong_train": len(self.train) - len(train),
            "overlong_eval": len(self.evaluation) - len(evaluation),
        }
        targets = model.within_limit(self.targets, "target") if votes else self.targets
        overlong |= {"overlong_targets": len(self.targets) - len(targets)} if votes else {}
        return replace(
            self,
            train=train,
            evaluation=evaluation,
            targets=targets,
            validation=validation,
            counts=self.counts | overlong,
        )

    def fingerprints(self, read_as: Callable[[Task], Task] = lambda task: task) -> tuple[str, str]:
        """These change if the data does. The second covers the rest of what a reward reads."""
        return self._digest(lambda task: _asked(read_as(task))), self._digest(_graded)

    def _digest(self, describe: Callable[[Task], str]) -> str:
        digest = hashlib.sha256()
        for tasks in ([*self.train, *self.validation], self.evaluation, self.targets):
            for task in tasks:
                digest.update(describe(task).encode())
            digest.update(b"|")
        return digest.hexdigest()


def _asked(task: Task) -> str:
    tests = [(test.input, test.expected) for test in task.suite.tests] if task.suite else None
    return ascii((task.question, task.answer, task.messages, tests, *task.setting)) + task.shared_schema


def _graded(task: Task) -> str:
    suite = task.suite
    tests = suite and ([test.tier for test in suite.tests], suite.setup, suite.function, suite.stub, suite.seconds)
    return ascii((task.other_answers, task.choices, tests, _plain(task.columns), *task.recording))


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
    rules: Rules
    history: History
    unread_answers: str | None
    """What in the data looks like answers, though no task got one."""
    labelling: Summary | None = None
    """An account of it, if a model gave the data its answers."""


def read_inputs(
    config: RunConfig, objects: Mapping[str, Any], history: History, rules: Rules = Rules.CURRENT
) -> Inputs:
    keep_columns = config.reads_columns

    def read(name: str, split: str) -> list[Reading]:
        source = objects.get(name, getattr(config, name))
        options = {"split": split, "keep_columns": keep_columns, "refined": rules == Rules.CURRENT}
        return read_as_given(source, config, **options) if getattr(config, name) else []

    def tasks_of(readings: Sequence[Reading]) -> list[Task]:
        tasks = [task for reading in readings for task in reading.tasks]
        if rules == Rules.WITHOUT_LABELS:
            return labels_as_math(tasks)
        return in_form(tasks, history.form, config)

    readings = read("data", "train")
    data = tasks_of(readings)
    form = QuestionForm.of(data, {})
    evaluation, targets = (with_labels_of(tasks_of(read(name, "test")), data) for name in ("eval", "targets"))
    if rules == Rules.CURRENT and (form.labels or form.tools or form.kind in ("json", "sql")):
        evaluation, targets = (form.applied(tasks, as_conversations=False) for tasks in (evaluation, targets))
    unread = next(filter(None, (reading.report.unread_answers() for reading in readings)), None)
    return Inputs(data, evaluation, targets, rules, history, unread)


def read_as_given(source: Any, config: EpisodeSettings, **options: Any) -> list[Reading]:
    """A column that only the model's run named may be missing from a file."""
    optional = config.derived & DataSettings.model_fields.keys()
    settings = config.part(DataSettings)
    episodes: Episodes = "environment" if config.environment else "tools" if config.tool else None
    readings = read_sources(source, settings, optional=optional, episodes=episodes, **options)
    for warning in (warning for reading in readings for warning in reading.report.warnings()):
        log.warning("%s", warning)
    return readings


def in_form(tasks: list[Task], form: QuestionForm | None, config: Settings) -> list[Task]:
    """As the run that made the model asked its own tasks, unless the user says otherwise."""
    if not form or config.stated.get("kind") not in (None, form.kind):
        return tasks
    return form.applied(tasks, as_conversations="instruction" not in config.stated)


def problems_of(
    inputs: Inputs, config: RunConfig, reward: Reward, *, votes: bool = False, needs_corpus: bool = False
) -> Problems:
    """For a method that `votes` and needs no corpus, data without answers joins the targets."""
    data, evaluation, answered, rules = inputs.data, inputs.evaluation, inputs.targets, inputs.rules
    exact, keep_ungradable = rules < Rules.CURRENT, rules == Rules.WITHOUT_LABELS
    if votes and not needs_corpus and not any(t.labelled for t in data):
        if data and config.holdout:
            raise InputError("--holdout needs answers, and the data has none. Name them with --answer-column.")
        if inputs.unread_answers and not (exact or config.reward):
            raise InputError(f"{inputs.unread_answers} To train on votes all the same, give the file as --targets.")
        data, answered = [], [*answered, *data]
    targets = [task.without_labels() for task in answered]
    train = scorable(data, reward, "training", keep_ungradable=keep_ungradable)
    counts = {"unscorable_train": len(data) - len(train)}
    history = History() if exact else inputs.history
    if config.holdout:
        train, evaluation = set_aside(train, config.holdout, history, exact=exact)
        if history.trained and len(evaluation) < config.holdout:
            _note_seen(len(evaluation), "the data's questions")
            counts["trained_on_eval"] = config.holdout - len(evaluation)
    elif len(unseen := history.unseen(evaluation)) < len(evaluation):
        _note_seen(len(unseen), "the evaluation questions")
        counts["trained_on_eval"], evaluation = len(evaluation) - len(unseen), unseen
    clean = without_questions(train, evaluation, exact=exact)
    counts["eval_overlap_removed"] = len(train) - len(clean)
    if train and not clean:
        raise InputError("Every training question is also an evaluation question. Use --holdout N in place of --eval.")
    if len(clean) < len(train):
        log.warning("Removed %d copies of evaluation questions from the training data.", len(train) - len(clean))
    usable = scorable(evaluation, reward, "evaluation", keep_ungradable=keep_ungradable)
    counts["unscorable_eval"] = len(evaluation) - len(usable)
    if not data and not votes:
        # Targets carry no answers, so training on them leaks nothing, even if they are evaluated too.
        clean = scorable(targets, reward, "target")
    return Problems(clean, usable, targets, counts, answered, rules, inputs.history, labelling=inputs.labelling)


def set_aside(tasks: Sequence[Task], count: int, history: History, *, exact: bool) -> tuple[list[Task], list[Task]]:
    """The rest, and up to `count` tasks that no earlier run trained on."""
    unseen = history.unseen(tasks)
    if len(unseen) == len(tasks):
        return hold_out(tasks, count, exact=exact)
    held = distinct(unseen, count)
    taken = set(map(id, held))
    return [task for task in tasks if id(task) not in taken], held


def _note_seen(unseen: int, what: str) -> None:
    if not unseen:
        raise InputError(
            f"The starting model has been trained on all of {what}, so none can be held out. "
            "Give new questions with --eval, or leave out --eval and --holdout."
        )
    log.warning("Only %d of %s are new to the starting model, and only those are held out.", unseen, what)
