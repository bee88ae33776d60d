"""Starts a helper process, waits for its replies, and ends it. Replies are JSON, so reading one runs nothing."""

import json
import os
import queue
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from stepwell.core import InputError
from stepwell.sandbox.confinement import package_folders

START_SECONDS = 120
INHERITED = ("SYSTEMROOT", "LD_LIBRARY_PATH")

# A bare `stepwell` package keeps the helper small, and so quick to start and to fork.
BOOTSTRAP = """
import importlib, json, os, sys, types
package, folders, module, arguments = json.loads(sys.argv[1])
sys.modules["stepwell"] = types.ModuleType("stepwell")
sys.modules["stepwell"].__path__ = [package]
sys.path += folders
replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # What a library prints is no reply.
serve = importlib.import_module(module).serve
serve(lambda reply: print(json.dumps(reply), file=replies, flush=True), *arguments)
"""


class SandboxFailure(Exception):
    """The sandbox itself broke. That says nothing about the code."""


FAILURES = (SandboxFailure, OSError, EOFError)


def cannot_confine(problem: str) -> InputError:
    return InputError(
        f"Model-written code can't be confined here ({problem}). That takes Linux 5.13 or newer with Landlock and "
        "seccomp; gVisor has no Landlock. To run it with what protection there is, as in a disposable container, "
        "pass --unconfined-code."
    )


class Helper:
    """Runs a module's `serve(reply, *arguments)`. It needs no signals, so it works from any thread."""

    def __init__(
        self, module: str, arguments: list[Any], environment: dict[str, str], stdin: int, flags: Sequence[str] = ()
    ) -> None:
        inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
        setup = [str(Path(__file__).parents[1]), package_folders(), module, arguments]
        self.process = subprocess.Popen(
            [sys.executable, *flags, "-P", "-c", BOOTSTRAP, json.dumps(setup)],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=inherited | environment | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the trainer, which still has a step to score.
        )
        self.kill = weakref.finalize(self, _kill, self.process)
        self._replies: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=_forward, args=(self.process.stdout, self._replies), daemon=True).start()

    def receive(self, seconds: float = START_SECONDS) -> Any:
        try:
            return json.loads(self._replies.get(timeout=seconds))
        except (queue.Empty, ValueError):
            raise SandboxFailure("the helper process ended or is stuck") from None


def _forward(stream: IO[str], replies: queue.SimpleQueue[str]) -> None:
    """Windows can't wait on a pipe with a deadline, so a thread reads it."""
    with stream:
        for line in stream:
            replies.put(line)
    replies.put("")


def _kill(process: subprocess.Popen[str]) -> None:
    process.kill()
    process.wait()
    if process.stdin:
        with suppress(OSError):
            process.stdin.close()
