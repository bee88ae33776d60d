"""Fresh adapters, and the layers that get one."""

import re
import warnings
from collections.abc import Collection
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers.pytorch_utils import Conv1D

from stepwell.core import derive_seed
from stepwell.engine.policy import text_decoder

# An adapter on fused experts rebuilds them all for every token, and one on a router makes the routing unsteady.
_LEFT_OUT = re.compile(r"\.(experts|router|gate|shared_expert_gate)\b|\.lora_")
# Their fused kernels read the weights of `out_proj` directly, so PEFT refuses an adapter there.
_MAMBAS = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")
_ADAPTED_LAYER = re.compile(r"base_model\.model\.(.+)\.lora_A\.")


def adapted_layers(model: Any) -> set[str]:
    """The text decoder's linear layers, without a vision tower, routers or routed experts."""
    inside = set(text_decoder(model).modules()) - {model.get_output_embeddings()}
    linear = (name for name, m in model.named_modules() if m in inside and isinstance(m, torch.nn.Linear | Conv1D))
    names = {name.replace(".base_layer", "") for name in linear if not _LEFT_OUT.search(name)}
    return {name for name in names if not (model.config.model_type in _MAMBAS and name.endswith(".out_proj"))}


def add_adapter(model: Any, name: str, rank: int, alpha: float, seed: int, saved: Collection[str] = ()) -> Any:
    """Adds a fresh adapter and makes it the active one. A second call puts a second policy on the same base.

    `saved` names the weights in the checkpoint of a resumed run. The earliest runs adapted every linear layer.
    """
    layers = adapted_layers(model.get_base_model() if isinstance(model, PeftModel) else model)
    as_of_old = any(found[1] not in layers for found in map(_ADAPTED_LAYER.match, saved) if found)
    targets = "all-linear" if as_of_old else sorted(layers)
    config = LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets, task_type="CAUSAL_LM")
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")
        torch.default_generator.manual_seed(derive_seed(seed, "adapter", name))
        if not isinstance(model, PeftModel):
            model = get_peft_model(model, config, adapter_name=name)
        else:
            if name in model.peft_config:  # An earlier run trained this model in place.
                model.delete_adapter(name)
            model.add_adapter(name, config)
    if not as_of_old:
        # PEFT shortens the names to endings such as `down_proj`, which would take in the experts on loading.
        model.peft_config[name].target_modules = layers
    for key, weight in model.named_parameters():
        if f".{name}." in key:  # PEFT gives a later adapter the format of the base.
            weight.data = weight.data.float()
    model.set_adapter(name)
    return model
