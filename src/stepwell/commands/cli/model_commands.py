"""The commands that load a model."""

import json
from pathlib import Path
from typing import Any

import typer

import stepwell
from stepwell.commands.answer import AnswerConfig
from stepwell.commands.cli.options import with_settings
from stepwell.commands.configuration import read_request
from stepwell.commands.evaluate import EvalConfig
from stepwell.commands.select import SelectConfig
from stepwell.commands.tiers import tiers_text
from stepwell.commands.train import run_training, verdict_text
from stepwell.core.terminal import console, forgiving_output, printable
from stepwell.engine.ranks.launch import launched_rank
from stepwell.evaluation.answer_files import json_line
from stepwell.methods.config import TrainConfig
from stepwell.methods.tarot.tiering.settings import TiersConfig
from stepwell.reports.examples import replies_text
from stepwell.reports.sentences import evaluation_text
from stepwell.runs.folder import RunFolder


@with_settings(TrainConfig)
@forgiving_output()
def train(
    config: Path | None = typer.Option(None, help="TOML file of settings. Flags override it."),
    resume: bool = typer.Option(False, "--resume", help="Continue the run in --out."),
    **flags: Any,
) -> None:
    """Train a model on a curriculum of problems."""
    try:
        summary = run_training(flags, config, resume)
    except stepwell.RunInterrupted as stop:
        console.print(printable(str(stop)))
        raise typer.Exit(128 + stop.signal_number) from None
    if not launched_rank():
        print(printable(verdict_text(summary)))
        if "after" in summary:
            print(printable(replies_text(RunFolder(read_request(flags, config).values["out"]))), end="")


@with_settings(EvalConfig)
def evaluate(as_json: bool = typer.Option(False, "--json", help="Print the result as JSON."), **flags: Any) -> None:
    """Measure the accuracy of a model or a run."""
    result = stepwell.evaluate(**flags)
    print(json.dumps(result) if as_json else printable(evaluation_text(result)))


@with_settings(AnswerConfig)
def answer(**flags: Any) -> None:
    """Answer questions with a model or a run, each with a confidence."""
    rows = stepwell.answer(**flags)
    if flags.get("out"):
        console.print(printable(f"Wrote {len(rows):,} rows to {flags['out']}."))
    elif "question" in flags:
        for row in rows:
            agreed = f"{row['answer']} (confidence {row['confidence']:.0%})" if row["answer"] else "none"
            print(printable(f"{row['response'] or ''}\nAnswer: {agreed}"))
    else:
        print(*map(json_line, rows), sep="\n")


@with_settings(SelectConfig)
def select(**flags: Any) -> None:
    """Pick a curriculum for target problems from a corpus, for any trainer."""
    rows = stepwell.select(**flags)
    if "out" not in flags:
        print(*map(json.dumps, rows), sep="\n")


@with_settings(TiersConfig)
def tiers(as_json: bool = typer.Option(False, "--json", help="Print the report as JSON."), **flags: Any) -> None:
    """Give coding problems four tiers of tests, written by a model or varied from their own."""
    report = stepwell.tiers(**flags)
    print(json.dumps(report) if as_json else printable(tiers_text(report)))


def export(
    run: Path = typer.Argument(help="Folder of a run."),
    out: Path = typer.Option(help="New folder for the model."),
    model: str | None = typer.Option(None, help="The adapter's base model, if that has moved without the run."),
    dtype: str = typer.Option("float32", help="Or bfloat16 or float16, which round the smallest updates away."),
    checkpoint: str | None = typer.Option(None, help="Export this, not the result: last, a step, or its folder."),
    push: str | None = typer.Option(None, help="Also upload to this Hub repository. A new one is private."),
    ollama: bool = typer.Option(False, "--ollama", help="Also write a Modelfile, for `ollama create`."),
) -> None:
    """Write a run's result as a plain Hugging Face model, with its prompt and a card."""
    written = stepwell.export(run, out, model=model, dtype=dtype, checkpoint=checkpoint, push=push, ollama=ollama)
    print(printable(str(written)))
