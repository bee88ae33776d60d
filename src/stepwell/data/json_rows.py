"""Rows from JSON Lines, or from one JSON document."""

import json
from collections.abc import Iterable
from itertools import chain
from typing import Any

from stepwell.core import InputError
from stepwell.data.columns import OTHER_QUESTIONS, Columns, find
from stepwell.data.limits import MAX_DOCUMENT_CHARACTERS, TOO_DEEP, row_error
from stepwell.data.nesting import nest_of
from stepwell.data.report import Report, Rows


def json_rows(text_lines: Iterable[str], columns: Columns, split: str | None, report: Report) -> Rows:
    numbered = enumerate(text_lines, 1)
    lines = ((number, line) for number, line in numbered if line.strip())
    first = next(lines, None)
    if first is None:
        return
    if first[1].lstrip().startswith("[") or not first[1].rstrip().endswith("}"):
        text = _join(chain(["\n" * (first[0] - 1), first[1]], (line for _, line in numbered)), report.source)
        document = _parse(text, 1, report.source)
    elif second := next(lines, None):
        report.format = "JSON Lines"
        for number, line in chain([first, second], lines):
            row = _parse(line.rstrip(), number, report.source)
            if number != first[0] or not _heads_an_evaluation(row):
                yield f"line {number}", row
        return
    else:
        document = _parse(first[1].rstrip(), first[0], report.source)
    report.format = "JSON"
    for number, row in enumerate(_records(document, columns, split, report.source), 1):
        yield f"row {number}", row


def _heads_an_evaluation(row: Any) -> bool:
    """A run's evaluations are the only file of its held-out questions, so they can be read as data."""
    return isinstance(row, dict) and row.keys() >= {"format_version", "protocol", "questions"}


def _join(lines: Iterable[str], source: str) -> str:
    kept, size = [], 0
    for line in lines:
        kept.append(line)
        size += len(line)
        if size > MAX_DOCUMENT_CHARACTERS:
            raise InputError(
                f"{source} is one JSON document of over {MAX_DOCUMENT_CHARACTERS:,} characters. Use JSONL."
            )
    return "".join(kept)


def _parse(text: str, first_line: int, source: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}"
        fix = "Double each backslash, as in \\\\sqrt." if "escape" in error.msg else "Mend or remove it."
        raise row_error(source, place, f"not valid JSON ({error.msg}, column {error.colno}). {fix}") from None
    except RecursionError:
        raise row_error(source, f"line {first_line}", TOO_DEEP) from None
    except ValueError:
        raise row_error(source, f"line {first_line}", "a number has over 4,300 digits. Put it in quotes.") from None


def _records(document: Any, columns: Columns, split: str | None, source: str) -> Iterable[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    question = find(document, columns.paths["question"])[1]
    # A lone row may hold lists too, such as its tests.
    lone_row = find(document, tuple(path for path in columns.paths["question"] if path != "description"))[0]
    tables = (
        [] if lone_row or nest_of(document) else [name for name, value in document.items() if _is_table(value, columns)]
    )
    if split in tables or len(tables) == 1:
        return document[split if split in tables else tables[0]]
    if tables:
        raise InputError(f"{source} holds several lists of rows ({', '.join(tables)}). Add ?split={tables[0]} to it.")
    if question is None and document and all(isinstance(value, dict) for value in document.values()):
        return [{"id": key, **row} for key, row in document.items()]
    if isinstance(question, dict) and all(isinstance(value, dict) for value in document.values()):
        return [{name: column.get(key) for name, column in document.items()} for key in question]
    if _is_columnar(document, question):
        return [dict(zip(document, values, strict=True)) for values in zip(*document.values(), strict=True)]
    return [document]


def _is_table(value: Any, columns: Columns) -> bool:
    is_rows = isinstance(value, list) and value and isinstance(value[0], dict) and "role" not in value[0]
    return bool(is_rows and (nest_of(value[0]) or find(value[0], (*columns.paths["question"], *OTHER_QUESTIONS))[0]))


def _is_columnar(document: dict[str, Any], question: Any) -> bool:
    if not isinstance(question, list) or isinstance(question[0], dict):
        return False
    return all(isinstance(value, list) and len(value) == len(question) for value in document.values())
