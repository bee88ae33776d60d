"""Replies that have been paid for, kept as they arrive."""

import hashlib
import json
import threading
from contextlib import suppress
from pathlib import Path

from stepwell.core.atomic import writing

FORMAT_VERSION = 1


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.replies: dict[str, str] = {}
        self._lock = threading.Lock()
        with writing(path):
            for line in path.read_bytes().split(b"\n") if path.exists() else ():
                with suppress(ValueError, LookupError, TypeError, RecursionError):  # A kill can leave half a line.
                    entry = json.loads(line)
                    if entry["format_version"] == FORMAT_VERSION and isinstance(entry["reply"], str):
                        self.replies[entry["key"]] = entry["reply"]

    @staticmethod
    def key(*parts: object) -> str:
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def add(self, key: str, reply: str) -> None:
        line = json.dumps({"format_version": FORMAT_VERSION, "key": key, "reply": reply})
        with self._lock, writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:
                file.seek(max(0, file.tell() - 1))
                after_torn_line = file.read(1) not in (b"", b"\n")
                file.write(b"\n" * after_torn_line + line.encode() + b"\n")
            self.replies[key] = reply
