"""Files and folders that appear whole or not at all, even if the process is killed or the disk fills."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from stepwell.core.errors import InputError, StepwellError, describe
from stepwell.core.seeds import derive_seed

PARTIAL = ".partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, RuntimeError) as error:  # torch reports a failed write as a RuntimeError.
        cause = error if isinstance(error, OSError) else error.__context__ or error
        reason = getattr(cause, "strerror", None) or describe(cause)
        is_full = any(os.strerror(code) in str(cause) for code in (errno.ENOSPC, errno.EDQUOT))
        remedy = " Free some space, and try again." if is_full else ""
        raise StepwellError(f"Can't write {path} ({reason}). What was saved before is whole.{remedy}") from error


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


def working_name(path: Path, suffix: str) -> Path:
    """A place beside `path` that no file of the user's has, and whose name is short however long that one's is."""
    return path.with_name(f".stepwell-{derive_seed(path.name):016x}{suffix}")


def check_free(path: Path) -> None:
    try:
        path.lstat()
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}. Choose another --out.") from error
    raise InputError(f"{path} already exists. Choose another --out.")


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Keeps other commands from `path`. The system lets go of the lock if this process dies."""
    lock = FileLock(working_name(path, ".lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is writing {path}. Wait, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}. Choose another --out.") from error
    try:
        yield
    finally:
        with suppress(OSError):  # Removed while it is held, so that it is never the next holder's.
            Path(lock.lock_file).unlink()
        lock.release()


@contextmanager
def new_file(path: Path, *, replace: bool = True) -> Iterator[Path]:
    """Yields a path to write, which then takes the place of `path`."""
    partial = working_name(path, f"-{uuid.uuid4().hex}{PARTIAL}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            sync(partial)
            if not replace:
                check_free(path)
            partial.replace(path)
            sync(path.parent)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with new_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


@contextmanager
def _set_aside(path: Path) -> Iterator[None]:
    """Renames a folder, and deletes it afterwards, so that a half-deleted one is never taken for a whole one."""
    doomed = working_name(path, f".old{PARTIAL}")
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
def new_folder(path: Path, *, replace: bool = True) -> Iterator[Path]:
    """Yields a folder to fill, which then takes the place of `path`. The caller must be its only writer."""
    partial = working_name(path, PARTIAL)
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
            if not replace:
                with suppress(OSError):
                    path.rmdir()  # Only an empty folder gives way.
                check_free(path)
            with _set_aside(path):
                partial.rename(path)
                sync(path.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
