"""The judge's decisions, kept on disk."""

import sqlite3
from contextlib import closing, suppress

from stepwell.core.cache import cache_folder

CACHE_FILE = "judge-v1.sqlite"


class DecisionCache:
    """Decisions by the hash of their prompt, shared between runs. Without a usable file it lives in memory."""

    def __init__(self) -> None:
        self._path = cache_folder() / CACHE_FILE
        self._memory: dict[str, bool] = {}

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self._path)
        database.execute("CREATE TABLE IF NOT EXISTS decisions (key TEXT PRIMARY KEY, same INTEGER)")
        return database

    def get(self, keys: list[str]) -> dict[str, bool]:
        with suppress(sqlite3.Error, OSError), closing(self._connect()) as database:
            for key in keys:
                if row := database.execute("SELECT same FROM decisions WHERE key = ?", (key,)).fetchone():
                    self._memory[key] = bool(row[0])
        return {key: self._memory[key] for key in keys if key in self._memory}

    def put(self, decisions: dict[str, bool]) -> None:
        self._memory |= decisions
        with suppress(sqlite3.Error, OSError), closing(self._connect()) as database, database:
            database.executemany("INSERT OR REPLACE INTO decisions VALUES (?, ?)", decisions.items())
