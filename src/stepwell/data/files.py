"""Opens a data file and hands it to the reader for its format."""

import gzip
import io
import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from stepwell.core import InputError, describe
from stepwell.data.arrow import SIGNATURES, arrow_rows
from stepwell.data.delimited import delimited_rows
from stepwell.data.json_rows import json_rows
from stepwell.data.limits import MAX_GZIP_BYTES, check_unpacked
from stepwell.data.report import Report
from stepwell.data.settings import DataSettings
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
SNIFF_BYTES = 4096


def file_rows(path: Path, settings: DataSettings, split: str | None, report: Report) -> Iterator[tuple[str, Any]]:
    """Each row with its place in the file. The content decides the format, since names are often wrong."""
    try:
        with path.open("rb") as raw:
            stream = _unpacked(raw, report.source) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            head = stream.peek(SNIFF_BYTES)[:SNIFF_BYTES]
            report.format = next((name for mark, name in SIGNATURES.items() if head.startswith(mark)), "")
            if report.format or head.startswith(b"PK\x03\x04"):
                rows = arrow_rows(stream, report) if report.format else workbook_rows(stream, settings, split, report)
                yield from rows
                return
            if head.startswith(b"\xd0\xcf\x11\xe0"):
                raise InputError(f"{report.source} is an old or locked workbook. Save it as .xlsx or CSV.")
            encoding = settings.encoding or json.detect_encoding(head)
            text = io.TextIOWrapper(stream, encoding, errors="surrogateescape" if "8" in encoding else "strict")
            opening = head.decode(encoding, "ignore").lstrip("\ufeff \t\r\n")
            suffixes = {suffix.lower() for suffix in path.suffixes}
            if suffixes & {".json", ".jsonl", ".ndjson"} or opening.startswith(("{", "[{", "[\n", "[\r")):
                yield from json_rows(text, settings, split, report)
            else:
                yield from delimited_rows(text, settings, report)
    except UnicodeError as error:
        raise InputError(f"{report.source} can't be decoded ({describe(error)}). Name its --encoding.") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{report.source} is damaged or cut short ({describe(error)}). Copy it again.") from error
    except OSError as error:
        raise InputError(f"Can't read {report.source}: {error.strerror or describe(error)}.") from error


def _unpacked(raw: io.BufferedReader, source: str) -> io.BufferedReader:
    """All at once, so that a file past the limit is refused before any time goes into its rows."""
    packed = os.fstat(raw.fileno()).st_size
    content, archive = io.BytesIO(), gzip.GzipFile(fileobj=raw)
    while content.write(archive.read(2**20)):
        check_unpacked(source, content.tell(), packed, MAX_GZIP_BYTES, "If it is sound, unpack it first.")
    content.seek(0)
    return io.BufferedReader(cast(Any, content))
