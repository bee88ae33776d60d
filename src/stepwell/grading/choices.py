"""The option that a response names."""

import re
from string import ascii_uppercase as LETTERS

from stepwell.grading.equivalence import quick_compare
from stepwell.grading.extraction import DOUBT, explicit_text, extract_answer, marked_clause
from stepwell.grading.numbers import plain_text
from stepwell.grading.phrases import bare_phrase, stated_phrases
from stepwell.grading.settings import AnswerFormat

_LABELLED = re.compile(r"(?:(?i:option|choice)\s)?\(?\s?([A-Za-z])\s?(?:[).:]\s*(.*))?", re.DOTALL)
_MENTION = re.compile(
    r"(?<!\w)\(([A-Z])\)|(?:\b(?i:option|choice|pick|choose|select|go with) |选项?|\*\*)([A-Z])(?![\w'])"
    r"|^\W*([A-Z])(?:[.)](?!\w)| is (?:the )?(?:correct|right|best|answer))"
)
_INLINE_OPTION = re.compile(r"(?<!\w)\(([A-J])\)|(?<!\S)([A-J])[.)](?= )")
_SENTENCE_END = re.compile(r"(?<=[a-z]{2})[.!?]\s")


def unmarked_letter(text: str, choices: tuple[str, ...]) -> str | None:
    """The option in the last sentence of a response that marks no answer, or the one whose text it gives."""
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


def chosen_letter(
    text: str, choices: tuple[str, ...], answer_format: AnswerFormat, *, cut_off: bool
) -> tuple[str | None, str]:
    """The option that a response names, by its letter or by its whole text, or else why there is none."""
    found = extract_answer(text, answer_format, cut_off=cut_off)
    letter = found.answer and _named_by(found.answer, text, choices)
    if not letter and answer_format == "any" and not cut_off and found.reason in ("", "no final answer"):
        letter = unmarked_letter(text, choices)
    if letter:
        return letter, f"chose {letter}"
    return None, found.reason or f"{found.answer!r:.80} names no single option"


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


def inline_options(question: str) -> dict[str, str]:
    """The options of a question that lists them in its own text, by letter."""
    _, *parts = _INLINE_OPTION.split(plain_text(question))
    options = {parts[i] or parts[i + 1]: parts[i + 2].strip(" ,;.") for i in range(0, len(parts), 3)}
    return options if len(options) > 1 and "".join(options) == LETTERS[: len(options)] else {}
