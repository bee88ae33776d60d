"""The entry point that an installed `stepwell` script imports."""

from stepwell.commands.cli import main

__all__ = ["main"]
