"""The settings of Goldilocks and its teachers."""

from typing import Literal

from stepwell.core.settings import MANY, PathText, Settings, setting
from stepwell.engine.settings import EMBEDDING_MODEL


class GoldilocksSettings(Settings):
    topic = "Goldilocks"
    teacher: Literal["embedding", "lm"] = setting("embedding", "Goldilocks teacher: frozen embeddings, or the paper's.")
    teacher_model: PathText | None = setting(
        lambda s: s.facts.name or None if s["teacher"] == "lm" else EMBEDDING_MODEL,
        "Default: all-MiniLM-L6-v2, or the student's base model for lm.",
        path=str,
    )
    candidates: int = setting(16, "Random candidates that the teacher scores for each pick.", ge=1)
    epsilon: float = setting(0.1, "Share of picks made at random.", ge=0, le=1)
    rest_steps: int = setting(0, "Steps for which the teacher passes over a task after picking it.", ge=0)
    replay_size: int = setting(
        lambda s: 64 if s["teacher"] == "lm" else 512,
        "Groups that the teacher remembers. Default: 512, or 64 for lm.",
        ge=1,
        le=4096,
    )
    teacher_lr: float = setting(1e-4, "Learning rate of the lm teacher.", gt=0)
    teacher_epochs: int = setting(4, "Passes over the replay buffer in each update of the lm teacher.", ge=1, le=MANY)
    teacher_every: int = setting(4, "New groups between updates of the lm teacher.", ge=1)
