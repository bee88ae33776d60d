"""Runs a program against a suite, with a result for each test."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from multiprocessing.connection import Pipe
from typing import IO, Literal

from stepwell.core import CodeSuite, CodeTest
from stepwell.grading.sandbox.client import ForkServer
from stepwell.grading.sandbox.names import Names
from stepwell.grading.sandbox.wire import receive

OUTPUT_UNIT = 2**20

# Problems in LeetCode's style assume these.
CALL_PRELUDE = "import bisect, collections, functools, heapq, itertools, math, re, string, sys\nfrom typing import *"


@dataclass(frozen=True)
class Result:
    status: Literal["passed", "failed", "broken"]
    """Broken means that the test is at fault."""
    detail: str = ""


def run_suite(server: ForkServer, code: str, suite: CodeSuite, names: Names, seconds: float) -> list[Result]:
    waiting = [test for test in suite.tests if test.style != "stdio"]
    checked: list[Result] = []
    while len(checked) < len(waiting):
        checked += _run_checked(server, code, suite, names, waiting[len(checked) :], seconds)
    results = iter(checked)
    return [
        _run_script(server, code, test, seconds) if test.style == "stdio" else next(results) for test in suite.tests
    ]


def _closed_stub(suite: CodeSuite) -> str:
    return f"{suite.stub}\n    pass" if suite.stub else ""


def program_sources(code: str, suite: CodeSuite, style: str) -> list[str]:
    """The code, after whatever tests of this style take for granted."""
    return [CALL_PRELUDE, suite.setup, code] if style == "call" else [_closed_stub(suite), code]


def _run_checked(
    server: ForkServer, code: str, suite: CodeSuite, names: Names, tests: Sequence[CodeTest], seconds: float
) -> list[Result]:
    """Runs tests in one pair of processes, until one of the tests ends the pair."""
    stub, sources = _closed_stub(suite), program_sources(code, suite, tests[0].style)
    shared = {"names": names.candidate, "function": suite.function}
    job = {"stub": stub, "setup": suite.setup, "modules": names.modules, "tests": [asdict(test) for test in tests]}
    with ExitStack() as stack:
        stack.callback(server.end)
        streams = [stack.enter_context(open(os.devnull, "r+b", buffering=0)).fileno()] * 3  # noqa: PTH123
        left, right = Pipe()
        with left, right:
            checker = stack.enter_context(server.start({"role": "checker", **job, **shared}, streams, left.fileno()))
            stack.enter_context(server.start({"role": "host", "sources": sources, **shared}, streams, right.fileno()))

        def next_result() -> tuple[Result, bool]:
            if limit := server.wait(checker, seconds):
                return Result("failed", limit), False
            try:
                status, detail, alive = receive(checker)
            except (EOFError, OSError):
                return Result("failed", "the test crashed on what the code returned"), False
            return Result(status, detail), alive

        loaded, alive = next_result()
        if loaded.status != "passed":
            return [Result(loaded.status, f"{loaded.detail} while loading")] * len(tests)
        results: list[Result] = []
        while alive and len(results) < len(tests):
            result, alive = next_result()
            results.append(result)
        return results


def _anonymous_file() -> IO[bytes]:
    return os.fdopen(os.memfd_create("stream"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


@contextmanager
def script_streams(given: str) -> Iterator[tuple[IO[bytes], IO[bytes], IO[bytes]]]:
    """Files, unlike pipes, need no pumping, and the limit on file size caps the output."""
    with _anonymous_file() as stdin, _anonymous_file() as stdout, _anonymous_file() as stderr:
        stdin.write(given.replace("\r\n", "\n").encode(errors="replace"))
        stdin.seek(0)
        yield stdin, stdout, stderr


def _run_script(server: ForkServer, code: str, test: CodeTest, seconds: float) -> Result:
    with script_streams(test.input) as (stdin, stdout, stderr):
        room = OUTPUT_UNIT * (1 + 8 * len(test.expected[0]) // OUTPUT_UNIT)
        job = {"role": "script", "sources": [code], "file_bytes": room}
        with server.start(job, [f.fileno() for f in (stdin, stdout, stderr)]) as child:
            limit = server.wait(child, seconds)
        [status] = server.end()
        if limit or status:
            if stdout.seek(0, os.SEEK_END) >= room:
                return Result("failed", "printed too much")
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 100))
            last = (stderr.read().decode(errors="replace").split() or [""])[-1]
            return Result(
                "failed", limit or (last if last.isidentifier() and "Error" in last else f"exit status {status}")
            )
        stdout.seek(0)
        printed = output_lines(stdout.read().decode(errors="replace"))
    return Result("passed") if printed in map(output_lines, test.expected) else Result("failed", "wrong output")


def output_lines(output: str) -> list[str]:
    """Each line with its spacing evened out."""
    return [" ".join(line.split()) for line in output.strip().split("\n")]
