"""Goldilocks: a teacher, trained on the student's own rollouts, picks the questions worth sampling."""

from collections.abc import Sequence

from stepwell.core import InputError, ModelFacts, Picker, Task
from stepwell.engine.settings import EMBEDDING_MODEL
from stepwell.loop import CurriculumContext, Method, RunConfig
from stepwell.methods.aids import AidSettings
from stepwell.methods.curricula.goldilocks.picker import Goldilocks
from stepwell.methods.curricula.goldilocks.report import SECTION
from stepwell.methods.curricula.goldilocks.settings import GoldilocksSettings
from stepwell.methods.curricula.uniform import Endless


def _picker(context: CurriculumContext, tasks: Sequence[Task]) -> Picker:
    # Imported here, since the light commands must not load torch.
    from stepwell.methods.curricula.goldilocks.encoder import Encoder
    from stepwell.methods.curricula.goldilocks.gp_teacher import GaussianProcessTeacher, short_first
    from stepwell.methods.curricula.goldilocks.lm_teacher import LanguageModelTeacher

    config, settings = context.config, context.config.part(GoldilocksSettings)
    aids = config.part(AidSettings)
    if not settings.teacher_model:
        raise InputError("--teacher lm needs a --teacher-model when the student was built in memory.")
    frozen_dtype = config.dtype if settings.teacher == "embedding" else None
    encoder = Encoder.load(settings.teacher_model, config.device, frozen_dtype or "float32")
    prior = short_first([task.question for task in context.data or context.targets]) if aids.short_first else None
    teacher = (
        GaussianProcessTeacher(encoder.embed, prior)
        if settings.teacher == "embedding"
        else LanguageModelTeacher(
            encoder,
            learning_rate=settings.teacher_lr,
            epochs=settings.teacher_epochs,
            every=settings.teacher_every,
            seed=config.seed,
        )
    )
    first = Endless(tasks, config.seed, context) if settings.teacher_waits else None
    return Goldilocks(tasks, teacher, settings, config.seed, covers=aids.coverage, first=first)


def _defaults(config: RunConfig, method: Method, model: ModelFacts) -> RunConfig:
    if config.part(GoldilocksSettings).teacher == "lm":
        return config.by_default(teacher_model=model.name or None, replay_size=64)
    return config.by_default(teacher_model=EMBEDDING_MODEL, replay_size=512)


GOLDILOCKS = Method(
    picker=_picker, settings=(GoldilocksSettings,), defaults=(_defaults,), sections=(SECTION,), selective=True
)
