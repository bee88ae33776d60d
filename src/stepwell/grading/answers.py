"""Verdicts on math and multiple-choice responses."""

import re

from stepwell.core import Rollout, Task, Verdict
from stepwell.core.thinking import outside_thinking
from stepwell.grading.choices import chosen_letter, inline_options
from stepwell.grading.equivalence import Equivalence, is_text, quick_compare
from stepwell.grading.extraction import extract_answer
from stepwell.grading.languages import ascii_signs
from stepwell.grading.numbers import parse_number
from stepwell.grading.phrases import bare_phrase, stated_phrases
from stepwell.grading.restating import restates, without_echo
from stepwell.grading.settings import AnswerFormat

_LETTER = re.compile(r"\(? ?([A-J]) ?\)?")
_ASKS_FOR_RATIO = re.compile(r"\b(?:ratio|odds)\b", re.IGNORECASE)
_TWO_TERMS = re.compile(r"^(\d+) ?: ?(\d+)$")


def own_words(task: Task, rollout: Rollout) -> str:
    """The part of a response that can hold its answer."""
    return ascii_signs(without_echo(outside_thinking(rollout.text), task.question))


def grade_answer(task: Task, rollout: Rollout, equivalence: Equivalence, answer_format: AnswerFormat) -> Verdict:
    if task.answer is None:
        return Verdict.unscorable("no reference answer")
    text, cut_off = own_words(task, rollout), rollout.finish == "length"
    if task.choices:
        letter, reason = chosen_letter(text, task.choices, answer_format, cut_off=cut_off)
        return Verdict.binary(letter == task.answer, reason, well_formed=letter is not None)

    references = (task.answer, *task.other_answers)
    phrases = stated_phrases(text, answer_format, cut_off=cut_off) if any(map(_has_words, references)) else []
    for phrase in phrases:
        if any(_has_words(reference) and _same_phrase(reference, phrase) for reference in references):
            return Verdict.binary(True, f"answered {phrase!r:.80}", well_formed=True)
    found = extract_answer(text, answer_format, cut_off=cut_off)
    if found.answer is None:
        return Verdict.binary(False, found.reason, well_formed=False)

    outcomes = {reference: _compare(task, reference, found.answer, equivalence) for reference in references}
    if set(outcomes.values()) == {"unreadable reference"}:
        return Verdict.unscorable(f"the reference {task.answer!r:.80} can't be parsed")
    equal = [reference for reference, outcome in outcomes.items() if outcome == "same"]
    remark = " (too costly to compare)" if "too slow" in outcomes.values() else ""
    if equal and all(restates(task.question, reference, found.answer) for reference in equal):
        equal, remark = [], ", which restates the question"
    if equal and phrases and all(_counts_something_else(reference, phrases[-1]) for reference in equal):
        return Verdict.binary(False, f"answered {phrases[-1]!r:.80}", well_formed=True)
    return Verdict.binary(bool(equal), f"answered {found.answer!r:.80}{remark}", well_formed=True)


def _has_words(reference: str) -> bool:
    return not reference.isdigit() and (is_text(reference) or bool(re.search(r"(?<![\\\w])[^\W\d_]{2}", reference)))


def _same_phrase(reference: str, phrase: str) -> bool:
    if is_text(reference):
        return bool(quick_compare(reference, phrase))
    return bare_phrase(reference) == phrase


def _counts_something_else(reference: str, phrase: str) -> bool:
    wanted, given = parse_number(reference), parse_number(phrase)
    return bool(wanted and given and not wanted.counts_the_same(given))


def _compare(task: Task, reference: str, answer: str, equivalence: Equivalence) -> str:
    """Adds what only the question tells: that 3:10 is no time of day, and what its letters stand for."""
    if ":" in reference and _ASKS_FOR_RATIO.search(task.question):
        reference, answer = (_TWO_TERMS.sub(r"\1/\2", side) for side in (reference, answer))
    outcome = equivalence.compare(reference, answer)
    if outcome == "different" and ("A)" in task.question or "A. " in task.question):
        letters = [_LETTER.fullmatch(bare_phrase(side)) for side in (reference, answer)]
        options = inline_options(task.question)
        if letters[0] and not letters[1] and options.get(letters[0][1]):
            return "same" if equivalence.compare(options[letters[0][1]], answer) == "same" else outcome
        if letters[1] and not letters[0] and options.get(letters[1][1]):
            return equivalence.compare(reference, options[letters[1][1]])
    return outcome
