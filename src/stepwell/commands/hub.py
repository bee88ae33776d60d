"""Sends an export to the Hugging Face Hub."""

import shlex
from pathlib import Path

from stepwell.core import InputError, StepwellError, describe, log

STALE = ["adapter_config.json", "adapter_model.safetensors", "model.safetensors", "model-*.safetensors", "model.*.json"]
"""Left by an earlier model in the repository, these would be loaded with the new one, or in its place."""


def check_repository(name: str) -> None:
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(name)
    except ValueError:
        raise InputError(f"--push takes the name of a repository, such as USER/MODEL, not {name!r:.100}.") from None


def upload(folder: Path, name: str) -> None:
    """A new repository is private, since publishing can't be undone. One that exists keeps its visibility."""
    from huggingface_hub import HfApi

    try:
        address = (api := HfApi()).create_repo(name, private=True, exist_ok=True)
        message = "Upload a model from Stepwell"
        api.upload_folder(repo_id=address.repo_id, folder_path=folder, commit_message=message, delete_patterns=STALE)
    except Exception as error:  # The library raises its own errors, and those of its HTTP and storage clients.
        raise StepwellError(
            f"The model is in {folder}, but pushing it failed ({describe(error)}). "
            f"Check `hf auth whoami`, and then try: hf upload --private {name} {shlex.quote(str(folder))}"
        ) from error
    log.info("Pushed to %s.", address)
