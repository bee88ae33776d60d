"""The study's results so far, as Markdown."""

import sys
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from design import Table
from jobs import Study, shares

from stepwell.evaluation.intervals import mean_over_seeds, seeded_difference
from stepwell.evaluation.scores import estimate

Points = list[dict[str, Any]]
"""One evaluation from each seed."""

HEAD = ["arm", "accuracy", "by seed", "over untrained", "halfway", "groups without signal", "rollouts", "tokens"]


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _accuracy(points: Points) -> str:
    found = estimate(list(mean_over_seeds([shares(point) for point in points]).values()))
    return "{:.1f}% ({:.1f} to {:.1f})".format(*(100 * x for x in (found["accuracy"], *found["interval"])))


def _difference(new: Points, old: Points) -> str:
    if len({point["questions"] for point in new + old}) > 1:
        sys.exit("These results are for different questions. Check the data files, or start a new results folder.")
    found = seeded_difference(*([shares(point) for point in points] for points in (old, new)))
    return "{:+z.1f} ({:z.1f} to {:z.1f})".format(*(100 * x for x in (found["accuracy"], *found["interval"])))


def _cost(points: Points, name: str) -> float:
    return fmean(point["cost"].get(name, 0) for point in points)


def _halfway(runs: list[dict[str, Any]]) -> Points:
    return [run["curve"][1] for run in runs if len(run["curve"]) > 2]


def _finals(runs: list[dict[str, Any]]) -> Points:
    return [run["curve"][-1] for run in runs]


def _arm_row(name: str, runs: list[dict[str, Any]], untrained: Points) -> str:
    if not runs:
        return _row([name, "not run", *[""] * (len(HEAD) - 2)])
    finals, halfway, trained = _finals(runs), _halfway(runs), "without_signal" in runs[0]
    return _row(
        [
            name,
            _accuracy(finals),
            ", ".join(f"{100 * fmean(shares(point).values()):.1f}" for point in finals),
            _difference(finals, untrained),
            _accuracy(halfway).split()[0] if halfway else "",
            f"{fmean(run['without_signal'] for run in runs):.0%}" if trained else "",
            f"{_cost(finals, 'rollouts'):,.0f}",
            f"{_cost(finals, 'generated_tokens'):,.0f}" if trained else "",
        ]
    )


def table_lines(study: Study, table: Table) -> Iterator[str]:
    first = study.design.arms[table.arms[0]]
    subject = first.subject
    if not study.result(f"{subject}-untrained").exists():
        yield "Not run."
        return
    start = study.winner(study.prompt_trials(subject)) if first.trial else f"{subject}-untrained"
    untrained = study.read(start)["curve"]
    names = {arm: [f"{arm}-{seed}" for seed in study.design.seeds] for arm in table.arms}
    runs = {arm: [study.read(name) for name in own if study.result(name).exists()] for arm, own in names.items()}
    yield _row(HEAD)
    yield "|---" * len(HEAD) + "|"
    yield _row(["untrained, best prompt", _accuracy(untrained), *[""] * (len(HEAD) - 2)])
    yield from (_arm_row(arm, own, untrained) for arm, own in runs.items())
    yield ""
    for new, old in table.contrasts:
        if runs[new] and runs[old]:
            line = f"- {new} − {old}: {_difference(_finals(runs[new]), _finals(runs[old]))}"
            halfway = _halfway(runs[new])
            yield line + (f"; from its halfway point: {_difference(halfway, _finals(runs[old]))}" if halfway else "")


def development_lines(study: Study) -> Iterator[str]:
    for subject in study.design.subjects:
        for trials in (study.prompt_trials(subject), study.tuning_trials(subject)):
            if all(study.result(name).exists() for name in trials):
                tried = ", ".join(f"{choice} {study.accuracy(name):.0%}" for name, choice in trials.items())
                yield f"- {subject}: chose {study.best(trials)} from {tried}"
