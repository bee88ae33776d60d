"""Short answers, such as a span, a name or a normalised string. They are compared word by word, without a judge."""

import re
from collections import Counter
from dataclasses import replace

from stepwell.core import Rollout, Task, Verdict
from stepwell.core.thinking import outside_thinking
from stepwell.grading.equivalence import Verbatim, is_text, is_words
from stepwell.grading.extraction import DOUBT, explicit_text, own_words
from stepwell.grading.languages import UNSPACED
from stepwell.grading.literals import LITERAL, compare_literals
from stepwell.grading.numbers import parse_number
from stepwell.grading.phrases import bare_phrase, phrase_words, stated_phrases
from stepwell.grading.settings import AnswerFormat, RewardSettings
from stepwell.kinds.base import BOX, Evidence, Grader, Kind, Prompt, asked_text, leading
from stepwell.kinds.judged import is_prose
from stepwell.kinds.math import ending_in_answer

FEW_WORDS = 4
MOST_WORDS = 30
"""Of an answer that is a name, or is made of the question's own words."""
MAX_CHARACTERS = 2000

_ABOUT_CASE = re.compile(
    r"\b(?:(?:upper|lower|title|sentence|camel|pascal|snake|kebab|proper|true)[-_ ]?cas(?:e|ed|ing)\b"
    r"|capitali[sz](?:e|ation)\b(?! on)|capital letters|all[- ]caps\b|in capitals\b)",
    re.IGNORECASE,
)
_UNSPACED_TEXT = re.compile(rf"(?=.*[{UNSPACED}])[\d ·{UNSPACED}]+")
_QUOTED = re.compile(r"[\"“'`]([^\"“”`\n]+)[\"”'`]")
_SEVERAL = re.compile(r"[,;/\n]|\band\b")
_SECOND_THOUGHT = re.compile(r"(?:</answer>)?\W{0,8}(?:or|maybe|perhaps|possibly)\b", re.IGNORECASE)


class TextGrader(Grader):
    def verdict(self, task: Task, rollout: Rollout) -> Verdict:
        references = (task.answer or "", *task.other_answers)
        if rollout.finish != "length" and self.settings.answer_format == "any" and rollout.text.strip() in references:
            return Verdict.binary(True, "the same words as the reference", well_formed=True)
        phrases = _phrases(task, rollout, self.settings.answer_format)
        if not phrases:
            return Verdict.binary(False, "no single final answer", well_formed=False)
        split = _spelling if _spelling_is_the_task(task) else phrase_words
        score, phrase = max(
            (_credit(split(reference), split(phrase)) * _commits(reference, phrase), phrase)
            for reference in references
            for phrase in phrases
        )
        return Verdict(score=score, correct=score == 1, reason=f"answered {phrase!r:.80}", well_formed=True)


class Text(Kind):
    name = "text"
    grader = TextGrader
    subject = "general knowledge"
    tentative = True
    structured = False

    def refine(self, source: Evidence) -> dict[int, Task]:
        """A word among numbers and formulas stays math. A source that is mostly short answers is text throughout."""
        rest = {index: task for index, task in source.undecided.items() if source.tasks[index].kind == task.kind}
        short = {index for index, task in rest.items() if _is_short_text(task)}
        if short and 2 * len(short) >= sum(task.labelled for task in rest.values()):
            short |= {i for i, task in rest.items() if len((task.answer or "").split()) <= MOST_WORDS}
        else:
            short = {i for i in short if rest[i].kind == "judged" or _UNSPACED_TEXT.fullmatch(rest[i].answer or "")}
        return {index: replace(rest[index], kind=self.name) for index in short}

    def instruction(self, *, large: bool, boxed_only: bool) -> str:
        return BOX.format("your final answer") if boxed_only else "Reply with the answer alone."

    def prompts(self, usual: str) -> list[Prompt]:
        return [
            Prompt(leading("Reply with the answer alone.")),
            Prompt(BOX.format("your final answer"), style="reasoning"),
            Prompt(opening="Answer:"),
            Prompt("Reply in as few words as you can."),
            Prompt("", "The answer is"),
        ]

    def graded_as(self, task: Task, settings: RewardSettings) -> str:
        answer = task.answer or ""
        if settings.judge and (is_prose(answer) or is_words(answer)):
            return "judged"
        is_value = parse_number(answer) and not re.match(r"0\d|\+", answer)
        return "math" if is_value or re.search(r"(?<![\w:])\\[a-z]{2}", answer) else self.name

    def stated(self, task: Task, rollout: Rollout, answer_format: AnswerFormat) -> str | None:
        phrases = _phrases(task, rollout, answer_format)
        return Verbatim(phrases[-1]) if phrases else None

    def reply(self, task: Task, answer_format: AnswerFormat) -> str:
        return ending_in_answer(self, task, answer_format)


def _is_short_text(task: Task) -> bool:
    """Whether a right reply would use the same words. An explanation can be put in many ways."""
    answer = task.answer or ""
    words = answer.split()
    if re.fullmatch(LITERAL, answer):  # The question's own date, to be written in another form.
        return any(compare_literals(answer, given) for given in re.findall(LITERAL, task.question))
    if not words or len(words) > MOST_WORDS or parse_number(answer) or "\\" in answer:
        return False
    if not (is_text(answer) or is_prose(answer) or _UNSPACED_TEXT.fullmatch(answer)):
        return False
    if len(words) <= FEW_WORDS:
        return True
    is_name = 2 * sum(not word[0].islower() for word in words) > len(words)
    return is_name or set(phrase_words(answer)) <= set(phrase_words(task.question))


def _phrases(task: Task, rollout: Rollout, answer_format: AnswerFormat) -> list[str]:
    cut_off = rollout.finish == "length"
    text = outside_thinking(rollout.text) if _spelling_is_the_task(task) else own_words(task, rollout)
    explicit = explicit_text(text, answer_format, cut_off=cut_off)
    if explicit and _SECOND_THOUGHT.match(text.rpartition(explicit)[2]):
        return []
    phrases = stated_phrases(text, answer_format, cut_off=cut_off)
    has_lines = "\n" in (explicit or text).strip() and "\n" not in (task.answer or "")
    return [phrase for phrase in phrases if not (has_lines and phrase == bare_phrase(explicit or text))]


def _spelling_is_the_task(task: Task) -> bool:
    """Whether the question speaks of case, or its input would pass for the answer if only the words counted."""
    asked = asked_text(task)
    if _ABOUT_CASE.search(f"{asked[:MAX_CHARACTERS]}\n{asked[-MAX_CHARACTERS:]}"):
        return True
    question, answer = task.question[-MAX_CHARACTERS:], task.answer or ""
    inputs = [question, question.partition(":")[2], question.rpartition("\n")[2], *_QUOTED.findall(question)]
    words = phrase_words(answer)
    return answer not in question and any(phrase_words(given) == words for given in inputs)


def _spelling(text: str) -> list[str]:
    return bare_phrase(text).split()


def _commits(reference: str, phrase: str) -> bool:
    """A hedge, a denial or a list of guesses earns nothing, though it holds the right words."""
    if phrase_words(reference) == phrase_words(phrase):
        return True
    return all(len(marks.findall(phrase)) <= len(marks.findall(reference)) for marks in (DOUBT, _SEVERAL))


def _credit(wanted: list[str], given: list[str]) -> float:
    """The F1 of the words. One is added below, so that the right words in another order fall short of a match."""
    shared = (Counter(wanted) & Counter(given)).total()
    return 1.0 if wanted == given else 2 * shared / (len(wanted) + len(given) + 1)
