"""What a chart shows. `drawing` lays it out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal

Lines = Sequence[Mapping[str, Any]]
Style = Literal["line", "guide", "bars", "dots"]

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#555555")
COST_AXES = {"rollouts": "rollouts", "seconds": "seconds of training"}
LARGEST_DRAWN = 1e300
"""A run that diverges logs infinities and NaN."""
FEWEST_POINTS = 3
"""A line between two points would show a course that nobody measured."""


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    interval: Sequence[float] = ()
    note: str = ""


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[Point]
    style: Style = "line"
    """Bars are stacked. A guide is a dotted line to compare with."""
    colour: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    series: Sequence[Series]
    x: str
    shares: bool


def line_of(name: str, x: Iterable[float], y: Iterable[float | None], style: Style = "line") -> Series:
    known = [(place, value) for place, value in zip(x, y, strict=True) if value is not None]
    return Series(name, [Point(place, value) for place, value in known if abs(value) < LARGEST_DRAWN], style)


def chart_of(title: str, caption: str, series: Iterable[Series], x: str, *, shares: bool = True) -> list[Chart]:
    """Nothing, if there is too little to draw."""
    drawn = [own for own in series if own.points]
    is_enough = any(len(own.points) >= FEWEST_POINTS or own.style in ("bars", "dots") for own in drawn)
    return [Chart(title, caption, drawn, x, shares)] if is_enough else []


def accuracy_charts(curves: Mapping[str, Lines], measure: str) -> list[Chart]:
    caption = "Bars are 95% intervals over questions. The cost includes discarded and extra rollouts."
    title, shares = ("Accuracy", True) if measure == "accuracy" else ("Mean reward", False)
    charts = []
    for cost, axis in COST_AXES.items():
        series = [
            Series(name, [Point(at[cost], at[measure], at["interval"]) for at in curve if at[cost] is not None])
            for name, curve in curves.items()
        ]
        charts += chart_of(f"{title} against {cost}", caption, series, axis, shares=shares)
    return charts


def reward_chart(metrics: Lines) -> list[Chart]:
    """The total, and beside it each term before its weight and whatever the terms logged."""
    terms = list(dict.fromkeys(name for line in metrics for name in line if name.startswith("reward/")))
    rollouts = list(accumulate(line["rollouts"] for line in metrics))
    curves = [
        line_of(name.removeprefix("reward/"), rollouts, (line.get(name) for line in metrics))
        for name in ["reward", *(terms if len(terms) > 1 else ())]
    ]
    caption = "This depends on which problems were picked, so it is no measure of accuracy."
    return chart_of("Training reward", caption, curves, "rollouts", shares=False)


def loss_chart(metrics: Lines) -> list[Chart]:
    caption = "Cross-entropy on the imitated replies. Near 0, the model already writes them."
    return over_steps("Imitation loss", caption, metrics, ["cross_entropy"], shares=False)


def length_chart(metrics: Lines) -> list[Chart]:
    caption = "Mean tokens in a training response. Near --max-new-tokens, responses are being cut off."
    sampled = [line for line in metrics if line["rollouts"]]
    return over_steps("Response length", caption, sampled, ["response_tokens"], shares=False)


def episode_chart(metrics: Lines) -> list[Chart]:
    caption = "Means over the episodes of a step."
    return over_steps("Turns and tool calls", caption, metrics, ["turns", "calls", "tool_errors"], shares=False)


def over_steps(
    title: str, caption: str, lines: Lines, names: Sequence[str], x: str = "step", *, shares: bool = True
) -> list[Chart]:
    steps = [line["step"] for line in lines]
    series = [line_of(name.replace("_", " "), steps, (line.get(name) for line in lines)) for name in names]
    return chart_of(title, caption, series, x, shares=shares)
