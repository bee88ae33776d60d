"""Methods by name. A method is a choice of levers, and `a+b` takes each lever from the method that sets it."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from stepwell.core.curriculum import Curriculum, Picker
from stepwell.core.errors import InputError
from stepwell.core.parts import Scoring
from stepwell.core.records import Task
from stepwell.core.seeds import derive_seed
from stepwell.core.settings import suggestion
from stepwell.loop.method import Context, MakePicker
from stepwell.methods.staged import Staged
from stepwell.methods.tarot.scorer import tiered_scoring
from stepwell.methods.uniform import Dapo, InOrder, Uniform
from stepwell.methods.voting.scorer import Frontier, MajorityScoring
from stepwell.settings.commands import TrainSettings

Source = Callable[[Context, MakePicker], Curriculum]


@dataclass(frozen=True)
class Method:
    source: Source | None = None
    picker: MakePicker | None = None
    reward: Callable[[Context], Scoring] | None = None
    needs: frozenset[str] = frozenset()
    """The data arguments that the source can't do without."""

    def curriculum(self, context: Context) -> Curriculum:
        if self.source:
            return self.source(context, self.picker or (lambda tasks, _: InOrder(tasks)))
        return (self.picker or _uniform)(context.data, context.settings)

    def scoring(self, context: Context) -> Scoring:
        return self.reward(context) if self.reward else Scoring(context.grader)


def _uniform(tasks: Sequence[Task], settings: TrainSettings) -> Picker:
    return Uniform(tasks, settings.seed)


def _dapo(tasks: Sequence[Task], settings: TrainSettings) -> Picker:
    return Dapo(tasks, settings.seed, settings.refill_budget)


def _goldilocks(tasks: Sequence[Task], settings: TrainSettings) -> Picker:
    # Imported here so that a misspelt method is refused before torch loads.
    from stepwell.methods.goldilocks.encoder import Encoder
    from stepwell.methods.goldilocks.gp_teacher import GaussianProcessTeacher
    from stepwell.methods.goldilocks.lm_teacher import LanguageModelTeacher
    from stepwell.methods.goldilocks.picker import Goldilocks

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
        rest_steps=settings.rest_steps,
        seed=settings.seed,
    )


def _ttc(context: Context, picker: MakePicker) -> Curriculum:
    from stepwell.methods.ttc.embedders import PolicyEmbedder, SentenceEmbedder
    from stepwell.methods.ttc.retriever import Retriever
    from stepwell.methods.ttc.source import Retrieved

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


def _targets(context: Context, picker: MakePicker) -> Curriculum:
    s, targets = context.settings, context.targets
    assert s.frontier is not None
    shuffled = random.Random(derive_seed(s.seed, "targets")).sample(targets, len(targets))
    return Frontier(picker(shuffled, s), s.frontier, s.refill_budget)


def _synthesized(method: Literal["ttcs", "rzero"], context: Context, picker: MakePicker) -> Curriculum:
    from stepwell.methods.ttcs.source import CoEvolving

    return CoEvolving(context, picker, method)


def _in_turn(first: Source, second: Source, context: Context, picker: MakePicker) -> Curriculum:
    assert context.settings.switch_step
    return Staged(first(context, picker), second(context, picker), context.settings.switch_step)


METHODS = {
    "goldilocks": Method(picker=_goldilocks),
    "uniform": Method(picker=_uniform),
    "dapo": Method(picker=_dapo),
    "ttc": Method(source=_ttc, needs=frozenset({"data", "targets"})),
    "ttrl": Method(source=_targets, reward=MajorityScoring, needs=frozenset({"targets"})),
    "ttcs": Method(source=partial(_synthesized, "ttcs"), reward=MajorityScoring, needs=frozenset({"targets"})),
    "rzero": Method(source=partial(_synthesized, "rzero"), reward=MajorityScoring),
    "tarot": Method(reward=tiered_scoring),
}


def find_method(name: str) -> Method:
    parts = []
    for part in name.split("+"):
        if part not in METHODS:
            raise InputError(f"Unknown method {part!r}.{suggestion(part, METHODS)} Known: {', '.join(METHODS)}.")
        parts.append(METHODS[part])
    levers = {
        lever: [own for part in parts if (own := getattr(part, lever))] for lever in ("reward", "picker", "source")
    }
    # Labelled data comes first, whichever way the name is written: it is what makes later votes worth having.
    sources = sorted((part for part in parts if part.source), key=lambda part: part.reward is not None)
    if [part.reward is not None for part in sources] == [False, True]:
        levers["source"] = [partial(_in_turn, *(part.source for part in sources))]  # type: ignore[arg-type]
    for lever, choices in levers.items():
        if len(choices) > 1:
            raise InputError(f"--method {name} chooses the {lever} twice. Keep one of them.")
    needs = frozenset().union(*(part.needs for part in parts))
    return Method(**{lever: choices[0] for lever, choices in levers.items() if choices}, needs=needs)
