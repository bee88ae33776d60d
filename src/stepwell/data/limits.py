"""Limits on rows and packed files, which keep a damaged file from exhausting time or memory."""

import re
from collections.abc import Iterator
from typing import Any, TextIO

from stepwell.core import InputError

MAX_ROW_CHARACTERS = 64 * 2**20
MAX_NESTING = 64
MAX_DOCUMENT_CHARACTERS = 2**30
MAX_GZIP_BYTES = 2**30
MAX_WORKBOOK_BYTES = 2**28
MAX_SHEET_ROWS = 2**20
MAX_SHEET_CELLS = 20_000_000
MAX_COMPRESSION = 200
ALWAYS_UNPACKED_BYTES = 2**23

TOO_LARGE = f"the row is larger than the limit of {MAX_ROW_CHARACTERS:,} characters. Shorten or remove it."
TOO_DEEP = f"the row is nested deeper than the limit of {MAX_NESTING} levels. Flatten or remove it."
NAME_ENCODING = "Name the encoding, such as --encoding cp1252 for a file saved on Western Windows."

_ARRAY = re.compile(r"\[\s*\{")


def row_error(source: str, place: str, message: str) -> InputError:
    return InputError(f"{source}, {place}: {message}")


def check_unpacked(source: str, size: int, packed: int, most: int, remedy: str) -> None:
    """Real data shrinks to a tenth or so. A pipe has no packed size, so only `most` applies to it."""
    if size > most or (packed and size > max(ALWAYS_UNPACKED_BYTES, MAX_COMPRESSION * packed)):
        raise InputError(
            f"{source} unpacks to more than the limit of {most // 2**20:,} MiB, or of {MAX_COMPRESSION} times its "
            f"packed size. {remedy}"
        )


def checked_lines(stream: TextIO, source: str) -> Iterator[str]:
    """Lines of bounded length. Only a JSON document may be longer, and fill the first line."""
    number = 1
    try:
        while line := stream.readline(MAX_ROW_CHARACTERS + 1):
            if len(line) > MAX_ROW_CHARACTERS:
                if number > 1 or not _ARRAY.search(line, 0, 200):
                    raise row_error(source, f"line {number}", TOO_LARGE)
                line += stream.readline(MAX_DOCUMENT_CHARACTERS)
            yield line.removeprefix("\ufeff")
            number += 1
    except UnicodeDecodeError as error:
        # The stream decodes ahead of the line that it is asked for.
        ahead = error.object[: error.start].decode(error.encoding, "replace")
        number += len(re.findall(r"\r\n?|\n", ahead))
        byte, encoding = error.object[error.start], stream.encoding.upper().removesuffix("-SIG")
        message = f"byte 0x{byte:02X} is not {encoding}, and other encodings disagree on what it means. {NAME_ENCODING}"
        raise row_error(source, f"line {number}", message) from None


def excess(value: Any) -> str | None:
    """Says which limit a value breaks, if any."""
    level, size = [value], 0
    for _ in range(MAX_NESTING + 1):
        deeper: list[Any] = []
        for item in level:
            if isinstance(item, str):
                size += len(item)
            elif isinstance(item, dict):
                deeper += item.values()
            elif isinstance(item, list | tuple):
                deeper += item
        size += len(deeper)
        if size > MAX_ROW_CHARACTERS:
            return TOO_LARGE
        if not deeper:
            return None
        level = deeper
    return TOO_DEEP
