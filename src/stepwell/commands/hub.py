"""Sends an export to the Hugging Face Hub."""

import shlex
from pathlib import Path

from stepwell.core import InputError, StepwellError, describe, log


def check_repository(name: str) -> None:
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(name)
    except ValueError:
        raise InputError(f"--push takes the name of a repository, such as USER/MODEL, not {name!r:.100}.") from None


def upload(folder: Path, name: str) -> None:
    """A new repository is private, since publishing can't be undone."""
    from huggingface_hub import HfApi

    try:
        address = (api := HfApi()).create_repo(name, private=True, exist_ok=True)
        api.upload_folder(repo_id=address.repo_id, folder_path=folder, commit_message="Upload a model from Stepwell")
    except Exception as error:  # The library raises its own errors, and those of its HTTP and storage clients.
        raise StepwellError(
            f"The model is in {folder}, but pushing it failed ({describe(error)}). "
            f"Check `hf auth whoami`, and then try: hf upload --private {name} {shlex.quote(str(folder))}"
        ) from error
    log.info("Pushed to %s.", address)
