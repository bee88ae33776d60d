"""The settings of a run and of its steps."""

from datetime import date
from typing import Literal, Self

from pydantic import model_validator

from stepwell.core.settings import MANY, PathText, Settings, TextList, setting
from stepwell.data.sources import split_options
from stepwell.rollouts.settings import TEMPERATURE


def _problems(description: str) -> TextList:
    """Moved data is checked by its content."""
    return setting([], description, varies="freely", path=lambda spec: split_options(spec)[0])


class RunSettings(Settings):
    topic = "Run"
    data: TextList = _problems("Training problems: a file, a Hub name or builtin:arithmetic. Repeat to mix.")
    out: PathText = setting("", "Folder for the run. It must be new or empty.", varies="freely")
    eval: TextList = _problems("Problems to evaluate on before and after. They are removed from the training data.")
    holdout: int = setting(0, "Evaluate on this many questions set aside from --data.", ge=0)
    eval_every: int = setting(0, "Also evaluate after every this many steps. 0 is off.", ge=0, varies="freely")
    track: TextList = setting([], "Also send the metrics to tensorboard or wandb. Repeat for both.", varies="freely")
    targets: TextList = _problems("Questions to aim at. Their answers are never trained on.")
    steps: int = setting(
        100, "Training steps. With auto and no budget, --patience ends the run.", ge=1, varies="on resume"
    )
    minutes: float = setting(
        0.0, "Take as many steps as fit in this time, evaluation included. 0 is off.", ge=0, varies="on resume"
    )
    race: bool = setting(
        False,
        "Let auto try several prompts before training, and measure how long a reply must be. Default: on.",
        derived=True,
    )
    start_prompt: TextList = setting(
        [],
        "The instruction and the opening of the evaluation before training, where training has a shorter prompt.",
        derived=True,
        expert=True,
    )
    prompt_date: str = setting(
        "",
        "What a chat template that writes the date takes for today, as 2026-01-31. Default: the run's first day.",
        derived=True,
        expert=True,
    )
    save_every: int = setting(10, "Steps between checkpoints.", ge=1, varies="freely")

    @model_validator(mode="after")
    def _consistent_run(self) -> Self:
        if self.holdout and self.eval:
            raise ValueError("Give --eval or --holdout, not both.")
        if len(self.start_prompt) not in (0, 2):
            raise ValueError("Give --start-prompt twice: the instruction, and then the opening.")
        if self.prompt_date:
            date.fromisoformat(self.prompt_date)
        if self.eval_every and not (self.eval or self.holdout):
            raise ValueError("--eval-every needs --eval or --holdout.")
        if unknown := set(self.track) - {"tensorboard", "wandb"}:
            raise ValueError(f"--track takes tensorboard or wandb, not {min(unknown)!r}.")
        return self


class StepSettings(Settings):
    topic = "Sampling"
    prompts_per_step: int = setting(8, "Groups to train on in each step.", ge=1, le=MANY)
    group_size: int = setting(8, "Responses to each prompt.", ge=2, le=MANY)
    max_new_tokens: int = setting(
        256, "Longest response. Default: measured by auto, or by model size.", derived=True, ge=1
    )
    temperature: float = setting(
        1.0, "Sampling temperature in training. Default: 1, or by method.", derived=True, ge=0.01
    )
    top_p: float = setting(1.0, "Nucleus sampling in training. 1 is off.", gt=0, le=1)
    top_k: int = setting(0, "Top-k sampling in training. 0 is off.", ge=0)
    truncated: Literal["grade", "zero", "mask"] = setting(
        "grade", "Responses cut off at the limit are graded as they stand, scored 0, or left out of the update."
    )

    @model_validator(mode="after")
    def _varied_responses(self) -> Self:
        if self.top_k == 1:
            raise ValueError("--top-k 1 makes every response in a group the same, which leaves nothing to learn from.")
        return self


class RunAskingSettings(Settings):
    topic = "Sampling"
    eval_samples: int = setting(1, "Responses to each evaluation question.", ge=1, le=MANY)
    eval_temperature: float = setting(0.0, TEMPERATURE, derived=True, ge=0)
    eval_top_p: float = setting(1.0, "Nucleus sampling in evaluation.", gt=0, le=1)
    eval_top_k: int = setting(0, "Top-k sampling in evaluation.", ge=0, expert=True)
    eval_max_new_tokens: int = setting(256, "Default: --max-new-tokens.", derived=True, ge=1)


class RateSettings(Settings):
    topic = "Updates"
    lr: float = setting(
        3e-4, "Peak learning rate. Default: by the size of the weights, and --lora-rank.", derived=True, ge=0
    )
    lr_schedule: Literal["constant", "linear", "cosine"] = setting(
        "constant", "How the rate falls after warm-up. Default: it doesn't, or linearly with sft.", derived=True
    )
    warmup_steps: int = setting(0, "Steps over which the rate rises.", ge=0)


class RefillSettings(Settings):
    topic = "Sampling"
    refill_budget: int = setting(
        3, "A step that discards groups samples at most this many times --prompts-per-step.", ge=1, le=MANY
    )
