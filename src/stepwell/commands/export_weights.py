"""The weights that an export starts from: a run's result, or one of its checkpoints."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers.utils import cached_file

from stepwell.core import InputError, Summary
from stepwell.core.atomic import exists
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.identity import check_same, identify, note_base
from stepwell.engine.loading import load_model, load_policy, load_tokenizer
from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.scores import summarise
from stepwell.rollouts.exported_prompt import without_prompt
from stepwell.runs.checkpoints import read_checkpoint
from stepwell.runs.config import PYTHON_OBJECT
from stepwell.runs.folder import RunFolder, model_source
from stepwell.runs.start import kept_base, kept_start

PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")


@dataclass(frozen=True)
class Merged:
    model: Any
    tokenizer: Any
    summary: Summary
    """What is known of these weights."""


def merged_result(run: RunFolder, result: Path, settings: Mapping[str, Any], moved: str | None) -> Merged:
    # The oldest adapters don't note where their base lies, but their run does.
    noted = settings["model"] if exists(Path(settings["model"], "config.json")) else None
    base = moved or kept_base(run) or noted
    model = _merged(result, str(base) if base and result.name == "adapter" else None)
    return Merged(model, _tokenizer(str(result), None), run.whole_summary() or {})


def merged_checkpoint(run: RunFolder, path: Path, settings: Mapping[str, Any], moved: str | None) -> Merged:
    if (start := model_source(moved or kept_start(run) or settings["model"])) == PYTHON_OBJECT:
        raise InputError("That run's model was a Python object, which is not saved. Name it with --model.")
    checkpoint = read_checkpoint(path)
    record, base = checkpoint.record, checkpoint.record.get("base_model")
    policy = load_policy(
        start,
        choose_hardware("cpu", "float32"),
        lora_rank=settings["lora_rank"],
        lora_alpha=settings.get("lora_alpha", 0),
        four_bit=settings.get("load_in_4bit", False),
        saved=list(checkpoint.weights),
    )
    found = identify(policy.model) if policy.adapter else None
    check_same(base, found)
    policy.load_weights(checkpoint.weights)
    if found and found.get("four_bit"):
        with TemporaryDirectory() as folder:  # Loading an adapter unpacks its base, which merging needs.
            policy.save(Path(folder))
            note_base(Path(folder), found)
            model = _merged(Path(folder), found["name"])
    else:
        model = policy.owner.merge_and_unload() if policy.adapter else policy.owner
    named = settings.get("tokenizer")
    summary = {"cost": {"steps": record["step"]}, "base_model": base} | _measured(run, path, record["step"])
    return Merged(model, _tokenizer(start, None if named == PYTHON_OBJECT else named), summary)


def copy_processor(model: Any, start: str, folder: Path) -> None:
    """Servers refuse a vision model without these. A run's full weights lack them, so its start is looked at too."""
    if model.config.get_text_config() is model.config:
        return
    for name in PROCESSOR_FILES:
        for source in dict.fromkeys((model.name_or_path, start)):
            with suppress(OSError, ValueError):  # Each family has only some of them.
                if found := cached_file(source, name):
                    shutil.copyfile(found, folder / name)
                    break


def _merged(folder: Path, base: str | None) -> Any:
    loaded = load_model(os.fspath(folder), torch.float32, base)
    return loaded.merge_and_unload() if hasattr(loaded, "peft_config") else loaded


def _tokenizer(model: str, name: str | None) -> Any:
    return without_prompt(load_tokenizer(model, name))[0]


def _measured(run: RunFolder, checkpoint: Path, step: int) -> Summary:
    """The run's evaluation at that step, if the checkpoint is its own."""
    if checkpoint.parent.resolve() != run.checkpoints.resolve() or not run.evaluation(step).exists():
        return {}
    evaluation = Evaluation.load(run.evaluation(step))
    sampling = evaluation.protocol["sampling"]
    return {"after": summarise(evaluation.results) | {"samples": sampling["samples"], "sampling": sampling}}
