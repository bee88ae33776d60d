"""Runs a module's `handle` function in a confined helper process that can be killed when it overruns."""

import importlib
import json
import os
import queue
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from typing import IO, Any

from stepwell.core import StepwellError
from stepwell.sandbox.client import cannot_confine
from stepwell.sandbox.confinement import Confinement, Unavailable

MEMORY_BYTES = 2 * 2**30
START_SECONDS = 120


class WorkerFailed(Exception):
    """The call ran out of time or memory, or raised."""


class Worker:
    """Needs no signals, so it works from any thread. It starts on first use, and again after a failure."""

    def __init__(self, module: str, *, must_confine: bool = False) -> None:
        self._module = module
        self._must_confine = must_confine
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def call(self, arguments: list[Any], seconds: float) -> Any:
        with self._lock:
            process = self._process if self._process and self._process.poll() is None else self._start()
            assert process.stdin is not None
            try:
                print(json.dumps([arguments, seconds]), file=process.stdin, flush=True)
                reply = self._receive(seconds)
            except BaseException as error:  # A late reply must never be taken for the next call's.
                self.close()
                if isinstance(error, OSError):
                    raise WorkerFailed("the helper process ended") from error
                raise
        if "error" in reply:
            raise WorkerFailed(reply["error"])
        return reply["result"]

    def _receive(self, seconds: float) -> dict[str, Any]:
        try:
            return json.loads(self._replies.get(timeout=seconds))
        except (queue.Empty, ValueError):
            raise WorkerFailed("no result in time") from None

    def _start(self) -> "subprocess.Popen[str]":
        environment = {name: os.environ[name] for name in ("SYSTEMROOT", "LD_LIBRARY_PATH") if name in os.environ}
        environment |= {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({self._module!r})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the trainer, which still has a step to score.
        )
        self._stop = weakref.finalize(self, _kill, process)
        self._replies: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=_forward, args=(process.stdout, self._replies), daemon=True).start()
        try:
            greeting = self._receive(START_SECONDS)
        except WorkerFailed:
            greeting = {"error": "it ended without a word"}
        if "error" in greeting:
            self.close()
            raise StepwellError(f"The helper process for {self._module} failed to start ({greeting['error']}).")
        if self._must_confine and greeting["unconfined"]:
            self.close()
            raise cannot_confine(greeting["unconfined"])
        return process

    def close(self) -> None:
        if self._process is not None:
            self._stop()
            self._process = None


def _forward(stream: IO[str], replies: "queue.SimpleQueue[str]") -> None:
    with stream:
        for line in stream:
            replies.put(line)
    replies.put("")


def _kill(process: "subprocess.Popen[str]") -> None:
    process.kill()
    process.wait()
    with suppress(OSError):
        assert process.stdin is not None
        process.stdin.close()


def serve(module_name: str) -> None:
    replies, sys.stdout = sys.stdout, sys.stderr

    def reply(**message: Any) -> None:
        print(json.dumps(message), file=replies, flush=True)

    try:
        module = importlib.import_module(module_name)
        module.prepare()
    except Exception as error:
        return reply(error=repr(error))
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # A lower limit is already in force.
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    try:
        Confinement().enter()
        reply(unconfined=None)
    except Unavailable as error:
        reply(unconfined=str(error))
    for line in sys.stdin:
        arguments, seconds = json.loads(line)
        _end_after(seconds + 5)  # In case the caller is killed and can't enforce the deadline.
        try:
            reply(result=module.handle(*arguments))
        except Exception as error:
            reply(error=repr(error)[:200])
        _end_after(0)
    return None


def _end_after(seconds: float) -> None:
    if sys.platform != "win32":
        import signal

        signal.setitimer(signal.ITIMER_REAL, seconds)
