"""The default: the methods that fit the input, with the safeguards that the others leave off."""

from collections.abc import Sequence

from stepwell.core.given import Given, by_size
from stepwell.loop import Method

AUTO = Method(
    defaults={
        # A small model's samples at 1 are mostly far worse than its greedy reply, which leaves few groups with signal.
        "temperature": by_size(0.7, 1.0),
        "fatigue": lambda _: 1.0,
        "lucky_tasks": lambda _: False,
        # Questions from the corpus would say little about the targets.
        "validation": lambda given: 0 if given["targets"] else 64,
    }
)


def choices(given: Given, named: Sequence[Method]) -> dict[str, str]:
    """The methods to add to those that were named, each with the reason."""
    chosen = {}
    if given["targets"] and not any(method.source for method in named):
        if given["data"]:
            chosen["ttc"] = "there are targets to retrieve problems for"
        elif not (given["reward"] or any(method.scorer for method in named)):
            return {"ttrl": "there are only targets, whose answers are never used"}
    if not any(method.picker or method.collector or "asks targets" in method.traits for method in named):
        chosen["goldilocks"] = "its teacher finds the problems within reach"
    return chosen
