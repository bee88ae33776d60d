"""Finds the final answer in a completion."""

import re
from dataclasses import dataclass

from stepwell.core import Rollout, Task
from stepwell.core.thinking import outside_thinking
from stepwell.grading import languages
from stepwell.grading.languages import UNSPACED, WORD_CHARACTER, ascii_signs
from stepwell.grading.latex import Box, last_box
from stepwell.grading.literals import LITERAL
from stepwell.grading.numbers import NUMBER, parse_number, plain_text
from stepwell.grading.restating import without_echo
from stepwell.grading.settings import AnswerFormat

MAX_ANSWER_CHARACTERS = 1000
MAX_JOINED_BOXES = 16
MAX_MARKERS = 16
ANSWER_TAGS = ("answer", "SOLUTION", "solution")

_MARKER = re.compile(
    r"(?=[#abcfr])"  # Here and below, a look at the first character makes the search several times faster.
    r"(?:####|\banswer\b[*_ ]{0,4}(?:to [^.:\n]{1,80}? )?"
    r"(?:(?:is|was|would be|should be|will be)(?![a-z])[*_ ]{0,4}:?|[:=])"
    r"|\bfinal answer[*_ ]{0,4}\n|\b(?:correct|best|right) (?:option|choice) is\b)",
    re.IGNORECASE,
)
_CHECKING = re.compile(r"(?:check|verify|confirm|test)(?:ing)?(?: of)?(?: the| this| that| our| my)? $", re.IGNORECASE)
_REMARK = re.compile(
    r"(?:\w+ly |also |indeed )?(?:consistent|reasonable|plausible|valid|correct|verified|confirmed|based)\b"
)
_CORRECTION = re.compile(r"\b(?:wait|no|actually|sorry|wrong|mistake|however|but|final|correct\w*)\b", re.IGNORECASE)
_JSON_ANSWER = re.compile(
    r'"(?:final[_ ]?)?answer"\s*:\s*("(?:[^"\\]|\\.){1,1000}"|[-\d.eE+]+(?=\s*[,}]))', re.IGNORECASE
)
_HEADING = re.compile(r"\d+[.)]\s+\D|.*:\W*$|(?:step|part|case|example|method)\b", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<!\b[ap]\.m)[.!?](?:\s|$)(?<!\\!\s)|\n")
_EXPLANATION = re.compile(
    r"[,;]?\s(?:because|since|as|which|so|where|when|given|therefore|and not|not)\b|\s[-–—]\s(?=[a-z]{3})"
)
_DENIAL = r"(?:\b(?:not|never|neither|nor|cannot|anything but|other than)\b|n['’]t\b|\\neq?\b|≠|!="
_DENIAL += rf"|{languages.DENIAL})"
_FILLER_WORDS = "be|equal|equals|to|exactly|just|simply|really|the|answer|is|it|it's|think|believe|that|option"
_FILLER = rf"(?:\s|[$*:(\[]|\\[(\[]|\b(?:{_FILLER_WORDS})\b)"
_DENIED_NEXT = re.compile(rf"{_DENIAL}{_FILLER}{{0,24}}$", re.IGNORECASE)
_DENYING = re.compile(rf"(?:\w+ly\s+)?\W{{0,4}}{_DENIAL}", re.IGNORECASE)
_RETRACTED = re.compile(
    r"[\s$*.,]{0,8}(?:\\[)\]])?\s?(?:(?:is|was|would be) (?:not|wrong|incorrect)\b|" + languages.DENIAL_AFTER + ")",
    re.IGNORECASE,
)
_BOUND = r"(?:at least|at most|(?:more|less|greater|fewer|larger|smaller) than|between|over|under|above|below)"
_BOUNDED_NEXT = re.compile(rf"\b{_BOUND}[\s$*]{{0,4}}$", re.IGNORECASE)
_OR = (
    r"(?:\b(?:or|maybe|perhaps|possibly|alternatively)\b"
    r"(?:[\s,]{1,3}(?:it|is|could|might|may|be|maybe|perhaps|possibly|also)\b){0,4}"
    r"|\b(?:but )?it (?:could|might|may) (?:also )?be\b"
    rf"|{languages.OR})"
)
DOUBT = re.compile(rf"{_DENIAL}|{_OR}|\b(?:wrong|incorrect|unlikely)\b|\?", re.IGNORECASE)
"""Words with which a sentence commits to nothing."""
_GAP = r"(?:[\s$*.,;?()]|\\[()\[\],;]|\\q?quad|\\text\{|\}){0,12}"
_VALUE = rf"(?P<value>{NUMBER}|(?-i:[A-J])\b(?![' ][a-z]))"
_OTHER_AFTER = re.compile(rf"{_GAP}(?:[a-z]{{2,20}} )?{_OR}{_GAP}{_VALUE}", re.IGNORECASE)
_OTHER_BEFORE = re.compile(
    rf"(?=(?-i:[-−.\dA-J]))(?<!{WORD_CHARACTER})(?<!\.){_VALUE}{_GAP}(?:[a-z]{{2,20}} )?{_OR}{_GAP}$", re.IGNORECASE
)
_LIST_BEFORE = re.compile(rf"(?<![\w.]){NUMBER},\s(?:and\s)?$")
_JOINER = re.compile(rf"{_GAP}(?P<word>{_OR}|\band\b)?{_GAP}(?:[a-z]\s?=\s?)?", re.IGNORECASE)
_SOFTENER = re.compile(
    r"(?:(?:therefore|thus|indeed|simply|just|clearly|probably|approximately|about|either|equal to)[\s,]+)+",
    re.IGNORECASE,
)
_MATH_SPAN = re.compile(r"\$\$(.+?)\$\$|\$(?!\d[\d.,]*\s+[a-z]{2})(.+?)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL)
_NUMBER = re.compile(
    rf"(?=[-−.\dADFJMNOS])(?<!{WORD_CHARACTER})(?<!\.)(?:{LITERAL}|-?\d{{1,9}},\d\d?(?!,?\d)|{NUMBER})"
)
_PROSE = re.compile(
    rf"(?<![\\a-zA-Z{{])(?!sqrt|sin|cos|tan|log|exp|inf)[a-zA-Z]{{3,}}|(?<!\{{)(?<![^\W\d])[{UNSPACED}\u0400-\u0dff]"
)
_COPULA = re.compile(r"\b(?:is|are|equals)\s+(?=[-−$\d]|\\[(\[])")
_NAME = re.compile(r"(?:\$|\\\()(?:[A-Z]{1,4}|[a-zA-Z](?:\([a-z]\))?)(?:\$|\\\))")
_CONDITION = re.compile(r"\b(?:at|when|for|if) $", re.IGNORECASE)
_POLITE_ENDING = re.compile(rf"\s?(?:{languages.POLITE_ENDING})$")
_SCALE = re.compile(rf"\s(?:hundred|thousand|million|billion|trillion)\b|[{''.join(languages.SCALES)}]")
_QUALIFIER = re.compile(r"(?: [a-z]+){1,3} (?:in|for|over|per|after|during|across)(?: the| all| those)? ")
_WORKED_SUM = re.compile(r"(?:[-+*/×÷x\d\s.,()]|\\times|\\div|\\cdot)+=")
_LETTER = re.compile(r"(?:(?i:option|choice)\s)?\(?([A-Z])(?:\)|[.:,]|$|\s[-–(])")


@dataclass(frozen=True)
class Extraction:
    answer: str | None
    reason: str = ""
    """Why there is no answer."""


def extract_answer(completion: str, answer_format: AnswerFormat = "any", *, cut_off: bool = False) -> Extraction:
    """The last answer that the completion commits to. A hedge comes back whole, as "a or b".

    In a completion that was cut off, only an answer that is marked and visibly complete counts.
    """
    text = ascii_signs(outside_thinking(completion))
    found = _explicit(text, answer_format, cut_off)
    if found is None and answer_format == "any" and not cut_off:
        found = _unmarked(text.strip()[-MAX_ANSWER_CHARACTERS:])
    if found is None:
        return Extraction(None, "cut off before an answer" if cut_off else "no final answer")
    if found.answer and len(found.answer) > MAX_ANSWER_CHARACTERS:
        return Extraction(None, "the answer is too long")
    return found


def final_answer(response: str, answer_format: AnswerFormat = "any") -> str | None:
    """The answer that a finished response commits to, or None if it is not well-formed."""
    return extract_answer(response, answer_format).answer


def own_words(task: Task, rollout: Rollout) -> str:
    """The part of a completion that can hold its answer."""
    text = ascii_signs(without_echo(outside_thinking(rollout.text), task.question))
    return languages.without_digit_groups(text, task.answer or "")


def stated_value(task: Task, rollout: Rollout, answer_format: AnswerFormat) -> str | None:
    """The final answer, and of a worked sum only the result."""
    answer = extract_answer(own_words(task, rollout), answer_format, cut_off=rollout.finish == "length").answer
    if not answer:
        return None
    working, equals, result = plain_text(answer).rpartition("=")
    worked_out = equals and _WORKED_SUM.fullmatch(working.replace("=", "") + "=") and parse_number(result)
    return result.strip() if worked_out else answer


def free_form_answer(completion: str, answer_format: AnswerFormat = "any", *, cut_off: bool = False) -> str | None:
    """An answer in words, kept whole. Without a box or a marker, it is the end of the completion."""
    text = outside_thinking(completion)
    if box := last_box(text):
        return plain_text(box.content) if box.content and "\\text" in box.content else box.content or None
    answer = explicit_text(text, answer_format, cut_off=cut_off)
    if answer is None and answer_format == "any" and not cut_off:
        answer = text.strip()[-MAX_ANSWER_CHARACTERS:]
    return answer[: 4 * MAX_ANSWER_CHARACTERS] if answer else None


def explicit_text(text: str, answer_format: AnswerFormat, *, cut_off: bool) -> str | None:
    """All that is in the last box or tags, or on the line after the last marker."""
    box, (answer, end) = last_box(text), _delimited(text, answer_format)
    if box and (answer is None or box.start >= end or last_box(answer)):
        return _boxed(text, box).answer
    if answer_format == "boxed":
        return None
    if answer is None and (clause := marked_clause(text)) and not (cut_off and text.rstrip("* ").endswith(clause)):
        return clause
    return answer


def tagged_answer(text: str) -> str | None:
    return _tagged(text)[0]


def _tagged(text: str) -> tuple[str | None, int]:
    """What the last pair of answer tags holds, and where that ends."""
    for tag in ANSWER_TAGS:
        head, closed, _ = text.rpartition(f"</{tag}>")
        if closed and f"<{tag}>" in head:
            return head.rpartition(f"<{tag}>")[2].strip(), len(head)
    return None, 0


def marked_clause(text: str) -> str | None:
    """The whole line after the last marker, for answers that are prose."""
    markers = _markers(text, 0)
    return text[markers[-1].end() :].strip().partition("\n")[0].strip("* ") if markers else None


def _explicit(text: str, answer_format: AnswerFormat, cut_off: bool) -> Extraction | None:
    box, (tagged, end) = last_box(text), _delimited(text, answer_format)
    if tagged and not (box and box.start >= end) and not last_box(tagged):
        box = None
    else:
        tagged, end = None, box.end if box else 0
    markers = [] if answer_format == "boxed" or not text[end:].strip("$.* \n") else _markers(text, end)
    vague = None
    for marker in reversed(markers[-MAX_MARKERS:]):
        found, is_value = _after_marker(text, marker, cut_off)
        if is_value and not _is_remark(text, marker, box.content if box else tagged, end):
            return found
        vague = vague or found  # "The answer is correct" must not displace an answer.
    if tagged:
        return _clause_value(tagged[: MAX_ANSWER_CHARACTERS + 1])[0]
    if box:
        return _boxed(text, box)
    return None if vague and answer_format == "any" and not cut_off and _ends_in_number(text, markers[-1]) else vague


def _delimited(text: str, answer_format: AnswerFormat) -> tuple[str | None, int]:
    """The answer in the last tags, or in a JSON field of that name, and where it ends."""
    if answer_format == "boxed":
        return None, 0
    tagged, end = _tagged(text)
    if tagged is not None:
        return tagged, end
    fields = list(_JSON_ANSWER.finditer(text)) if 'nswer"' in text else []
    if not fields:
        return None, 0
    # A backslash that stands alone starts LaTeX, though JSON would read \frac as a form feed.
    return fields[-1][1].strip('"').replace("\\\\", "\\"), fields[-1].end()


def _markers(text: str, start: int) -> list[re.Match[str]]:
    return list(_MARKER.finditer(text, start)) or languages.answer_markers(text, start)


def _is_remark(text: str, marker: re.Match[str], given: str | None, given_end: int) -> bool:
    """Whether a marker only leads to a check of an answer, or to a sentence around the one just given."""
    line = text[marker.end() : marker.end() + 300].lstrip(" \n:*_").partition("\n")[0]
    checks = marker[0].endswith(":") and _CHECKING.search(text, max(0, marker.start() - 30), marker.start())
    if (checks and "=" in line) or _REMARK.match(line):
        return True
    if not given or DOUBT.search(line) or not re.match(r"[^\W\d]{2}", line) or _SOFTENER.match(line):
        return False
    repeats = re.search(rf"(?<![\w.]){re.escape(given)}(?![.,]?\w)", line)
    describes = checks or marker[0].rstrip().endswith("is")
    return bool(repeats or (describes and not _CORRECTION.search(text, given_end, marker.end() + 20)))


def _ends_in_number(text: str, marker: re.Match[str]) -> bool:
    return _NUMBER.search(text, max(marker.end(), len(text) - MAX_ANSWER_CHARACTERS)) is not None


def _boxed(text: str, box: Box) -> Extraction:
    if not box.content:
        return Extraction(None, "the last box is empty" if box.content == "" else "the last box is never closed")
    answer, first = box.content, box
    for _ in range(MAX_JOINED_BOXES):
        earlier = last_box(text, first.start)
        between = text[earlier.end : first.start] if earlier else ""
        joiner = _JOINER.fullmatch(between) if earlier and earlier.end <= first.start and len(between) < 80 else None
        if not (earlier and earlier.content and joiner) or (not joiner["word"] and "\n" in between):
            break
        if earlier.content != first.content:
            answer = earlier.content + (", " if (joiner["word"] or "and").lower() == "and" else " or ") + answer
        first = earlier
    return _in_context(answer, text[max(0, first.start - 100) : first.start], text[box.end : box.end + 100])


def _in_context(answer: str, before: str, after: str) -> Extraction:
    # No digit can follow a denial or another guess, so the searches start at the last number.
    number_end = max(map(before.rfind, "0123456789")) + 1
    number_start = len(before[:number_end].rstrip("0123456789.,/ -−+eE"))
    if _DENIED_NEXT.search(before, max(number_end, before.rfind(".") + 1)) or _RETRACTED.match(after):
        return Extraction(None, "the answer is denied")
    if other := _OTHER_AFTER.match(after):
        answer = f"{answer} or {other['value']}"
    if other := _OTHER_BEFORE.search(before, max(0, number_start - 1)):
        answer = f"{other['value']} or {answer}"
    return Extraction(answer)


def _after_marker(text: str, marker: re.Match[str], cut_off: bool) -> tuple[Extraction | None, bool]:
    rest = text[marker.end() : marker.end() + 2 * MAX_ANSWER_CHARACTERS]
    if marker[0].endswith("is") and re.match(r"n['’]t", rest):
        return Extraction(None, "the answer is denied"), True
    rest = rest.lstrip(" \t\r\n:*_#")
    line = rest.partition("\n")[0]
    if marker[0] == "####" and (_HEADING.match(line) or (_PROSE.match(line) and rest[len(line) :].strip())):
        return None, False  # A Markdown heading.
    span = _MATH_SPAN.match(rest)
    end = _SENTENCE_END.search(rest, span.end() if span else 0)
    if cut_off and (end is None or (end[0] == "." and end.end() == len(rest))):
        return None, False  # The next token might have been another digit.
    stop = end.start() if end else len(rest)
    found, is_value = _clause_value(rest[:stop])
    if found and found.answer:
        found = _in_context(found.answer, text[max(0, marker.start() - 100) : marker.end()], rest[stop : stop + 100])
    return found, is_value


def _clause_value(clause: str) -> tuple[Extraction | None, bool]:
    """The value in the words after a marker, and whether it is a number, a letter or a formula."""
    clause = re.sub(r"\*\*(?!\s?\d+\s?[-+*/)])|`", "", clause) if not re.search(r"[\w)]\*\*[\w(]", clause) else clause
    clause = clause.strip(" \t\r\n*_")
    if softener := _SOFTENER.match(clause):
        clause = clause[softener.end() :]
    if _DENYING.match(clause):
        return Extraction(None, "the answer is denied"), bool(re.search(r"\d|\b[A-J]\b", clause))
    explanation = _EXPLANATION.search(clause)
    head, tail = (clause[: explanation.start()], clause[explanation.start() :]) if explanation else (clause, "")
    head = _POLITE_ENDING.sub("", head.strip(" ,;"))
    if not head:
        return None, False
    if (letter := _LETTER.match(head)) and not re.match(
        r"[\s,(]*(?:or\b|and\b|[A-Z]\b(?![' ][a-z]))", head[letter.end() :]
    ):
        return _in_context(letter[1], "", head[letter.end(1) :]), True
    if not _PROSE.search(head) or parse_number(head):
        return Extraction(head), True
    spans = list(_MATH_SPAN.finditer(head))
    numbers = list(_NUMBER.finditer(head))
    if (spans or head.lower().startswith("there ")) and (value := _predicate(head, spans)):
        return _picked(head + tail, *value.span()), True
    givens = [span for span in spans if _NAME.fullmatch(span[0]) or _CONDITION.search(head, 0, span.start())]
    if givens == spans and (others := [n for n in numbers if not any(s.start() <= n.start() < s.end() for s in spans)]):
        spans, numbers = [], others
    if len(spans) == 1:
        return _picked(head + tail, *spans[0].span()), True
    if len(spans) > 1 or not numbers:
        return Extraction(head), bool(spans) or bool(re.match(r"\(?[A-Z]\)?\W+(?:or|and)\b", head))
    chosen = numbers[0] if numbers[0].start() == 0 and "=" not in head else numbers[-1]
    if re.match(r",?\s(?:and|to)\s\W?\d|,\s\W?\d", head[chosen.end() :]):
        return Extraction(head), True
    return _picked(head + tail, *chosen.span()), True


def _predicate(sentence: str, spans: list[re.Match[str]]) -> re.Match[str] | None:
    """The value in "the least $k$ is 41" or "there are 18 ways to fill a $3 \\times 3$ grid"."""
    copulas = list(_COPULA.finditer(sentence))
    if len(copulas) != 1 or _NUMBER.match(sentence):
        return None
    start = copulas[0].end()
    value = next((span for span in spans if span.start() == start), None) or _NUMBER.match(sentence, start)
    rest = sentence[value.end() :] if value else ""
    stands_alone = re.match(r"$| (?!(?:and|to|times|plus|minus)\b)[a-z]{2}", rest) and "=" not in rest
    return value if stands_alone else None


def _picked(text: str, start: int, end: int) -> Extraction:
    """A value chosen from running text, unless the words around it take it back."""
    before, after = text[max(0, start - 100) : start], text[end : end + 100]
    if _BOUNDED_NEXT.search(before, len(before) - 20) or re.search(rf"\bbetween \W?{NUMBER} and \W?$", before):
        return Extraction(None, "the answer is only a bound")
    if re.match(r"\s+or\s+(?:more|less|fewer|so)\b", after):
        return Extraction(None, "the answer is only a bound")
    if _LIST_BEFORE.search(before):
        return Extraction(None, "several answers are listed")
    scale = _SCALE.match(after)
    return _in_context(text[start : end + (scale.end() if scale else 0)], before, after)


def _is_qualified_result(text: str, result: re.Match[str], last: re.Match[str]) -> bool:
    """In "6 x 3 = 18 marbles in 3 boxes", the last number only describes the result."""
    introduced = text[: result.start()].rstrip(" $").endswith(("=", "total of"))
    return introduced and _QUALIFIER.fullmatch(text, result.end(), last.start()) is not None


def _unmarked(text: str) -> Extraction | None:
    if not text:
        return None
    is_sentence = re.search(r" is -?\d[\d.,/]*$", text) or (
        _PROSE.search(text) and (len(text.split()) > 1 or not text.isascii())
    )
    if "\n" not in text and not is_sentence and not re.search(r"\.\s", text):
        return _clause_value(text.rstrip("."))[0]
    if letter := re.match(r"\(?([A-J])[.)](?:\s|$)", text):
        several = re.search(r"(?:^|\s)\(?[A-J][.)]\s", text[letter.end() :])
        return Extraction(None, "several answers are listed") if several else _in_context(letter[1], "", text[2:])
    numbers = list(_NUMBER.finditer(text))
    if not numbers:
        return None
    last = numbers[-1]
    if len(numbers) > 1 and _is_qualified_result(text, numbers[-2], last):
        last = numbers[-2]
    # A number inside a formula, such as a denominator, is no answer by itself.
    for span in _MATH_SPAN.finditer(text):
        if span.start() <= last.start() < span.end() and not _PROSE.search(span[0]):
            return _picked(text, *span.span())
    if re.search(r"(?:[{^_√]|sqrt\(|[\d)]\s?[-+*/×÷]\s?\$?)$", text[max(0, last.start() - 8) : last.start()]):
        return None
    return _picked(text, *last.span())
