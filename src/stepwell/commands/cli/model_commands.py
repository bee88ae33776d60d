"""The commands that load a model."""

import json
from pathlib import Path
from typing import Any

import typer

import stepwell
from stepwell.commands.cli.options import with_settings
from stepwell.commands.evaluate import FLAGS as EVAL_FLAGS
from stepwell.commands.select import FLAGS as SELECT_FLAGS
from stepwell.commands.tiers import FLAGS as TIERS_FLAGS
from stepwell.commands.tiers import tiers_text
from stepwell.commands.train_settings import FLAGS as TRAIN_FLAGS
from stepwell.core.terminal import console, forgiving_output, printable
from stepwell.engine.ranks.launch import launched_rank
from stepwell.methods.registry import find_method
from stepwell.reports.sentences import evaluation_text, training_text


@with_settings(TRAIN_FLAGS)
@forgiving_output()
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
        print(printable(training_text(summary, find_method(summary["method"]).sections)))


@with_settings(EVAL_FLAGS)
def evaluate(as_json: bool = typer.Option(False, "--json", help="Print the result as JSON."), **flags: Any) -> None:
    """Measure the accuracy of a model or a run."""
    result = stepwell.evaluate(**flags)
    print(json.dumps(result) if as_json else printable(evaluation_text(result)))


@with_settings(SELECT_FLAGS)
def select(**flags: Any) -> None:
    """Pick a curriculum for target problems from a corpus, for any trainer."""
    rows = stepwell.select(**flags)
    if "out" not in flags:
        print(*map(json.dumps, rows), sep="\n")


@with_settings(TIERS_FLAGS)
def tiers(as_json: bool = typer.Option(False, "--json", help="Print the report as JSON."), **flags: Any) -> None:
    """Give coding problems four tiers of tests, written by a model or varied from their own."""
    report = stepwell.tiers(**flags)
    print(json.dumps(report) if as_json else printable(tiers_text(report)))


def export(
    run: Path = typer.Argument(help="Folder of a finished run."),
    out: Path = typer.Option(help="New folder for the model."),
    model: str | None = typer.Option(None, help="The adapter's base model, if that has moved without the run."),
) -> None:
    """Write a run's result as a plain Hugging Face model, with its adapter merged."""
    print(stepwell.export(run, out, model=model))
