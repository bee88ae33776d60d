"""The page about a run, and the one about a comparison."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from stepwell.core import InputError, describe
from stepwell.core.atomic import exists, write_text
from stepwell.core.terminal import printable
from stepwell.evaluation.records import Evaluation
from stepwell.reports import charts, practice
from stepwell.reports.browser import replies_of
from stepwell.reports.charts import Chart
from stepwell.reports.comparison import learning_curve, measure_of
from stepwell.reports.drawing import colours, svg
from stepwell.reports.gains import gains
from stepwell.reports.sections import Section
from stepwell.reports.sentences import breakdown_tables, signal_lines, training_text, verdict_of
from stepwell.reports.tables import Table, percent, tables, verdicts
from stepwell.runs.folder import RunFolder, check_outside_runs
from stepwell.runs.migrations import upgraded_metrics, upgraded_summary

GENERATOR = '<meta name="generator" content="Stepwell">'
COMPARISON = "Comparison"
NO_CURVE = "For a curve on the held-out questions, train with --eval-every."


@dataclass(frozen=True)
class Part:
    title: str
    note: str = ""
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()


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
    visits = practice.visits_of(folder)
    curves = [
        *charts.accuracy_charts({"accuracy": curve}, measure),
        *charts.loss_chart(metrics),
        *charts.reward_chart(metrics),
        *charts.length_chart(metrics),
        *charts.episode_chart(metrics),
        *(chart for section in sections for chart in section.charts(folder)),
    ]
    practised = Part(
        "What was practised",
        practice.practice_line(visits),
        practice.practice_charts(visits, settings.get("data", ())),
        [*practice.most_practised(visits), *(table for section in sections for table in section.tables(folder))],
    )
    return {
        "title": f"{folder.path.resolve().name}: {settings['method']} on {Path(settings['model']).name}",
        "verdict": verdict,
        "lines": [*lines, *signal_lines(metrics)],
        "gains": gains(summary or {}),
        "parts": [
            Part("Results in detail", tables=breakdown_tables(summary or {})),
            practised,
            Part("How training went", NO_CURVE if 0 < len(curve) < charts.FEWEST_POINTS else "", curves),
        ],
        "replies": replies_of(folder),
        "settings": Table("Settings", ["setting", "value"], [[name, str(value)] for name, value in settings.items()]),
    }


def comparison_page(comparison: dict[str, Any], out: Path) -> Path:
    check_outside_runs(out)
    first, *more = verdicts(comparison)
    drawn = charts.accuracy_charts({arm["name"]: arm["curve"] for arm in comparison["arms"]}, comparison["measure"])
    parts = [Part("Results against cost", charts=drawn)]
    return _write(out, title=COMPARISON, verdict=first, lines=more, figures=tables(comparison), parts=parts)


def _write(path: Path, **parts: Any) -> Path:
    from jinja2 import Environment

    kind = "comparison" if parts["title"] == COMPARISON else "report"
    if exists(path) and (found := _kind_of_page(path)) != kind:
        what = f"a {found}, not a {kind}" if found else "no page of Stepwell's"
        raise InputError(f"{path} already exists, and is {what}. Choose another name.")
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["printable"] = printable
    template, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "browser.js"))
    write_text(path, environment.from_string(template).render(svg=svg, colours=colours, script=script, **parts))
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
