"""The options of a multiple-choice row, from the forms in which data sets store them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Any

from stepwell.core import derive_seed
from stepwell.data.answers import scalar_text
from stepwell.data.columns import Columns, is_blank, normal_name, structured
from stepwell.data.report import RowProblem

_OPTION = re.compile(r"(|op|opt|option|choice|alternative|ending|answer|mc_answer|sol)_?([a-z]|\d\d?)")
_WRONG = re.compile(r"(?:(?:incorrect|wrong)_?(?:answer|option|choice)|distractor)s?_?\d*")
_KEYS = {"label", "correct", "correct_answer_num", "answer_key", "correct_option"}
_LETTERED = re.compile(r"(?:^|(?<=[\s,;|]))\(?([A-Za-z])(?: ?\)|[.:] )")


@dataclass(frozen=True, slots=True)
class OptionColumns:
    names: tuple[str, ...]
    are_wrong: bool = False
    """Whether they hold the wrong options only, with the right one as the answer."""


@dataclass(frozen=True, slots=True)
class Options:
    texts: tuple[str, ...]
    labels: tuple[str, ...]
    columns: tuple[str, ...] = ()
    """The column of each option, if it has its own."""
    right: str | None = None
    """The letter of the right one, where the layout shows it."""

    def listed(self) -> str:
        return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, self.texts, strict=False))


def option_columns(keys: Sequence[Any]) -> OptionColumns | None:
    """A run of columns such as A to D, choice0 to choice3, or distractor1 to distractor3."""
    names = {normal_name(key): str(key) for key in keys}
    families: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name, key in names.items():
        if match := _OPTION.fullmatch(name):
            families[match[1]][match[2]] = key
    for stem, members in families.items():
        lettered = "a" in members
        marks = LETTERS.lower() if lettered else [str(n) for n in range("0" not in members, len(LETTERS))]
        run = marks[: next((n for n, mark in enumerate(marks) if mark not in members), len(marks))]
        # Columns a and b, or op1 and op2, are more often operands, and answer1 and answer2 may both be right.
        is_operands = stem in ("", "op") and (len(run) < 3 or not lettered)
        is_answers = stem in ("answer", "sol") and not _KEYS & names.keys()
        if len(run) >= 2 and not is_operands and not is_answers:
            return OptionColumns(tuple(members[mark] for mark in run))
    wrong = tuple(key for name, key in sorted(names.items()) if _WRONG.fullmatch(name))
    return OptionColumns(wrong, are_wrong=True) if wrong else None


def read_options(row: Mapping[Any, Any], columns: Columns, spread: OptionColumns | None) -> Options | None:
    label, value = columns.get(row, "choices")
    if label and (value := structured(value)):
        marked = _marked(value, label) if isinstance(value, Mapping) else None
        return marked or _listed(_split(value) if isinstance(value, str) else value)
    if spread is None:
        return None
    cells = [columns.get(row, "choices", (name,))[1] for name in spread.names]
    if spread.are_wrong:
        return _with_right_one(row, cells, columns)
    while cells and cells[-1] is None:
        cells.pop()
    if len(cells) < 2:
        return None
    if None in cells:
        raise RowProblem("one of its options is empty")
    return _listed(cells, spread.names[: len(cells)])


def _listed(value: Any, columns: tuple[str, ...] = ()) -> Options:
    labels = None
    if isinstance(value, list) and all(isinstance(item, Mapping) and "text" in item for item in value):
        value = {"text": [item["text"] for item in value], "label": [item.get("label") for item in value]}
    if isinstance(value, Mapping) and "text" in value:
        labels, value = value.get("label"), value["text"]
    elif isinstance(value, Mapping):
        # Parquet gives every row the keys of the row with the most options.
        labels = [label for label, text in value.items() if text is not None]
        value = [value[label] for label in labels]
    texts = _texts(value)
    if all(text.startswith((f"{c}. ", f"{c})", f"({c})", f"{c}: ")) for c, text in zip(LETTERS, texts, strict=False)):
        texts = [text.lstrip("(")[2:].strip() for text in texts]
    if not isinstance(labels, list) or len(labels) != len(texts) or None in labels:
        labels = list(LETTERS[: len(texts)])
    return Options(tuple(texts), tuple(str(label).upper() for label in labels), columns)


def _texts(value: Any) -> list[str]:
    if not isinstance(value, list | tuple) or not 2 <= len(value) <= len(LETTERS):
        raise RowProblem("the choices are not a list of 2 to 26 options")
    return [item.strip() if isinstance(item, str) else scalar_text(item) for item in value]


def _split(text: str) -> list[str]:
    """Options in one text: after the letters in their order, or else on lines or between bars."""
    marks: list[re.Match[str]] = []
    for mark in _LETTERED.finditer(text := text.strip()):
        if mark[1].upper() == LETTERS[len(marks) : len(marks) + 1] and (not marks or _style(mark) == _style(marks[0])):
            marks.append(mark)
    if len(marks) < 2 or marks[0].start():
        return [part for part in text.split("\n" if "\n" in text else "|") if part.strip()]
    ends = [*(mark.start() for mark in marks[1:]), len(text)]
    return [text[mark.end() : end].rstrip(" \t\r\n,;|") for mark, end in zip(marks, ends, strict=True)]


def _style(mark: re.Match[str]) -> str:
    return mark[0].replace(mark[1], "a" if mark[1].islower() else "A")


def _marked(value: Mapping[Any, Any], column: str) -> Options | None:
    """Options that are each scored 0 or 1, as in TruthfulQA and BIG-bench."""
    if "choices" in value and "labels" in value:
        texts, scores = _texts(value["choices"]), value["labels"]
    elif column == "target_scores":
        scores = [score for score in value.values() if score is not None]
        texts = _texts([text for text, score in value.items() if score is not None])
    else:
        return None
    if not isinstance(scores, list) or len(scores) != len(texts) or scores.count(1) != 1:
        raise RowProblem("not exactly one of its options is marked as right")
    return _shuffled(texts, texts[scores.index(1)])


def _with_right_one(row: Mapping[Any, Any], cells: list[Any], columns: Columns) -> Options | None:
    wrong = [text for cell in map(structured, cells) for text in (cell if isinstance(cell, list) else [cell])]
    wrong = [text for text in wrong if not is_blank(text)]
    if not wrong or (right := columns.get(row, "answer")[1]) is None:
        return None
    right, *others = _texts([right, *wrong])
    if right in others:
        raise RowProblem("its right answer is also among the wrong ones")
    return _shuffled([right, *others], right)


def _shuffled(texts: list[str], right: str) -> Options:
    """In an order that the texts alone decide, so that it is the same in every run and gives nothing away."""
    seed = derive_seed(*sorted(texts))
    texts = sorted(texts, key=lambda text: derive_seed(seed, text))
    return Options(tuple(texts), tuple(LETTERS[: len(texts)]), right=LETTERS[texts.index(right)])
