"""Numbers, formulas and single words, compared by rule and by algebra."""

import re
from string import ascii_uppercase as LETTERS

from stepwell.core import Group, Model, Rollout, Task, Verdict
from stepwell.core.thinking import outside_thinking
from stepwell.grading.equivalence import Equivalence, equivalent, is_text, is_words, quick_compare
from stepwell.grading.extraction import extract_answer, own_words
from stepwell.grading.languages import UNSPACED
from stepwell.grading.numbers import parse_number, plain_text
from stepwell.grading.phrases import bare_phrase, phrase_words, stated_phrases
from stepwell.grading.restating import restates
from stepwell.grading.settings import AnswerFormat, RewardSettings
from stepwell.kinds.base import BOX, QUESTION, Ballots, Grader, Kind, Prompt, bare_answer, solution_text

MOST_WORDS = 3
"""Of an answer in words, which counts where no completion gives a value."""

BRIEFLY = "Answer in one short sentence."
EXAMPLES = f"""Examples:

A shelf holds 14 jars, and 6 are taken away. How many are left?
Calculation: 14 - 6 = 8

A van carries 3 crates of 12 melons and 5 loose ones. How many melons is that?
Calculation: 3 * 12 + 5 = 41

Four friends share 28 cards equally. How many does each get?
Calculation: 28 / 4 = 7

Now this one:

{QUESTION}"""

_LETTER = re.compile(r"\(? ?([A-J]) ?\)?")
_ASKS_FOR_RATIO = re.compile(r"\b(?:ratio|odds)\b", re.IGNORECASE)
_TWO_TERMS = re.compile(r"^(\d+) ?: ?(\d+)$")
_INLINE_OPTION = re.compile(r"(?<!\w)\(([A-J])\)|(?<!\S)([A-J])[.)](?= )")
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*=[^<>\n]*>>")
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?(?:/\d+)?|\.\d+")
_LETTERS = re.compile(rf"(?<![\\\w])[^\W\d_]{{2}}|[{UNSPACED}]")
_ANSWER_MARK = re.compile(r"\\boxed|\\fbox|<answer>|####")


class MathGrader(Grader):
    def __init__(self, settings: RewardSettings, judge: Model | None = None) -> None:
        super().__init__(settings)
        self.equivalence = Equivalence(settings.math_seconds)

    def obstacle(self, task: Task) -> str | None:
        readable = any(map(self.equivalence.can_read, (task.answer or "", *task.other_answers)))
        return None if readable else "the reference can't be parsed"

    def verdict(self, task: Task, rollout: Rollout) -> Verdict:
        text, cut_off, answer_format = own_words(task, rollout), rollout.finish == "length", self.settings.answer_format
        references = (task.answer or "", *task.other_answers)
        phrases = stated_phrases(text, answer_format, cut_off=cut_off) if any(map(_has_words, references)) else []
        for phrase in phrases:
            if any(_has_words(reference) and _same_phrase(reference, phrase) for reference in references):
                return Verdict.binary(True, f"answered {phrase!r:.80}", well_formed=True)
        found = extract_answer(text, answer_format, cut_off=cut_off)
        if found.answer is None:
            return Verdict.binary(False, found.reason, well_formed=False)

        outcomes = {reference: _compare(task, reference, found.answer, self.equivalence) for reference in references}
        if set(outcomes.values()) == {"unreadable reference"}:
            return Verdict.unscorable(f"the reference {task.answer!r:.80} can't be parsed")
        equal = [reference for reference, outcome in outcomes.items() if outcome == "same"]
        remark = " (too costly to compare)" if "too slow" in outcomes.values() else ""
        if equal and all(restates(task.question, reference, found.answer) for reference in equal):
            equal, remark = [], ", which restates the question"
        if equal and phrases and all(_counts_something_else(reference, phrases[-1]) for reference in equal):
            return Verdict.binary(False, f"answered {phrases[-1]!r:.80}", well_formed=True)
        return Verdict.binary(bool(equal), f"answered {found.answer!r:.80}{remark}", well_formed=True)

    def close(self) -> None:
        self.equivalence.close()


class Math(Kind):
    name = "math"
    grader = MathGrader
    tentative = True
    structured = False
    needs_working = True
    by_rule = True

    def instruction(self, *, large: bool, boxed_only: bool) -> str | None:
        return BOX.format("your final answer") if large or boxed_only else None

    def prompts(self, usual: str) -> list[Prompt]:
        return [
            Prompt(BOX.format("your final answer")),
            Prompt(BRIEFLY, "Calculation:", "brief"),
            Prompt('Work it out in a few short steps, and end with "The answer is" and the answer.'),
            Prompt(EXAMPLES, "Calculation:", "brief"),
            Prompt(""),
            Prompt("", "The calculation is", "brief"),
            Prompt("Reply with the answer alone.", style="direct"),
            Prompt("", "Let's take it step by step."),
            Prompt(BRIEFLY, style="brief"),
            Prompt(EXAMPLES, style="brief"),
            Prompt("", "The answer is", "direct"),
        ]

    def graded_as(self, task: Task, settings: RewardSettings) -> str:
        """Rules compare a word or a name only letter by letter, so a judge takes those if there is one."""
        return "judged" if settings.judge and is_words(task.answer or "") else self.name

    def recount(self, group: Group, ballots: Ballots, answer_format: AnswerFormat) -> Ballots | None:
        return with_phrases(group, ballots, answer_format)

    def reply(self, task: Task, answer_format: AnswerFormat) -> str:
        return ending_in_answer(self, task, answer_format)

    def hint(self, task: Task) -> str:
        reply = self.reply(task, "any")
        answers = (task.answer, *task.other_answers) if task.answer else ()
        return reply[: min((_first_sight(reply, answer) for answer in answers), default=0)]


def _has_words(reference: str) -> bool:
    return not reference.isdigit() and (is_text(reference) or bool(_LETTERS.search(reference)))


def _same_phrase(reference: str, phrase: str) -> bool:
    if is_text(reference):
        return bool(quick_compare(reference, phrase)) or phrase_words(reference) == phrase_words(phrase)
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
        options = _inline_options(task.question)
        if letters[0] and not letters[1] and options.get(letters[0][1]):
            return "same" if equivalence.compare(options[letters[0][1]], answer) == "same" else outcome
        if letters[1] and not letters[0] and options.get(letters[1][1]):
            return equivalence.compare(reference, options[letters[1][1]])
    return outcome


def _inline_options(question: str) -> dict[str, str]:
    """The options of a question that lists them in its own text, by letter."""
    _, *parts = _INLINE_OPTION.split(plain_text(question))
    options = {parts[i] or parts[i + 1]: parts[i + 2].strip(" ,;.") for i in range(0, len(parts), 3)}
    return options if len(options) > 1 and "".join(options) == LETTERS[: len(options)] else {}


def with_phrases(group: Group, ballots: Ballots, answer_format: AnswerFormat) -> Ballots | None:
    """Where no completion gives a value, a few words count as an answer."""
    if any(re.search(r"[\d\\]", ballot or "") for ballot in ballots):
        return None
    return [ballot or _phrase(rollout, answer_format) for ballot, rollout in zip(ballots, group.rollouts, strict=True)]


def _phrase(rollout: Rollout, answer_format: AnswerFormat) -> str | None:
    phrases = stated_phrases(outside_thinking(rollout.text), answer_format, cut_off=rollout.finish == "length")
    return phrases[-1] if phrases and len(phrases[-1].split()) <= MOST_WORDS else None


def ending_in_answer(kind: Kind, task: Task, answer_format: AnswerFormat) -> str:
    solution = solution_text(task)
    if not (task.answer and solution):
        return solution or bare_answer(task, answer_format)
    text = _CALCULATOR_NOTE.sub("", solution)
    stated = kind.stated(task, Rollout(text=text), answer_format)
    if stated and equivalent(task.answer, stated):
        return text
    answer = f"\\boxed{{{task.answer}}}" if answer_format == "boxed" else task.answer
    return f"{text}\nThe answer is {answer}."


def _first_sight(text: str, answer: str) -> int:
    places = [mark.start() for mark in _ANSWER_MARK.finditer(text)]
    if (number := parse_number(answer)) is None:
        spelt = r"\s*".join(map(re.escape, "".join(answer.split())))
        places += [match.start() for match in re.finditer(spelt, text, re.IGNORECASE)]
    else:
        values = ((match.start(), parse_number(match[0])) for match in _NUMBER.finditer(text))
        places += [place for place, seen in values if seen is not None and seen.value == abs(number.value)]
        places += [text.index(answer)] if not _NUMBER.fullmatch(answer) and answer in text else []
    return min(places, default=0)
