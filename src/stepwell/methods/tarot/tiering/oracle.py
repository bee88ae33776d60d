"""What the reference solution gives for new inputs, found in the sandbox."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from stepwell.core import CodeSuite
from stepwell.grading.settings import SandboxSettings
from stepwell.methods.tarot.tiering.problems import Input, Problem
from stepwell.sandbox.client import ForkServer
from stepwell.sandbox.outputs import output_lines
from stepwell.sandbox.plan import Ungradable, plan_suite
from stepwell.sandbox.program import program_jobs
from stepwell.sandbox.suites import null_stream, passes, run_suite, script_streams
from stepwell.sandbox.wire import receive

MAX_OUTPUT_BYTES = 2**18


@dataclass(frozen=True)
class Outcome:
    output: str = ""
    """Source of the returned value, or what was printed."""
    problem: str | None = None
    branches: frozenset[tuple[int, ...]] = frozenset()


class Oracle:
    """For one thread. Its two servers hash strings differently, which shows results that depend on a set's order."""

    def __init__(self, settings: SandboxSettings, max_lines: int, seconds: float) -> None:
        self.settings, self.max_lines, self.seconds = settings, max_lines, seconds
        options: dict[str, Any] = {"memory_bytes": settings.code_memory_mb * 2**20}
        self._servers = [ForkServer(**options, unconfined=settings.unconfined_code, hash_seed=s) for s in (0, 1)]

    def passes(self, solution: str, suite: CodeSuite) -> list[bool]:
        """The grader's own verdict on each test."""
        seconds = max(self.settings.code_seconds, suite.seconds or 0)
        try:
            return list(map(passes, run_suite(self._servers[0], solution, suite, seconds)))
        except Ungradable:
            return [False] * len(suite.tests)

    def outcomes(self, problem: Problem, inputs: Sequence[Input]) -> list[Outcome]:
        first = self._run(self._servers[0], problem, inputs)
        working = [index for index, outcome in enumerate(first) if not outcome.problem]
        for index, again in zip(
            working, self._run(self._servers[1], problem, [inputs[i] for i in working]), strict=True
        ):
            if again.problem or again.output != first[index].output:
                first[index] = Outcome(problem="is nondeterministic")
        return first

    def _run(self, server: ForkServer, problem: Problem, inputs: Sequence[Input]) -> list[Outcome]:
        if problem.style == "stdio":
            return [self._script(server, problem.solution, str(given)) for given in inputs]
        program, _ = program_jobs(problem.solution, problem.suite, plan_suite(problem.suite), problem.function)
        job = self._job(program)
        outcomes: list[Outcome] = []
        while len(outcomes) < len(inputs):  # A call that has to be killed takes its process with it.
            calls = [problem.key(given) for given in inputs[len(outcomes) :]]
            with ExitStack() as stack:
                stack.callback(server.end)
                streams = [stack.enter_context(null_stream()).fileno()] * 3
                child = stack.enter_context(server.start(job | {"calls": calls}, streams))
                for _ in calls:
                    report = self._report(server, child)
                    outcomes.append(_outcome(report, report.get("value", "")))
                    if report.get("ended"):
                        break
        return outcomes

    def _script(self, server: ForkServer, solution: str, given: str) -> Outcome:
        with script_streams(given) as (stdin, stdout, stderr):
            job = self._job({"sources": [solution], "file_bytes": MAX_OUTPUT_BYTES})
            with server.start(job, [file.fileno() for file in (stdin, stdout, stderr)]) as child:
                report = self._report(server, child)
            server.end()
            stdout.seek(0)
            printed = "\n".join(output_lines(stdout.read().decode(errors="replace")))
        failure = "failed" if report.get("value") else None if printed else "printed nothing"
        return _outcome({"problem": failure} | report, printed + "\n")

    def _job(self, program: dict[str, Any]) -> dict[str, Any]:
        return {"role": "trace", "max_lines": self.max_lines, "calls": [], **program}

    def _report(self, server: ForkServer, child: Connection) -> dict[str, Any]:
        if limit := server.wait(child, self.seconds):
            return {"problem": "was too slow" if limit == "timed out" else "broke a limit", "ended": True}
        try:
            return receive(child)
        except (EOFError, OSError):
            return {"problem": "crashed", "ended": True}

    def close(self) -> None:
        for server in self._servers:
            server.close()


def _outcome(report: dict[str, Any], output: str) -> Outcome:
    if report.get("problem"):
        return Outcome(problem=report["problem"])
    return Outcome(output, None, frozenset(map(tuple, report["branches"])))
