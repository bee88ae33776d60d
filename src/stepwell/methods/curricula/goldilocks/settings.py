"""The settings of Goldilocks and its teachers."""

from typing import Literal

from stepwell.core.settings import MANY, PathText, Settings, setting


class GoldilocksSettings(Settings):
    topic = "Goldilocks"
    teacher: Literal["embedding", "lm"] = setting("embedding", "Goldilocks teacher: frozen embeddings, or the paper's.")
    teacher_model: PathText | None = setting(
        None, "Default: all-MiniLM-L6-v2, or the student's base model for lm.", derived=True, path=str
    )
    teacher_waits: bool = setting(
        False, "Pick uniformly until few groups have signal. Default: with auto, under your own --reward.", derived=True
    )
    candidates: int = setting(16, "Random candidates that the teacher scores for each pick.", ge=1)
    epsilon: float = setting(0.1, "Share of picks made at random.", ge=0, le=1)
    rest_steps: int = setting(0, "Steps for which the teacher passes over a task after picking it.", ge=0, expert=True)
    replay_size: int = setting(
        512, "Groups that the teacher remembers. Default: 512, or 64 for lm.", derived=True, ge=1, le=4096, expert=True
    )
    teacher_lr: float = setting(1e-4, "Learning rate of the lm teacher.", gt=0, expert=True)
    teacher_epochs: int = setting(
        4, "Passes over the replay buffer in each update of the lm teacher.", ge=1, le=MANY, expert=True
    )
    teacher_every: int = setting(4, "New groups between updates of the lm teacher.", ge=1, expert=True)
