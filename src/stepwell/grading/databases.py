"""The user's SQLite files: where they are, and which tables they hold."""

import sqlite3
from contextlib import closing
from pathlib import Path

from stepwell.core import InputError, describe
from stepwell.core.atomic import absolute, exists

SUFFIXES = (".sqlite", ".sqlite3", ".db")
DEPTHS = ("*", "*/*", "*/*/*")
"""Spider and BIRD keep NAME/NAME.sqlite in a folder, which lies beside their questions."""

_DEFINITIONS = "SELECT sql FROM sqlite_master WHERE type IN ('table', 'view') AND substr(name, 1, 7) != 'sqlite_'"


class Databases:
    """What `--database` names."""

    def __init__(self, location: str | None) -> None:
        self.files: dict[str, Path] = {}
        self.is_folder = False
        if not location:
            return
        path = absolute(location)
        self.is_folder = exists(path) and path.is_dir()
        if self.is_folder:
            for file in (file for depth in DEPTHS for file in sorted(path.glob(depth))):
                if file.suffix.lower() in SUFFIXES and not file.name.startswith(".") and file.is_file():
                    self.files.setdefault(file.stem, file)
        elif exists(path):
            self.files[path.stem] = path
        if not self.files:
            raise InputError(
                f"--database {location} holds no database. Give a SQLite file, or a folder with NAME/NAME.sqlite."
            )

    def file(self, name: str | None) -> Path | None:
        """A lone file serves every task, unless it lies in a folder and the task names another."""
        if name and self.is_folder:
            return self.files.get(name)
        return next(iter(self.files.values())) if len(self.files) == 1 else None


def open_read_only(file: Path) -> sqlite3.Connection:
    # Even to read in WAL mode, SQLite makes files beside the database, unless it is told that nothing changes it.
    in_use = write_ahead_log(file) is not None
    return sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro&immutable={int(not in_use)}", uri=True)


def write_ahead_log(file: Path) -> Path | None:
    log = Path(f"{file.resolve()}-wal")
    return log if log.exists() and log.stat().st_size else None


def table_definitions(file: Path) -> str:
    """A line for each table and view."""
    try:
        with closing(open_read_only(file)) as connection:
            statements = [statement for (statement,) in connection.execute(_DEFINITIONS)]
    except sqlite3.Error as error:
        raise InputError(f"--database {file} can't be read as SQLite ({describe(error)}).") from None
    if not statements:
        raise InputError(f"--database {file} has no tables.")
    # A comment ends with its line, so a statement with one keeps its lines.
    return "\n".join(f"{text if '--' in text else ' '.join(text.split())};" for text in statements)
