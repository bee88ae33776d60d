"""Fits the number of requests at once to a server that answers them in turn."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition

QUICK_SHARE = 0.25
"""Of the time allowed. A reply this quick shows room for one more request."""


class Throttle:
    """There is no limit until a request runs out of time while others are answered, as in a queue."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._limit = seconds, math.inf
        self._open = self._answered = 0
        self._changed = Condition()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._open < self._limit)
            self._open += 1
            before, began = self._answered, time.monotonic()
        answered = False
        try:
            yield
            answered = True
        finally:
            with self._changed:
                spent, meanwhile = time.monotonic() - began, self._answered - before
                if answered and spent < QUICK_SHARE * self._seconds:
                    self._limit += 1
                elif not answered and spent >= self._seconds and meanwhile:
                    self._limit = min(self._limit, max(1, meanwhile // 2))  # So many take half the time allowed.
                self._open -= 1
                self._answered += answered
                self._changed.notify_all()
