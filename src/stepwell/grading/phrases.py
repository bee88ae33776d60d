"""Answers that are a few words or a code, which the search for a value would miss or cut short."""

import re

from stepwell.grading.extraction import DOUBT, explicit_text
from stepwell.grading.languages import UNSPACED
from stepwell.grading.numbers import plain_text
from stepwell.grading.settings import AnswerFormat

MAX_CHARACTERS = 300

_LEAD_IN = re.compile(r"(?<!\d):\s*|\b(?:is|are|was|it's)\s+|[是は]")
_JOINING = re.compile(r"['’]|(?<=\b[^\W\d])\.(?=[^\W\d]\b)")
_PUNCTUATION = re.compile(r"[\"“”‘«»「」《》()\[\]*`!?;¿¡…]|(?<!\w)[.,:](?!\d)|[.,:](?!\w)|(?<!\d)[-–—](?!\d)")
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_NEXT_SENTENCE = re.compile(r"(?<=[^\W\d_]{3}|..\d)[.!]\s+(?=[A-Z])")


def stated_phrases(text: str, answer_format: AnswerFormat, *, cut_off: bool) -> list[str]:
    """What a completion gives as its answer: whole, and without a lead-in such as "Category:" or "The code is"."""
    whole = explicit_text(text, answer_format, cut_off=cut_off)
    if whole is None and answer_format == "any" and not cut_off:
        whole = text
    if not whole or len(whole := whole.strip()) > MAX_CHARACTERS * 20:
        return []
    phrases = [whole]
    last = _NEXT_SENTENCE.split(whole.rpartition("\n")[2])[-1]
    lead_ins = list(_LEAD_IN.finditer(last))
    # "Colour: red" is a guess, not an answer, below "Colour: blue".
    if lead_ins and not DOUBT.search(lead := last[: lead_ins[-1].end()]) and whole.count(lead) == 1:
        phrases.append(last[len(lead) :])
    return [bare for phrase in phrases if len(phrase) <= MAX_CHARACTERS and (bare := bare_phrase(phrase))]


def phrase_words(text: str) -> list[str]:
    """Without case, punctuation or a leading article. The signs in C++, -5 and a@b.org stay."""
    text = plain_text(text).casefold()
    words = _WORD.findall(_PUNCTUATION.sub(" ", _JOINING.sub("", text))) or text.split()
    has_article = len(words) > 1 and text.startswith(("the ", "a ", "an "))
    return words[has_article:]


def bare_phrase(text: str) -> str:
    return plain_text(text).strip(" .*`\"'“”«»「」")
