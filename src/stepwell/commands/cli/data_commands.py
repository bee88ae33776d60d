"""The commands that work on a file of problems. Only `inspect --model` loads torch."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import typer

from stepwell.commands.cli.options import with_settings
from stepwell.commands.grade import GradeSettings, grade_rows
from stepwell.commands.preview import InspectSettings, Preview, read_without_model
from stepwell.core import Row, StepwellError, Task
from stepwell.core.terminal import console, printable
from stepwell.data.explanations import kind_lines
from stepwell.data.reading import Reading

SOURCES = typer.Argument(metavar="FILE", help="Files, Hub names or generators.")
PREVIEW_CHARACTERS = 300
NAMES_LISTED = 30
OPTIONAL_FIELDS = ("choices", "labels", "solution", "messages", "tools", "templated", "database", "schema", "family")


@with_settings(InspectSettings)
def inspect(
    sources: list[str] = SOURCES,
    as_json: bool = typer.Option(False, "--json", help="Print each task as a line of JSON."),
    **flags: Any,
) -> None:
    """Show how a file of problems is understood, and with --model the prompt."""
    preview = Preview.of(flags) if "model" in flags else None
    for reading in preview.read(sources) if preview else read_without_model(sources, flags):
        if not as_json:
            print(printable(_overview(reading, flags.get("kind"))))
            if preview:
                print(printable(preview.text(reading.tasks)))
            continue
        for warning in () if preview else reading.report.warnings():  # A preview has logged them.
            console.print(f"Warning: {printable(warning)}", style="yellow")
        shown = preview.rows(reading.tasks) if preview else [{}] * len(reading.tasks)
        for task, as_shown in zip(reading.tasks, shown, strict=True):
            print(json.dumps(_fields(task) | as_shown, default=str))


def _fields(task: Task) -> Row:
    line: Row = {"id": task.id, "kind": task.kind, "question": task.question, "answer": task.answer}
    line |= {} if task.level is None else {"level": task.level}
    extras: Row = {"other_answers": task.other_answers, "tests": task.suite and len(task.suite.tests)}
    extras |= {name: getattr(task, name) for name in OPTIONAL_FIELDS}
    return line | {name: value for name, value in extras.items() if value}


def _overview(reading: Reading, declared: str | None) -> str:
    report, tasks = reading.report, reading.tasks
    first = tasks[0]
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in report.kinds.most_common())
    fields = [(field, ", ".join(sorted(columns))) for field, columns in report.mapping.items()]
    lines = [f"{report.source} ({report.format})", *(f"  {field:<9} <- {columns}" for field, columns in fields)]
    if report.unused:
        lines.append(f"Columns not used: {', '.join(report.unused)}")
    lines += [f"Tasks: {report.kinds.total():,} ({kinds})", f"Without an answer or tests: {report.unlabelled:,}"]
    if labels := next((task.labels for task in tasks if task.labels), None):
        lines.append(_listed("Labels", labels))
    if tools := list(dict.fromkeys(tool["function"]["name"] for task in tasks for tool in task.tools)):
        lines.append(_listed("Tools", tools))
    if databases := list(dict.fromkeys(task.database for task in tasks if task.database)):
        lines.append(_listed("Databases", databases))
    if solved := sum(task.solution is not None for task in tasks):
        lines.append(f"With a worked solution: {solved:,}")
    lines.append(f"Skipped: {sum(tally.count for tally in report.skipped.values()):,}")
    lines += [f"  {tally.count:,} with {reason}: {tally}" for reason, tally in report.skipped.items()]
    lines += [f"Note on {tally}: {note}" for note, tally in report.notes.items()]
    lines += kind_lines(reading, declared)
    if first.messages and len(first.messages) > 1:
        lines.append(f"Turns of the first task: {', '.join(turn['role'] for turn in first.messages)}")
    lines.append(f"First question: {first.question[:PREVIEW_CHARACTERS]!r}")
    lines.append(f"Its tests: {len(first.suite.tests)}" if first.suite else f"Its answer: {first.answer!r:.300}")
    return "\n".join(lines)


def _listed(title: str, names: Sequence[str]) -> str:
    return f"{title} ({len(names):,}): {', '.join(names[:NAMES_LISTED])}{', ...' * (len(names) > NAMES_LISTED)}"


@with_settings(GradeSettings)
def grade(sources: list[str] = SOURCES, **flags: Any) -> None:
    """Grade the responses in a file, and print a line of JSON for each row."""
    counts: Counter[bool | str | None] = Counter()
    for line in grade_rows(sources, flags):
        counts["unscorable" if line["score"] is None else line["correct"]] += 1
        print(json.dumps(line))
    unmarked = f", {counts[None]:,} with only a reward" if counts[None] else ""
    console.print(f"{counts[True]:,} correct, {counts[False]:,} wrong, {counts['unscorable']:,} unscorable{unmarked}.")
    if counts["unscorable"] == counts.total():
        raise StepwellError("No response could be scored. Each line gives its reason.")
