"""Writes the two files that follow from the settings: docs/settings.md and the types of `train`'s keywords."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import typer

from stepwell.cli import app
from stepwell.commands.cli.keyword_types import keyword_types

COMMAND = "python -m stepwell.commands.cli.reference"
HEAD = f"""# Settings

Look up any flag here. `stepwell train --help TOPIC` shows all but those for experts, which few runs need. A flag is
also a keyword in Python, with underscores, and for `train` a key in a `--config` file. `--no-NAME` turns a switch off.
`probe` takes the settings of `train`. This page is made by `{COMMAND}`.
"""
OTHERS = """## Other commands

`inspect` and `grade` also take the flags for [data files](#data-files). `inspect` takes those for [prompts](#prompts)
too, and `grade` those for [rewards](#rewards) and [code tests](#code-tests).
"""
LONGEST_LIST = 25
WITH_SECTION = ("train", "eval", "answer", "select", "tiers")
"""The rest have only a few flags of their own."""


def reference() -> str:
    """Each flag stands once, under the first command that has it with that meaning."""
    parts, others, seen = [HEAD], [], set()
    for name, command in typer.main.get_command(app).commands.items():  # type: ignore[attr-defined]
        topics, shared = defaultdict(list), []
        for option in (own for own in command.params if own.param_type_name == "option"):
            topic, line = option.rich_help_panel, _line(option)
            if topic and line in seen:
                shared.append(topic)
            else:
                topics[topic or "General"].append(line)
            seen.add(line)
        own = [line for lines in topics.values() for line in lines]
        if name not in WITH_SECTION:
            others += [f"`{name}`: {line}" for line in own]
            continue
        parts.append(f"## {name}\n")
        if shared:
            headings = ", ".join(f'"{topic}"' for topic in dict.fromkeys(shared))
            parts.append(f"`{name}` also takes flags that are described above, under {headings}.\n")
        if len(own) > LONGEST_LIST:
            parts += [f"### {topic}\n\n{_listed(lines)}" for topic, lines in topics.items()]
        else:
            parts.append(_listed(own))
    return "\n".join([*parts, OTHERS, _listed(others)])


def _line(option: Any) -> str:
    choices = f" {option.metavar}" if "|" in (option.metavar or "") else ""
    default = f" Default: {option.default}." if option.default else ""
    return f"`{option.opts[0]}{choices}` {option.help}{default}" + " For experts." * option.hidden


def _listed(lines: list[str]) -> str:
    return "".join(f"- {line}\n" for line in lines)


def generated() -> dict[str, str]:
    """By path in the repository."""
    return {"docs/settings.md": reference(), "src/stepwell/commands/keywords.py": keyword_types(COMMAND)}


if __name__ == "__main__":
    for path, text in generated().items():
        Path(path).write_text(text, encoding="utf-8")
