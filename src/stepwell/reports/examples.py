"""The texts that a report shows."""

from collections import defaultdict
from collections.abc import Iterable

from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.scores import QuestionResult, held_out
from stepwell.reports.tables import Table

HEADS, EACH, RESPONSES_OF_A_KIND = 8, 4, 3
MAX_CHARACTERS = 1200


def _short(text: str) -> str:
    half = MAX_CHARACTERS // 2
    return text if len(text) <= MAX_CHARACTERS else f"{text[:half]} […] {text[-half:]}"


def under_heads(title: str, columns: list[str], rows: Iterable[tuple[str, list[str]]]) -> list[Table]:
    grouped: defaultdict[str, list[list[str]]] = defaultdict(list)
    for head, cells in rows:
        if cells not in grouped[head][:EACH]:
            grouped[head].append(cells)
    shown = [
        [_short(cell) for cell in ("" if place else head, *cells)]
        for head, own in list(grouped.items())[:HEADS]
        for place, cells in enumerate(own[:EACH])
    ]
    return [Table(title, columns, shown)] if shown else []


def responses(before: Evaluation, after: Evaluation) -> list[Table]:
    """The first few of each outcome with how many there are, so that the sample can't flatter."""
    kinds: dict[str, list[tuple[QuestionResult, QuestionResult]]] = {
        name: [] for name in ("Now right", "Now wrong", "Still wrong", "Still right")
    }
    for old, new in zip(held_out(before.results), held_out(after.results), strict=False):
        if old.correct[0] is not None and new.correct[0] is not None:
            change = "Still" if old.correct[0] == new.correct[0] else "Now"
            kinds[f"{change} {'right' if new.correct[0] else 'wrong'}"].append((old, new))
    return [
        Table(
            f"{name}: {len(pairs)} of {len(held_out(after.results))} questions",
            ["question", "answer", "before", "after"],
            [
                list(map(_short, [new.question, new.answer or "-", old.responses[0], new.responses[0]]))
                for old, new in pairs[:RESPONSES_OF_A_KIND]
            ],
        )
        for name, pairs in kinds.items()
        if pairs
    ]
