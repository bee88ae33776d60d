"""Turns Ctrl-C and SIGTERM into a request that the loop honours where it is safe to."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass
class StopRequest:
    signal_number: int = 0


@contextmanager
def deferred_signals(*, quiet: bool = False) -> Iterator[StopRequest]:
    request = StopRequest()

    def handle(number: int, _: Any) -> None:
        # Schedulers and wrappers such as make repeat SIGTERM, so only Ctrl-C escalates.
        if request.signal_number and number == signal.SIGINT:
            raise KeyboardInterrupt
        request.signal_number = number
        if quiet:
            return
        with suppress(OSError):  # Unlike print, this is safe while the main code is itself printing.
            os.write(2, b"\nStopping once this step is saved. Ctrl-C again gives up the step.\n")

    in_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in SIGNALS} if in_main else {}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
