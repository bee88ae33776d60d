"""Verdicts on responses that should name one of a data set's labels."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from stepwell.core import Rollout, Task, Verdict
from stepwell.core.thinking import outside_thinking
from stepwell.data.latex import last_box
from stepwell.grading import languages
from stepwell.grading.extraction import Extraction, explicit_text, tagged_answer
from stepwell.grading.languages import WORD_CHARACTER, ascii_signs
from stepwell.grading.settings import AnswerFormat

MAX_CHARACTERS = 4000
CONTEXT = 60

_SEPARATOR = re.compile(r"(?<=\w)[\s_-]+(?=\w)")
_EDGE = rf"(?:(?<!{WORD_CHARACTER})|(?!{WORD_CHARACTER}))"
_EVERYDAY_WORDS = ("a", "i", "no", "none", "other")
_SENTENCE = re.compile(r"[^.!?\n\"“”:]+")
_MARKUP = re.compile(r"\\(?:text|math)[a-z]*|\\(?=[_ ])|[*`${}]|(?<!\w)_+|_+(?!\w)")
_DENIAL = (
    r"(?:\b(?:not(?! only)|no|non|nothing|unrelated|never|neither|nor|cannot|except)\b"
    rf"|\b(?:rather than|other than|instead of|anything but)\b|n['’]t\b|{languages.DENIAL}|[不非])"
)
_DENIED_NEXT = re.compile(rf"{_DENIAL}(?:[ -]+(?!but\b|so\b|because\b)[\w']+){{0,5}}[ \"'“(-]*$", re.IGNORECASE)
_RETRACTED = re.compile(
    rf"[\"'”)]?(?: (?:is|was|would be|does)(?: not|n['’]t| wrong| incorrect)\b|\?\sno\b|{languages.DENIAL_AFTER})",
    re.IGNORECASE,
)
_HEDGE = re.compile(rf"\b(?:or|maybe|perhaps|possibly|could|might|also|actually|wait)\b|{languages.OR}", re.IGNORECASE)
_SECOND_THOUGHT = re.compile(rf"(?:</answer>)?\W{{0,8}}(?:{_HEDGE.pattern}).*", re.IGNORECASE)
_CLAUSE_START = re.compile(r"(?:^|[.:!?\n]|\b(?:label|category|class|sentiment|intent) is)[\s\"'“(\[-]*$")
_CLAUSE_END = re.compile(r"[ \"'”)\]]*(?:$|[.,;!\n(]|[-–—] |because\b|since\b)")


def grade_label(task: Task, rollout: Rollout, answer_format: AnswerFormat) -> Verdict:
    if task.answer is None:
        return Verdict.unscorable("no reference answer")
    found = named_label(task, rollout, answer_format)
    if found.answer is None:
        return Verdict.binary(False, found.reason, well_formed=False)
    correct = found.answer in (task.answer, *task.other_answers)
    return Verdict.binary(correct, f"chose {found.answer!r:.80}", well_formed=True)


def named_label(task: Task, rollout: Rollout, answer_format: AnswerFormat) -> Extraction:
    """The one label that a response commits to, spelt as the data set spells it."""
    labels = task.labels or tuple(filter(None, (task.answer, *task.other_answers)))
    text, cut_off = outside_thinking(rollout.text), rollout.finish == "length"
    found = None
    if explicit := explicit_text(text, answer_format, cut_off=cut_off):
        second_thought = _SECOND_THOUGHT.match(text.rpartition(explicit)[2])
        found = _chosen(f"{explicit} {second_thought[0]}" if second_thought else explicit, labels, task.question)
    # "The answer is clear" may lead up to a label, but a box or tags hold all that was meant.
    if found is None and answer_format == "any" and not (cut_off or last_box(text) or tagged_answer(text)):
        found = _chosen(text, labels, task.question)
    return found or Extraction(None, "cut off before an answer" if cut_off else "names no label")


def _chosen(text: str, labels: tuple[str, ...], question: str) -> Extraction | None:
    if text.strip() in labels:
        return Extraction(text.strip())
    if len(text) > MAX_CHARACTERS:
        text = f"{text[: MAX_CHARACTERS // 2]}\n{text[-MAX_CHARACTERS // 2 :]}"
    text = _MARKUP.sub("", ascii_signs(text))
    mentions = list(_own_mentions(text, labels, question))
    if not mentions:
        return None
    affirmed = [(label, match) for label, match in mentions if not _is_denied(match)]
    if not affirmed:
        return Extraction(None, "the label is denied")
    named = {label for label, _ in affirmed}
    if len(named) > 1 and not _is_list([match for _, match in affirmed]):
        # An explanation may speak of other labels, once one has been given by itself.
        named = {label for label, match in affirmed if _stands_alone(match)}
    return Extraction(named.pop()) if len(named) == 1 else Extraction(None, "several labels are named")


def _own_mentions(text: str, labels: tuple[str, ...], question: str) -> Iterator[tuple[str, re.Match[str]]]:
    """The labels in a text, without those in sentences that are copied from the question."""
    pattern, ordered = _finder(labels)
    asked = _words(ascii_signs(question))
    copied = [
        range(*sentence.span())
        for sentence in _SENTENCE.finditer(text)
        if _words(sentence[0]) in asked and not pattern.fullmatch(sentence[0].strip(" '()"))
    ]
    if _words(text) != asked:
        for match in pattern.finditer(text):
            if match.lastindex and not any(match.start() in span and match.end() - 1 in span for span in copied):
                yield ordered[match.lastindex - 1], match


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))


@lru_cache(maxsize=64)
def _finder(labels: tuple[str, ...]) -> tuple[re.Pattern[str], list[str]]:
    """A pattern with a group for each label. The longest comes first, so that "not spam" is never "spam"."""
    ordered = sorted(labels, key=len, reverse=True)
    groups = "|".join(f"({_spellings(label)})" for label in ordered)
    return re.compile(rf"{_EDGE}(?<!\d[.,])(?!(?<=-)\d)(?:{groups}){_EDGE}(?![.,]\d|[+#])", re.IGNORECASE), ordered


def _spellings(label: str) -> str:
    words = _SEPARATOR.split(_MARKUP.sub("", ascii_signs(label)).strip() or label)
    spellings = r"[\s_-]+".join(map(re.escape, words))
    # In "a guess" and "no idea", these are no labels.
    everyday = label.casefold() in _EVERYDAY_WORDS
    return rf"{spellings}(?! (?!(?:or|and|because|since|it|is)\b)\w)" if everyday else spellings


def _before(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - CONTEXT) : match.start()]


def _is_denied(match: re.Match[str]) -> bool:
    return bool(_DENIED_NEXT.search(_before(match)) or _RETRACTED.match(match.string, match.end()))


def _stands_alone(match: re.Match[str]) -> bool:
    return bool(_CLAUSE_START.search(_before(match)) and _CLAUSE_END.match(match.string, match.end()))


def _is_list(matches: list[re.Match[str]]) -> bool:
    """Whether any label follows another directly, or is offered as a second thought."""
    for first, second in pairwise(matches):
        between = first.string[first.end() : second.start()]
        adjacent = not re.search(r"[^\W\d]", between.replace(" and ", ""))
        if first.lastindex != second.lastindex and (adjacent or _HEDGE.search(between[-CONTEXT:])):
            return True
    return False
