"""Runs the user's code for one episode, within a time limit."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from functools import cache
from queue import SimpleQueue
from threading import Thread
from typing import Any

Job = tuple[Callable[[], Any], Future[Any]]


class Caller:
    """Every call runs on the same thread, as a database connection needs. A thread that hangs is left behind."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self._loop = seconds, _event_loop()
        self._jobs: SimpleQueue[Job | None] | None = None

    def __call__(self, work: Callable[[], Any]) -> Any:
        if not self._jobs:
            self._jobs = SimpleQueue()
            Thread(target=_serve, args=(self._jobs,), daemon=True).start()
        outcome: Future[Any] = Future()
        self._jobs.put((work, outcome))
        result = self._result(outcome)
        if inspect.isawaitable(result):
            return self._result(asyncio.run_coroutine_threadsafe(_awaited(result), self._loop))
        return result

    def _result(self, outcome: Future[Any]) -> Any:
        if not wait([outcome], self.seconds).done:
            outcome.cancel()
            self.close()
            raise TimeoutError(f"no result within --tool-seconds {self.seconds:g}")
        return outcome.result()

    def close(self) -> None:
        if self._jobs:
            self._jobs.put(None)
        self._jobs = None


def _serve(jobs: SimpleQueue[Job | None]) -> None:
    while job := jobs.get():
        work, outcome = job
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(_catchable(error))


async def _awaited(result: Awaitable[Any]) -> Any:
    try:
        return await result
    except SystemExit as error:  # It would end the event loop.
        raise _catchable(error) from None


def _catchable(error: BaseException) -> Exception:
    """A tool that runs the model's code may meet sys.exit, which must not end the run."""
    return error if isinstance(error, Exception) else ValueError(f"it raised {error!r}")


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all async tools, since their clients belong to the loop that they were first used on."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop
