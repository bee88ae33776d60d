"""Finding a task's fields among a row's columns."""

import ast
import json
import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from stepwell.core.python_source import parse_quietly
from stepwell.data.limits import excess
from stepwell.data.report import Report, RowProblem
from stepwell.data.settings import DataSettings

# Questions that are texts to classify, and the answers that go with them.
TEXT_COLUMNS = (
    *("text", "sentence", "content", "review", "review_text", "message", "comment", "comment_text"),
    *("tweet", "utterance", "ticket", "email", "sms", "headline", "document"),
    *("premise", "sentence1", "question1", "text1"),
)
CLASS_COLUMNS = (
    *("label_text", "label_name", "label", "gold_label", "labels"),
    *("class", "intent", "sentiment", "emotion", "category", "topic", "rating", "stars"),
)
CLASS_LIST_COLUMNS = ("intents", "emotions", "classes", "categories", "topics", "tags")
PROBLEM_COLUMNS = (
    *("prompt", "messages", "question", "problem", "instruction", "problem_statement", "question_content"),
    *("conversations", "conversation", "problem_description", "question_text"),
)
# In order of preference. A dot reaches into a nested object.
KNOWN_COLUMNS = {
    "question": (
        *("prompt", "messages", "question", "problem", "text", "instruction", "input", "query"),
        *("problem_statement", "question_content", "description"),
    ),
    "answer": (
        *("reward_model.ground_truth", "expected_answer", "final_answer", "answer", "ground_truth", "answers"),
        *("correct_answer", "answer_key", "answerkey", "gold_answer", "golden_answers", "possible_answers"),
        *("target", "solution"),
    ),
    "id": ("id", "task_id", "problem_id", "unique_id", "question_id", "uuid", "idx"),
    "choices": ("choices", "options", "question.choices", "answer_choices", "endings", "mc1_targets", "target_scores"),
    "solution": (
        *("solution", "worked_solution", "reference_solution", "gold_standard_solution", "canonical_solution"),
        *("solutions", "rationale", "explanation", "generated_solution", "extra_info.solution", "extra_info.answer"),
    ),
    "tests": ("test_list", "input_output", "verification_info", "tests", "test_cases", "test"),
}
BESIDE_TESTS = (
    "entry_point",
    "fn_name",
    "func_name",
    "metadata.func_name",
    "time_limit.seconds",
    "prompt",
    "starter_code",
    "test_imports",
    "test_setup_code",
)
# Only for rows with none of the known question columns, beside which these mean something else.
OTHER_QUESTIONS = (
    *("conversations", "conversation", "responses_create_params.input", "problem_description", "instruct_prompt"),
    *("question_text", "stem", "ctx", "goal", "sql_prompt", *TEXT_COLUMNS[1:], "chat"),
)


@lru_cache(maxsize=4096)
def normal_name(name: object) -> str:
    return re.sub(r"[\s\-]+", "_", str(name).strip(" \t\r\n\u00a0\u200b\ufeff").casefold())


@lru_cache(maxsize=4096)
def short_name(path: str) -> str:
    return normal_name(path).rpartition(".")[2]


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (isinstance(value, list | tuple | dict) and not value)


def structured(value: Any) -> Any:
    """Decodes a list or object that was saved as text, as CSV files and some data sets do."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    for parse in (json.loads, _python_literal):
        try:
            parsed = parse(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if problem := excess(parsed):
            raise RowProblem(problem.partition(". ")[0])
        return parsed
    return value


def unpadded(value: Any) -> Any:
    """Without the nulls by which Parquet and `datasets` give every object the keys of all the others."""
    if isinstance(value, Mapping):
        return {key: unpadded(inner) for key, inner in value.items() if inner is not None}
    return list(map(unpadded, value)) if isinstance(value, list | tuple) else value


def _python_literal(text: str) -> Any:
    tree = parse_quietly(text.strip(), "eval")
    if any(isinstance(node, ast.Constant) and _is_joined(node, text) for node in ast.walk(tree)):
        raise ValueError("NumPy prints lists without commas, and Python would join their strings")
    return ast.literal_eval(tree)


def _is_joined(node: ast.Constant, text: str) -> bool:
    return isinstance(node.value, str) and repr(node.value) not in text and json.dumps(node.value) not in text


@lru_cache(maxsize=256)
def _names(keys: tuple[Any, ...]) -> dict[str, Any]:
    # Where two names differ only in case, the one already in normal form wins.
    return {normal_name(key): key for key in keys} | {key: key for key in keys if key == normal_name(key)}


@lru_cache(maxsize=1024)
def _present(keys: tuple[Any, ...], paths: tuple[str, ...]) -> tuple[tuple[str, Any, str], ...]:
    """For each path that a row with these keys might hold: its label, its column, and the rest of the path."""
    names, found = _names(keys), []
    for path in paths:
        head, _, rest = normal_name(path).partition(".")
        if path in keys:
            found.append((path, path, ""))
        elif (key := names.get(normal_name(path))) is not None:
            found.append((str(key), key, ""))
        elif rest and head in names:
            found.append((f"{names[head]}.{rest}", names[head], rest))
    return tuple(found)


def find(row: Mapping[Any, Any], paths: tuple[str, ...]) -> tuple[str | None, Any]:
    """The label and value of the first of these columns that isn't blank."""
    for label, key, rest in _present(tuple(row), paths):
        value = row[key]
        if rest:
            inner = structured(value)
            value = find(inner, (rest,))[1] if isinstance(inner, Mapping) else None
        if not is_blank(value):
            return label, value
    return None, None


def column_of(row: Mapping[Any, Any], paths: tuple[str, ...]) -> tuple[str | None, Any]:
    """The label and value of the first of these top-level columns, blank or not."""
    return next(((label, row[key]) for label, key, rest in _present(tuple(row), paths) if not rest), (None, None))


def has_column(row: Iterable[Any], paths: tuple[str, ...]) -> bool:
    return bool(_present(tuple(row), paths))


def present(row: Iterable[Any], paths: tuple[str, ...]) -> tuple[str, ...]:
    return _present_paths(tuple(row), paths)


@lru_cache(maxsize=1024)
def _present_paths(keys: tuple[Any, ...], paths: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(path for path in paths if _present(keys, (path,)))


class Columns:
    """The columns to read in one source: the user's where named, and otherwise the known ones."""

    def __init__(self, settings: DataSettings, report: Report) -> None:
        self.named = {field: name for field in KNOWN_COLUMNS if (name := getattr(settings, f"{field}_column"))}
        self.paths = {
            field: (self.named[field],) if field in self.named else known for field, known in KNOWN_COLUMNS.items()
        }
        self.report = report
        named = (*self.named.values(), getattr(settings, "response_column", None))
        self.taken = [normal_name(name) for name in named if name]
        """The columns that the user named, which are no part of another field."""

    def get(self, row: Mapping[Any, Any], field: str, paths: tuple[str, ...] | None = None) -> tuple[str | None, Any]:
        label, value = find(row, self.paths[field] if paths is None else paths)
        if label is not None:
            self.note(field, label)
        return label, value

    def note(self, field: str, label: str) -> None:
        self.report.mapping[field].add(label)

    def unused(self, row: Mapping[Any, Any]) -> list[str]:
        paths = tuple(label for labels in self.report.mapping.values() for label in labels)
        used = {key for _, key, _ in _present(tuple(row), (*paths, *BESIDE_TESTS * ("tests" in self.report.mapping)))}
        return [str(key) for key in row if key not in used]
