"""The page about a run, and the one about a comparison."""

import os
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from stepwell.core import InputError, describe
from stepwell.core.atomic import exists, write_text
from stepwell.core.terminal import printable
from stepwell.evaluation.records import Evaluation
from stepwell.reports import charts, examples
from stepwell.reports.comparison import learning_curve, measure_of
from stepwell.reports.sections import Section
from stepwell.reports.sentences import breakdown_tables, signal_lines, training_text, verdict_of
from stepwell.reports.tables import Table, percent, tables, verdicts
from stepwell.runs.folder import RunFolder, check_outside_runs
from stepwell.runs.migrations import upgraded_metrics, upgraded_summary

GENERATOR = '<meta name="generator" content="Stepwell">'
COMPARISON = "Comparison"


def run_page(folder: RunFolder, sections: Sequence[Section], out: Path) -> Path:
    if os.path.realpath(out) != os.path.realpath(folder.report):
        check_outside_runs(out)
    try:
        parts = _run_parts(folder, sections)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"A file in {folder.path} is damaged ({describe(error)}). Restore it from a copy.") from error
    return _write(out, **parts)


def _run_parts(folder: RunFolder, sections: Sequence[Section]) -> dict[str, Any]:
    settings, summary = folder.saved_settings(), folder.saved_summary()
    metrics = upgraded_metrics(folder.table("metrics"))
    evaluations = [Evaluation.load(path) for path in folder.evaluations()]
    curve = learning_curve([evaluations], measure := measure_of(evaluations))
    if summary:
        summary = upgraded_summary(summary, folder.last_record(), metrics)
        verdict, lines = verdict_of(summary), training_text(summary, sections).split("\n")
    else:
        verdict = f"Unfinished: {len(metrics)} of {settings['steps']} steps."
        lines = [
            f"{measure.capitalize()} after step {point['steps']:.0f}: {percent(point)}"
            for point in curve[:1] + curve[1:][-1:]
        ]
    drawn = [
        *charts.accuracy_charts({"accuracy": curve} if len(curve) > 1 else {}, measure),
        *charts.reward_chart(metrics),
        *charts.length_chart(metrics),
        *charts.difficulty_chart(folder.table("rollouts")),
        *(chart for section in sections for chart in section.charts(folder)),
    ]
    has_both = len(evaluations) > 1 and not evaluations[0].cost["steps"]
    return {
        "title": f"{folder.path.resolve().name}: {settings['method']} on {Path(settings['model']).name}",
        "verdict": verdict,
        "lines": [*lines, *signal_lines(metrics)],
        "charts": drawn,
        "texts": [
            *breakdown_tables(summary or {}),
            *(table for section in sections for table in section.tables(folder)),
            *(examples.responses(evaluations[0], evaluations[-1]) if has_both else ()),
        ],
        "settings": Table("Settings", ["setting", "value"], [[name, str(value)] for name, value in settings.items()]),
    }


def comparison_page(comparison: dict[str, Any], out: Path) -> Path:
    check_outside_runs(out)
    first, *more = verdicts(comparison)
    drawn = charts.accuracy_charts({arm["name"]: arm["curve"] for arm in comparison["arms"]}, comparison["measure"])
    return _write(out, title=COMPARISON, verdict=first, lines=more, figures=tables(comparison), charts=drawn)


def _write(path: Path, *, figures: Sequence[Table] = (), **parts: Any) -> Path:
    from jinja2 import Environment
    from plotly.offline import get_plotlyjs

    kind = "comparison" if parts["title"] == COMPARISON else "report"
    if exists(path) and (found := _kind_of_page(path)) != kind:
        what = f"a {found}, not a {kind}" if found else "no page of Stepwell's"
        raise InputError(f"{path} already exists, and is {what}. Choose another name.")
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["printable"] = printable
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    write_text(path, template.render(figures=figures, plotly=get_plotlyjs(), **parts))
    return path


def _kind_of_page(path: Path) -> str | None:
    head = ""
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8", errors="replace") as file:
                head = file.read(1000)
    if GENERATOR not in head:
        return None
    return "comparison" if f"<title>{COMPARISON}</title>" in head else "report"
