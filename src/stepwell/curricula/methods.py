"""Methods by name. A method is a choice of levers, and `a+b` takes each lever from the method that sets it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

from stepwell.curricula.base import Curriculum
from stepwell.curricula.uniform import Dapo, Uniform
from stepwell.errors import InputError
from stepwell.settings.base import suggestion
from stepwell.settings.commands import TrainSettings
from stepwell.tasks.records import Task

Source = Callable[[Sequence[Task], Sequence[Task], TrainSettings], Sequence[Task]]
"""From the data and the unlabelled targets to the tasks to train on."""

Picker = Callable[[Sequence[Task], TrainSettings], Curriculum]


@dataclass(frozen=True)
class Method:
    source: Source | None = None
    picker: Picker | None = None

    def curriculum(self, data: Sequence[Task], targets: Sequence[Task], settings: TrainSettings) -> Curriculum:
        tasks = self.source(data, targets, settings) if self.source else data
        return (self.picker or _uniform)(tasks, settings)


def _uniform(tasks: Sequence[Task], settings: TrainSettings) -> Curriculum:
    return Uniform(tasks, settings.seed)


def _dapo(tasks: Sequence[Task], settings: TrainSettings) -> Curriculum:
    return Dapo(tasks, settings.seed, settings.refill_budget)


def _goldilocks(tasks: Sequence[Task], settings: TrainSettings) -> Curriculum:
    # Imported here so that a misspelt method is refused before torch loads.
    from stepwell.curricula.encoder import Encoder
    from stepwell.curricula.goldilocks import Goldilocks
    from stepwell.curricula.gp_teacher import GaussianProcessTeacher
    from stepwell.curricula.lm_teacher import LanguageModelTeacher

    assert settings.device and settings.replay_size
    if not settings.teacher_model:
        raise InputError("--teacher lm needs a --teacher-model when the student was built in memory.")
    encoder = Encoder.load(settings.teacher_model, settings.device)
    return Goldilocks(
        tasks,
        GaussianProcessTeacher(encoder.embed)
        if settings.teacher == "embedding"
        else LanguageModelTeacher(
            encoder,
            rate=settings.teacher_lr,
            epochs=settings.teacher_epochs,
            every=settings.teacher_every,
            seed=settings.seed,
        ),
        candidates=settings.candidates,
        epsilon=settings.epsilon,
        replay_size=settings.replay_size,
        seed=settings.seed,
    )


METHODS = {
    "goldilocks": Method(picker=_goldilocks),
    "uniform": Method(picker=_uniform),
    "dapo": Method(picker=_dapo),
}


def find_method(name: str) -> Method:
    levers = {}
    for part in name.split("+"):
        if part not in METHODS:
            raise InputError(f"Unknown method {part!r}.{suggestion(part, METHODS)} Known: {', '.join(METHODS)}.")
        for lever in fields(Method):
            if (choice := getattr(METHODS[part], lever.name)) is not None:
                if lever.name in levers:
                    raise InputError(f"--method {name} chooses the {lever.name} twice. Keep one of them.")
                levers[lever.name] = choice
    return Method(**levers)
