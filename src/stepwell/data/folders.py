"""Rows from a folder: a saved data set, or a folder for each problem as in APPS."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stepwell.core import InputError, describe
from stepwell.data.settings import DataSettings

SAVED_MARKS = ("state.json", "dataset_dict.json")
PROBLEM_FILES = ("question.txt", "input_output.json", "solutions.json", "starter_code.py")


def is_saved_dataset(folder: Path) -> bool:
    return any((folder / name).is_file() for name in SAVED_MARKS)


def saved_dataset(folder: Path, source: str) -> Any:
    import datasets

    try:
        return datasets.load_from_disk(str(folder)).with_format(None)
    except Exception as error:  # The library raises its own errors, Arrow's and those of its JSON files.
        raise InputError(f"{source} is not a whole saved data set ({describe(error)}). Copy it again.") from error


def problem_rows(folder: Path, settings: DataSettings, source: str) -> Iterator[tuple[str, Any]]:
    if not any(folder.glob(f"*/{PROBLEM_FILES[0]}")):
        raise InputError(
            f"{source} is a folder, but neither a saved data set nor a folder of APPS problems. "
            "Name a file in it; the flag can be repeated for several."
        )
    for problem in sorted(folder.glob("[!.]*/")):
        row = {"id": problem.name}
        for path in filter(Path.is_file, (problem / name for name in PROBLEM_FILES)):
            try:
                row[path.stem] = path.read_text(settings.encoding or "utf-8-sig")
            except (OSError, UnicodeError) as error:
                raise InputError(f"Can't read {path} ({describe(error)}).") from error
        yield f"folder {problem.name}", row
