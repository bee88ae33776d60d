"""The settings of each command."""

from typing import Literal, Self

from pydantic import model_validator

from stepwell.core.endpoint_settings import EndpointUrl, KeyVariable
from stepwell.core.settings import PathText, Settings, TextList, setting
from stepwell.data.settings import DataSettings
from stepwell.engine.settings import LoadingSettings, ModelSettings, PromptSettings
from stepwell.grading.settings import RewardSettings, SandboxSettings
from stepwell.methods.tarot.settings import TarotSettings
from stepwell.methods.ttc.settings import RetrievalSettings, TtcSettings
from stepwell.methods.voting.settings import LABEL_FREE, SynthesisSettings, VoteSettings
from stepwell.settings.serving import ServingSettings


class RunSettings(Settings):
    data: TextList = setting([], "Training problems: a file, a Hub name or builtin:arithmetic. Repeat to mix.")
    out: PathText | None = setting(None, "Folder for the run. It must be new or empty.")
    method: str = setting(
        "goldilocks",
        "goldilocks, uniform, dapo, ttc, ttrl, ttcs, rzero or tarot. + combines them, as in ttc+goldilocks.",
    )
    eval: TextList = setting([], "Problems to evaluate on before and after. They are removed from the training data.")
    holdout: int = setting(0, "Evaluate on this many questions set aside from --data.", ge=0)
    eval_every: int = setting(0, "Also evaluate after every this many steps. 0 is off.", ge=0)
    track: TextList = setting([], "Also send the metrics to tensorboard or wandb. Repeat for both.")
    targets: TextList = setting([], "Questions to aim at. Their answers are never trained on.")
    steps: int = setting(100, "Training steps.", ge=1)
    save_every: int = setting(10, "Steps between checkpoints.", ge=1)


class SamplingSettings(Settings):
    prompts_per_step: int = setting(8, "Groups to train on in each step.", ge=1)
    group_size: int | None = setting(None, "Responses to each prompt. Default: 8, or 16 from 1B parameters.", ge=2)
    max_new_tokens: int | None = setting(None, "Longest response. Default: by model size.", ge=1)
    temperature: float = setting(1.0, "Sampling temperature in training, 0.7 for votes under 1B parameters.", ge=0.01)
    top_p: float = setting(1.0, "Nucleus sampling in training. 1 is off.", gt=0, le=1)
    top_k: int = setting(0, "Top-k sampling in training. 0 is off.", ge=0)
    truncated: Literal["grade", "zero", "mask"] = setting(
        "grade", "Responses cut off at the limit are graded as they stand, scored 0, or left out of the update."
    )
    eval_samples: int = setting(1, "Responses to each evaluation question.", ge=1)
    eval_temperature: float | None = setting(None, "Default: 0 (greedy) for one sample, 0.6 for more.", ge=0)
    eval_top_p: float = setting(1.0, "Nucleus sampling in evaluation.", gt=0, le=1)
    eval_top_k: int = setting(0, "Top-k sampling in evaluation.", ge=0)
    eval_max_new_tokens: int | None = setting(None, "Default: --max-new-tokens.", ge=1)


class UpdateSettings(Settings):
    lr: float | None = setting(None, "Peak learning rate. Default: by model size and --lora-rank.", ge=0)
    lr_schedule: Literal["constant", "linear", "cosine"] = setting("constant", "How the rate falls after warm-up.")
    warmup_steps: int = setting(0, "Steps over which the rate rises.", ge=0)
    lora_rank: int = setting(16, "Rank of the adapter on every linear layer. 0 trains all weights.", ge=0)
    lora_alpha: float | None = setting(None, "Default: twice the rank.", gt=0)
    advantage: Literal["standardised", "centred"] = setting("standardised", "Whether to divide by the group's spread.")
    clip_low: float = setting(0.2, "Probability ratios are clipped at 1 minus this.", ge=0, le=1)
    clip_high: float = setting(0.28, "Probability ratios are clipped at 1 plus this.", ge=0)
    clip_dual: float = setting(3.0, "Cap on the ratio where the advantage is negative. 0 is off.", ge=0)
    kl: float = setting(0.0, "Weight of the KL divergence from the starting model.", ge=0)
    kl_estimator: Literal["weighted", "plain"] = setting(
        "weighted", "Weight the KL term by the probability ratio, as TRL does, or leave it as in the papers."
    )
    mini_batches: int = setting(1, "Optimizer updates for each step's groups.", ge=1)
    micro_batch_tokens: int | None = setting(
        None, "Tokens in one forward pass; a shared prompt counts for at most half. Default: by device.", ge=1
    )
    gradient_checkpointing: bool | None = setting(
        None, "Trade time for memory. Default: on from 1B parameters, or over 2,048 new tokens."
    )
    shard: bool = setting(False, "With several ranks and --lora-rank 0, divide the weights among them with FSDP2.")
    max_grad_norm: float = setting(1.0, "Gradient clipping. 0 is off.", ge=0)
    weight_decay: float = setting(0.0, "AdamW's weight decay.", ge=0)


class PickerSettings(Settings):
    teacher: Literal["embedding", "lm"] = setting("embedding", "Goldilocks teacher: frozen embeddings, or the paper's.")
    teacher_model: PathText | None = setting(None, "Default: all-MiniLM-L6-v2, or the student's base model for lm.")
    candidates: int = setting(16, "Random candidates that the teacher scores for each pick.", ge=1)
    epsilon: float = setting(0.1, "Share of picks made at random.", ge=0, le=1)
    rest_steps: int = setting(0, "Steps for which the teacher passes over a task after picking it.", ge=0)
    replay_size: int | None = setting(
        None, "Groups that the teacher remembers. Default: 512, or 64 for lm.", ge=1, le=4096
    )
    teacher_lr: float = setting(1e-4, "Learning rate of the lm teacher.", gt=0)
    teacher_epochs: int = setting(4, "Passes over the replay buffer in each update of the lm teacher.", ge=1)
    teacher_every: int = setting(4, "New groups between updates of the lm teacher.", ge=1)
    refill_budget: int = setting(
        3, "A step that discards groups samples at most this many times --prompts-per-step.", ge=1
    )


class TrainSettings(
    DataSettings,
    RewardSettings,
    ServingSettings,
    TarotSettings,
    SynthesisSettings,
    VoteSettings,
    TtcSettings,
    PickerSettings,
    UpdateSettings,
    PromptSettings,
    SamplingSettings,
    RunSettings,
    ModelSettings,
):
    @property
    def method_names(self) -> list[str]:
        return self.method.split("+")

    @property
    def label_free(self) -> bool:
        return not LABEL_FREE.isdisjoint(self.method_names)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.mini_batches > self.prompts_per_step:
            raise ValueError("--mini-batches can't exceed --prompts-per-step, since a mini-batch holds whole groups.")
        if 0 < self.clip_dual <= 1:
            raise ValueError("--clip-dual must be above 1, or 0 to turn it off.")
        if self.holdout and self.eval:
            raise ValueError("Give --eval or --holdout, not both.")
        if (self.per_target or self.reselect_every) and "ttc" not in self.method_names:
            raise ValueError("--per-target and --reselect-every need --method ttc.")
        if self.per_target and self.label_free:
            raise ValueError("--per-target can't be combined with a method that votes.")
        if (self.tier_policy or self.tier_order or self.customises_tiers) and "tarot" not in self.method_names:
            raise ValueError("The --tier- settings need --method tarot.")
        if self.min_votes and self.min_votes > max(self.votes or 0, self.group_size or 8):
            raise ValueError("--min-votes is more than the responses that vote. Raise --votes or --group-size.")
        if self.shard and self.lora_rank:
            raise ValueError("--shard is for full weights. Add --lora-rank 0, or leave it out.")
        if self.switch_step and not (self.label_free and "ttc" in self.method_names):
            raise ValueError("--switch-step needs two sources, as in --method ttc+ttrl.")
        if self.eval_every and not (self.eval or self.holdout):
            raise ValueError("--eval-every needs --eval or --holdout.")
        if unknown := set(self.track) - {"tensorboard", "wandb"}:
            raise ValueError(f"--track takes tensorboard or wandb, not {min(unknown)!r}.")
        if self.top_k == 1:
            raise ValueError("--top-k 1 makes every response in a group the same, which leaves nothing to learn from.")
        return self


class AskingSettings(Settings):
    data: TextList = setting([], "Problems: a file, a Hub name or builtin:arithmetic. Repeat to mix.")
    samples: int = setting(1, "Responses to each question.", ge=1)
    out: PathText | None = setting(None, "A .jsonl file for each question's results. An unfinished one is continued.")
    max_new_tokens: int | None = setting(None, "Longest response. Default: the run's, or by model size.", ge=1)
    temperature: float | None = setting(None, "Default: 0 (greedy) for one sample, 0.6 for more.", ge=0)
    top_p: float = setting(1.0, "Nucleus sampling. 1 is off.", gt=0, le=1)
    top_k: int = setting(0, "Top-k sampling. 0 is off.", ge=0)


class EvalSettings(DataSettings, RewardSettings, PromptSettings, AskingSettings, ModelSettings):
    pass


class SelectionSettings(Settings):
    data: TextList = setting([], "The corpus: a file, a Hub name or a generator. Repeat to mix.")
    targets: TextList = setting([], "Questions to aim at. Their answers are never read.")
    n: int = setting(1000, "Tasks to pick.", ge=1)
    out: PathText | None = setting(None, "A new .jsonl or .parquet file. Default: JSON lines on standard output.")


class SelectSettings(DataSettings, RetrievalSettings, SelectionSettings, LoadingSettings):
    pass


class TierBuildingSettings(Settings):
    data: TextList = setting([], "Coding problems with tests and reference solutions. Repeat to mix.")
    out: PathText | None = setting(None, "A new .jsonl or .parquet file.")
    tests_per_tier: int = setting(5, "Tests wanted in each tier.", ge=1, le=100)
    model: PathText | None = setting(None, "Model that writes the tests. Default: none; the examples are varied.")
    url: EndpointUrl | None = setting(None, "Base URL of an OpenAI-compatible endpoint that serves --model.")
    key_env: KeyVariable = setting("STEPWELL_WRITER_KEY", "Environment variable with the endpoint's key.")
    expected: Literal["reference", "model"] = setting(
        "reference", "Take outputs from the reference, or keep only the tests whose output the model got right."
    )
    attempts: int = setting(2, "Most requests for a tier that isn't full.", ge=1)
    temperature: float | None = setting(None, "Default: 0.8, or the endpoint's own.", ge=0)
    max_new_tokens: int | None = setting(None, "Longest reply. Default: by model size, or the endpoint's own.", ge=1)
    concurrency: int = setting(8, "Requests to the endpoint at once.", ge=1, le=256)
    request_seconds: float = setting(300.0, "Timeout of one request.", gt=0)
    retries: int = setting(3, "Further tries after a request fails.", ge=0, le=10)


class TiersSettings(DataSettings, SandboxSettings, TierBuildingSettings, LoadingSettings):
    @model_validator(mode="after")
    def _named_model(self) -> Self:
        if self.url and not self.model:
            raise ValueError("--url needs --model, with the endpoint's name for the model.")
        return self


class GradeSettings(DataSettings, RewardSettings):
    response_column: str = setting("response", "Column to grade, such as the reference solution.")
