"""`stepwell probe`."""

import json
from pathlib import Path
from typing import Any

import typer

import stepwell
from stepwell.commands.cli.options import with_settings
from stepwell.commands.probing.advice import probe_text
from stepwell.core.terminal import printable
from stepwell.methods.config import TrainConfig


@with_settings(TrainConfig)
def probe(
    config: Path | None = typer.Option(None, help="TOML file of settings. Flags override it."),
    as_json: bool = typer.Option(False, "--json", help="Print the result as JSON."),
    **flags: Any,
) -> None:
    """Say whether the data is within the model's reach, which method fits, and what a step costs."""
    found = stepwell.probe(config=config, **flags)
    print(json.dumps(found) if as_json else printable(probe_text(found)))
