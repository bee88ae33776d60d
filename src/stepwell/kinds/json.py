"""Objects and arrays, compared by value. Each right field earns a share."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import islice, product
from typing import Any

from stepwell.core import Rollout, Task, Verdict
from stepwell.core.thinking import outside_thinking
from stepwell.grading.equivalence import Verbatim
from stepwell.grading.extraction import Extraction, tagged_answer
from stepwell.grading.latex import closing_brace
from stepwell.grading.settings import AnswerFormat
from stepwell.kinds.base import Evidence, Grader, Kind, Parts, Prompt, asked_text, leading

MAX_CHARACTERS = 100_000
MAX_BROKEN_VALUES = 32
MOST_KEYS = 100
LEAST_USES = 1.5
MOST_PAIRS = 400
"""Of unmatched items in two lists, that are compared to find the likeliest partners."""
DEEPEST_OUTLINE = 8
INSTRUCTION = "Give the answer as JSON, in a ```json block."
ALONE = "Reply with the JSON alone."

Path = tuple[str | int, ...]

_OPENING = re.compile(r'\{\s*(?:"|\}|[\w\']+\s*:)|\[\s*(?:[-\d"\[\]{]|true|false|null)')
_OR = re.compile(r"\W*\bor(?: maybe| perhaps)?\b\W*(?:json\W*)?", re.IGNORECASE)
_IN_ORDER = re.compile(
    r"\b(?:sort(?! of)|sorted|rank (?:the|these|them|by|from)|reverse|reorder|arrange|(?:a|de)scending"
    r"|alphabetical(?:ly)?|chronological(?:ly)?|in (?:the )?(?:same |right |correct )?order(?! to| for))\b"
)
_ORDERED_KEY = re.compile(r"sorted|ordered|steps|path|route|rank|sequence|tokens", re.IGNORECASE)
_EMPTY: tuple[Any, ...] = (None, "", [], {})
_ABSENT = object()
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
        score, reason = max(_credit(_faults(task, reference, found.answer)) for reference in references)
        if score < 1 and found.answer in _values(task.question):
            return Verdict.binary(False, "restates the question", well_formed=True)
        return Verdict(score=score, correct=score == 1, reason=reason, well_formed=True)


class Json(Kind):
    name = "json"
    grader = JsonGrader
    has_syntax = True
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

    def refine(self, source: Evidence) -> dict[int, Task]:
        """Every task is shown the keys of all the answers. Its own would give away which of them apply."""
        members = {index: task for index, task in source.tasks.items() if task.kind == self.name}
        answers = filter(None, (canonical(task.answer or "") for task in members.values()))
        outline = _spelling(_outline([json.loads(answer) for answer in answers], DEEPEST_OUTLINE))
        return {index: replace(task, shared_schema=outline) for index, task in members.items() if "{" in outline}

    def shared_schema(self, trained: str, found: str) -> str:
        """A file that shows only some of the keys must not give those away. Any new ones join the list."""
        if not (trained and found):
            return trained
        outlines = [json.loads(trained), json.loads(found)]
        first, second = ({path[:2] if 0 in path[:1] else path[:1] for path, _ in _fields(each)} for each in outlines)
        return _spelling(_merged(*outlines)) if first & second else found

    def instruction(self, *, large: bool, boxed_only: bool) -> str:
        return INSTRUCTION

    def filled(self, instruction: str, task: Task) -> str:
        """The user's own instruction stands for the keys, but not for a schema that the row gives."""
        if task.schema and task.schema not in task.question:
            return f"JSON schema: {task.schema}\n{instruction}".rstrip()
        if task.shared_schema and instruction in (INSTRUCTION, ALONE):
            # Without quotes the types are no JSON, so a reply that copies them earns nothing.
            outline = re.sub(r'"(string|number|boolean|object|any)"(?!:)', r"\1", task.shared_schema)
            return f"Use those of these keys that apply: {outline}\n{instruction}"
        return instruction

    def prompts(self, usual: str) -> list[Prompt]:
        fence = "```json\n"
        return [Prompt(leading(ALONE)), Prompt(leading(usual), fence), Prompt(opening=fence), Prompt(ALONE)]

    def stated(self, task: Task, rollout: Rollout, answer_format: AnswerFormat) -> str | None:
        value = stated_json(task, rollout).answer
        return None if value is None else Verbatim(value)

    def parts(self, task: Task, rollout: Rollout, correct: bool, answer_format: AnswerFormat) -> Parts:
        """A field counts where the reference has it, or the completion fills one of the source's fields unasked."""
        reference = canonical(task.answer or "")
        right: dict[str, bool] = {}
        faults = _faults(task, reference, stated_json(task, rollout).answer or "{}") if reference else {}
        for path, fault in faults.items():
            keys = [key for key in path if isinstance(key, str)]
            if keys and (fault != "extra" or _spelling(keys[-1]) + ":" in task.schema + task.shared_schema):
                name = ".".join(keys)
                right[name] = correct or (right.get(name, True) and not fault)
        return {"fields": right} if right and (task.schema or task.shared_schema) else {}


def _outline(values: Sequence[Any], depth: int) -> Any:
    """The keys and types of all these values. Keys that hardly repeat are part of the answer, so they aren't shown."""
    values = [value for value in values if value not in _EMPTY]
    if not (values and depth):
        return "any"
    if objects := [value for value in values if isinstance(value, dict)]:
        by_key = defaultdict(list)
        for key, part in (item for value in objects for item in value.items()):
            by_key[key].append(part)
        if len(by_key) > MOST_KEYS or sum(map(len, objects)) < LEAST_USES * len(by_key):
            return "object"
        return {key: _outline(parts, depth - 1) for key, parts in by_key.items()}
    if all(isinstance(value, list) for value in values):
        return [_outline([item for value in values for item in value], depth - 1)]
    types = {{str: "string", bool: "boolean", list: "any"}.get(type(value), "number") for value in values}
    return types.pop() if len(types) == 1 else "any"


def _merged(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return second | {key: _merged(part, second.get(key)) for key, part in first.items()}
    return [_merged(first[0], second[0])] if isinstance(first, list) and isinstance(second, list) else first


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


def _faults(task: Task, reference: str, answer: str) -> dict[Path, str]:
    """What is wrong with each field that either side fills, or "". An empty field is as good as none."""
    in_order = "[" in reference and bool(_IN_ORDER.search(asked_text(task).lower()))
    expected = json.loads(reference)
    try:
        stated = _aligned(expected, json.loads(answer), in_order)
    except RecursionError:
        stated = json.loads(answer)
    wanted, given = dict(_fields(expected)), dict(_fields(stated))
    if not wanted and not given:
        return {(): "" if _spelling(expected)[0] == answer[0] else "wrong"}
    faults = {path: "" if given.get(path) == value else "wrong" for path, value in wanted.items()}
    return faults | dict.fromkeys(wanted.keys() - given, "missing") | {p: "extra" for p in given if p not in wanted}


def _credit(faults: dict[Path, str]) -> tuple[float, str]:
    wrong = [path for path, fault in faults.items() if fault]
    if not wrong:
        return 1.0, "every field is right"
    right = len(faults) - len(wrong)
    detail = f"; {'.'.join(map(str, wrong[0]))!r:.80} is {faults[wrong[0]]}" if wrong[0] else ""
    return right / len(faults), f"{right} of {len(faults)} fields are right{detail}"


def _aligned(wanted: Any, given: Any, in_order: bool, *, is_item: bool = False) -> Any:
    """The given value, with each entity in a list moved to where the reference has it."""
    if isinstance(wanted, dict) and isinstance(given, dict):
        return {
            key: _aligned(wanted.get(key), part, in_order or bool(_ORDERED_KEY.search(key)))
            for key, part in given.items()
        }
    if not (isinstance(wanted, list) and isinstance(given, list)):
        return given
    # A list in a list is a tuple, such as a name and its type.
    if not (in_order or is_item) and _are_entities(wanted):
        given = _matched(wanted, given)
    pairs = zip(wanted, given, strict=False)
    return [*(_aligned(one, other, in_order, is_item=True) for one, other in pairs), *given[len(wanted) :]]


def _are_entities(items: list[Any]) -> bool:
    """Numbers are a vector or a sequence, and so are strings that repeat, such as a tag for each word."""
    texts = list(map(_spelling, items))
    repeats = len(set(texts)) < len(texts) and not any(isinstance(item, dict) for item in items)
    return all('"' in text for text in texts) and not repeats


def _matched(wanted: list[Any], given: list[Any]) -> list[Any]:
    """Equal items are paired first, then the likeliest. Those left over come last."""
    targets, spare = ({place: frozenset(_contents(item)) for place, item in enumerate(s)} for s in (wanted, given))
    places = defaultdict(list)
    for place, contents in spare.items():
        places[contents].append(place)
    partners = {target: places[contents].pop(0) for target, contents in targets.items() if places[contents]}
    taken = set(partners.values())
    left = [place for place in spare if place not in taken]
    lone = [target for target in targets if target not in partners]
    pairs = list(islice(product(lone, left), MOST_PAIRS))
    for target, place in sorted(pairs, key=lambda pair: -len(targets[pair[0]] & spare[pair[1]])):
        if target not in partners and place in left:
            partners[target] = place
            left.remove(place)
    return [*(given[partners[t]] if t in partners else _ABSENT for t in targets), *(given[place] for place in left)]


def _contents(item: Any) -> Iterator[tuple[Path, str]]:
    """Its fields, wherever they stand in the lists under its keys."""
    for path, value in _fields(item):
        yield (*path[:1], *(key for key in path[1:] if isinstance(key, str))), value


def _fields(whole: Any) -> Iterator[tuple[Path, str]]:
    """Each innermost value, as text: Python would take true for 1."""
    pending: list[tuple[Path, Any]] = [((), whole)]
    for path, value in pending:
        if isinstance(value, dict):
            pending.extend(((*path, key), part) for key, part in value.items() if part not in _EMPTY)
        if isinstance(value, list):
            pending.extend(((*path, place), part) for place, part in enumerate(value) if part is not _ABSENT)
        is_empty_item = value in ([], {}) and path
        if is_empty_item or not isinstance(value, dict | list):
            yield path, repr(value)
