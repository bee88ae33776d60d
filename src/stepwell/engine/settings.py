"""Which model runs, on what, and how it is prompted."""

from typing import Literal

from stepwell.core.settings import JsonObject, PathText, Settings, TextList, setting


class PromptSettings(Settings):
    chat: bool | None = setting(None, "Use the chat template. Default: if the tokenizer has one.")
    system_prompt: str = setting("", "System message. It replaces any in the data.")
    instruction: str | None = setting(None, "Text after each question. Default: by kind of task and size of model.")
    reply_start: str = setting("", "Text that every reply begins with, and that graders see.")
    thinking: bool | None = setting(None, "Turn the template's thinking mode on or off. Default: the template's own.")
    chat_template_args: JsonObject = setting({}, "More arguments for the chat template, as a JSON object.")
    stop: TextList = setting([], "Text that ends a response, beside the model's stop tokens.")
    max_prompt_tokens: int | None = setting(None, "Longer prompts are left out and counted, never cut.", ge=1)


class LoadingSettings(Settings):
    model: PathText | None = setting(None, "Hugging Face name, model or adapter folder, or finished run.")
    tokenizer: PathText | None = setting(None, "Tokenizer name or folder. Default: the model's.")
    device: str | None = setting(None, "cpu, cuda, cuda:N or mps. Default: the best one present.")
    dtype: Literal["float32", "bfloat16"] | None = setting(None, "Default: bfloat16 on GPUs that have it.")
    seed: int = setting(0, "Seed of every random choice.", ge=0, lt=2**63)


class ModelSettings(LoadingSettings):
    fast_paths: bool = setting(True, "Share work within groups. Off, the model's own code does everything.")
    decode_rows: int | None = setting(None, "Most completions to decode at once. Default: by device and memory.", ge=1)
    decode_burst: int | None = setting(
        None, "Tokens to decode between waits for the device. Default: 64 with CUDA, or else 1.", ge=1
    )
    cuda_graphs: bool = setting(True, "Replay each burst's decoding step as a CUDA graph.")
