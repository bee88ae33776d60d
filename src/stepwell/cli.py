"""The `stepwell` command."""

import os
import sys

import typer

from stepwell import __version__
from stepwell.commands.cli import data_commands, model_commands, probe_command, result_commands
from stepwell.commands.cli.help import TopicalHelp
from stepwell.core import InputError, StepwellError, describe
from stepwell.core.terminal import console, forgiving_output, printable, show_messages
from stepwell.core.user_code import user_function, where

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's tables cut long names off.
    context_settings={"max_content_width": 120},
)
app.command("train", cls=TopicalHelp)(model_commands.train)
app.command("probe", cls=TopicalHelp)(probe_command.probe)
app.command("eval", cls=TopicalHelp)(model_commands.evaluate)
app.command("answer", cls=TopicalHelp)(model_commands.answer)
app.command("inspect")(data_commands.inspect)
app.command("grade")(data_commands.grade)
app.command("select", cls=TopicalHelp)(model_commands.select)
app.command("tiers", cls=TopicalHelp)(model_commands.tiers)
app.command("compare")(result_commands.compare)
app.command("study")(result_commands.study)
app.command("report")(result_commands.report)
app.command("export")(model_commands.export)
for command in app.registered_commands:
    command.short_help = command.callback.__doc__  # Otherwise the list of commands cuts it off.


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
    with forgiving_output():
        if not sys.stderr.isatty():
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    show_messages()
    try:
        app(prog_name="stepwell")
    except StepwellError as error:
        _fail(str(error), 2 if isinstance(error, InputError) else 1)
    except MemoryError:
        _fail("Out of memory. Lower the counts, such as --group-size and --prompts-per-step.", 1)
    except Exception as error:
        if not (culprit := user_function(error)):
            raise
        _fail(f"{culprit} failed{where(error)} ({describe(error)}).", 2)


@forgiving_output()
def _fail(message: str, status: int) -> None:
    console.print(f"Error: {printable(message)}", style="red")
    sys.exit(status)
