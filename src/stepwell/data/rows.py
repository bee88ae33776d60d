"""Picked tasks as rows that TRL, verl and Stepwell itself can train on."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stepwell.core import CodeSuite, CodeTest, InputError, Message, Task
from stepwell.core.atomic import check_free, new_file, sole_writer

FORMAT_VERSION = 1
SUFFIXES = (".jsonl", ".parquet")


def task_row(task: Task, position: int) -> dict[str, Any]:
    """Every row has the same columns and types, which Parquet and `datasets` need."""
    tests = json.dumps(suite_fields(task.suite)) if task.suite else ""
    accepted = json.dumps([task.answer, *task.other_answers]) if task.other_answers else task.answer or ""
    return {
        "id": task.id,
        "kind": task.kind,
        "prompt": [_stored_turn(turn) for turn in task.messages or [{"role": "user", "content": task.question}]],
        "answer": task.answer or "",
        "choices": json.dumps(task.choices) if task.choices else "",
        "labels": json.dumps(task.labels) if task.labels else "",
        "tests": tests,
        "tools": json.dumps(task.tools) if task.tools else "",
        "db_id": task.database or "",
        "schema": task.schema,
        "family": task.family,
        "data_source": f"stepwell/{task.kind}",
        "ability": task.kind,
        "reward_model": {"style": "rule", "ground_truth": tests or accepted},
        "extra_info": {"index": position, "format_version": FORMAT_VERSION},
    }


def _stored_turn(turn: Message) -> Message:
    """With arguments as text, as OpenAI has them: in Parquet, all objects of a column have the same keys and types."""
    calls = [
        call | {"function": call["function"] | {"arguments": json.dumps(call["function"]["arguments"], default=str)}}
        for call in turn.get("tool_calls", ())
    ]
    return turn | {"tool_calls": calls} if calls else turn


def suite_fields(suite: CodeSuite) -> dict[str, Any]:
    fields = {"fn_name": suite.function, "context": suite.setup, "stub": suite.stub, "time_limit": suite.seconds}
    fields |= {"starter_code": suite.starter, "prelude": suite.prelude}
    return {"test_cases": [_case(test) for test in suite.tests], **{k: value for k, value in fields.items() if value}}


def _case(test: CodeTest) -> dict[str, Any]:
    style = {"assert": "assert", "call": "functional", "stdio": "stdin_stdout"}[test.style]
    case = {"type": style, "input": test.input, "output": next(iter(test.expected), None), "label": test.tier}
    if test.style != "call":
        return case
    accepted = list(map(json.loads, test.expected))
    return case | {"input": json.loads(test.input), "output": accepted[0], "accepted": accepted}


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"--out {path} must end in {' or '.join(SUFFIXES)}.")
    check_free(path)


def write_new_rows(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """A file may have appeared there while the rows were made."""
    with sole_writer(path):
        check_free(path)
        write_rows(path, rows)


def write_rows(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    with new_file(path) as partial:
        if path.suffix.lower() == ".parquet":
            import pyarrow.parquet

            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), partial)
        else:
            partial.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
