"""Rows from a folder that has a folder for each problem, as in APPS."""

from pathlib import Path

from stepwell.core import InputError, describe
from stepwell.data.report import Rows
from stepwell.data.settings import DataSettings

PROBLEM_FILES = ("question.txt", "input_output.json", "solutions.json", "starter_code.py")


def problem_rows(folder: Path, settings: DataSettings, source: str) -> Rows:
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
