"""The commands that load a model."""

import json
from pathlib import Path
from typing import Any

import typer

import stepwell
from stepwell.commands.cli.options import with_settings
from stepwell.core.terminal import console, printable
from stepwell.engine.ranks.launch import launched_rank
from stepwell.reports.sentences import evaluation_text, tiers_text, training_text
from stepwell.settings.commands import EvalSettings, SelectSettings, TiersSettings, TrainSettings


@with_settings(TrainSettings)
def train(
    config: Path | None = typer.Option(None, help="TOML file of settings. Flags override it."),
    resume: bool = typer.Option(False, "--resume", help="Continue the run in --out."),
    **flags: Any,
) -> None:
    """Train a model on a curriculum of problems."""
    try:
        summary = stepwell.train(config=config, resume=resume, **flags)
    except stepwell.RunInterrupted as stop:
        console.print(printable(str(stop)))
        raise typer.Exit(128 + stop.signal_number) from None
    if not launched_rank():
        print(printable(training_text(summary)))


@with_settings(EvalSettings)
def evaluate(as_json: bool = typer.Option(False, "--json", help="Print the result as JSON."), **flags: Any) -> None:
    """Measure the accuracy of a model or a run."""
    result = stepwell.evaluate(**flags)
    print(json.dumps(result) if as_json else printable(evaluation_text(result)))


@with_settings(SelectSettings)
def select(**flags: Any) -> None:
    """Pick a curriculum for target problems from a corpus, for any trainer."""
    rows = stepwell.select(**flags)
    if "out" not in flags:
        print(*map(json.dumps, rows), sep="\n")


@with_settings(TiersSettings)
def tiers(as_json: bool = typer.Option(False, "--json", help="Print the report as JSON."), **flags: Any) -> None:
    """Give coding problems four tiers of tests, written by a model or varied from their own."""
    report = stepwell.tiers(**flags)
    print(json.dumps(report) if as_json else printable(tiers_text(report)))


def export(
    run: Path = typer.Argument(help="Folder of a finished run."),
    out: Path = typer.Option(help="New folder for the model."),
) -> None:
    """Write a run's result as a plain Hugging Face model, with its adapter merged."""
    print(stepwell.export(run, out))
