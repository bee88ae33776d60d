"""The gain from the prompt beside the gain from training, on one scale."""

from dataclasses import dataclass

from stepwell.core import Summary
from stepwell.reports.drawing import Axis
from stepwell.reports.sentences import gain_figure


@dataclass(frozen=True)
class Gain:
    name: str
    figure: str
    zero: float
    """Like the rest, a place on the bar's track, in percent."""
    bar: list[float]
    interval: list[float]


def gains(summary: Summary) -> list[Gain]:
    trained = summary.get("change") or summary.get("reward_change")
    named = {"The chosen prompt, before training": summary.get("prompt_gain"), "Training": trained}
    changes = {name: change for name, change in named.items() if change}
    if not changes:
        return []
    place = Axis.over([end for change in changes.values() for end in change["interval"]], (0, 100))
    return [
        Gain(
            name=name,
            figure=gain_figure(change),
            zero=place(0),
            bar=sorted([place(0), place(change["accuracy" if "accuracy" in change else "reward"])]),
            interval=list(map(place, change["interval"])),
        )
        for name, change in changes.items()
    ]
