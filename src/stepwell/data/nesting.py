"""Rows that a data set nests in others, or spreads over two files."""

from collections.abc import Mapping
from typing import Any

from stepwell.data.report import Rows

NESTS = ("paragraphs", "qas")
BFCL_ANSWERS = "possible_answer"


def nest_of(row: Any) -> str | None:
    """The column that holds a row's questions, as in SQuAD and MRQA."""
    for name in NESTS if isinstance(row, Mapping) else ():
        inner = row.get(name)
        is_rows = isinstance(inner, list) and all(isinstance(item, Mapping) for item in inner)
        if is_rows and inner and ("question" in inner[0] or "qas" in inner[0]):
            return name
    return None


def flattened(rows: Rows) -> Rows:
    for place, row in rows:
        if name := nest_of(row):
            outer = {key: value for key, value in row.items() if key not in (name, "id")}
            yield from flattened((f"{place}.{n}", outer | dict(inner)) for n, inner in enumerate(row[name], 1))
        elif not isinstance(row, Mapping) or (row.keys() != {"header"} and row.get("qas") != []):
            yield place, row


def with_bfcl_answers(rows: Rows, answers: Rows) -> Rows:
    """Its sets on irrelevance have no file of answers, since no call is right."""
    truths = {str(row.get("id")): row.get("ground_truth") for _, row in answers if isinstance(row, dict)}
    for place, row in rows:
        if isinstance(row, dict) and "function" in row and "ground_truth" not in row:
            identifier = str(row.get("id"))
            if identifier in truths or "irrelevance_" in identifier:
                row = row | {"ground_truth": truths.get(identifier, [])}
        yield place, row
