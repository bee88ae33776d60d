"""Goldilocks: a teacher, trained on the student's own rollouts, picks the questions worth sampling."""

from collections.abc import Sequence

from stepwell.core import InputError, Picker, Task
from stepwell.loop import Context, Method
from stepwell.methods.goldilocks.picker import Goldilocks
from stepwell.methods.goldilocks.report import SECTION
from stepwell.methods.goldilocks.settings import GoldilocksSettings


def _picker(context: Context, tasks: Sequence[Task]) -> Picker:
    # Imported here, since the light commands must not load torch.
    from stepwell.methods.goldilocks.encoder import Encoder
    from stepwell.methods.goldilocks.gp_teacher import GaussianProcessTeacher, short_first
    from stepwell.methods.goldilocks.lm_teacher import LanguageModelTeacher

    s, seed = context.given.part(GoldilocksSettings), context.seed
    if not s.teacher_model:
        raise InputError("--teacher lm needs a --teacher-model when the student was built in memory.")
    encoder = Encoder.load(s.teacher_model, context.given["device"])
    auto = "self-tuning" in context.given.traits
    prior = short_first([task.question for task in context.data or context.targets]) if auto else None
    teacher = (
        GaussianProcessTeacher(encoder.embed, prior)
        if s.teacher == "embedding"
        else LanguageModelTeacher(encoder, rate=s.teacher_lr, epochs=s.teacher_epochs, every=s.teacher_every, seed=seed)
    )
    return Goldilocks(tasks, teacher, s, seed, covers=auto)


GOLDILOCKS = Method(
    picker=_picker, settings=(GoldilocksSettings,), sections=(SECTION,), traits=frozenset({"selective"})
)
