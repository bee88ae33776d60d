"""Prints docs/settings.md."""

from collections import defaultdict
from typing import Any

import typer

from stepwell.cli import app
from stepwell.commands.cli.help import keyword

COMMAND = "python -m stepwell.commands.cli.reference > docs/settings.md"
HEAD = f"""# Settings

A flag is also a keyword in Python, with underscores, and for `train` a key in a `--config` file. This page is made by
`{COMMAND}`. `--no-NAME` turns a switch off.
"""
LONGEST_LIST = 25


def reference() -> str:
    """Each flag stands once, under the first command that has it with that meaning."""
    parts, seen = [HEAD], set()
    for name, command in typer.main.get_command(app).commands.items():  # type: ignore[attr-defined]
        topics, shared = defaultdict(list), []
        for option in (own for own in command.params if own.param_type_name == "option"):
            topic, line = option.rich_help_panel, _line(option)
            if topic and line in seen:
                shared.append(topic)
            else:
                topics[topic or "General"].append(line)
            seen.add(line)
        parts.append(f"## {name}\n")
        if shared:
            parts.append(f"It also has flags from above, on {', '.join(dict.fromkeys(map(keyword, shared)))}.\n")
        if sum(map(len, topics.values())) > LONGEST_LIST:
            parts += [f"### {topic}\n\n{''.join(lines)}" for topic, lines in topics.items()]
        elif topics:
            parts.append("".join(line for lines in topics.values() for line in lines))
    return "\n".join(parts)


def _line(option: Any) -> str:
    choices = f" {option.metavar}" if "|" in (option.metavar or "") else ""
    default = f" Default: {option.default}." if option.default else ""
    return f"- `{option.opts[0]}{choices}` {option.help}{default}\n"


if __name__ == "__main__":
    print(reference(), end="")
