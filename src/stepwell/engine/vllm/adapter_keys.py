"""An adapter's weights under the names that vLLM looks for. It skips any others without a word."""

from pathlib import Path

from safetensors.torch import load_file, save_file

from stepwell.engine.policy import Policy

ROOT = "base_model.model."
TEXT_SIDES = ("qwen3_5_text", "qwen3_5_moe_text")
"""transformers loads these out of a vision model, where vLLM loads the whole."""


def rename_for_vllm(policy: Policy, folder: Path) -> None:
    # Gemma 4's global layers may take their values from the keys' projection. vLLM holds that twice.
    valueless = [name for name, layer in policy.model.named_modules() if getattr(layer, "v_proj", True) is None]
    text_side = policy.model.config.model_type in TEXT_SIDES
    if not (valueless or text_side):
        return
    weights = load_file(file := folder / "adapter_model.safetensors")
    for name in [name for name in weights if name.removeprefix(ROOT).partition(".k_proj.")[0] in valueless]:
        weights[name.replace(".k_proj.", ".v_proj.")] = weights[name].clone()
    if text_side:
        weights = {name.replace(f"{ROOT}model.", f"{ROOT}model.language_model."): w for name, w in weights.items()}
    save_file(weights, renamed := file.with_suffix(".renamed"))  # The old file is still mapped into memory.
    renamed.replace(file)
