"""Charts as SVG. A plotting library's script would be many times the size of the rest of a page."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from markupsafe import Markup

from stepwell.core.terminal import printable
from stepwell.reports.charts import COLOURS, Chart, Point

WIDTH, HEIGHT = 360, 220
LEFT, RIGHT, TOP, BOTTOM = 44, 346, 8, 182
MOST_TICKS = 5
MOST_MARKED = 40
"""A longer line has no mark at each point."""


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]
    pixels: tuple[float, float]

    @classmethod
    def over(cls, values: Sequence[float], pixels: tuple[float, float], margin: float = 0) -> "Axis":
        """With round ticks, which are whole numbers if the values are. Without a margin it starts at 0."""
        low, high = (min(values) - margin, max(values) + margin) if margin else (min(0, *values), max(0, *values))
        rough = (high - low or 1) / MOST_TICKS
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        if high - low > 1 and all(value == round(value) for value in values):
            step = max(step, 1)
        if not margin:
            low, high = step * math.floor(low / step), step * math.ceil(high / step) if high > low else 1
        ticks = [step * count for count in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]
        return cls(low, high, ticks, pixels)

    def __call__(self, value: float) -> float:
        start, end = self.pixels
        return round(start + (end - start) * (value - self.low) / (self.high - self.low), 1)


def colours(chart: Chart) -> list[str]:
    return [series.colour or COLOURS[place % len(COLOURS)] for place, series in enumerate(chart.series)]


def svg(chart: Chart) -> Markup:
    points = [point for series in chart.series for point in series.points]
    totals: defaultdict[float, float] = defaultdict(float)
    for point in (point for series in chart.series if series.style == "bars" for point in series.points):
        totals[point.x] += point.y
    places = sorted({point.x for point in points})
    slot = min((later - earlier for earlier, later in pairwise(places)), default=1)
    is_by_slot = any(series.style in ("bars", "dots") for series in chart.series)
    x = Axis.over(places, (LEFT, RIGHT), margin=0.6 * slot if is_by_slot else 0)
    heights = [*totals.values(), *(value for point in points for value in (point.y, *point.interval))]
    y = Axis.over([round(height, 6) for height in heights], (BOTTOM, TOP))
    shapes = Markup("").join([*_grid(chart, x, y), *_marks(chart, x, y, slot)])
    return Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>').format(
        WIDTH, HEIGHT, chart.title, shapes
    )


def _grid(chart: Chart, x: Axis, y: Axis) -> Iterator[Markup]:
    label = Markup('<text x="{}" y="{}" text-anchor="{}">{}</text>')
    for tick in y.ticks:
        yield Markup('<path class="grid" d="M{} {}H{}"/>').format(LEFT, y(tick), RIGHT)
        yield label.format(LEFT - 6, y(tick) + 4, "end", _figure(tick, chart.shares))
    for tick in x.ticks:
        yield label.format(x(tick), BOTTOM + 16, "middle", _figure(tick))
    yield label.format((LEFT + RIGHT) / 2, HEIGHT - 5, "middle", chart.x)


def _marks(chart: Chart, x: Axis, y: Axis, slot: float) -> Iterator[Markup]:
    stacked: defaultdict[float, float] = defaultdict(float)
    for series, colour in zip(chart.series, colours(chart), strict=True):
        yield Markup('<g class="{}" color="{}">').format(series.style, colour)
        if series.style in ("line", "guide"):
            yield Markup('<path d="M{}"/>').format("L".join(f"{x(at.x)} {y(at.y)}" for at in series.points))
        for point in series.points:
            tip = _tip(chart, series.name, point)
            if series.style == "bars":
                base, left = stacked[point.x], x(point.x - 0.42 * slot)
                stacked[point.x] += point.y
                top, width = y(stacked[point.x]), x(point.x + 0.42 * slot) - left
                bar = Markup('<rect x="{}" y="{}" width="{:.1f}" height="{:.1f}">{}</rect>')
                yield bar.format(left, top, width, y(base) - top, tip)
            elif series.style == "dots" or (series.style == "line" and len(series.points) <= MOST_MARKED):
                radius = 1.8 if series.style == "dots" else 3
                yield Markup('<circle cx="{}" cy="{}" r="{}">{}</circle>').format(x(point.x), y(point.y), radius, tip)
            if point.interval:
                yield Markup('<path class="interval" d="M{} {}V{}"/>').format(x(point.x), *map(y, point.interval))
        yield Markup("</g>")


def _tip(chart: Chart, name: str, point: Point) -> Markup:
    text = f"{name}, {chart.x} {_figure(point.x)}: {point.note or _figure(point.y, chart.shares)}"
    return Markup("<title>{}</title>").format(printable(text))


def _figure(value: float, is_share: bool = False) -> str:
    if is_share:
        return f"{100 * value:.3g}%"
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if abs(value) >= max(size, 1e4):
            return f"{value / size:.3g}{suffix}"
    return f"{value:.4g}"
