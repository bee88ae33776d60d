"""Runs a program against a suite, with a result for each test."""

import os
import tempfile
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Pipe
from typing import IO, Any, Literal

from stepwell.core import CodeSuite, CodeTest
from stepwell.sandbox.client import ForkServer
from stepwell.sandbox.outputs import output_matches
from stepwell.sandbox.plan import plan_suite
from stepwell.sandbox.program import entry_point, program_jobs
from stepwell.sandbox.refusals import REFUSED
from stepwell.sandbox.wire import receive

OUTPUT_UNIT = 2**20
MAX_ERROR_BYTES = 100


@dataclass(frozen=True)
class Result:
    status: Literal["passed", "failed", "unchecked", "broken", "undecided"]
    """Unchecked means that nothing failed, but no check on the code ran. Broken means that the test is at fault.
    Undecided means that the sandbox couldn't run or judge what the code did."""
    detail: str = ""


def passes(cases: Sequence[Result]) -> bool:
    return all(case.status in ("passed", "unchecked") for case in cases)


def run_suite(
    server: ForkServer, code: str, suite: CodeSuite, seconds: float, question: str = ""
) -> list[list[Result]]:
    """The results of each test's cases. Only a script with test functions has more than one."""
    seconds = max(seconds, suite.seconds or 0)
    plan = plan_suite(suite)
    waiting = [planned for planned, test in zip(plan.tests, suite.tests, strict=True) if test.style != "stdio"]
    checked: list[list[Result]] = []
    if waiting:
        function = entry_point(code, suite.starter, question) if plan.needs_entry else suite.function
        host, checker = program_jobs(code, suite, plan, function, question)
        checker |= {"setup": plan.setup, "modules": plan.modules, "patchable": plan.patchable}
        checked = _run_checked(server, host, checker, waiting, seconds)
    results = iter(checked)
    return [
        [_run_script(server, code, test, seconds, question)] if test.style == "stdio" else next(results)
        for test in suite.tests
    ]


def _run_checked(
    server: ForkServer, host: dict[str, Any], checker: dict[str, Any], tests: list[dict[str, Any]], seconds: float
) -> list[list[Result]]:
    """A case that ends its pair of processes fails alone, and a new pair goes on from the next."""
    finished: list[list[Result]] = []
    cases: list[Result] = []
    left = 0
    while len(finished) < len(tests):
        job = checker | {"tests": tests[len(finished) :], "done": len(cases)}
        with closing(_reports(server, host, job, seconds)) as reports:
            loaded, _ = next(reports)
            if not passes([loaded]):
                failure = Result(loaded.status, f"{loaded.detail} while loading")
                return [*finished, [*cases, failure], *[[failure]] * (len(tests) - len(finished) - 1)]
            for result, remaining in reports:
                # Checks in the setup count for the first test, if it has none.
                cases.append(loaded if result.status == "unchecked" and not (finished or cases) else result)
                left = max(0, left - 1) if remaining is None else remaining
                if not left:
                    finished.append(cases)
                    cases = []
                if len(finished) == len(tests):
                    break
    return finished


def _reports(
    server: ForkServer, host: dict[str, Any], job: dict[str, Any], seconds: float
) -> Generator[tuple[Result, int | None], None, None]:
    """Each result of one pair of processes, with the number of its test's cases that are left, if that is known."""
    left, right = Pipe()
    with (
        server.start({"role": "checker", **job}, peer=left) as checker,
        server.start({"role": "host", **host}, peer=right),
    ):
        alive = True
        while alive:
            limit = server.wait(checker, seconds)
            report: Any = ["failed", limit or "the test crashed on what the code returned", False, None]
            with suppress(EOFError, OSError):
                report = report if limit else receive(checker)
            status, detail, alive, remaining = report
            yield Result(status, detail), remaining


def _anonymous_file() -> IO[bytes]:
    return os.fdopen(os.memfd_create("stream"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


@dataclass(frozen=True)
class ScriptRun:
    limit: str | None
    """The limit that it broke."""
    status: int
    message: Any
    output: bytes


def run_on_input(server: ForkServer, job: dict[str, Any], given: str, seconds: float, message_bytes: int) -> ScriptRun:
    """Files, unlike pipes, need no pumping, and the limit on file size caps the output."""
    with _anonymous_file() as stdin, _anonymous_file() as stdout:
        stdin.write(given.replace("\r\n", "\n").encode(errors="replace"))
        stdin.seek(0)
        with server.start(job, (stdin, stdout)) as child:
            limit, message = server.wait(child, seconds), None
            [status] = server.end()  # First, or half a message would keep us waiting.
            with suppress(EOFError, OSError, ValueError):
                message = receive(child, message_bytes)
        stdout.seek(0)
        return ScriptRun(limit, status, message, stdout.read())


def _run_script(server: ForkServer, code: str, test: CodeTest, seconds: float, question: str) -> Result:
    room = OUTPUT_UNIT * (1 + 8 * len(test.expected[0]) // OUTPUT_UNIT)
    job = {"role": "script", "sources": [code], "file_bytes": room}
    run = run_on_input(server, job, test.input, seconds, MAX_ERROR_BYTES)
    problem = run.limit or run.message  # Only an error leaves a message.
    if problem == REFUSED:
        return Result("undecided", REFUSED)
    if problem or run.status:
        detail = str(problem or f"exit status {run.status}")
        return Result("failed", "printed too much" if len(run.output) >= room else detail)
    printed = run.output.decode(errors="replace")
    right = any(output_matches(printed, expected, question) for expected in test.expected)
    return Result("passed") if right else Result("failed", "wrong output")
