"""How a source of problems is read."""

import io
from typing import TYPE_CHECKING, Literal

from pydantic import field_validator

from stepwell.core.settings import setting
from stepwell.grading.settings import DatabaseSettings
from stepwell.kinds import KINDS

if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[*(name for name, kind in KINDS.items() if kind.declarable)]


class DataSettings(DatabaseSettings):
    topic = "Data files"
    limit: int | None = setting(None, "Use only the first this many questions of each source.", ge=1)
    question_column: str | None = setting(None, "Column with the question. A dot reaches into nested objects.")
    answer_column: str | None = setting(None, "Column with the reference answer.")
    id_column: str | None = setting(None, "Column with each task's id.")
    choices_column: str | None = setting(None, "Column with the options of a multiple-choice question.")
    tests_column: str | None = setting(None, "Column with code tests.")
    solution_column: str | None = setting(None, "Column with the reference solution.")
    kind: KindName | None = setting(
        None, "How to grade rows without choices or tests. Default: found from the answers."
    )
    choice_answers: Literal["letter", "index0", "index1", "text"] | None = setting(
        None, "How answers name an option. Default: the way that fits the whole file."
    )
    encoding: str | None = setting(None, "Text encoding, such as cp1252. UTF-8, UTF-16 and UTF-32 are detected.")
    decimal: Literal["point", "comma"] | None = setting(None, "The decimal mark in reference answers.")

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), name or "utf-8")
        except LookupError:
            raise ValueError("Python knows no such text encoding") from None
        return name
