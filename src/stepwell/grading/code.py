"""Verdicts on code, from its tests."""

import logging
import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from stepwell.core.code_tests import CodeSuite
from stepwell.core.errors import StepwellError, describe
from stepwell.core.python_source import parse_python
from stepwell.core.records import Rollout, Task, Verdict
from stepwell.grading.code_blocks import extract_code
from stepwell.grading.sandbox.client import FAILURES, ForkServer, server_count
from stepwell.grading.sandbox.names import suite_names
from stepwell.grading.sandbox.suites import Result, run_suite
from stepwell.grading.settings import RewardSettings

log = logging.getLogger(__name__)


class CodeGrader:
    def __init__(self, settings: RewardSettings, workers: int | None = None) -> None:
        """Starts a server at once, so that a system that can't confine code is refused before any training."""
        self.settings = settings
        self.workers = workers or server_count()
        self._idle: queue.SimpleQueue[ForkServer] = queue.SimpleQueue()
        try:
            first = self._new_server()
        except FAILURES as error:
            raise StepwellError(f"The code sandbox failed to start ({describe(error)}).") from error
        if first.problem:
            log.warning("Model-written code runs unconfined, with your rights (%s).", first.problem)
        self._idle.put(first)

    def obstacle(self, task: Task) -> str | None:
        """Why no response to this task could be graded. Runs nothing."""
        if task.suite is None or not task.suite.tests:
            return "no tests"
        return "the tests are not valid Python" if suite_names(task.suite) is None else None

    def grade(self, pairs: Sequence[tuple[Task, Rollout]]) -> list[Verdict]:
        jobs = [(task.suite, rollout.text) for task, rollout in pairs]
        distinct = list(dict.fromkeys(jobs))
        pool = ThreadPoolExecutor(self.workers)
        try:
            verdicts = dict(zip(distinct, pool.map(lambda job: self._grade(*job), distinct), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
        return [verdicts[job] for job in jobs]

    def _grade(self, suite: CodeSuite | None, response: str) -> Verdict:
        if suite is None or not suite.tests:
            return Verdict.unscorable("no tests")
        if (names := suite_names(suite)) is None:
            return Verdict.unscorable("the tests are not valid Python")
        code = extract_code(response, suite, names.candidate)
        if code is None or parse_python(code) is None:
            reason = "no code" if code is None else "not valid Python"
            return Verdict(score=0.0, correct=False, reason=reason, tests=(False,) * len(suite.tests))
        server = None
        try:
            with suppress(queue.Empty):
                server = self._idle.get_nowait()
            server = server or self._new_server()
            results = run_suite(server, code, suite, names, max(self.settings.code_seconds, suite.seconds or 0))
        except FAILURES as error:
            if server:
                server.close()
            return Verdict.unscorable(f"the sandbox failed ({describe(error)})")
        self._idle.put(server)
        return self._verdict(results)

    def _verdict(self, results: list[Result]) -> Verdict:
        if broken := next((result for result in results if result.status == "broken"), None):
            return Verdict.unscorable(broken.detail)
        passed = tuple(result.status == "passed" for result in results)
        reason = f"passed {sum(passed)} of {len(passed)} tests"
        if not all(passed):
            reason += f"; test {passed.index(False) + 1}: {results[passed.index(False)].detail}"
        score = sum(passed) / len(passed) if self.settings.code_reward == "fraction" else float(all(passed))
        return Verdict(score=score, correct=all(passed), reason=reason, well_formed=True, tests=passed)

    def _new_server(self) -> ForkServer:
        return ForkServer(memory_bytes=self.settings.code_memory_mb * 2**20, unconfined=self.settings.unconfined_code)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()
