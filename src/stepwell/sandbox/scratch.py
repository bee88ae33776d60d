"""The one folder that confined code may write to. It can nest folders deeper than the stack or a path can go."""

import os
from contextlib import suppress
from pathlib import Path

MAX_ENTRIES = 256
MAX_BYTES = 64 * 2**20


def is_overfull(scratch: str) -> bool:
    folders, entries, size = [scratch], 0, 0
    try:
        for folder in folders:
            # The code is running, so whatever is listed may be gone a moment later.
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as listing:
                for entry in listing:
                    entries += 1
                    with suppress(FileNotFoundError, NotADirectoryError):
                        size += entry.stat(follow_symlinks=False).st_size
                    if entries > MAX_ENTRIES or size > MAX_BYTES:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
    except OSError:  # What can't be measured may be of any size.
        return True
    return False


def empty(scratch: str) -> None:
    """Lifts each folder's contents to the top, so that depth doesn't matter."""
    while any(Path(scratch).iterdir()):
        for entry in list(Path(scratch).iterdir()):
            if entry.is_dir() and not entry.is_symlink():
                for inner in list(entry.iterdir()):
                    inner.rename(entry.with_name(os.urandom(16).hex()))
                entry.rmdir()
            else:
                entry.unlink()
