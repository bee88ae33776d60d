"""What other models have said, kept on disk."""

import sqlite3
from contextlib import closing, suppress
from typing import Any

from stepwell.core.cache import cache_folder


class DiskCache:
    """Values by the hash of their prompt, shared between runs. Without a usable file it lives in memory."""

    def __init__(self, file: str, table: str, column: str) -> None:
        self._path, self._table, self._column = cache_folder() / file, table, column
        self._memory: dict[str, Any] = {}

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self._path)
        database.execute(f"CREATE TABLE IF NOT EXISTS {self._table} (key TEXT PRIMARY KEY, {self._column})")
        return database

    def get(self, keys: list[str]) -> dict[str, Any]:
        with suppress(sqlite3.Error, OSError), closing(self._connect()) as database:
            for key in keys:
                if row := database.execute(
                    f"SELECT {self._column} FROM {self._table} WHERE key = ?", (key,)
                ).fetchone():
                    self._memory[key] = row[0]
        return {key: self._memory[key] for key in keys if key in self._memory}

    def put(self, values: dict[str, Any]) -> None:
        self._memory |= values
        with suppress(sqlite3.Error, OSError), closing(self._connect()) as database, database:
            database.executemany(f"INSERT OR REPLACE INTO {self._table} VALUES (?, ?)", values.items())
