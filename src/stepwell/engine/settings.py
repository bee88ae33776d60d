"""Which model runs, on what, and how it is updated."""

from typing import Literal, Self

from pydantic import model_validator

from stepwell.core.settings import MANY, EndpointUrl, JsonObject, KeyVariable, PathText, Settings, setting

EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class LoadingSettings(Settings):
    topic = "Model"
    model: PathText | None = setting(None, "Hugging Face name, model or adapter folder, or finished run.", path=str)
    tokenizer: PathText | None = setting(None, "Tokenizer name or folder. Default: the model's.", path=str)
    load_in_4bit: bool = setting(False, "Hold the base model in 4 bits (QLoRA). It needs bitsandbytes.")
    seed: int = setting(0, "Seed of every random choice.", ge=0, lt=2**63)


class HardwareSettings(Settings):
    topic = "Model"
    device: str = setting("", "cpu, cuda, cuda:N or mps. Default: the best one.", derived=True, varies="freely")
    dtype: Literal["float32", "bfloat16"] | None = setting(
        None, "Default: bfloat16 where it is faster.", derived=True, varies="freely"
    )


class BackendSettings(Settings):
    topic = "Model"
    fast_paths: bool = setting(
        True, "Share work within groups. Off, the model's own code does everything.", varies="on resume"
    )
    decode_rows: int | None = setting(
        None,
        "Most completions to decode at once. Default: by device and memory.",
        ge=1,
        le=MANY,
        varies="freely",
        expert=True,
    )
    decode_burst: int | None = setting(
        None,
        "Tokens to decode between waits for the device. Default: 64 with CUDA, or else 1.",
        ge=1,
        le=MANY,
        varies="freely",
        expert=True,
    )
    cuda_graphs: bool = setting(
        True, "Replay each burst's decoding step as a CUDA graph.", varies="freely", expert=True
    )


class AdapterSettings(Settings):
    topic = "Updates"
    lora_rank: int = setting(16, "Rank of the adapter on the linear layers. 0 trains all weights.", ge=0, le=4096)
    lora_alpha: float | None = setting(None, "Default: twice the rank.", derived=True, gt=0)
    shard: bool = setting(
        False, "With several ranks and --lora-rank 0, divide the weights among them with FSDP2.", varies="freely"
    )

    @property
    def adapter_alpha(self) -> float:
        return self.lora_alpha or 2.0 * self.lora_rank

    @model_validator(mode="after")
    def _shards_full_weights(self) -> Self:
        if self.shard and self.lora_rank:
            raise ValueError("--shard is for full weights. Add --lora-rank 0, or leave it out.")
        return self


class UpdateSettings(Settings):
    topic = "Updates"
    clip_low: float = setting(0.2, "Probability ratios are clipped at 1 minus this.", ge=0, le=1)
    clip_high: float = setting(0.28, "Probability ratios are clipped at 1 plus this.", ge=0)
    clip_dual: float = setting(3.0, "Cap on the ratio where the advantage is negative. 0 is off.", ge=0)
    kl: float = setting(0.0, "Weight of the KL divergence from the starting model.", ge=0)
    kl_estimator: Literal["weighted", "plain"] = setting(
        "weighted", "Weight the KL term by the probability ratio, as TRL does, or leave it as in the papers."
    )
    mini_batches: int = setting(
        4, "Optimizer updates for each step's groups. Default: 4, or 1 with sft and most votes.", derived=True, ge=1
    )
    micro_batch_tokens: int = setting(
        768,
        "Tokens in one forward pass; a shared prompt counts for at most half. Default: by device and memory.",
        derived=True,
        ge=1,
        varies="freely",
    )
    gradient_checkpointing: bool = setting(
        False,
        "Trade time for memory. Default: by device, memory and model.",
        derived=True,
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
        "own",
        "Stepwell's own engine, or vLLM. Default with CUDA: auto, which is vLLM where it works and has room.",
        derived=True,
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
