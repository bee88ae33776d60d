"""Opens a data file and hands it to the reader for its format."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from stepwell.core import InputError, describe
from stepwell.data.arrow import SIGNATURES, arrow_rows
from stepwell.data.delimited import delimited_rows
from stepwell.data.json_rows import json_rows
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
            stream = io.BufferedReader(cast(Any, gzip.GzipFile(fileobj=raw))) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            head = stream.peek(SNIFF_BYTES)[:SNIFF_BYTES]
            report.format = next((name for mark, name in SIGNATURES.items() if head.startswith(mark)), "")
            if report.format or head.startswith(b"PK\x03\x04"):
                whole = raw if stream is raw else io.BytesIO(stream.read())
                yield from arrow_rows(whole, report) if report.format else workbook_rows(whole, settings, split, report)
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
