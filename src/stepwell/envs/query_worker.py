"""Runs the queries of `builtin:sql`, in a worker like the grader's."""

from stepwell.grading.queries import QueryFailed, prepare, run_query

__all__ = ["handle", "prepare"]
MOST_ROWS, MOST_CHARACTERS = 50, 1000


def handle(file: str | None, schema: str, query: str, seconds: float) -> tuple[bool, str]:
    """Whether it ran, and its rows or its error."""
    try:
        rows = run_query(file, schema, query, seconds, MOST_ROWS).rows
    except QueryFailed as error:
        return False, str(error)
    lines = [" | ".join(str(value)[:MOST_CHARACTERS] for value in row) for row in rows[:MOST_ROWS]]
    return True, "\n".join(lines + ["[more rows]"] * (len(rows) > MOST_ROWS)) or "[no rows]"
