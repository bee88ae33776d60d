"""Runs and compares SQL queries. This runs only in a worker, whose memory is capped and which can be killed."""

import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.simplify import simplify

from stepwell.grading.databases import open_read_only

MOST_ROWS = 1_000_000
HEAP_BYTES = 2**29
STEPS_BETWEEN_CHECKS = 10_000
READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer")

Rows = list[tuple[Any, ...]]


class QueryFailed(Exception):
    pass


@dataclass(frozen=True)
class Result:
    rows: Rows
    filled: dict[str, bool]
    """The tables that the query read, and whether each has any rows."""
    columns: dict[str, list[str]]
    """Of those tables."""

    @property
    def is_telling(self) -> bool:
        """Any query finds nothing in empty tables, and most wrong ones find nothing, or count 0, in full ones."""
        found_nothing = len(self.rows) <= 1 and all(value in (None, 0) for row in self.rows for value in row)
        return not self.filled or (any(self.filled.values()) and not found_nothing)


def prepare() -> None:
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"PRAGMA hard_heap_limit = {HEAP_BYTES}")


def handle(file: str | None, schema: str, reference: str, query: str | None, seconds: float) -> tuple[bool | None, str]:
    """Whether the query is right, and why. None if the reference doesn't run. Without a query, it checks only that."""
    if not (file or schema):
        same = query is None or _normalised(reference, {}) == _normalised(query, {})
        return same, f"the normalised queries {'match' if same else 'differ'}; --database would compare their results"
    try:
        wanted = _reference_result(file, schema, reference, seconds)
    except QueryFailed as error:
        return None, str(error)
    if query is None or query == reference:
        return True, "the same query as the reference"
    try:
        given = run_query(file, schema, query, seconds, len(wanted.rows))
    except QueryFailed as error:
        return False, f"the query fails ({error})"
    if wanted.filled and not given.filled:
        return False, "the query reads no table"
    if not _same_rows(wanted.rows, given.rows, Counter):
        return False, "the result differs"
    if not wanted.is_telling:
        same = _normalised(reference, wanted.columns) == _normalised(query, given.columns)
        return same, f"the reference finds nothing, and the normalised queries {'match' if same else 'differ'}"
    if not _same_rows(wanted.rows, given.rows, list) and _orders(reference):
        return False, "the rows are in another order"
    return True, "the same result"


@lru_cache(maxsize=4)
def _reference_result(file: str | None, schema: str, reference: str, seconds: float) -> Result:
    result = run_query(file, schema, reference, seconds, MOST_ROWS)
    if len(result.rows) > MOST_ROWS:
        raise QueryFailed(f"it gives over {MOST_ROWS:,} rows")
    return result


def run_query(file: str | None, schema: str, query: str, seconds: float, most_rows: int) -> Result:
    """Each query gets a new connection, so that none can affect another. It stops one row after `most_rows`."""
    deadline = time.process_time() + seconds
    read: set[str] = set()

    def while_creating(action: int, _: str | None, name: str | None, *__: Any) -> int:
        if action == sqlite3.SQLITE_FUNCTION and name in UNSAFE_FUNCTIONS:
            return sqlite3.SQLITE_DENY
        return sqlite3.SQLITE_IGNORE if action == sqlite3.SQLITE_PRAGMA else sqlite3.SQLITE_OK

    def while_querying(action: int, table: str | None, name: str | None, *_: Any) -> int:
        if action == sqlite3.SQLITE_READ and table:
            read.add(table.lower())
        # SQLite asks for this to set up a function such as json_each. A query can't really write to that table.
        is_setup = action == sqlite3.SQLITE_UPDATE and table == "sqlite_master"
        return while_creating(action, table, name) if action in READING or is_setup else sqlite3.SQLITE_DENY

    try:
        with closing(open_read_only(Path(file)) if file else sqlite3.connect(":memory:")) as connection:
            connection.text_factory = lambda text: text.decode(errors="surrogateescape")
            connection.execute("PRAGMA temp_store = MEMORY")
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            connection.set_progress_handler(lambda: time.process_time() > deadline, STEPS_BETWEEN_CHECKS)
            if not file:
                connection.set_authorizer(while_creating)
                connection.executescript(schema)
            connection.set_authorizer(while_querying)
            rows = [tuple(map(_comparable, row)) for row in islice(connection.execute(query), most_rows + 1)]
            connection.set_authorizer(None)
            return Result(rows, *_describe(connection, read))
    except MemoryError:
        raise QueryFailed("it needs too much memory") from None
    except (sqlite3.Error, ValueError) as error:
        cause = "it takes longer than --sql-seconds" if time.process_time() > deadline else str(error)[:120]
        raise QueryFailed(cause) from None


def _describe(connection: sqlite3.Connection, read: set[str]) -> tuple[dict[str, bool], dict[str, list[str]]]:
    filled, columns = {}, {}
    for (table,) in connection.execute("SELECT name FROM sqlite_master").fetchall():
        if table.lower() in read:
            cursor = connection.execute(f"SELECT * FROM {exp.to_identifier(table, quoted=True).sql()} LIMIT 1")
            columns[table.lower()] = [column[0].lower() for column in cursor.description]
            filled[table] = cursor.fetchone() is not None
    return filled, columns


def _comparable(value: Any) -> Any:
    """A sum's last digits depend on the order of its terms."""
    return float(f"{value:.12g}") if isinstance(value, float) and not value.is_integer() else value


def _same_rows(wanted: Rows, given: Rows, collect: Callable[[Rows], Any]) -> bool:
    """The columns may come in any order."""
    if collect(wanted) == collect(given):
        return True
    if len(wanted) != len(given) or len(wanted[0]) != len(given[0]):
        return False
    spare, matched = list(zip(*given, strict=True)), []
    for column in zip(*wanted, strict=True):
        values = collect(list(column))
        twin = next((other for other in spare if collect(list(other)) == values), None)
        if twin is None:
            return False
        spare.remove(twin)
        matched.append(twin)
    return bool(collect(wanted) == collect(list(zip(*matched, strict=True))))


def _orders(query: str) -> bool:
    """An ORDER BY in a subquery or a window doesn't order the result."""
    try:
        return bool(sqlglot.parse_one(query, read="sqlite").args.get("order"))
    except SqlglotError:
        return "order by" in " ".join(query.lower().split())


def _normalised(query: str, columns: dict[str, list[str]]) -> str:
    """Case, quotes, aliases, and the order of columns and conditions make no other query."""
    known = {name for names in columns.values() for name in names}
    try:
        tree = sqlglot.parse_one(query, read="sqlite")
        known |= {alias.alias.lower() for alias in tree.find_all(exp.Alias)}
        for column in list(tree.find_all(exp.Column)):
            # SQLite reads "Paris" as text where no column has that name.
            if not column.table and column.this.args.get("quoted") and column.name.lower() not in known:
                column.replace(exp.Literal.string(column.name))
        schema: dict[str, object] = {table: dict.fromkeys(names, "TEXT") for table, names in columns.items()}
        tree = qualify(tree, dialect="sqlite", schema=schema, validate_qualify_columns=False)
        _drop_aliases(tree)
        for ordered in tree.find_all(exp.Ordered):
            ordered.set("desc", bool(ordered.args.get("desc")) or None)
        for join in tree.find_all(exp.Join):
            join.set("kind", None if join.kind in ("INNER", "OUTER") else join.kind)
        for equality in list(tree.find_all(exp.EQ, exp.NEQ)):
            left, right = sorted((equality.left, equality.right), key=str)
            equality.set("this", left)
            equality.set("expression", right)
        if isinstance(tree, exp.Select):
            tree.set("expressions", sorted(tree.expressions, key=str))
        return simplify(tree, dialect="sqlite").sql(dialect="sqlite", comments=False)
    except SqlglotError:
        return " ".join(query.split())


def _drop_aliases(tree: exp.Expr) -> None:
    """Names each table's uses by their order, and spells out the result's columns wherever their aliases stand."""
    uses: Counter[str] = Counter()
    for select in list(tree.find_all(exp.Select)):
        sources = select.find_all(exp.Table, exp.Subquery)
        for table in [source for source in sources if source.alias and source.parent_select is select]:
            uses[table.name] += 1
            old, new = table.alias, f"{table.name} {uses[table.name]}"
            table.set("alias", exp.TableAlias(this=exp.to_identifier(new, quoted=True)))
            for column in select.find_all(exp.Column):
                if column.table == old:
                    column.set("table", exp.to_identifier(new, quoted=True))
        if isinstance(select.parent, exp.CTE) or select.find_ancestor(exp.From, exp.Join):
            continue  # Another query reads its columns by their aliases.
        named = {item.alias: item.unalias() for item in select.expressions}
        for column in list(select.find_all(exp.Column)):
            if not column.table and column.name in named and column.parent_select is select:
                column.replace(named[column.name].copy())
        select.set("expressions", [item.unalias() for item in select.expressions])
