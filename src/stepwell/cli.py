"""The `stepwell` command."""

import os
import sys

import typer

from stepwell import __version__
from stepwell.commands.cli import data_commands, model_commands, result_commands
from stepwell.core import InputError, StepwellError
from stepwell.core.terminal import console, printable, show_messages

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("train")(model_commands.train)
app.command("eval")(model_commands.evaluate)
app.command("inspect")(data_commands.inspect)
app.command("grade")(data_commands.grade)
app.command("select")(model_commands.select)
app.command("tiers")(model_commands.tiers)
app.command("compare")(result_commands.compare)
app.command("report")(result_commands.report)
app.command("export")(model_commands.export)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    """Curriculum reinforcement learning for language models."""


def main() -> None:
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    show_messages()
    try:
        app(prog_name="stepwell")
    except StepwellError as error:
        console.print(f"Error: {printable(str(error))}", style="red")
        sys.exit(2 if isinstance(error, InputError) else 1)
