"""Progress and warnings on standard error. Text from data and models is never taken as markup or control codes."""

import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, cast

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from stepwell.core import log

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

SECONDS_BETWEEN_LINES = 15

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        console.print(
            ("Warning: " if warning else "") + printable(record.getMessage()), style="yellow" if warning else ""
        )


def show_messages() -> None:
    """Prints Stepwell's messages, unless the program has set up logging for itself."""
    if not log.hasHandlers():
        log.addHandler(_Handler())
        log.setLevel(log.level or logging.INFO)


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. Where standard error is no terminal, slow work logs a line at times."""
    if not console.is_terminal:
        yield _progress_lines(description, total)
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=total)
        yield lambda amount: progress.advance(task, amount)


def _progress_lines(description: str, total: int) -> Callable[[int], None]:
    started, done, logged_at = time.monotonic(), 0, 0.0

    def advance(amount: int) -> None:
        nonlocal done, logged_at
        done += amount
        elapsed = time.monotonic() - started
        # The lines thin out, so that a day's work doesn't fill the log.
        if elapsed - logged_at >= max(SECONDS_BETWEEN_LINES, elapsed / 20):
            logged_at = elapsed
            log.info("%s: %d of %d in %d s.", description, done, total, elapsed)

    return advance


class _Forgiving:
    """A stream whose reader may go away, as a pipe's or a terminal's does."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._attempt("write", text)
        return len(text)

    def flush(self) -> None:
        self._attempt("flush")

    def _attempt(self, action: str, *arguments: str) -> None:
        try:
            getattr(self._stream, action)(*arguments)
        except UnicodeError:
            self._attempt(action, *(text.encode("ascii", "backslashreplace").decode() for text in arguments))
        except (OSError, ValueError):
            # What is still buffered would fail again at exit, and change the exit status.
            with suppress(OSError, ValueError), Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())

    def isatty(self) -> bool:
        return not self._stream.closed and self._stream.isatty()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def forgiving_output() -> Iterator[None]:
    """Meanwhile a failure to print is no error: not for us, a library or the user's reward."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # Otherwise one of a run's files would get the closed stream's number.
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    with redirect_stdout(cast(Any, _Forgiving(sys.stdout))), redirect_stderr(cast(Any, _Forgiving(sys.stderr))):
        yield
        sys.stdout.flush()


@contextmanager
def without_repeats() -> Iterator[None]:
    """Meanwhile each message is logged once."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        is_repeat = record.getMessage() in seen
        seen.add(record.getMessage())
        return not is_repeat

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)
