"""An oracle for each core."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from stepwell.core import StepwellError, describe
from stepwell.core.terminal import progress_bar
from stepwell.methods.tarot.tiering.oracle import Oracle
from stepwell.sandbox.client import FAILURES, server_count

Item = TypeVar("Item")
Result = TypeVar("Result")


class OraclePool:
    def __init__(self, make_oracle: Callable[[], Oracle]) -> None:
        self._make_oracle = make_oracle
        self._idle: queue.SimpleQueue[Oracle] = queue.SimpleQueue()

    def map(self, work: Callable[[Oracle, Item], Result], items: Sequence[Item], description: str) -> list[Result]:
        def run(item: Item) -> Result:
            try:
                oracle = self._idle.get_nowait()
            except queue.Empty:
                oracle = self._make_oracle()
            try:
                return work(oracle, item)
            finally:
                self._idle.put(oracle)
                advance(1)

        threads = ThreadPoolExecutor(server_count())
        with progress_bar(description, len(items)) as advance:
            try:
                return list(threads.map(run, items))
            except FAILURES as error:
                raise StepwellError(f"The code sandbox failed ({describe(error)}). Run the command again.") from error
            finally:
                threads.shutdown(cancel_futures=True)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()
