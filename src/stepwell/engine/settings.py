"""Which model runs, on what, how it is prompted and how it is updated."""

from typing import Literal, Self

from pydantic import model_validator

from stepwell.core import InputError
from stepwell.core.given import Given
from stepwell.core.settings import MANY, EndpointUrl, JsonObject, KeyVariable, PathText, Settings, TextList, setting

LONG_RESPONSE = 2048
EXPORT_NOTE = "stepwell"
"""The key in an export's tokenizer_config.json."""
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def longest_response(given: Given) -> int:
    return min(4096 if given.facts.large else 256, given.facts.context // 2)


def prompt_room(given: Given) -> int:
    room = given.facts.context - max(given["max_new_tokens"], given.values.get("eval_max_new_tokens", 0))
    if room < given.values.get("max_prompt_tokens", 1):
        raise InputError(
            f"The model's context of {given.facts.context} tokens can't hold both the prompt and the response. "
            "Lower --max-new-tokens or --max-prompt-tokens."
        )
    return room


def usual_rate(given: Given) -> float:
    """Adapters want ten to thirty times the rate of full weights. 1e-6 is what the papers use."""
    full_rate, adapter_rate = (1e-6, 1e-5) if given.facts.large else (1e-5, 3e-4)
    return adapter_rate if given["lora_rank"] else full_rate


class LoadingSettings(Settings):
    topic = "Model"
    model: PathText | None = setting(None, "Hugging Face name, model or adapter folder, or finished run.", path=str)
    tokenizer: PathText | None = setting(None, "Tokenizer name or folder. Default: the model's.", path=str)
    load_in_4bit: bool = setting(False, "Hold the base model in 4 bits (QLoRA). It needs bitsandbytes.")
    seed: int = setting(0, "Seed of every random choice.", ge=0, lt=2**63)


class HardwareSettings(Settings):
    topic = "Model"
    device: str = setting(lambda s: s.facts.device, "cpu, cuda, cuda:N or mps. Default: the best one.", varies="freely")
    dtype: Literal["float32", "bfloat16"] = setting(
        lambda s: s.facts.dtype, "Default: bfloat16 where it is faster.", varies="freely"
    )


class BackendSettings(Settings):
    topic = "Model"
    fast_paths: bool = setting(
        True, "Share work within groups. Off, the model's own code does everything.", varies="on resume"
    )
    decode_rows: int | None = setting(
        None, "Most completions to decode at once. Default: by device and memory.", ge=1, le=MANY, varies="freely"
    )
    decode_burst: int | None = setting(
        None,
        "Tokens to decode between waits for the device. Default: 64 with CUDA, or else 1.",
        ge=1,
        le=MANY,
        varies="freely",
    )
    cuda_graphs: bool = setting(True, "Replay each burst's decoding step as a CUDA graph.", varies="freely")


class PromptSettings(Settings):
    topic = "Prompts"
    chat: bool = setting(lambda s: s.facts.has_chat_template, "Use the chat template. Default: if there is one.")
    system_prompt: str = setting("", "System message. It replaces any in the data.")
    instruction: str | None = setting(None, "Text after each question. Default: by kind of task and size of model.")
    reply_start: str = setting("", "Text that every reply begins with, and that graders see.")
    thinking: bool | None = setting(None, "Turn the template's thinking mode on or off. Default: the template's own.")
    chat_template_args: JsonObject = setting({}, "More arguments for the chat template, as a JSON object.")
    stop: TextList = setting([], "Text that ends a response, beside the model's stop tokens.")
    max_prompt_tokens: int = setting(
        lambda s: min(2048, prompt_room(s)), "Longer prompts are left out and counted, never cut.", ge=1
    )


class AdapterSettings(Settings):
    topic = "Updates"
    lora_rank: int = setting(16, "Rank of the adapter on the linear layers. 0 trains all weights.", ge=0, le=4096)
    lora_alpha: float | None = setting(lambda s: 2.0 * s["lora_rank"] or None, "Default: twice the rank.", gt=0)
    shard: bool = setting(
        False, "With several ranks and --lora-rank 0, divide the weights among them with FSDP2.", varies="freely"
    )

    @model_validator(mode="after")
    def _shards_full_weights(self) -> Self:
        if self.shard and self.lora_rank:
            raise ValueError("--shard is for full weights. Add --lora-rank 0, or leave it out.")
        return self


class UpdateSettings(Settings):
    topic = "Updates"
    advantage: Literal["standardised", "centred"] = setting("standardised", "Whether to divide by the group's spread.")
    clip_low: float = setting(0.2, "Probability ratios are clipped at 1 minus this.", ge=0, le=1)
    clip_high: float = setting(0.28, "Probability ratios are clipped at 1 plus this.", ge=0)
    clip_dual: float = setting(3.0, "Cap on the ratio where the advantage is negative. 0 is off.", ge=0)
    kl: float = setting(0.0, "Weight of the KL divergence from the starting model.", ge=0)
    kl_estimator: Literal["weighted", "plain"] = setting(
        "weighted", "Weight the KL term by the probability ratio, as TRL does, or leave it as in the papers."
    )
    mini_batches: int = setting(1, "Optimizer updates for each step's groups.", ge=1)
    micro_batch_tokens: int = setting(
        lambda s: 8192 if s.facts.device.startswith("cuda") else 512 + s["max_new_tokens"],
        "Tokens in one forward pass; a shared prompt counts for at most half. Default: by device.",
        ge=1,
        varies="freely",
    )
    gradient_checkpointing: bool = setting(
        lambda s: s.facts.large or s["max_new_tokens"] > LONG_RESPONSE,
        "Trade time for memory. Default: on from 1B parameters, or over 2,048 new tokens.",
        varies="freely",
    )
    max_grad_norm: float = setting(1.0, "Gradient clipping. 0 is off.", ge=0)
    weight_decay: float = setting(0.0, "AdamW's weight decay.", ge=0)

    @model_validator(mode="after")
    def _usable_cap(self) -> Self:
        if 0 < self.clip_dual <= 1:
            raise ValueError("--clip-dual must be above 1, or 0 to turn it off.")
        return self


class ServingSettings(Settings):
    topic = "vLLM"
    sampler: Literal["auto", "own", "vllm"] = setting(
        lambda s: "auto" if s.facts.device.startswith("cuda") else "own",
        "Stepwell's own engine, or vLLM. Default with CUDA: auto, which is vLLM wherever that works.",
        varies="on resume",
    )
    vllm_url: EndpointUrl | None = setting(None, "A vLLM server to sample with. Default: start one.", varies="freely")
    vllm_key_env: KeyVariable = setting("VLLM_API_KEY", "Environment variable with that server's key.", varies="freely")
    vllm_args: JsonObject = setting({}, "More arguments for vllm.LLM, as a JSON object.", varies="on resume")
    overlap: bool = setting(
        False, "Have the server at --vllm-url sample the next step during the update.", varies="on resume"
    )

    @model_validator(mode="after")
    def _overlaps_on_a_server(self) -> Self:
        if self.overlap and not self.vllm_url:
            raise ValueError("--overlap needs --vllm-url, since any other sampler takes turns with the update.")
        return self
