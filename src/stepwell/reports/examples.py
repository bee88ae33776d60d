"""The texts that a report shows."""

from collections import defaultdict
from collections.abc import Iterable

from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.scores import QuestionResult, held_out
from stepwell.reports.tables import Table
from stepwell.runs.folder import RunFolder

Pair = tuple[QuestionResult, QuestionResult]

HEADS, EACH = 8, 4
MAX_CHARACTERS = 1200
WIDTH = 110
OUTCOMES = (
    *("Now right", "Now wrong", "Still wrong", "Still right"),
    *("Higher reward", "Lower reward", "Same reward", "Unscorable"),
)
OUTCOMES_PRINTED = 3


def shortened(text: str, most: int) -> str:
    """The end is kept too, since that holds the question or the answer."""
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"


def one_line(text: str) -> str:
    return shortened(" ".join(text.split()), WIDTH)


def under_heads(title: str, columns: list[str], rows: Iterable[tuple[str, list[str]]]) -> list[Table]:
    grouped: defaultdict[str, list[list[str]]] = defaultdict(list)
    for head, cells in rows:
        if cells not in grouped[head][:EACH]:
            grouped[head].append(cells)
    shown = [
        [shortened(cell, MAX_CHARACTERS) for cell in ("" if place else head, *cells)]
        for head, own in list(grouped.items())[:HEADS]
        for place, cells in enumerate(own[:EACH])
    ]
    return [Table(title, columns, shown)] if shown else []


def outcome(old: QuestionResult, new: QuestionResult) -> str:
    """By the first response, which is the one that is shown."""
    if old.correct[0] is not None and new.correct[0] is not None:
        return f"{'Still' if old.correct[0] == new.correct[0] else 'Now'} {'right' if new.correct[0] else 'wrong'}"
    if old.rewards[0] is None or new.rewards[0] is None:
        return "Unscorable"
    if old.rewards[0] == new.rewards[0]:
        return "Same reward"
    return "Higher reward" if new.rewards[0] > old.rewards[0] else "Lower reward"


def by_outcome(run: RunFolder) -> dict[str, list[Pair]]:
    """The held-out questions' results before and after training."""
    paths = run.evaluation(0), run.evaluation(None)
    if not all(path.exists() for path in paths):
        return {}
    before, after = (Evaluation.load(path).results for path in paths)
    counted = {result.key for result in held_out(after)}
    pairs: dict[str, list[Pair]] = {name: [] for name in OUTCOMES}
    for old, new in zip(before, after, strict=False):
        if new.key in counted:
            pairs[outcome(old, new)].append((old, new))
    return {name: own for name, own in pairs.items() if own}


def replies_text(run: RunFolder) -> str:
    """The first question of each outcome with how many there are, so that the sample can't flatter."""
    outcomes = by_outcome(run)
    total = sum(map(len, outcomes.values()))
    return "".join(
        f"\n{name}: {len(pairs):,} of {total:,}, such as\n"
        f"  asked:  {one_line(new.question)}\n"
        f"  before: {one_line(old.responses[0])}\n"
        f"  after:  {one_line(new.responses[0])}\n"
        for name, pairs in list(outcomes.items())[:OUTCOMES_PRINTED]
        for old, new in pairs[:1]
    )
