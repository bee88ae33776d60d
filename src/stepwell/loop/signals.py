"""Turns Ctrl-C, SIGTERM and SIGHUP into a request that the loop honours where it is safe to."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from stepwell.core import RunInterrupted

SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
GRACE_SECONDS = 10.0
"""For the user's code. It leaves time to save within the 30 seconds that schedulers tend to give."""


@dataclass
class StopRequest:
    signal_number: int = 0
    deferred: bool = True

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For work that leaves nothing to save, so that a signal need not wait for its end."""
        self.deferred = False
        try:
            yield
        finally:
            self.deferred = True


@contextmanager
def deferred_signals(awaited: Callable[[], str | None] = lambda: None, *, quiet: bool = False) -> Iterator[StopRequest]:
    """`awaited` names the user's code while that runs."""
    request, ended, deadline = StopRequest(), threading.Event(), float("inf")

    def insist() -> None:
        # Only a signal interrupts the main thread's sleep or read.
        while not ended.wait(GRACE_SECONDS / 10):
            if time.monotonic() > deadline and awaited() and hasattr(signal, "pthread_kill"):
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def handle(number: int, _: Any) -> None:
        nonlocal deadline
        if not request.deferred:
            request.signal_number, request.deferred = number, True
            raise RunInterrupted("", number)
        if request.signal_number:
            # Schedulers and wrappers such as make repeat SIGTERM, so only Ctrl-C escalates at once.
            if number == signal.SIGINT:
                raise KeyboardInterrupt
            if time.monotonic() > deadline and (name := awaited()):
                raise RunInterrupted(f"Gave up waiting for {name}.", request.signal_number)
            return
        request.signal_number, deadline = number, time.monotonic() + GRACE_SECONDS
        if not quiet:
            with suppress(OSError):  # Unlike print, this is safe while the main code is itself printing.
                os.write(2, b"\nStopping once this step is saved. Ctrl-C again gives up the step.\n")

    if threading.current_thread() is not threading.main_thread():
        yield request
        return
    # nohup asks for SIGHUP to be ignored.
    wanted = [number for number in SIGNALS if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handle) for number in wanted}
    (watchdog := threading.Thread(target=insist, daemon=True)).start()
    try:
        yield request
    finally:
        ended.set()
        watchdog.join()
        for number, handler in previous.items():
            signal.signal(number, handler)
