"""`stepwell.report` and `stepwell report`."""

import os
from pathlib import Path

from stepwell.core import InputError
from stepwell.methods.registry import find_method
from stepwell.reports.pages import run_page
from stepwell.runs.folder import RunFolder


def report(run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Path:
    """Writes one self-contained page about a run, finished or not, and returns its path."""
    folder = RunFolder(run)
    if not folder.holds_run:
        raise InputError(f"{run} is not a run folder: it has no config.toml.")
    sections = find_method(str(folder.saved_settings().get("method"))).sections
    return run_page(folder, sections, Path(out).expanduser() if out else folder.report)
