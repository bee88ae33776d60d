"""What a row says of its database, or of the form of its JSON."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from stepwell.core import Task
from stepwell.data.answers import json_text, scalar_text, sql_query
from stepwell.data.columns import Columns, find, normal_name, present, structured, unpadded
from stepwell.data.questions import reworded
from stepwell.kinds import kind_of
from stepwell.kinds.base import asked_text

QUERY_COLUMNS = ("sql", "query", "gold_sql", "sql_query", "gold_query")
DATABASE_COLUMNS = ("db_id", "database_id", "db_name", "database_name", "database", "db")
SCHEMA_COLUMNS = ("schema", "json_schema", "output_schema", "response_format.json_schema.schema", "db_schema")
EVIDENCE_COLUMNS = ("evidence", "external_knowledge", "hint")

_CREATES = re.compile(r"\s*(?:--[^\n]*\n\s*)*(?:CREATE|DROP)\s+(?:TABLE|VIEW|SCHEMA|DATABASE)\s[^(]*\(", re.IGNORECASE)


class Database(NamedTuple):
    name: str | None = None
    schema: str = ""
    query_column: str | None = None
    columns: tuple[Any, ...] = ()
    """Those that hold the query and the schema, which are no part of the question."""
    before: str = ""
    """Tables that are described, but not in SQL."""
    after: str = ""
    """BIRD's evidence."""


def read_database(row: Mapping[Any, Any], columns: Columns, answer: Any, *, declared: bool) -> Database | None:
    """None unless the row asks for a query. `answer` is what a column of answers holds."""
    label, name = find(row, DATABASE_COLUMNS)
    free = {key: value for key, value in row.items() if normal_name(key) not in columns.taken and value is not answer}
    creating = [key for key, value in free.items() if isinstance(value, str) and _CREATES.match(value)][:1]
    has_tables = bool(creating) or normal_name(label) == "db_id"
    # Where there is an answer and nothing to run a query on, the query only shows how the answer was found.
    may_answer = "answer" not in columns.named and (answer is None or has_tables)
    queries = [name for name in present(free, QUERY_COLUMNS) if may_answer and sql_query(find(row, (name,))[1])]
    if not (declared or queries or sql_query(answer) or (answer is None and has_tables)):
        return None
    name = scalar_text(name) if isinstance(name, str | int) and label not in creating else None
    if name and label:
        columns.note("database", label)
    for key in creating:
        columns.note("schema", str(key))
    described = None if creating else columns.get(row, "question", SCHEMA_COLUMNS)[1]
    evidence = columns.get(row, "question", EVIDENCE_COLUMNS)[1]
    return Database(
        name=name,
        schema=row[creating[0]].strip().replace("\r\n", "\n") if creating else "",
        query_column=queries[0] if queries else None,
        columns=(*creating, *(key for key in row if normal_name(key) in queries)),
        before=f"{_text(described)}\n\n" if described else "",
        after=f"\nEvidence: {_text(evidence)}" if evidence else "",
    )


def json_schema(row: Mapping[Any, Any], columns: Columns, *, is_json: bool) -> str:
    """Beside an answer in JSON, any description of it will do. Alone, only an object shows that JSON is wanted."""
    label, value = find(row, SCHEMA_COLUMNS)
    if label is None or normal_name(label) in columns.taken or not (is_json or isinstance(structured(value), Mapping)):
        return ""
    columns.note("schema", label)
    return _text(unpadded(value))


def with_schema_shown(task: Task) -> Task:
    """A conversation gets no instruction, so its last question takes the schema that would have come with that."""
    shown = kind_of(task).filled("", task)
    if not (task.messages and shown) or (task.schema and task.schema in asked_text(task)):
        return task
    return replace(task, messages=reworded(f"{task.question}\n\n{shown}", task.messages)[1])


def _text(value: Any) -> str:
    return value.strip().replace("\r\n", "\n") if isinstance(value, str) else json_text(value)
