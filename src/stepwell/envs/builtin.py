"""The tools that come with Stepwell."""

import os
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

from stepwell.core import InputError, Task, describe, log
from stepwell.core.settings import suggestion, validated
from stepwell.envs.calculator import calculator
from stepwell.envs.tools import CallFailed
from stepwell.grading.databases import Databases, table_definitions
from stepwell.grading.settings import RewardSettings
from stepwell.kinds.sql import tables_of
from stepwell.sandbox.client import MAX_SERVERS, ServerPool
from stepwell.sandbox.helper import FAILURES
from stepwell.sandbox.suites import MAX_ERROR_BYTES, OUTPUT_UNIT, run_on_input
from stepwell.sandbox.worker import Worker, WorkerFailed

NAMES = ("calculator", "python", "sql")
# As in a notebook, a closing expression is shown. An error is printed, since the sandbox reports only its type.
_DRIVER = """
import ast
try:
    tree, names = ast.parse({code!r}), {{"__name__": "__main__"}}
    last = tree.body.pop().value if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "<code>", "exec"), names)
    if last and (value := eval(compile(ast.Expression(last), "<code>", "eval"), names)) is not None:
        print(repr(value))
except Exception as error:
    print(f"{{type(error).__name__}}: {{error}}")
    raise SystemExit(1)
"""


def builtin_tool(name: str, **settings: Any) -> Callable[..., str]:
    """The function behind `builtin:NAME`, for serving a model that was trained with it. `sql` takes `database`."""
    return BuiltinTools(validated(RewardSettings, settings)).function(name)


class BuiltinTools:
    def __init__(self, settings: RewardSettings) -> None:
        self.settings = settings
        self._servers = ServerPool(settings.code_memory_mb, unconfined=settings.unconfined_code)
        self._cores = threading.Semaphore(min(MAX_SERVERS, os.cpu_count() or 1))
        self._queries = Worker("stepwell.envs.query_worker", confined=False)

    @cached_property
    def _databases(self) -> Databases:
        return Databases(self.settings.database)

    def function(self, name: str, task: Task | None = None) -> Callable[..., str]:
        """The task says which database is meant."""
        if name not in NAMES:
            raise InputError(f"There is no builtin:{name}.{suggestion(name, NAMES)} Known: {', '.join(NAMES)}.")
        if name == "python" and not task:
            with self._servers.borrow() as server:  # A system that can't confine code is refused before any training.
                if server.problem:
                    log.warning("builtin:python runs wholly or partly unconfined (%s).", server.problem)
        return self._sql(task) if name == "sql" else self.python if name == "python" else calculator

    def python(self, code: str) -> str:
        """Runs a Python program, and returns what it prints.

        Args:
            code: The whole program. Nothing is kept from earlier calls.
        """
        job = {"role": "script", "sources": [_DRIVER.format(code=str(code))], "file_bytes": OUTPUT_UNIT}
        try:
            with self._cores, self._servers.borrow() as server:
                run = run_on_input(server, job, "", self.settings.code_seconds, MAX_ERROR_BYTES)
        except FAILURES as error:
            raise ConnectionError(f"the sandbox failed, with {describe(error)}") from None
        printed = run.output.decode(errors="replace").strip()
        if run.limit or run.status:
            raise CallFailed(run.limit or printed or f"exit status {run.status}")
        return printed or "[nothing was printed]"

    def _sql(self, task: Task | None) -> Callable[[str], str]:
        file = self._databases.file(task.database if task else None)
        schema = tables_of(task) if task and not file else ""

        def sql(query: str) -> str:
            """Runs one SQLite query that only reads, and returns its rows.{tables}

            Args:
                query: A SELECT statement.
            """
            if not (file or schema):
                raise ConnectionError("the task has no database, so pass --database")
            seconds = self.settings.sql_seconds
            try:
                ran, text = self._queries.call([file and str(file), schema, str(query), seconds], 3 * seconds + 1)
            except WorkerFailed as error:
                ran, text = False, str(error)
            if not ran:
                raise CallFailed(text)
            return text

        tables = " ".join(table_definitions(file).split()) if file and not task else ""
        sql.__doc__ = str(sql.__doc__).format(tables=tables and f" The tables: {tables}")
        return sql

    def close(self) -> None:
        self._servers.close()
        self._queries.close()
