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


def accuracy_charts(curves: Mapping[str, Lines]) -> list[Chart]:
    def with_bars(name: str, curve: Lines, cost: str) -> dict[str, Any]:
        bars = {
            "array": [point["interval"][1] - point["accuracy"] for point in curve],
            "arrayminus": [point["accuracy"] - point["interval"][0] for point in curve],
        }
        costs, accuracies = ([point[key] for point in curve] for key in (cost, "accuracy"))
        return line_of(name, costs, accuracies, error_y={"type": "data", "thickness": 1, **bars})

    caption = "Bars are 95% intervals over questions. The cost includes discarded and extra rollouts."
    return [
        chart
        for cost, axis in COST_AXES.items()
        for chart in chart_of(f"Accuracy against {cost}", caption, [with_bars(*c, cost) for c in curves.items()], axis)
    ]


def reward_chart(metrics: Lines) -> list[Chart]:
    curve = line_of("reward", accumulate(line["rollouts"] for line in metrics), (line["reward"] for line in metrics))
    caption = "This depends on which problems were picked, so it is no measure of accuracy."
    return chart_of("Training reward", caption, [curve], "rollouts", shares=False)


def difficulty_chart(groups: Iterable[Mapping[str, Any]]) -> list[Chart]:
    spans = defaultdict(list)
    for group in groups:
        if rewards := [reward for reward in group["rewards"] if reward is not None]:
            spans[group["step"]].append((min(rewards), max(rewards)))
    best = max((high for own in spans.values() for _, high in own), default=0)

    def kind(low: float, high: float) -> str:
        return "useful" if low < high else "too easy" if low > 0 and low >= best / 2 else "too hard"

    traces = [
        line_of(name, spans, (fmean(kind(*span) == name for span in own) for own in spans.values()))
        | {"stackgroup": "groups", "mode": "lines", "line": {"color": colour, "width": 0}, "fillcolor": colour}
        for name, colour in (("useful", COLOURS[2]), ("too hard", COLOURS[1]), ("too easy", COLOURS[5]))
    ]
    return chart_of("Groups by difficulty", "Only a group whose rewards differ teaches anything.", traces, "step")


def over_steps(title: str, caption: str, lines: Lines, names: Sequence[str], x: str = "step") -> list[Chart]:
    steps = [line["step"] for line in lines]
    traces = [line_of(name.replace("_", " "), steps, (line.get(name) for line in lines)) for name in names]
    return chart_of(title, caption, traces, x)
