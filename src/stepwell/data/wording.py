"""A question's words, without the markup, numbering, stock phrases and order of options that its copies vary in."""

import html
import json
import re
import unicodedata
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import chain, pairwise, product
from string import ascii_uppercase as LETTERS

from stepwell.core import Task, derive_seed

Words = tuple[str, ...]

MOST_ASIDES = 6
"""Sentences that may have been added at each end of a question."""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


DECIDING = _set(
    "no not never none nor neither except without unless but instead cannot cant dont doesnt didnt isnt arent wasnt "
    "wont zero two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty sixty seventy "
    "eighty ninety hundred thousand million billion dozen half twice double triple halve square negate reverse third "
    "quarter fourth fifth sixth seventh eighth ninth tenth add subtract multiply divide plus minus most least largest "
    "smallest more less january february march april may june july august september october november december monday "
    "tuesday wednesday thursday friday saturday sunday"
)
# A stock phrase has one of the cues, and otherwise only fillers.
_CUES = _set(
    "q question problem exercise task quiz homework answer answers solve solution response reply respond step steps "
    "think reason reasoning explain explanation work working thanks thank help hi hello hey input output user "
    "assistant human instruction instructions"
)
_FILLERS = _set(
    "a an the this that it is are be here heres there i me my you your us let lets can could would to for of in on "
    "with within inside by and or then as at about through out only just following below next final correct right "
    "best one single short brief briefly concise carefully clearly quick quickly math word give show put write "
    "provide state choose select try read need have do all end number letter option boxed box advance now first"
)

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_IS_HTML = re.compile(r"</\w+>|<br|<p>")
_REWRITES = [
    (marks, re.compile(pattern), replacement)
    for marks, pattern, replacement in (
        ("*_", r"(?<![\w*)])(\*{1,3}|_{1,2})(?=[^\s*_])([^*\n]{1,2000}?)(?<=\S)\1(?![\w*(])", r"\2"),
        ("#>•-*`", r"(?m)^(?:#+ |> |• ?|[-*] (?=[^\W\d]{2})|```\w*$)", ""),
        ("\\", r"\\(?:[()\[\],;! ]|(?:left|right|displaystyle|quad|boxed|text\w*|math(?:rm|bf|it))\b)", " "),
        ("\\", r"\\[dt]?frac\{(\w+)\}\{(\w+)\}", r"\1/\2"),
        ("\\×·", r"\\times|\\cdot\b|[×·]", "*"),
        ("\\÷⁄", r"\\div|[÷⁄]", "/"),
        ("−–", "[−–]", "-"),
        ("{", r"\{([\w .]*)\}", r" \1 "),
        (",", r",(?<=\d,)(?=\d{3}\b)", ""),
        ("-", r"-(?<=[^\W\d]{2}-)(?=[^\W\d]{2})", " "),
    )
]
_TAG = re.compile(r"</?(?:(p|br|div|li|[ou]l|h\d|pre|html|body)|[biua]|em|strong|span|code|font)(?: [^<>]*)?/?>")
_NUMBERED = r"(?:q|question|problem|exercise|task|item|example|part|no\.|variant|version|copy|id)"
_NUMBERING = re.compile(
    rf"\s*(?:[(\[]?{_NUMBERED} ?#?\d+(?:\.\d+)*[a-z]?(?:[.:)\]]| -)?|#\d+[.:]?|\d+:(?! \d)"
    r"|[(\[]?(?:\d+(?:\.\d+)*|[a-z]|[ivx]{2,4})[.)\]])\s+(?=[^\s+*/=^<>-]|-\d)",
    re.IGNORECASE,
)
_TAG_LINE = re.compile(rf"[(\[#](?:{_NUMBERED} ?#?)?\d+(?: points?| marks?)?[)\]]?\W*", re.IGNORECASE)
_BREAK = re.compile(
    r"\n| (?:(?<=[.?!:\]] )|(?<=\) )(?=[A-Z][a-z])|(?=(?:Let|Please|Answer|Think|Show|Thanks?)\b))"
    r"|(?<=。)|(?<=[^\x00-\x7f][?:])"
)
_WORD = re.compile(r"[^\W\d_]+|(?:(?<![\w.])\.)?\d+(?:[.,:]\d+)*!?|[^\s?\"“”$.,;:!`\\。、]")
_APOSTROPHE = re.compile("['’‘]")
_QUOTED = re.compile(r"[\"'“‘`](\w+)[\"'”’`]")
_OPTION = re.compile(r"(?<!\S)\(?([A-Ja-j])[.):] ")
_NUMBER = re.compile(r"-?\d{1,30}(?:\.\d{1,30}|/[1-9]\d{0,30})?")


@dataclass(frozen=True, slots=True)
class Wording:
    """A question, or what is left of it without some sentences at its ends."""

    words: Words
    shape: int
    """A hash of the subject, the length, the numbers and the signs, which no typo or name changes."""
    answer: str
    """Empty if there is none. For a choice, it is the option's text."""
    has_numbers: bool
    has_options: bool
    literal: frozenset[str]
    """Words that are quoted or stand nearly alone, so that their spelling may be the point."""
    is_whole: bool
    lacks_only_prose: bool
    seems_complete: bool
    """What was left out speaks of answering, or what is left is a question with its own numbers or options."""

    @property
    def has_numeric_answer(self) -> bool:
        return bool(_NUMBER.fullmatch(self.answer))


def conversation(task: Task) -> list[str]:
    """The turns as texts, with their calls, and without the ids that copies differ in."""
    turns = [turn for turn in task.messages or () if turn["role"] != "system"]
    texts = [
        turn["content"] + "".join(json.dumps(call["function"], default=str) for call in turn.get("tool_calls", ()))
        for turn in turns
    ]
    return texts if turns and turns[-1]["role"] == "tool" else [*texts[:-1], task.question]


def subject(task: Task) -> str:
    """What a question is asked about. With other tools, another database or another state, it is another task."""
    tools = sorted(json.dumps(tool, sort_keys=True, default=str) for tool in task.tools)
    tables = task.database or ("".join(task.schema.split()).casefold() if task.kind == "sql" else "")
    return (f"\n{derive_seed(tools, tables):x}" if tools or tables else "") + (task.state and f"\n{task.state}")


def _without_markup(text: str) -> str:
    text = html.unescape(text)
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    if _IS_HTML.search(text):
        text = _TAG.sub(lambda tag: "\n" if tag[1] else "", text)
    for marks, pattern, replacement in _REWRITES:
        if any(map(text.__contains__, marks)):
            text = pattern.sub(replacement, text)
    return text


def _words(text: str) -> Words:
    return tuple(word for word in _WORD.findall(_APOSTROPHE.sub("", text)) if word not in ("please", "Please"))


def _split_options(text: str, choices: tuple[str, ...]) -> tuple[str, list[str]]:
    """The options that were added to the question, or else those that its own text lists."""
    listed = "\n".join(f"{letter}. {choice}" for letter, choice in zip(LETTERS, choices, strict=False))
    if listed and listed in text:
        return text.replace(listed, ""), list(choices)
    marks: list[re.Match[str]] = []
    for mark in _OPTION.finditer(text):
        if mark[1] in "Aa" and mark.start():
            marks = [mark]
        elif marks and ord(mark[1]) == ord(marks[-1][1]) + 1:
            marks.append(mark)
    if len(marks) < 2:
        return text, []
    last, _, after = text[marks[-1].end() :].partition("\n")
    options = [text[mark.end() : following.start()] for mark, following in pairwise(marks)]
    return f"{text[: marks[0].start()]}\n{after}", [*options, last]


def _answer(task: Task, options: list[str]) -> str:
    answer = task.answer or ""
    answer = dict(zip(LETTERS, task.choices or options, strict=False)).get(answer.upper(), answer)
    answer = "".join(_words(_without_markup(answer))).casefold()
    return str(Fraction(answer)) if _NUMBER.fullmatch(answer) else answer


class _Sentence:
    def __init__(self, text: str) -> None:
        self.words = _words(text)
        lowered = set(map(str.lower, self.words))
        self.asks, self.has_cue = "?" in text, not _CUES.isdisjoint(lowered)
        self.is_stock = (self.has_cue and lowered - _CUES <= _FILLERS) or bool(_TAG_LINE.fullmatch(text))
        self.may_be_aside = not self.asks and DECIDING.isdisjoint(lowered)
        # Numbers, signs and variables are likely to bear on the answer.
        self.is_prose = all((word.isalpha() and len(word) > 1) or word in "ai()[]" for word in lowered)


# An instruction's sentences come again in every row.
_sentence = lru_cache(maxsize=1024)(_Sentence)


def _sentences(text: str) -> list[_Sentence]:
    """Without numbering and stock phrases at either end, unless those are all that there is."""
    start = 0
    while numbering := _NUMBERING.match(text, start):
        start = numbering.end()
    sentences = [sentence for sentence in map(_sentence, _BREAK.split(text[start:])) if sentence.words]
    content = [index for index, sentence in enumerate(sentences) if not sentence.is_stock]
    return sentences[content[0] : content[-1] + 1] if content else [_Sentence(text)]


def _asides(sentences: list[_Sentence]) -> range:
    """How many of the first sentences may be left out. Only the outermost may be more than prose, as a source is."""
    count = 0
    for sentence in sentences[:MOST_ASIDES]:
        if not sentence.may_be_aside or (count and not sentence.is_prose):
            break
        count += 1
    return range(count + 1)


def wordings(task: Task) -> list[Wording]:
    """The whole question, and then each part of it that could be the question which it was made from."""
    stem, options = _split_options("\n".join(conversation(task)), task.choices)
    stem, answer = _without_markup(stem), _answer(task, options)
    sentences = _sentences(stem)
    listed = sorted((("|", *_words(_without_markup(option))) for option in options), key=lambda o: str(o).lower())
    brief = (word for sentence in sentences if len(sentence.words) < 3 for word in sentence.words)
    literal = frozenset(chain(_QUOTED.findall(stem), brief))

    found, about = [], subject(task)
    for start, cut in product(_asides(sentences), _asides(sentences[::-1])):
        end = len(sentences) - cut
        if start >= end:
            continue
        kept, left_out = sentences[start:end], sentences[:start] + sentences[end:]
        words = tuple(chain(*(sentence.words for sentence in kept), *listed))
        signs = [word for word in words if not word.isalpha()]
        has_numbers = any(sign[-1].isdigit() for sign in signs)
        stands_alone = (has_numbers or bool(options)) and any(sentence.asks for sentence in kept)
        wording = Wording(
            words=words,
            shape=hash((about, len(words), *signs)),
            answer=answer,
            has_numbers=has_numbers,
            has_options=bool(options),
            literal=literal,
            is_whole=not left_out,
            lacks_only_prose=all(sentence.is_prose for sentence in left_out),
            seems_complete=stands_alone or all(sentence.has_cue for sentence in left_out),
        )
        found.append(wording)
    return found
