"""Runs a module's `handle` function in a confined helper process that can be killed when it overruns."""

import importlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stepwell.core import StepwellError
from stepwell.sandbox.confinement import Confinement, Unavailable
from stepwell.sandbox.helper import FAILURES, Helper, SandboxFailure, cannot_confine

MEMORY_BYTES = 2 * 2**30


class WorkerFailed(Exception):
    """The call ran out of time or memory, or raised."""


class Worker:
    """It starts on first use, and again after a failure."""

    def __init__(self, module: str, *, confined: bool = True, must_confine: bool = False) -> None:
        self._module = module
        self._confined = confined
        self._must_confine = must_confine
        self._lock = threading.Lock()
        self._helper: Helper | None = None

    def call(self, arguments: list[Any], seconds: float) -> Any:
        with self._lock:
            if self._helper is None or self._helper.process.poll() is not None:
                self._helper = self._start()
            try:
                print(json.dumps([arguments, seconds]), file=self._helper.process.stdin, flush=True)
                reply = self._helper.receive(seconds)
            except BaseException as error:  # A late reply must never be taken for the next call's.
                self.close()
                if isinstance(error, FAILURES):
                    raise WorkerFailed("no result in time") from error
                raise
        if "error" in reply:
            raise WorkerFailed(reply["error"])
        return reply["result"]

    def _start(self) -> Helper:
        environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        helper = Helper(__name__, [self._module, self._confined], environment, subprocess.PIPE)
        try:
            greeting = helper.receive()
        except SandboxFailure:
            greeting = {"error": "it ended without a word"}
        if "error" in greeting:
            helper.kill()
            raise StepwellError(f"The helper process for {self._module} failed to start ({greeting['error']}).")
        if self._must_confine and greeting["unconfined"]:
            helper.kill()
            raise cannot_confine(greeting["unconfined"])
        return helper

    def close(self) -> None:
        if self._helper:
            self._helper.kill()


def serve(reply: Callable[[Any], None], module_name: str, confined: bool) -> None:
    try:
        module = importlib.import_module(module_name)
        module.prepare()
    except Exception as error:
        reply({"error": repr(error)})
        return
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # A lower limit is already in force.
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    try:
        if confined:
            Confinement().enter()
        reply({"unconfined": None})
    except Unavailable as error:
        reply({"unconfined": str(error)})
    for line in sys.stdin:
        arguments, seconds = json.loads(line)
        _end_after(seconds + 5)  # In case the caller is killed and can't enforce the deadline.
        try:
            reply({"result": module.handle(*arguments)})
        except Exception as error:
            reply({"error": repr(error)[:200]})
        _end_after(0)


def _end_after(seconds: float) -> None:
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_REAL, seconds)
