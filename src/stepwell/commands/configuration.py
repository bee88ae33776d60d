"""Merges a run's settings from its folder, a file and the flags."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepwell.core.errors import InputError
from stepwell.core.settings import flag, validated
from stepwell.data.sources import split_options
from stepwell.runs.config import read_config, refuse_missing_objects
from stepwell.runs.folder import RunFolder
from stepwell.settings.commands import TrainSettings

log = logging.getLogger(__name__)

# These change how a run is computed or where its files lie, but not what it is. Moved data is checked by content.
MAY_CHANGE_ON_RESUME = {
    *("out", "steps", "save_every", "device", "dtype", "decode_rows", "micro_batch_tokens", "gradient_checkpointing"),
    *("fast_paths", "decode_burst", "cuda_graphs"),
    *("data", "eval", "targets", "judge_url", "judge_key_env", "judge_seconds", "judge_retries"),
    *("sampler", "vllm_url", "vllm_key_env", "vllm_args"),
    *("eval_every", "track", "shard", "guard", "final_votes", "synthesizer_url", "synthesizer_key_env"),
}


def requested_values(values: Mapping[str, Any], config: str | os.PathLike[str] | None) -> dict[str, Any]:
    """The settings that the user gave, validated, with flags over the file."""
    from_file = read_config(Path(config).expanduser()) if config is not None else {}
    for name in from_file.keys() - TrainSettings.model_fields.keys():
        validated(TrainSettings, {name: None}, origin=str(config))
    merged = from_file | dict(values)
    if not merged.get("out"):
        raise InputError("Give a folder for the run with --out.")
    return merged


def run_settings(requested: dict[str, Any], objects: Mapping[str, Any], folder: RunFolder) -> TrainSettings:
    saved = folder.saved_settings() if folder.holds_run else {}
    settings = _with_absolute_paths(validated(TrainSettings, saved | requested))
    refuse_missing_objects(saved | requested, objects)
    if saved:
        original = validated(TrainSettings, saved)
        for name in sorted(requested.keys() - MAY_CHANGE_ON_RESUME):
            if (old := getattr(original, name)) != (new := getattr(settings, name)):
                raise InputError(
                    f"This run has {flag(name)} {old!r}, and can't resume with {new!r}. Leave the flag out."
                )
    if settings.model is None or not (settings.data or settings.targets or settings.label_free or "method" in objects):
        raise InputError(f"A new run needs --model and --data. There is no run to resume in {folder.path}.")
    return settings


def _absolute(name: str, path_part: str) -> str:
    path = os.path.expanduser(path_part)  # noqa: PTH111 - the Path methods raise on odd names.
    return os.path.abspath(path) + name.removeprefix(path_part) if os.path.exists(path) else name  # noqa: PTH100, PTH110


def _with_absolute_paths(settings: TrainSettings) -> TrainSettings:
    """So that the run resumes, and its adapter finds its base, from any working directory."""
    update: dict[str, Any] = {"reward": [_absolute(spec, spec.rpartition(":")[0]) for spec in settings.reward]}
    for name in ("data", "eval", "targets"):
        update[name] = [_absolute(spec, split_options(spec)[0]) for spec in getattr(settings, name)]
    for name in ("model", "tokenizer", "teacher_model", "embedder", "judge", "synthesizer_model"):
        remote = getattr(settings, f"{name.removesuffix('_model')}_url", None)
        if (value := getattr(settings, name)) and not remote and value != "policy":
            update[name] = _absolute(value, value)
    return settings.model_copy(update=update)
