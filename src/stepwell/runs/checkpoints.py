"""Checkpoints: a folder for each, of which the newest is kept."""

import json
import pickle
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from stepwell.core import InputError, State, describe
from stepwell.core.atomic import PARTIAL, new_folder, remove_folder
from stepwell.runs.config import FORMAT_VERSION, check_version


@dataclass(frozen=True)
class Checkpoint:
    record: dict[str, Any]
    """Small facts about the run, as JSON."""
    weights: Mapping[str, torch.Tensor]
    state: State
    """The optimizer's and the curriculum's state."""


def save_checkpoint(folder: Path, step: int, checkpoint: Checkpoint, side_steps: int = 0) -> None:
    """`side_steps` counts those since the step. Each gets its own name, so the last is whole until the next is."""
    path = folder / (f"step-{step:08d}" + (f"-{side_steps:06d}" if side_steps else ""))
    with new_folder(path) as partial:
        save_file({name: w.contiguous() for name, w in checkpoint.weights.items()}, partial / "weights.safetensors")
        with (partial / "state.pt").open("wb") as file:
            torch.save(checkpoint.state, file)
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(partial / "state.pt"):
            raise InputError(
                f"The curriculum's or the reward's state_dict holds {unsafe[0]}. Use tensors and plain Python values."
            )
        (partial / "record.json").write_text(json.dumps({"format_version": FORMAT_VERSION, **checkpoint.record}))
    for older in set(folder.glob("step-*")) - {path}:
        remove_folder(older)


def load_checkpoint(folder: Path) -> Checkpoint | None:
    for leftover in folder.glob(f".*{PARTIAL}"):
        shutil.rmtree(leftover)
    path = max(folder.glob("step-*"), default=None)
    if path is None:
        return None
    try:
        record = json.loads((path / "record.json").read_text())
        check_version(record.pop("format_version"), path)
        state = torch.load(path / "state.pt", map_location="cpu", weights_only=True)
        return Checkpoint(record, load_file(path / "weights.safetensors"), state)
    except (OSError, json.JSONDecodeError, EOFError, RuntimeError, SafetensorError, pickle.UnpicklingError) as error:
        raise InputError(f"The checkpoint {path} is damaged ({describe(error)}). Restore it from a copy.") from error
