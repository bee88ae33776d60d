"""Whether two wordings are one problem, and an index that finds such pairs without comparing them all."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

from rapidfuzz.distance import OSA

from stepwell.core import Task
from stepwell.data.wording import DECIDING, Wording, wordings

MOST_TYPOS = 2
SHORTEST_STORY, LONG_QUESTION = 6, 12
NEIGHBOURS = 4
TEMPLATE_ROWS, SAMPLED_ROWS = 10, 500
PRONOUNS = frozenset({"he", "she", "his", "her", "him", "hers", "himself", "herself"})


def _is_typo(a: str, b: str, answers_agree: bool) -> bool:
    """One letter added, dropped or changed, or two swapped. In a script without case, one character may be a word."""
    if not (a[1:].islower() and b[1:].islower()):
        return False
    a, b = a.lower(), b.lower()
    if OSA.distance(a, b) != 1:
        return False
    length = max(len(a), len(b))
    if sorted(a) == sorted(b):
        return length >= 3
    return length >= 4 if answers_agree else length >= 5 and a[0] == b[0] and DECIDING.isdisjoint((a, b))


def _is_renamed(a: str, b: str, first: Wording, second: Wording) -> bool:
    """Only in a story with numbers is a name mere decoration. Asking about another of its people is no renaming."""
    if not (first.has_numbers and a.istitle() and b.istitle() and len(first.words) >= SHORTEST_STORY):
        return False
    if min(len(a), len(b)) < 2 or {a.lower(), b.lower()} & DECIDING or (a in second.words and b in first.words):
        return False
    if first.answer and second.answer:
        return first.has_numeric_answer
    is_repeated = first.words.count(a) > 1 and second.words.count(b) > 1
    return is_repeated or not PRONOUNS.isdisjoint(map(str.lower, first.words))


def _may_match(first: Wording, second: Wording) -> bool:
    """The more that had to be left out of the questions, the more the answers must say."""
    if first.answer and second.answer and first.answer != second.answer:
        return False
    answers_agree, complete = bool(first.answer and second.answer), first.seems_complete and second.seems_complete
    only_prose = first.lacks_only_prose and second.lacks_only_prose
    if first.is_whole or second.is_whole:
        return answers_agree or (only_prose and (complete or len(first.words) >= LONG_QUESTION))
    return answers_agree and only_prose and complete and (first.has_numeric_answer or first.has_options)


def same_problem(first: Wording, second: Wording) -> bool:
    if len(first.words) != len(second.words) or not _may_match(first, second):
        return False
    typos, renamed, other_pronouns = 0, False, False
    for a, b in dict.fromkeys(pair for pair in zip(first.words, second.words, strict=True) if pair[0] != pair[1]):
        if a.casefold() == b.casefold():
            continue
        if not (a.isalpha() and b.isalpha()) or a in first.literal or b in second.literal:
            return False
        if {a.lower(), b.lower()} <= PRONOUNS:
            other_pronouns = True
        elif _is_renamed(a, b, first, second):
            renamed = True
        elif typos < MOST_TYPOS and _is_typo(a, b, bool(first.answer and second.answer)):
            typos += 1
        else:
            return False
    return renamed or not other_pronouns


def templates(*sources: Sequence[Task]) -> set[int]:
    """Hashes of the parts that many different questions share. Such a part is an instruction or a passage."""
    wholes: defaultdict[int, set[int]] = defaultdict(set)
    for tasks in sources:
        for task in tasks[:: len(tasks) // SAMPLED_ROWS + 1]:
            whole, *parts = wordings(task)
            for part in parts:
                wholes[hash(part.words)].add(hash(whole.words))
    return {part for part, questions in wholes.items() if len(questions) > TEMPLATE_ROWS}


def _sort_keys(wording: Wording) -> Iterator[tuple[int, str]]:
    """A typo leaves a long start or a long end as it was, and another name leaves all the uncapitalised words."""
    text = " ".join(wording.words).casefold()
    yield 0, f"{text}\n{wording.answer}"
    yield 1, text[::-1]
    if wording.has_numbers:
        yield 2, " ".join(word for word in wording.words if word.islower() and word not in PRONOUNS)


class Lookalikes:
    """Wordings of one shape, sorted in several ways. Each look-up compares a fixed number of neighbours."""

    def __init__(self, known: Iterable[Wording] = ()) -> None:
        self._sorted: defaultdict[tuple[int, int], list[tuple[str, Wording]]] = defaultdict(list)
        for wording in known:
            for order, key in _sort_keys(wording):
                self._sorted[wording.shape, order].append((key, wording))
        for entries in self._sorted.values():
            entries.sort(key=itemgetter(0))

    def add(self, wording: Wording) -> None:
        for order, key in _sort_keys(wording):
            insort(self._sorted[wording.shape, order], (key, wording), key=itemgetter(0))

    def __contains__(self, wording: Wording) -> bool:
        if (wording.shape, 0) not in self._sorted:
            return False
        near: dict[int, Wording] = {}
        for order, key in _sort_keys(wording):
            entries = self._sorted[wording.shape, order]
            at = bisect_left(entries, key, key=itemgetter(0))
            near |= {id(other): other for _, other in entries[max(0, at - NEIGHBOURS) : at + NEIGHBOURS]}
        return any(same_problem(wording, other) for other in near.values())
