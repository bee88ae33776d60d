"""A run's result as a plain Hugging Face model."""

import os
from pathlib import Path

from stepwell.commands.paths import saved_config
from stepwell.core import InputError
from stepwell.core.atomic import exists, new_folder
from stepwell.runs.folder import RunFolder


def export(
    run: str | os.PathLike[str], out: str | os.PathLike[str], *, model: str | os.PathLike[str] | None = None
) -> Path:
    """Writes the trained model, with its adapter merged in, to a new folder.

    The weights are float32, since merging in bfloat16 would round small updates away.
    `model` says where an adapter's base model is, if that has moved without the run.
    """
    folder, destination = RunFolder(run), Path(out).expanduser().resolve()
    if not folder.holds_run:
        raise InputError(f"{run} is not a run folder: it has no config.toml.")
    saved = saved_config(folder).values  # This also refuses a newer format.
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(f"{out} already exists. Choose a new or empty --out.")
    result = str(folder.result())

    import torch

    from stepwell.engine.loading import load_model, load_tokenizer

    loaded = load_model(result, torch.float32, _base(Path(result), model, saved.get("model")))
    with new_folder(destination) as partial:
        (loaded.merge_and_unload() if hasattr(loaded, "peft_config") else loaded).save_pretrained(partial)
        load_tokenizer(result).save_pretrained(partial)
    return destination


def _base(result: Path, given: str | os.PathLike[str] | None, trained: str | None) -> str | None:
    if result.name != "adapter":
        return None
    if given:
        return os.fspath(Path(given).expanduser())
    # The oldest adapters don't note where their base lies, but their run does.
    return trained if trained and exists(Path(trained, "config.json")) else None
