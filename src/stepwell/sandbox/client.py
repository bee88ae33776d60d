"""The trainer's handle on one fork server."""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import psutil

from stepwell.core import InputError
from stepwell.sandbox.confinement import package_folders
from stepwell.sandbox.scratch import is_overfull
from stepwell.sandbox.wire import receive, send

START_SECONDS = 60
WATCH_SECONDS = 0.02
WALL_CLOCK_FACTOR = 10
"""How many times its CPU time a test may take by the clock. That stops only code that sleeps or is stuck."""
MAX_SERVERS = 16
MAX_THREADS = 64

# A bare `stepwell` package keeps the server small, and so quick to fork.
BOOTSTRAP = """
import json, sys, types
package, folders, *arguments = json.loads(sys.argv[1])
sys.modules["stepwell"] = types.ModuleType("stepwell")
sys.modules["stepwell"].__path__ = [package]
sys.path += folders
from stepwell.sandbox.server import serve
serve(*arguments)
"""


class SandboxFailure(Exception):
    """The sandbox itself broke. That says nothing about the code."""


FAILURES = (SandboxFailure, OSError, EOFError)


def server_count() -> int:
    process = psutil.Process()
    return min(
        MAX_SERVERS, len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
    )


def cannot_confine(problem: str) -> InputError:
    return InputError(
        f"Model-written code can't be confined here ({problem}). That takes Linux 5.13 or newer with Landlock and "
        "seccomp; gVisor has no Landlock. To run it with what protection there is, as in a disposable container, "
        "pass --unconfined-code."
    )


class ForkServer:
    def __init__(
        self, *, memory_bytes: int, unconfined: bool, hash_seed: int = 0, libraries: Sequence[str] = ()
    ) -> None:
        """`libraries` are imported once, here, and not by every child."""
        if os.name != "posix":
            raise InputError("Code tests need Linux, WSL or macOS.")
        self.memory_bytes = memory_bytes
        self._scratch = tempfile.mkdtemp(prefix="stepwell-sandbox-")
        self._children: list[int] = []
        self._control, theirs = socket.socketpair()
        self._control.settimeout(START_SECONDS)
        environment = {"PYTHONUTF8": "1", "OPENBLAS_NUM_THREADS": "1", "TMPDIR": self._scratch}
        environment |= {"PYTHONHASHSEED": str(hash_seed), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        environment |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        setup = [
            str(Path(__file__).parents[1]),
            package_folders(),
            theirs.fileno(),
            self._scratch,
            unconfined,
            libraries,
        ]
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-S", "-P", "-B", "-c", BOOTSTRAP, json.dumps(setup)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.close = weakref.finalize(self, _shut_down, self._control, process)
        self.problem: str | None = self._reply()
        """Why the children are not confined, if they aren't."""
        if self.problem and not unconfined:
            self.close()
            raise cannot_confine(self.problem)

    def start(self, job: dict[str, Any], streams: list[int], peer: int | None = None) -> Connection:
        """Forks a child with these three standard streams, and returns once it is confined."""
        ours, theirs = Pipe()
        with theirs:
            socket.send_fds(self._control, [b"F"], [*streams, theirs.fileno(), *([] if peer is None else [peer])])
        self._children.append(self._reply())
        send(ours, job | {"memory_bytes": self.memory_bytes})
        if not ours.poll(START_SECONDS) or receive(ours) != "ready":
            raise SandboxFailure("a process did not start")
        return ours

    def wait(self, connection: Connection, seconds: float) -> str | None:
        """Waits for a message or an exit. Returns the limit that was broken first, if any. Seconds are of CPU time."""
        deadline, start = time.monotonic() + WALL_CLOCK_FACTOR * seconds, None
        poller = select.poll()
        poller.register(connection, select.POLLIN)
        while not poller.poll(1000 * WATCH_SECONDS):
            used = self._cpu_seconds()
            start = used if start is None else start  # Read late, since most tests are over by now.
            if used - start > seconds or time.monotonic() > deadline:
                return "timed out"
            if excess := self._excess():
                return excess
        return None

    def end(self) -> list[int]:
        """Kills the children, and returns their exit statuses."""
        self._control.sendall(b"E")
        self._children.clear()
        return self._reply()

    def _cpu_seconds(self) -> float:
        seconds = 0.0
        for child in self._children:
            with suppress(psutil.Error):
                seconds += sum(psutil.Process(child).cpu_times()[:4])
        return seconds

    def _excess(self) -> str | None:
        """No resource limit covers these for every user, so they are watched."""
        with suppress(psutil.Error, FileNotFoundError):
            if any(psutil.Process(child).num_threads() > MAX_THREADS for child in self._children):
                return "too many threads"
        return "wrote too much" if is_overfull(self._scratch) else None

    def _reply(self) -> Any:
        data = b""
        while not data.endswith(b"\n"):
            if not (chunk := self._control.recv(4096)):
                raise SandboxFailure("the fork server ended")
            data += chunk
        return json.loads(data)


def _shut_down(control: socket.socket, process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)  # Unlike close, this reaches the server even if we have forked.
    control.close()
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.kill()
