"""Verdicts on math and multiple-choice responses."""

import re
from string import ascii_uppercase as LETTERS

from stepwell.core import Rollout, Task, Verdict
from stepwell.grading.equivalence import Equivalence, quick_compare
from stepwell.grading.extraction import extract_answer, marked_clause, outside_thinking
from stepwell.grading.numbers import plain_text
from stepwell.grading.settings import AnswerFormat

_LABELLED = re.compile(r"(?:(?i:option|choice)\s)?\(?\s?([A-Za-z])\s?(?:[).:]\s*(.*))?", re.DOTALL)


def grade_answer(task: Task, rollout: Rollout, equivalence: Equivalence, answer_format: AnswerFormat) -> Verdict:
    if task.answer is None:
        return Verdict.unscorable("no reference answer")
    found = extract_answer(rollout.text, answer_format, cut_off=rollout.finish == "length")
    if found.answer is None:
        return Verdict.binary(False, found.reason, well_formed=False)
    if task.choices:
        letter = chosen_letter(found.answer, rollout.text, task.choices)
        reason = f"chose {letter}" if letter else f"{found.answer!r:.80} names no single option"
        return Verdict.binary(letter == task.answer, reason, well_formed=letter is not None)

    outcomes = {equivalence.compare(reference, found.answer) for reference in (task.answer, *task.other_answers)}
    if outcomes == {"unreadable reference"}:
        return Verdict.unscorable(f"the reference {task.answer!r:.80} can't be parsed")
    remark = " (too costly to compare)" if "too slow" in outcomes else ""
    return Verdict.binary("same" in outcomes, f"answered {found.answer!r:.80}{remark}", well_formed=True)


def chosen_letter(answer: str, response: str, choices: tuple[str, ...]) -> str | None:
    """The option that an answer names, by its letter or by its whole text."""
    letters = LETTERS[: len(choices)]
    if (labelled := _LABELLED.fullmatch(plain_text(answer))) and (letter := labelled[1].upper()) in letters:
        more_letters = re.match(rf"[\s,(]*(?:or\b|and\b|[{letters}]\b(?![' ][a-z]))", labelled[2] or "")
        return None if more_letters else letter
    for text in filter(None, (marked_clause(outside_thinking(response)), answer)):
        matches = [c for c, choice in zip(letters, choices, strict=True) if _is_option(text, choice)]
        if len(matches) == 1 and answer in text:
            return matches[0]
    return None


def _is_option(text: str, choice: str) -> bool:
    return text.rstrip(".").casefold() == choice.rstrip(".").casefold() or bool(quick_compare(choice, text))
