"""Rows from Parquet and Arrow files, and from the objects of `datasets`."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Any

from stepwell.core import InputError, describe
from stepwell.data.report import Report, Rows

SIGNATURES = {b"PAR1": "Parquet", b"ARROW1": "Arrow", b"\xff\xff\xff\xff": "Arrow stream"}


def arrow_rows(stream: IO[bytes], report: Report) -> Rows:
    import pyarrow
    import pyarrow.parquet

    try:
        if report.format == "Parquet":
            file = pyarrow.parquet.ParquetFile(stream)
            schema, batches = file.schema_arrow, file.iter_batches(batch_size=1024)
        elif report.format == "Arrow":
            file = pyarrow.ipc.open_file(stream)
            schema, batches = file.schema, map(file.get_batch, range(file.num_record_batches))
        else:
            batches = pyarrow.ipc.open_stream(stream)
            schema = batches.schema
        _note_classes(schema, report)
        yield from numbered(row for batch in batches for row in batch.to_pylist())
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"{report.source} is not a whole {report.format} file ({describe(error)}). Copy it again."
        ) from error


def object_rows(rows: Iterable[Any], report: Report) -> Rows:
    if schema := getattr(getattr(rows, "features", None), "arrow_schema", None):
        _note_classes(schema, report)
    return numbered(rows)


def numbered(rows: Iterable[Any]) -> Rows:
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def _note_classes(schema: Any, report: Report) -> None:
    """`datasets` stores a class as its number, and keeps the names in the schema."""
    with suppress(KeyError, TypeError, AttributeError, ValueError):
        for column, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            if isinstance(feature, dict):
                feature = feature.get("feature", feature)  # A list of classes.
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
                report.classes[column] = tuple(map(str, feature["names"]))
