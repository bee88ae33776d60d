"""Files of JSON lines that grow as work goes on, and whose last line a kill may leave half written."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from stepwell.core import InputError
from stepwell.core.atomic import writing


def json_lines(rows: Iterable[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def append_lines(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            after_torn_line = file.read(1) not in (b"", b"\n")
            file.write(b"\n" * after_torn_line + json_lines(rows).encode())


def read_lines(path: Path, *, skip_damaged: bool = False) -> Iterator[Any]:
    """The lines that are whole."""
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.strip():
                        yield json.loads(line)
                except (ValueError, RecursionError):
                    if line.endswith(b"\n") and not skip_damaged:
                        raise InputError(f"Line {number} of {path} is not JSON. Is it a file of Stepwell's?") from None
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
