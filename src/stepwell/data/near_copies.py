"""Finds corpus tasks that are targets in other words, or copies of each other."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise

from stepwell.core import Task
from stepwell.data.overlap import question_key
from stepwell.data.wording import Words, subject

SHORT_RUN, QUOTED_RUN, MEDIUM_RUN, LONG_RUN = 5, 8, 12, 32
COMPARED_CHARACTERS = 100_000
BOILERPLATE_ROWS = 10
COVERAGE = {"math": 0.8, "choice": 0.8, "code": 0.95}
COMMON_SHARE, COMMON_ROWS = 0.02, 50

# Thai, Lao, Myanmar, Khmer, kana and Han, where each character has to count as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|[^\W_]")
_CHARACTER = re.compile(f"[{_UNSPACED}]")


def _words(task: Task) -> Words:
    return tuple(_WORD.findall((task.description or task.question)[:COMPARED_CHARACTERS].casefold()))


def _runs(words: Words, length: int) -> set[Words]:
    return set(zip(*(words[start:] for start in range(length)), strict=False))


def _per_word(words: Words) -> int:
    """It takes about two characters to say as much as a word does."""
    return 2 if 2 * len(_CHARACTER.findall("".join(words))) > len(words) else 1


def _passages(words: Words) -> set[Words]:
    return _runs(words, LONG_RUN * _per_word(words))


def _terms(task: Task) -> set[str]:
    """Numbers and longer words, with pairs of characters for words where there are no spaces."""
    words = _words(task)
    pairs = (a + b for a, b in pairwise(words) if _CHARACTER.match(a) and _CHARACTER.match(b))
    terms = {word for word in words if len(word) > 1 or word.isdigit()}
    return terms if all(map(str.isascii, words)) else terms.union(pairs)


def _similar(target: Words, row: Words) -> bool:
    matcher = SequenceMatcher(None, target, row, autojunk=False)
    longest = max(block.size for block in matcher.get_matching_blocks())
    scale = _per_word(target)
    is_quoted = longest == len(target) >= QUOTED_RUN * scale
    return is_quoted or matcher.ratio() >= (0.75 if longest >= MEDIUM_RUN * scale else 0.85)


def copies_of(corpus: Sequence[Task], targets: Sequence[Task]) -> set[int]:
    """The positions of corpus tasks that are targets, or nearly. Only questions are compared."""
    keys = {question_key(task) for task in targets}
    texts, subjects = [_words(task) for task in targets], list(map(subject, targets))
    owners: defaultdict[Words, list[int]] = defaultdict(list)
    for number, words in enumerate(texts):
        for run in _runs(words, SHORT_RUN):
            owners[run].append(number)
    long_runs = set().union(*map(_passages, texts))

    copies: set[int] = set()
    quoting: defaultdict[Words, list[int]] = defaultdict(list)
    for index, task in enumerate(corpus):
        words = _words(task)
        shared = Counter(number for run in _runs(words, SHORT_RUN) & owners.keys() for number in owners[run])
        # The slow comparison is kept for targets that share a fifth of their short runs with the row.
        suspects = [number for number, count in shared.most_common(8) if 5 * count > len(texts[number]) - SHORT_RUN]
        if about := subject(task):
            suspects = [number for number in suspects if subjects[number] in ("", about)]
        if question_key(task) in keys or any(_similar(texts[number], words) for number in suspects):
            copies.add(index)
        if max(shared.values(), default=0) > MEDIUM_RUN:
            for run in _passages(words) & long_runs:
                quoting[run].append(index)
    # A passage that many rows share is an instruction, not a leak.
    return copies.union(*(rows for rows in quoting.values() if len(rows) <= BOILERPLATE_ROWS))


def duplicates(corpus: Sequence[Task]) -> set[int]:
    """The positions of tasks that repeat an earlier one of the same kind and answer."""
    frequency = Counter(word for task in corpus for word in _terms(task))
    common = max(COMMON_ROWS, COMMON_SHARE * len(corpus))
    buckets: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for index, task in enumerate(corpus):
        buckets[task.kind, "".join((task.answer or "").split()) + subject(task)].append(index)

    repeated: set[int] = set()
    for (kind, _), members in buckets.items():
        first: dict[str, int] = {}
        rare = {}
        for index in members:
            if first.setdefault(question_key(corpus[index]), index) != index:
                repeated.add(index)
                continue
            words = {w for w in _terms(corpus[index]) if w.isdigit() or frequency[w] <= common}
            rare[index] = sorted(words, key=lambda word: (frequency[word], word))
        for later, earlier in sorted(_covered_pairs(rare, COVERAGE.get(kind, 1.0))):
            if earlier not in repeated:
                repeated.add(later)
    return repeated


def _covered_pairs(rows: dict[int, list[str]], coverage: float) -> Iterator[tuple[int, int]]:
    """(later, earlier) for rows whose shared words cover enough of the shorter. Words come rarest first."""
    index: defaultdict[str, list[int]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: len(rows[row])):
        words = set(rows[row])
        for shorter in {other for word in words for other in index.get(word, ())}:
            if len(words.intersection(rows[shorter])) >= coverage * len(rows[shorter]):
                yield max(row, shorter), min(row, shorter)
        # A row that covers this one must hold one of its rarest few words. Too few words prove nothing.
        if len(words) >= SHORT_RUN:
            for word in rows[row][: round((1 - coverage) * len(words)) + 1]:
                index[word].append(row)
