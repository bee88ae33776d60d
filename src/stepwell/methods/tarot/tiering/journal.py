"""Replies that have been paid for, kept as they arrive."""

import hashlib
import json
import threading
from contextlib import suppress
from pathlib import Path

from stepwell.core.atomic import exists
from stepwell.runs.jsonl import append_lines, read_lines

FORMAT_VERSION = 1


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.replies: dict[str, str] = {}
        self._lock = threading.Lock()
        for entry in read_lines(path, skip_damaged=True) if exists(path) else ():
            with suppress(LookupError, TypeError):
                if entry["format_version"] == FORMAT_VERSION and isinstance(entry["reply"], str):
                    self.replies[entry["key"]] = entry["reply"]

    @staticmethod
    def key(*parts: object) -> str:
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def add(self, key: str, reply: str) -> None:
        with self._lock:
            append_lines(self.path, [{"format_version": FORMAT_VERSION, "key": key, "reply": reply}])
            self.replies[key] = reply
