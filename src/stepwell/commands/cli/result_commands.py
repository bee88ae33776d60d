"""The commands that report on runs."""

import json
from pathlib import Path

import typer

import stepwell
from stepwell.core import Summary
from stepwell.core.terminal import console, forgiving_output, printable
from stepwell.reports.pages import comparison_page
from stepwell.reports.tables import tables, verdicts


def compare(
    runs: list[Path] = typer.Argument(
        metavar="RUN", help="Runs, studies, or files from eval --out. The first is the baseline."
    ),
    target: float | None = typer.Option(None, help="Accuracy whose cost to report. Default: the baseline's final one."),
    baseline: str | None = typer.Option(None, help="The arm to compare the others with. Default: the first."),
    across_prompts: bool = typer.Option(False, "--across-prompts", help="Pair runs that were prompted differently."),
    as_json: bool = typer.Option(False, "--json", help="Print the comparison as JSON."),
    html: Path | None = typer.Option(None, help="Also write it to this page."),
) -> None:
    """Say whether runs differ by more than noise, and at what cost."""
    comparison = stepwell.compare(runs, target=target, across_prompts=across_prompts, baseline=baseline)
    if html:
        comparison_page(comparison, html.expanduser())
    _print(comparison, as_json)


@forgiving_output()
def study(
    file: Path = typer.Argument(help="TOML file of shared settings, seeds and arms."),
    out: Path = typer.Option(help="Folder for the runs. The same command continues, or shares the work."),
    as_json: bool = typer.Option(False, "--json", help="Print the comparison as JSON."),
) -> None:
    """Train several arms over several seeds, and compare them."""
    try:
        _print(stepwell.study(file, out), as_json)
    except stepwell.RunInterrupted as stop:
        console.print(printable(str(stop)))
        raise typer.Exit(128 + stop.signal_number) from None


def _print(comparison: Summary, as_json: bool) -> None:
    text = "\n\n".join(["\n".join(verdicts(comparison)), *(table.text() for table in tables(comparison))])
    print(json.dumps(comparison) if as_json else printable(text))


def report(
    run: Path = typer.Argument(help="Folder of a run, finished or not."),
    out: Path | None = typer.Option(None, help="The page. Default: report.html in the run."),
) -> None:
    """Write one self-contained page about a run."""
    print(printable(str(stepwell.report(run, out))))
