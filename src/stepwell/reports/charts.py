"""Charts, as Plotly's own JSON."""

import html
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean
from typing import Any

Lines = Sequence[Mapping[str, Any]]

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#555555")
COST_AXES = {"rollouts": "rollouts", "seconds": "seconds of training"}


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    figure: dict[str, Any]


def line_of(name: str, x: Iterable[Any], y: Iterable[Any], **style: Any) -> dict[str, Any]:
    # Plotly reads some HTML in names.
    points = list(x)
    mode = "lines+markers" if len(points) < 40 else "lines"
    return {"name": html.escape(name, quote=False), "x": points, "y": list(y), "mode": mode, **style}


def chart_of(title: str, caption: str, traces: list[dict[str, Any]], x: str, *, shares: bool = True) -> list[Chart]:
    """Nothing, if there is nothing to draw."""
    traces = [trace for trace in traces if any(value is not None for value in trace["y"])]
    layout = {
        "xaxis": {"title": {"text": x}, "rangemode": "tozero"},
        "yaxis": {"rangemode": "tozero", **({"tickformat": ".0%"} if shares else {})},
        "colorway": COLOURS,
        "showlegend": len(traces) > 1,
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        "margin": {"l": 50, "r": 15, "t": 30, "b": 45},
    }
    return [Chart(title, caption, {"data": traces, "layout": layout})] if traces else []


def accuracy_charts(curves: Mapping[str, Lines], measure: str) -> list[Chart]:
    def with_bars(name: str, curve: Lines, cost: str) -> dict[str, Any]:
        bars = {
            "array": [point["interval"][1] - point[measure] for point in curve],
            "arrayminus": [point[measure] - point["interval"][0] for point in curve],
        }
        costs, values = ([point[key] for point in curve] for key in (cost, measure))
        return line_of(name, costs, values, error_y={"type": "data", "thickness": 1, **bars})

    caption = "Bars are 95% intervals over questions. The cost includes discarded and extra rollouts."
    title, shares = ("Accuracy", True) if measure == "accuracy" else ("Mean reward", False)
    return [
        chart
        for cost, axis in COST_AXES.items()
        for lines in [[with_bars(name, curve, cost) for name, curve in curves.items()]]
        for chart in chart_of(f"{title} against {cost}", caption, lines, axis, shares=shares)
    ]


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


def length_chart(metrics: Lines) -> list[Chart]:
    sampled = [line for line in metrics if line["rollouts"]]
    lengths = [line["response_tokens"] for line in sampled]
    curve = line_of("tokens", (line["step"] for line in sampled), lengths)
    caption = "Mean tokens in a training response. Near --max-new-tokens, responses are being cut off."
    return chart_of("Response length", caption, [curve], "step", shares=False)


def difficulty_chart(groups: Iterable[Mapping[str, Any]]) -> list[Chart]:
    # Only the figures are kept, since a long run's responses may not fit in memory.
    scored = [(g["step"], own, _known(g.get("successes", ()))) for g in groups if (own := _known(g["rewards"]))]
    best = max((max(rewards) for _, rewards, _ in scored), default=0)
    kinds = defaultdict(list)
    for step, rewards, successes in scored:
        solved = fmean(successes) > 0.5 if successes else rewards[0] > 0 and rewards[0] >= best / 2
        kinds[step].append("useful" if len(set(rewards)) > 1 else "too easy" if solved else "too hard")
    traces = [
        line_of(name, kinds, (own.count(name) / len(own) for own in kinds.values()))
        | {"stackgroup": "groups", "mode": "lines", "line": {"color": colour, "width": 0}, "fillcolor": colour}
        for name, colour in (("useful", COLOURS[2]), ("too hard", COLOURS[1]), ("too easy", COLOURS[5]))
    ]
    return chart_of("Groups by difficulty", "Only a group whose rewards differ teaches anything.", traces, "step")


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def over_steps(title: str, caption: str, lines: Lines, names: Sequence[str], x: str = "step") -> list[Chart]:
    steps = [line["step"] for line in lines]
    traces = [line_of(name.replace("_", " "), steps, (line.get(name) for line in lines)) for name in names]
    return chart_of(title, caption, traces, x)
