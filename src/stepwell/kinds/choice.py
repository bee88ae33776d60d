"""Multiple choice. The reference is the right option's letter."""

import re
from string import ascii_uppercase as LETTERS

from stepwell.core import Rollout, Task, Verdict
from stepwell.grading.equivalence import quick_compare
from stepwell.grading.extraction import DOUBT, explicit_text, extract_answer, marked_clause, own_words
from stepwell.grading.numbers import plain_text
from stepwell.grading.phrases import bare_phrase, stated_phrases
from stepwell.grading.settings import AnswerFormat
from stepwell.kinds.base import BOX, Kind, Prompt, leading
from stepwell.kinds.math import MathGrader, ending_in_answer

_LABELLED = re.compile(r"(?:(?i:option|choice)\s)?\(?\s?([A-Za-z])\s?(?:[).:]\s*(.*))?", re.DOTALL)
_MENTION = re.compile(
    r"(?<!\w)\(([A-Z])\)|(?:\b(?i:option|choice|pick|choose|select|go with) |选项?|\*\*)([A-Z])(?![\w'])"
    r"|^\W*([A-Z])(?:[.)](?!\w)| is (?:the )?(?:correct|right|best|answer))"
)
_SENTENCE_END = re.compile(r"(?<=[a-z]{2})[.!?]\s")


class ChoiceGrader(MathGrader):
    """A row may declare the kind and list its options only in the question. It is then graded as math."""

    def obstacle(self, task: Task) -> str | None:
        return None

    def verdict(self, task: Task, rollout: Rollout) -> Verdict:
        if not task.choices:
            return super().verdict(task, rollout)
        letter, reason = chosen_letter(task, rollout, self.settings.answer_format)
        return Verdict.binary(letter == task.answer, reason, well_formed=letter is not None)


class Choice(Kind):
    name = "choice"
    grader = ChoiceGrader
    subject = "multiple-choice"
    declarable = False
    by_rule = True

    def instruction(self, *, large: bool, boxed_only: bool) -> str:
        if large or boxed_only:
            return BOX.format("the right option's letter")
        return "Give the letter of the right option."

    def prompts(self, usual: str) -> list[Prompt]:
        letter = "Reply with the letter of the right option alone."
        return [
            Prompt(letter),
            Prompt(BOX.format("the right option's letter"), style="reasoning"),
            Prompt(letter, "The answer is"),
            Prompt(leading(letter)),
            Prompt("", "Answer:"),
        ]

    def stated(self, task: Task, rollout: Rollout, answer_format: AnswerFormat) -> str | None:
        if not task.choices:
            return super().stated(task, rollout, answer_format)
        return chosen_letter(task, rollout, answer_format)[0]

    def reply(self, task: Task, answer_format: AnswerFormat) -> str:
        return ending_in_answer(self, task, answer_format)


def chosen_letter(task: Task, rollout: Rollout, answer_format: AnswerFormat) -> tuple[str | None, str]:
    """The option that a completion names, by its letter or by its whole text, or else why there is none."""
    text, cut_off = own_words(task, rollout), rollout.finish == "length"
    found = extract_answer(text, answer_format, cut_off=cut_off)
    letter = found.answer and _named_by(found.answer, text, task.choices)
    if not letter and answer_format == "any" and not cut_off and found.reason in ("", "no final answer"):
        letter = _unmarked_letter(text, task.choices)
    if letter:
        return letter, f"chose {letter}"
    return None, found.reason or f"{found.answer!r:.80} names no single option"


def _unmarked_letter(text: str, choices: tuple[str, ...]) -> str | None:
    """The option in the last sentence of a completion that marks no answer, or the one whose text it gives."""
    if explicit_text(text, "marked", cut_off=False):
        return None
    letters = LETTERS[: len(choices)]
    *earlier, line = [line for line in text.splitlines() if line.strip()] or [""]
    sentence = _SENTENCE_END.split(line.strip()[-1000:])[-1]
    named = {"".join(mention) for mention in _MENTION.findall(sentence)} & set(letters)
    if len(named) != 1:
        phrases = {phrase.casefold() for phrase in stated_phrases(text, "any", cut_off=False)}
        named = {c for c, choice in zip(letters, choices, strict=True) if bare_phrase(choice).casefold() in phrases}
        return named.pop() if len(named) == 1 and not _MENTION.search(sentence) else None
    letter = named.pop()
    ends_a_list = earlier and _MENTION.match(earlier[-1].lstrip("- ")) and _MENTION.match(line.lstrip("- "))
    doubted = DOUBT.search(sentence.replace(choices[letters.index(letter)], ""))
    return None if ends_a_list or doubted else letter


def _named_by(answer: str, text: str, choices: tuple[str, ...]) -> str | None:
    letters = LETTERS[: len(choices)]
    if (labelled := _LABELLED.fullmatch(plain_text(answer))) and (letter := labelled[1].upper()) in letters:
        more_letters = re.match(rf"[\s,(]*(?:or\b|and\b|[{letters}]\b(?![' ][a-z]))", labelled[2] or "")
        return None if more_letters else letter
    for said in filter(None, (marked_clause(text), answer)):
        matches = [c for c, choice in zip(letters, choices, strict=True) if _is_option(said, choice)]
        if len(matches) == 1 and answer in said:
            return matches[0]
    return None


def _is_option(text: str, choice: str) -> bool:
    return text.rstrip(".").casefold() == choice.rstrip(".").casefold() or bool(quick_compare(choice, text))
