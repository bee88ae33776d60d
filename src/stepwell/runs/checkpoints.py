"""Checkpoints: a folder for each, of which the newest is kept."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from stepwell.core import InputError, State, describe
from stepwell.core.atomic import PARTIAL, new_folder, remove_folder
from stepwell.runs.config import FORMAT_VERSION, check_version
from stepwell.runs.folder import RECORD, STATE, WEIGHTS, kept_checkpoints
from stepwell.runs.migrations import has_checksums, upgraded_record, upgraded_state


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
        save_file({name: w.contiguous() for name, w in checkpoint.weights.items()}, partial / WEIGHTS)
        with (partial / STATE).open("wb") as file:
            torch.save(checkpoint.state, file)
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(partial / STATE):
            raise InputError(
                f"The curriculum's or the reward's state_dict holds {unsafe[0]}. Use tensors and plain Python values."
            )
        record = {"format_version": FORMAT_VERSION, **checkpoint.record}
        (partial / RECORD).write_text(json.dumps(record | {"checksums": _checksums(partial, record)}))
    for older in set(kept_checkpoints(folder)) - {path}:
        remove_folder(older)


def load_checkpoint(folder: Path) -> Checkpoint | None:
    for leftover in folder.glob(f".*{PARTIAL}"):
        shutil.rmtree(leftover)
    path = max(kept_checkpoints(folder), default=None)
    return read_checkpoint(path) if path else None


def read_checkpoint(path: Path) -> Checkpoint:
    """Changes nothing, so the run may be going on."""
    try:
        record = json.loads((path / RECORD).read_text())
        check_version(record["format_version"], path)
        if has_checksums(record):
            written, found = record.pop("checksums"), _checksums(path, record)
            if damaged := [name for name in found if written.get(name) != found[name]]:
                raise ValueError(f"{damaged[0]} fails its checksum")
        del record["format_version"]
        state = torch.load(path / STATE, map_location="cpu", weights_only=True)
        return Checkpoint(upgraded_record(record), load_file(path / WEIGHTS), upgraded_state(state))
    except InputError:
        raise
    except Exception as error:  # A damaged pickle or JSON value can fail in any way.
        raise InputError(f"The checkpoint {path} is damaged ({describe(error)}). Restore it from a copy.") from error


def _checksums(folder: Path, record: dict[str, Any]) -> dict[str, str]:
    sums = {RECORD: hashlib.sha256(json.dumps(record).encode()).hexdigest()}
    for name in (WEIGHTS, STATE):
        with (folder / name).open("rb") as file:
            sums[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return sums
