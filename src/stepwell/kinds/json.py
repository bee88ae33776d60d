"""Objects and arrays, compared by value. Each right field earns a share."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from stepwell.core import Rollout, Task, Verdict
from stepwell.core.thinking import outside_thinking
from stepwell.grading.equivalence import Verbatim
from stepwell.grading.extraction import Extraction, tagged_answer
from stepwell.grading.latex import closing_brace
from stepwell.grading.settings import AnswerFormat
from stepwell.kinds.base import Evidence, Grader, Kind

MAX_CHARACTERS = 100_000
MAX_BROKEN_VALUES = 32

Path = tuple[str | int, ...]

_OPENING = re.compile(r'\{\s*(?:"|\}|[\w\']+\s*:)|\[\s*(?:[-\d"\[\]{]|true|false|null)')
_OR = re.compile(r"\W*\bor(?: maybe| perhaps)?\b\W*(?:json\W*)?", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]\w|[^\x00-\x7f]")


class JsonGrader(Grader):
    def obstacle(self, task: Task) -> str | None:
        is_json = any(canonical(text or "") for text in (task.answer, *task.other_answers))
        return None if is_json else "the reference is not JSON"

    def verdict(self, task: Task, rollout: Rollout) -> Verdict:
        references = list(filter(None, map(canonical, (task.answer or "", *task.other_answers))))
        if not references:
            return Verdict.unscorable(f"the reference {task.answer!r:.80} is not JSON")
        found = stated_json(task, rollout)
        if found.answer is None:
            return Verdict.binary(False, found.reason, well_formed=False)
        if found.answer in references:
            return Verdict.binary(True, "every field is right", well_formed=True)
        if found.answer in _values(task.question):
            return Verdict.binary(False, "restates the question", well_formed=True)
        score, reason = max(_credit(reference, found.answer) for reference in references)
        return Verdict(score=score, correct=False, reason=reason, well_formed=True)


class Json(Kind):
    name = "json"
    grader = JsonGrader
    by_rule = True

    def claim(self, source: Evidence) -> dict[int, Task]:
        """Flat lists are JSON where every answer is, and so are the rows without an answer."""
        rest, lists = source.undecided, source.lists
        if not rest or any(task.labelled and index not in lists for index, task in rest.items()):
            return {}
        if not any(task.kind == self.name for task in source.tasks.values()):
            if not _are_arrays([items for items, _ in lists.values()]):
                return {}
            source.notes.append("lists were read as JSON arrays; --kind math reads them as the parts of one answer")
        answers = {index: text for index, (_, text) in lists.items()}
        return {index: replace(task, kind=self.name, answer=answers.get(index)) for index, task in rest.items()}

    def instruction(self, *, large: bool, boxed_only: bool) -> str:
        return "Give the answer as JSON, in a ```json block."

    def stated(self, task: Task, rollout: Rollout, answer_format: AnswerFormat) -> str | None:
        value = stated_json(task, rollout).answer
        return None if value is None else Verbatim(value)


def _are_arrays(lists: Sequence[Any]) -> bool:
    """For a source whose answers are all flat lists: whether they hold more than formulas and pairs of numbers."""
    if all(len(items) == 1 for items in lists):
        return False
    return any(
        bool(_WORD.match(item)) if isinstance(item, str) else len(items) > 2 or isinstance(item, bool)
        for items in lists
        for item in items
    )


def _number(text: str) -> int | float:
    """42.0 is 42, also where a float would round it."""
    value = Decimal(text)
    return int(value) if value.adjusted() < 100 and value == value.to_integral_value() else float(text)


_DECODER = json.JSONDecoder(parse_float=_number)
_UNREADABLE = (ValueError, ArithmeticError, RecursionError)


def canonical(text: str) -> str | None:
    """One spelling for each JSON value. None if the text is not JSON."""
    try:
        return _spelling(_DECODER.decode(text))
    except _UNREADABLE:
        return None


def _spelling(value: Any) -> str:
    return unicodedata.normalize("NFC", json.dumps(value, sort_keys=True, ensure_ascii=False))


def stated_json(task: Task, rollout: Rollout) -> Extraction:
    """The last JSON value in a completion, in its canonical spelling."""
    text = outside_thinking(rollout.text)[-MAX_CHARACTERS:]
    text = tagged_answer(text) or text
    cut_off = rollout.finish == "length"
    if not cut_off and (whole := canonical(text)):
        return Extraction(whole)
    values = _values(text)
    if not values:
        return Extraction(None, "cut off before an answer" if cut_off else "no valid JSON")
    # A remark may follow the answer, and cite [1] or the question's own example.
    asked = _values(task.question)
    answer = max(values, key=lambda value: (value not in asked, "{" in value, '"' in value, values[value].start))
    place = values[answer]
    if any(
        _OR.fullmatch(text, other.stop, place.start) or _OR.fullmatch(text, place.stop, other.start)
        for other in values.values()
    ):
        return Extraction(None, "several answers are listed")
    return Extraction(answer)


def _values(text: str) -> dict[str, range]:
    """The outermost objects and arrays in a text, and where each last stands."""
    values, position, broken = {}, 0, 0
    while broken < MAX_BROKEN_VALUES and (opening := _OPENING.search(text, position)):
        try:
            value, position = _DECODER.raw_decode(text, opening.start())
            values[_spelling(value)] = range(opening.start(), position)
        except json.JSONDecodeError as error:
            # The parts of a broken value are no answers.
            end = closing_brace(text, opening.start()) if opening[0].startswith("{") else None
            position, broken = max(error.pos, opening.end(), end or 0), broken + 1
        except _UNREADABLE:
            break
    return values


def _credit(reference: str, answer: str) -> tuple[float, str]:
    """The share of right fields, among all that either side has, so that extra fields cost."""
    wanted, given = dict(_fields(reference)), dict(_fields(answer))
    paths = wanted | given
    wrong = [path for path in paths if wanted.get(path) != given.get(path)]
    right = len(paths) - len(wrong)
    reason = f"{right} of {len(paths)} fields are right"
    if wrong and wrong[0]:
        fault = "missing" if wrong[0] not in given else "extra" if wrong[0] not in wanted else "wrong"
        reason += f"; {'.'.join(map(str, wrong[0]))!r:.80} is {fault}"
    return right / len(paths), reason


def _fields(text: str) -> Iterator[tuple[Path, str]]:
    """Each innermost value, as text: Python would take true for 1."""
    pending: list[tuple[Path, Any]] = [((), json.loads(text))]
    for path, value in pending:
        if value and isinstance(value, dict | list):
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            pending.extend(((*path, key), part) for key, part in parts)
        else:
            yield path, json.dumps(value)
