"""Charts, as Plotly's own JSON."""

import html
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean
from typing import Any

from stepwell.core.code_tests import TIERS

Lines = Sequence[Mapping[str, Any]]

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#555555")
COST_AXES = {"rollouts": "rollouts", "seconds": "seconds of training"}
CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    figure: dict[str, Any]


def _trace(name: str, x: Iterable[Any], y: Iterable[Any], **style: Any) -> dict[str, Any]:
    # Plotly reads some HTML in names.
    points = list(x)
    mode = "lines+markers" if len(points) < 40 else "lines"
    return {"name": html.escape(name, quote=False), "x": points, "y": list(y), "mode": mode, **style}


def _chart(title: str, caption: str, traces: list[dict[str, Any]], x: str, *, shares: bool = True) -> list[Chart]:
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
    def trace(name: str, curve: Lines, cost: str) -> dict[str, Any]:
        bars = {
            "array": [point["interval"][1] - point["accuracy"] for point in curve],
            "arrayminus": [point["accuracy"] - point["interval"][0] for point in curve],
        }
        costs, accuracies = ([point[key] for point in curve] for key in (cost, "accuracy"))
        return _trace(name, costs, accuracies, error_y={"type": "data", "thickness": 1, **bars})

    caption = "Bars are 95% intervals over questions. The cost includes discarded and extra rollouts."
    return [
        chart
        for cost, axis in COST_AXES.items()
        for chart in _chart(f"Accuracy against {cost}", caption, [trace(*c, cost) for c in curves.items()], axis)
    ]


def reward_chart(metrics: Lines) -> list[Chart]:
    trace = _trace("reward", accumulate(line["rollouts"] for line in metrics), (line["reward"] for line in metrics))
    caption = "This depends on which problems were picked, so it is no measure of accuracy."
    return _chart("Training reward", caption, [trace], "rollouts", shares=False)


def difficulty_chart(groups: Iterable[Mapping[str, Any]]) -> list[Chart]:
    spans = defaultdict(list)
    for group in groups:
        if rewards := [reward for reward in group["rewards"] if reward is not None]:
            spans[group["step"]].append((min(rewards), max(rewards)))
    best = max((high for own in spans.values() for _, high in own), default=0)

    def kind(low: float, high: float) -> str:
        return "useful" if low < high else "too easy" if low > 0 and low >= best / 2 else "too hard"

    traces = [
        _trace(name, spans, (fmean(kind(*span) == name for span in own) for own in spans.values()))
        | {"stackgroup": "groups", "mode": "lines", "line": {"color": colour, "width": 0}, "fillcolor": colour}
        for name, colour in (("useful", COLOURS[2]), ("too hard", COLOURS[1]), ("too easy", COLOURS[5]))
    ]
    return _chart("Groups by difficulty", "Only a group whose rewards differ teaches anything.", traces, "step")


def calibration_chart(metrics: Lines) -> list[Chart]:
    pairs = sorted(pair for line in metrics for pair in line.get("teacher_forecasts", ()))
    size = max(8, -(-len(pairs) // CALIBRATION_BINS))
    bins = [pairs[start : start + size] for start in range(0, len(pairs), size)]
    forecast, observed = ([fmean(pair[side] for pair in own) for own in bins] for side in (0, 1))
    ideal = _trace("perfect", [0, 0.5], [0, 0.5], line={"dash": "dot", "color": COLOURS[-1]}) | {"mode": "lines"}
    caption = "The spread of a group's rewards against the teacher's forecast, in bins of equal size."
    traces = [_trace("observed", forecast, observed), ideal] if pairs else []
    return _chart("Teacher calibration", caption, traces, "forecast standard deviation", shares=False)


def _over_steps(title: str, caption: str, lines: Lines, names: Sequence[str], x: str = "step") -> list[Chart]:
    steps = [line["step"] for line in lines]
    traces = [_trace(name.replace("_", " "), steps, (line.get(name) for line in lines)) for name in names]
    return _chart(title, caption, traces, x)


def tier_charts(metrics: Lines) -> list[Chart]:
    kinds = (
        ("tier_pass_rate", "Pass rate by tier", "Measured on every tier, rewarded or not."),
        ("tier_weight", "Weight by tier", "What a tier is worth where it counts."),
        ("tier_allocation", "Allocation by tier", "The share of training that each tier gets."),
    )
    return [
        chart
        for key, title, caption in kinds
        for chart in _over_steps(title, caption, [{"step": m["step"], **m[key]} for m in metrics if key in m], TIERS)
    ]


def label_free_charts(metrics: Lines, synthesizer: Lines, guard: Lines) -> list[Chart]:
    shares, signals = ("reward", "valid_share", "frontier_share"), ("anchored", "copied", "converged", "answered")
    return [
        *_over_steps("The synthesizer", "Of the variants in each of its steps.", synthesizer, shares, "its own step"),
        *_over_steps("The guard's signals", "Trouble is anchored falling, or copied rising.", guard, signals),
        *_over_steps("Majorities that were right", "Among the targets trained on.", metrics, ["pseudo_label_accuracy"]),
    ]
