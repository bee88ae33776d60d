"""Files and folders that appear whole or not at all, even if the process is killed or the disk fills."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from stepwell.core.errors import StepwellError, describe

PARTIAL = ".partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, RuntimeError) as error:  # torch reports a failed write as a RuntimeError.
        raise StepwellError(
            f"Can't write {path} ({describe(error.__context__ or error)}). What was saved before is whole. "
            "Free some space or check the permissions; a run can then go on with --resume."
        ) from error


def exists(path: str | Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 - Path.exists raises on long names.


def absolute(path: str | Path) -> Path:
    """Links are not followed, so a folder that is linked into a project counts as part of it."""
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 - Path's methods raise on odd names.


def sync(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields a path to write, which then takes the place of `path`."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        sync(partial)
        partial.replace(path)
        sync(path.parent)


def write_text(path: Path, text: str) -> None:
    with new_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


@contextmanager
def _set_aside(path: Path) -> Iterator[None]:
    """Renames a folder, and deletes it afterwards, so that a half-deleted one is never taken for a whole one."""
    doomed = path.with_name(f".{path.name}.old{PARTIAL}")
    shutil.rmtree(doomed, ignore_errors=True)
    if path.exists():
        path.rename(doomed)
    try:
        yield
    except BaseException:
        if doomed.exists() and not path.exists():
            doomed.rename(path)
        raise
    shutil.rmtree(doomed, ignore_errors=True)


def remove_folder(path: Path) -> None:
    with _set_aside(path):
        pass


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill, which then takes the place of `path`."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        with writing(path):
            partial.mkdir(parents=True)
            yield partial
            for written in (*partial.rglob("*"), partial):
                if written.suffix == ".safetensors":  # Its library writes for the owner alone, whatever the umask.
                    with suppress(OSError):  # Not every file system has permissions.
                        written.chmod(partial.stat().st_mode & 0o666)
                sync(written)
            with _set_aside(path):
                partial.rename(path)
                sync(path.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
