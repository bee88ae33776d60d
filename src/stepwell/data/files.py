"""Opens a data file and hands it to the reader for its format."""

import gzip
import io
import json
import os
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

from stepwell.core import InputError, describe
from stepwell.data.arrow import SIGNATURES, arrow_rows
from stepwell.data.columns import Columns
from stepwell.data.delimited import delimited_rows
from stepwell.data.json_rows import json_rows
from stepwell.data.limits import MAX_GZIP_BYTES, NAME_ENCODING, check_unpacked, checked_lines
from stepwell.data.report import Report, Rows
from stepwell.data.settings import DataSettings
from stepwell.data.tables import HEADER_SEARCH_LINES
from stepwell.data.workbooks import workbook_rows

SUFFIXES = (
    ".jsonl",
    ".ndjson",
    ".json",
    ".csv",
    ".tsv",
    ".txt",
    ".parquet",
    ".arrow",
    ".feather",
    ".xlsx",
    ".xls",
    ".gz",
)


def file_rows(path: Path, settings: DataSettings, split: str | None, report: Report) -> Rows:
    """The content decides the format, since names are often wrong."""
    columns = Columns(settings, report)
    try:
        with path.open("rb") as raw:
            stream = _unpacked(raw, report.source) if raw.peek().startswith(b"\x1f\x8b") else raw
            head = stream.peek()
            report.format = next((name for mark, name in SIGNATURES.items() if head.startswith(mark)), "")
            if report.format:
                yield from arrow_rows(stream, report)
            elif head.startswith(b"PK\x03\x04"):
                yield from workbook_rows(stream, columns, split, report)
            elif head.startswith(b"\xd0\xcf\x11\xe0"):
                raise InputError(f"{report.source} is an old or locked workbook. Save it as .xlsx or CSV.")
            else:
                text = io.TextIOWrapper(stream, settings.encoding or json.detect_encoding(head))
                yield from _text_rows(checked_lines(text, report.source), path, columns, split, report)
    except UnicodeError as error:
        raise InputError(f"{report.source} can't be decoded ({describe(error)}). {NAME_ENCODING}") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{report.source} is damaged or cut short ({describe(error)}). Copy it again.") from error
    except OSError as error:
        raise InputError(f"Can't read {report.source}: {error.strerror or describe(error)}.") from error


def _text_rows(lines: Iterator[str], path: Path, columns: Columns, split: str | None, report: Report) -> Rows:
    opening = list(islice(lines, HEADER_SEARCH_LINES))
    first = next((line.lstrip() for line in opening if line.strip()), "")
    is_named_json = any(suffix.lower() in (".json", ".jsonl", ".ndjson") for suffix in path.suffixes)
    if is_named_json or first.startswith(("{", "[{", "[\n")):
        yield from json_rows(chain(opening, lines), columns, split, report)
    elif first:
        yield from delimited_rows(opening, lines, columns, report)


def _unpacked(raw: io.BufferedReader, source: str) -> io.BufferedReader:
    """All at once, so that a file past the limit is refused before any time goes into its rows."""
    packed = os.fstat(raw.fileno()).st_size
    content, archive = io.BytesIO(), gzip.GzipFile(fileobj=raw)
    while content.write(archive.read(2**20)):
        check_unpacked(source, content.tell(), packed, MAX_GZIP_BYTES, "If it is sound, unpack it first.")
    content.seek(0)
    return io.BufferedReader(cast(Any, content))
