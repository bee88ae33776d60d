"""A run's result as a plain Hugging Face model."""

import os
from pathlib import Path

from stepwell.core import InputError
from stepwell.core.atomic import new_folder
from stepwell.runs.folder import RunFolder


def export(run: str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """Writes the trained model, with its adapter merged in, to a new folder.

    The weights are float32, since merging in bfloat16 would round small updates away.
    """
    folder, destination = RunFolder(run), Path(out).expanduser().resolve()
    if not folder.holds_run:
        raise InputError(f"{run} is not a run folder: it has no config.toml.")
    folder.saved_settings()  # Refuses a newer format.
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(f"{out} already exists. Choose a new or empty --out.")
    result = str(folder.result())

    import torch

    from stepwell.engine.loading import load_model, load_tokenizer

    model = load_model(result, torch.float32)
    with new_folder(destination) as partial:
        (model.merge_and_unload() if hasattr(model, "peft_config") else model).save_pretrained(partial)
        load_tokenizer(result).save_pretrained(partial)
    return destination
