"""What a run practised: which problems, when, and whether it imitated or sampled."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from stepwell.core import Row
from stepwell.data.sources import source_name
from stepwell.reports.charts import COLOURS, Chart, Point, Series, chart_of
from stepwell.reports.examples import one_line
from stepwell.reports.tables import Table, counted
from stepwell.runs.folder import RunFolder

IMITATED, MIXED, TOO_HARD, TOO_EASY = "imitated", "rewards differed", "too hard", "too easy"
UNSCORABLE = "unscorable"
WAYS = {IMITATED: COLOURS[0], MIXED: COLOURS[2], TOO_HARD: COLOURS[1], TOO_EASY: COLOURS[5], UNSCORABLE: COLOURS[6]}
MOST_BARS, MOST_DOTS, MOST_LISTED = 60, 1200, 8


@dataclass(frozen=True, slots=True)
class Visit:
    """One problem in one step, without the texts, since a long run's may not fit in memory."""

    step: int
    id: str
    question: str
    level: int | None
    way: str


def practised(run: RunFolder) -> Iterator[tuple[Row, str]]:
    """The lines of both logs in the order of their steps, each with the way it was practised."""
    best = max((max(_known(row["rewards"]), default=0) for row in run.table("rollouts")), default=0)
    # A step that only imitates logs its picks as groups without responses. Older runs have no other record of them.
    has_own_log = next(run.table("imitated"), None) is not None
    sampled = (row for row in run.table("rollouts") if row["responses"] or not has_own_log)
    for row in heapq.merge(sampled, run.table("imitated"), key=lambda row: row["step"]):
        yield row, _way(row, best)


def _way(row: Row, best: float) -> str:
    if not row.get("responses"):
        return IMITATED
    rewards, successes = _known(row["rewards"]), _known(row.get("successes", ()))
    if len(set(rewards)) != 1:
        return MIXED if rewards else UNSCORABLE
    solved = fmean(successes) > 0.5 if successes else rewards[0] > 0 and rewards[0] >= best / 2
    return TOO_EASY if solved else TOO_HARD


def _known(values: Sequence[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def visits_of(run: RunFolder) -> list[Visit]:
    return [
        Visit(row["step"], row["id"], one_line(row["question"]), row.get("level"), way) for row, way in practised(run)
    ]


def practice_line(visits: Sequence[Visit]) -> str:
    ways = Counter(visit.way for visit in visits)
    groups = len(visits) - ways[IMITATED]
    parts = [f"imitated a known reply {counted(ways[IMITATED], 'time')}"] if ways[IMITATED] else []
    if groups:
        parts.append(f"sampled {counted(groups, 'group')} of replies, {ways[MIXED]:,} of them with different rewards")
    problems = counted(len({(visit.id, visit.question) for visit in visits}), "problem")
    return f"The run practised {problems}. It {' and '.join(parts)}." if parts else ""


def practice_charts(visits: Sequence[Visit], sources: Sequence[str]) -> list[Chart]:
    caption = "Sampled replies teach something only if their rewards differ. If all fail, the problem was too hard."
    by_way = [Series(way, points, "bars", WAYS[way]) for way, points in _counts(visits, lambda visit: visit.way, WAYS)]
    charts = chart_of("Problems imitated and sampled", caption, by_way, "step", shares=False)

    levels = [f"level {level}" for level in sorted({visit.level for visit in visits if visit.level is not None})]
    by_level = _counts(visits, lambda visit: f"level {visit.level}", levels)
    ramp = [Series(name, points, "bars", _shade(levels.index(name), len(levels))) for name, points in by_level]
    charts += chart_of("Levels practised", "Problems of each level. Darker is higher.", ramp, "step", shares=False)

    # The reader numbers the ids of several sources.
    names = {str(number): source_name(source) for number, source in enumerate(sources, 1) if len(sources) > 1}
    by_source = _counts(visits, lambda visit: visit.id.partition(":")[0], names)
    bars = [Series(names[number], points, "bars") for number, points in by_source]
    charts += chart_of("Sources practised", "Problems from each source.", bars, "step", shares=False)
    return charts + _timeline(visits)


def _counts(
    visits: Sequence[Visit], kind: Callable[[Visit], str], order: Iterable[str]
) -> list[tuple[str, list[Point]]]:
    """In a long run, a bar is the mean over several steps."""
    last = max((visit.step for visit in visits), default=1)
    span = math.ceil(last / MOST_BARS)
    counts: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for visit in visits:
        counts[kind(visit)][visit.step - (visit.step - 1) % span] += 1
    return [
        (name, [Point(first, count / min(span, last - first + 1)) for first, count in counts[name].items()])
        for name in order
    ]


def _shade(place: int, count: int) -> str:
    return f"hsl(205 70% {82 - 62 * place / max(1, count - 1):.0f}%)"


def _timeline(visits: Sequence[Visit]) -> list[Chart]:
    numbers: dict[tuple[str, str], int] = {}
    for visit in visits:
        numbers.setdefault((visit.id, visit.question), len(numbers) + 1)
    # Whole problems are left out, so that those that are shown have all their visits.
    stride = min(math.ceil(len(visits) / MOST_DOTS), len(numbers))
    dots = defaultdict(list)
    for visit in visits:
        if (number := numbers[visit.id, visit.question]) % stride == 0:
            dots[visit.way].append(Point(visit.step, number, note=visit.question))
    series = [Series(way, dots[way][:MOST_DOTS], "dots", colour) for way, colour in WAYS.items()]
    caption = "Each problem has a row, in the order in which they came up. A second dot in a row is a repeat."
    caption += f" One problem in {stride} is drawn." if stride > 1 else ""
    return chart_of("Which problem, when", caption, series, "step", shares=False)


def most_practised(visits: Sequence[Visit]) -> list[Table]:
    """Only those that came up clearly more often than the rest."""
    by_problem = defaultdict(list)
    for visit in visits:
        by_problem[visit.id, visit.question].append(visit)
    ranked = sorted(by_problem.values(), key=len, reverse=True)
    rows = [
        [own[0].question, f"{len(own):,}", f"{own[0].step} to {own[-1].step}", own[0].way, own[-1].way]
        for own in ranked[:MOST_LISTED]
        if len(own) > len(ranked[len(ranked) // 2]) + 1
    ]
    return [Table("The problems practised most", ["question", "times", "steps", "at first", "at last"], rows)] * bool(
        rows
    )
