"""Which weights a run began from, so that others are never taken for them."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import torch

from stepwell.core import InputError
from stepwell.core.atomic import absolute, exists
from stepwell.engine.four_bit import packed_on_loading

NOTE = "stepwell_base.json"
ADAPTER_CONFIG = "adapter_config.json"
CHUNK = 2**24

_OF_AN_ADAPTER = re.compile("lora_|modules_to_save|trainable_tokens")


class BaseModel(TypedDict):
    name: str
    revision: str | None
    """On the Hub."""
    weights: str
    four_bit: NotRequired[bool]
    """Whether it was packed on loading. `weights` then leaves out the packed ones, which depend on the device."""


def identify(model: Any) -> BaseModel:
    """Counts each bfloat16 value outside the adapters, which neither the format nor the tensors' layout changes."""
    counts = torch.zeros(2**16, dtype=torch.int64)
    four_bit = packed_on_loading(model)
    for name, weight in model.named_parameters():
        left_out = _OF_AN_ADAPTER.search(name) or (four_bit and not weight.is_floating_point())
        for chunk in () if left_out else weight.detach().flatten().split(CHUNK):
            counts += torch.bincount(chunk.bfloat16().view(torch.int16).int() + 2**15, minlength=2**16).cpu()
    digest = hashlib.sha256(counts.numpy().tobytes()).hexdigest()
    base = BaseModel(name=model.name_or_path, revision=getattr(model.config, "_commit_hash", None), weights=digest)
    return {**base, "four_bit": True} if four_bit else base


def check_same(then: BaseModel | None, now: BaseModel | None) -> None:
    if then and now and then["weights"] != now["weights"]:
        fetch = f" `hf download {then['name']} --revision {then['revision']}` fetches them." if then["revision"] else ""
        raise InputError(
            f"The weights of {now['name'] or 'the model'} are not those of {then['name'] or 'the model'} when the run "
            f"began. Restore those, or name their folder with --model.{fetch}"
        )


def note_base(adapter: Path, base: BaseModel, folder: str | Path | None = None) -> None:
    """`folder` holds the base from here on, if that isn't where it was loaded from."""
    folder = folder or base["name"]
    if folder != base["name"] and Path(folder).is_absolute():  # PEFT reads only its own file.
        config = json.loads((adapter / ADAPTER_CONFIG).read_bytes()) | {"base_model_name_or_path": str(folder)}
        (adapter / ADAPTER_CONFIG).write_text(json.dumps(config, indent=2))
    is_local = Path(folder).is_absolute() or exists(base["name"])
    place = os.path.relpath(absolute(folder), absolute(adapter)) if is_local else None
    (adapter / NOTE).write_text(json.dumps({"base_model": base, "relative_path": place}, indent=2) + "\n")


def noted_base(adapter: Path) -> tuple[BaseModel | None, str | None]:
    """The adapter's base, and its folder if that still lies beside the adapter as it did."""
    if not exists(adapter / NOTE):
        return None, None
    note = json.loads((adapter / NOTE).read_bytes())
    beside = note["relative_path"] and absolute(adapter / note["relative_path"])
    return note["base_model"], str(beside) if beside and exists(beside) else None
