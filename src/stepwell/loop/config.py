"""The settings that every run has, and the defaults that follow the model."""

from datetime import date
from typing import Self

from stepwell.core import ModelFacts, Sampling
from stepwell.data.settings import DataSettings
from stepwell.engine.settings import AdapterSettings, BackendSettings, ServingSettings, UpdateSettings
from stepwell.envs.settings import EpisodeSettings
from stepwell.grading.settings import RewardSettings
from stepwell.loop.settings import RateSettings, RefillSettings, RunAskingSettings, RunSettings, StepSettings
from stepwell.rollouts.settings import ModelConfig, PolicyConfig, PromptSettings, usual_length, usual_temperature

LONG_COMPLETION = 2048
USUAL_PROMPT = 512
GPU_MICRO_BATCHES = 2048, 8192, 16384
MINI_BATCHES = 4
RATE_FOR_SCALE = 1.6e-3
"""An adapter's rate, over the scale of the weights. Full weights take a thirtieth of it."""
PLAIN = {"instruction": None, "reply_start": ""}


class RunConfig(
    ModelConfig,
    RunSettings,
    StepSettings,
    RefillSettings,
    RunAskingSettings,
    RateSettings,
    AdapterSettings,
    UpdateSettings,
    ServingSettings,
    EpisodeSettings,
    RewardSettings,
    DataSettings,
):
    """A run's config also has the settings of every method, which takes its own with `part`."""

    method: str

    def resolved(self, model: ModelFacts) -> Self:
        config = self.by_default(
            race=False,
            start_prompt=[],
            lr_schedule="constant",
            mini_batches=min(MINI_BATCHES, self.prompts_per_step),
            max_new_tokens=usual_length(model),
            temperature=1.0,
            eval_temperature=usual_temperature(self.eval_samples),
            usual_instruction=not self.has_own_reward,
            lr=self.usual_learning_rate(model),
            lora_alpha=self.adapter_alpha or None,
            sampler="auto" if model.device.startswith("cuda") else "own",
        )
        config = config.by_default(eval_max_new_tokens=config.max_new_tokens)._fitting_in_memory(model)
        if model.shows_date:
            config = config.by_default(prompt_date=date.today().isoformat())
        return config.with_room_for(config.longest_completion, model)

    def _fitting_in_memory(self, model: ModelFacts) -> Self:
        sequence = USUAL_PROMPT + self.max_new_tokens
        fewest, usual, most = GPU_MICRO_BATCHES
        if model.update_tokens and self.fast_paths:
            # Checkpointing halves a GPU's speed. Only very small micro-batches are slower still.
            room = min(most, model.update_tokens // USUAL_PROMPT * USUAL_PROMPT)
            config = self.by_default(gradient_checkpointing=room < max(fewest, sequence))
            return config.by_default(micro_batch_tokens=usual if config.gradient_checkpointing else max(room, sequence))
        return self.by_default(
            micro_batch_tokens=usual if model.device.startswith("cuda") else sequence,
            gradient_checkpointing=model.large or self.max_new_tokens > LONG_COMPLETION,
        )

    def usual_learning_rate(self, model: ModelFacts) -> float:
        """Adam moves a weight by about the rate, whatever its size, and sizes differ tenfold between families."""
        return float(f"{RATE_FOR_SCALE * model.weight_scale / (1 if self.lora_rank else 30):.1g}")

    @property
    def has_raced_prompt(self) -> bool:
        """Whether the run chose another prompt than the plain one."""
        return self.race and any(name in self.derived and getattr(self, name) != plain for name, plain in PLAIN.items())

    @property
    def at_the_start(self) -> Self:
        """With the prompt that the starting model is evaluated by."""
        return self.model_copy(update=dict(zip(PLAIN, self.start_prompt, strict=False)))

    @property
    def longest_completion(self) -> int:
        return max(self.max_new_tokens, self.eval_max_new_tokens)

    @property
    def eval_sampling(self) -> Sampling:
        return Sampling(
            max_new_tokens=self.eval_max_new_tokens,
            temperature=self.eval_temperature,
            top_p=self.eval_top_p,
            top_k=self.eval_top_k,
        )

    def policy_config(self) -> PolicyConfig:
        return PolicyConfig(
            prompt=self.part(PromptSettings),
            backend=self.part(BackendSettings),
            sampling=Sampling(
                max_new_tokens=self.max_new_tokens, temperature=self.temperature, top_p=self.top_p, top_k=self.top_k
            ),
            longest_completion=self.longest_completion,
            boxed_only=self.answer_format == "boxed",
            update=self.part(UpdateSettings),
            date=self.prompt_date,
        )
