"""Methods by name. A method is a choice of levers, and `a+b` takes each lever from the method that sets it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from stepwell.curricula.base import Curriculum, Picker
from stepwell.curricula.uniform import Dapo, InOrder, Uniform
from stepwell.errors import InputError
from stepwell.settings.base import suggestion
from stepwell.settings.commands import TrainSettings
from stepwell.tasks.records import Task


@dataclass(frozen=True)
class Context:
    """What a source of tasks may draw on."""

    data: Sequence[Task]
    targets: Sequence[Task]
    """Without their answers."""
    settings: TrainSettings
    model: Any
    tokenizer: Any


MakePicker = Callable[[Sequence[Task], TrainSettings], Picker]


@dataclass(frozen=True)
class Method:
    source: Callable[[Context, MakePicker], Curriculum] | None = None
    picker: MakePicker | None = None

    def curriculum(self, context: Context) -> Curriculum:
        picker = self.picker or (lambda tasks, _: InOrder(tasks))
        return self.source(context, picker) if self.source else picker(context.data, context.settings)


def _uniform(tasks: Sequence[Task], settings: TrainSettings) -> Picker:
    return Uniform(tasks, settings.seed)


def _dapo(tasks: Sequence[Task], settings: TrainSettings) -> Picker:
    return Dapo(tasks, settings.seed, settings.refill_budget)


def _goldilocks(tasks: Sequence[Task], settings: TrainSettings) -> Picker:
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


def _ttc(context: Context, picker: MakePicker) -> Curriculum:
    from stepwell.curricula.ttc import Retrieved
    from stepwell.retrieval.embedders import PolicyEmbedder, SentenceEmbedder
    from stepwell.retrieval.retriever import Retriever

    s = context.settings
    assert s.device and s.embedder and s.curriculum_size
    own = s.embedder == "policy"
    embedder = PolicyEmbedder(context.model, context.tokenizer) if own else SentenceEmbedder(s.embedder, s.device)
    return Retrieved(
        Retriever(context.data, context.targets, embedder, s, s.device),
        lambda tasks: picker(tasks, s),
        size=s.curriculum_size,
        reselect_every=s.reselect_every,
        seed=s.seed,
    )


METHODS = {
    "goldilocks": Method(picker=_goldilocks),
    "uniform": Method(picker=_uniform),
    "dapo": Method(picker=_dapo),
    "ttc": Method(source=_ttc),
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
