"""What the reference solution gives for new inputs, found in the sandbox."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stepwell.core import CodeSuite, StepwellError, describe
from stepwell.core.terminal import progress_bar
from stepwell.grading.settings import SandboxSettings
from stepwell.methods.tarot.tiering.problems import Input, Problem
from stepwell.sandbox.client import ForkServer, Item, Result, ServerPool
from stepwell.sandbox.helper import FAILURES
from stepwell.sandbox.outputs import output_lines
from stepwell.sandbox.plan import Ungradable, plan_suite
from stepwell.sandbox.program import program_jobs
from stepwell.sandbox.suites import passes, run_on_input, run_suite
from stepwell.sandbox.wire import MAX_MESSAGE_BYTES, receive

MAX_OUTPUT_BYTES = 2**18


@dataclass(frozen=True)
class Outcome:
    output: str = ""
    """Source of the returned value, or what was printed."""
    problem: str | None = None
    branches: frozenset[tuple[int, ...]] = frozenset()


class Oracle:
    def __init__(self, settings: SandboxSettings, max_lines: int, seconds: float) -> None:
        self.settings, self.seconds = settings, seconds
        self._job = {"role": "trace", "max_lines": max_lines, "calls": []}
        self._servers = ServerPool(settings.code_memory_mb, unconfined=settings.unconfined_code)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item], description: str) -> list[Result]:
        """Does work that asks this oracle, on every core."""

        def counted(item: Item) -> Result:
            result = work(item)
            advance(1)
            return result

        with progress_bar(description, len(items)) as advance:
            try:
                return self._servers.map(counted, items)
            except FAILURES as error:
                raise StepwellError(f"The code sandbox failed ({describe(error)}). Run the command again.") from error

    def passes(self, solution: str, suite: CodeSuite) -> list[bool]:
        """The grader's own verdict on each test."""
        with self._servers.borrow() as server, suppress(Ungradable):
            return list(map(passes, run_suite(server, solution, suite, self.settings.code_seconds)))
        return [False] * len(suite.tests)

    def outcomes(self, problem: Problem, inputs: Sequence[Input]) -> list[Outcome]:
        """The second run hashes strings differently, which shows results that depend on a set's order."""
        outcomes = self._run(problem, inputs, hash_seed=0)
        working = [index for index, outcome in enumerate(outcomes) if not outcome.problem]
        repeated = self._run(problem, [inputs[index] for index in working], hash_seed=1)
        for index, again in zip(working, repeated, strict=True):
            if again.problem or again.output != outcomes[index].output:
                outcomes[index] = Outcome(problem="is nondeterministic")
        return outcomes

    def _run(self, problem: Problem, inputs: Sequence[Input], hash_seed: int) -> list[Outcome]:
        with self._servers.borrow(hash_seed=hash_seed) as server:
            if problem.style == "stdio":
                return [self._script(server, problem.solution, str(given)) for given in inputs]
            return self._calls(server, problem, [problem.key(given) for given in inputs])

    def _calls(self, server: ForkServer, problem: Problem, calls: list[str]) -> list[Outcome]:
        program, _ = program_jobs(problem.solution, problem.suite, plan_suite(problem.suite), problem.function)
        outcomes: list[Outcome] = []
        while len(outcomes) < len(calls):  # A call that has to be killed takes its process with it.
            with server.start(self._job | program | {"calls": calls[len(outcomes) :]}) as child:
                while len(outcomes) < len(calls):
                    limit, report = server.wait(child, self.seconds), None
                    with suppress(EOFError, OSError):
                        report = None if limit else receive(child)
                    outcomes.append(_outcome(limit, report))
                    if report is None:
                        break
        return outcomes

    def _script(self, server: ForkServer, solution: str, given: str) -> Outcome:
        job = self._job | {"sources": [solution], "file_bytes": MAX_OUTPUT_BYTES}
        run = run_on_input(server, job, given, self.seconds, MAX_MESSAGE_BYTES)
        outcome = _outcome(run.limit, run.message)
        if outcome.problem:
            return outcome
        if run.message["value"]:  # The exit status.
            return Outcome(problem="failed")
        printed = "\n".join(output_lines(run.output.decode(errors="replace")))
        return Outcome(printed + "\n", None, outcome.branches) if printed else Outcome(problem="printed nothing")

    def close(self) -> None:
        self._servers.close()


def _outcome(limit: str | None, report: dict[str, Any] | None) -> Outcome:
    if limit:
        return Outcome(problem="was too slow" if limit == "timed out" else "broke a limit")
    if report is None:
        return Outcome(problem="crashed")
    if "problem" in report:
        return Outcome(problem=report["problem"])
    return Outcome(str(report["value"]), None, frozenset(map(tuple, report["branches"])))
