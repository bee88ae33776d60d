"""The trainer's handle on its fork servers."""

import json
import os
import select
import socket
import subprocess
import tempfile
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, TypeVar

import psutil

from stepwell.core import InputError
from stepwell.sandbox.helper import START_SECONDS, Helper, SandboxFailure, cannot_confine
from stepwell.sandbox.scratch import is_overfull
from stepwell.sandbox.wire import receive, send

WATCH_SECONDS = 0.02
WALL_CLOCK_FACTOR = 10
"""How many times its CPU time a test may take by the clock. That stops only code that sleeps or is stuck."""
MAX_SERVERS = 16
MAX_THREADS = 64

Item = TypeVar("Item")
Result = TypeVar("Result")


class ForkServer:
    def __init__(self, memory_mb: int, libraries: Sequence[str], hash_seed: int, *, unconfined: bool) -> None:
        """`libraries` are imported once, here, and not by every child."""
        if os.name != "posix":
            raise InputError("Code tests need Linux, WSL or macOS.")
        self._scratch = tempfile.mkdtemp(prefix="stepwell-sandbox-")
        self._memory_bytes = memory_mb * 2**20
        self._children: list[int] = []
        environment = {"PYTHONUTF8": "1", "PYTHONHASHSEED": str(hash_seed), "TMPDIR": self._scratch}
        environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        self._control, theirs = socket.socketpair()
        self._control.settimeout(START_SECONDS)
        with theirs:
            arguments = [self._scratch, unconfined, libraries]
            helper = Helper("stepwell.sandbox.server", arguments, environment, theirs.fileno(), ["-S", "-B"])
        self.close = weakref.finalize(self, _shut_down, self._control, helper)
        self.problem: str | None = helper.receive()
        """Why the children are not confined, if they aren't."""
        if self.problem and not unconfined:
            self.close()
            raise cannot_confine(self.problem)

    @contextmanager
    def start(
        self, job: dict[str, Any], streams: Sequence[IO[bytes]] = (), peer: Connection | None = None
    ) -> Iterator[Connection]:
        """Forks a confined child, which takes over `peer`. `streams` are its input and output. Leaving calls `end`."""
        ours, theirs = Pipe()
        with theirs, open(os.devnull, "r+b", buffering=0) as null:  # noqa: PTH123
            stdin, stdout = streams or (null, null)
            files: list[IO[bytes] | Connection | None] = [stdin, stdout, null, theirs, peer]
            socket.send_fds(self._control, [b"F"], [file.fileno() for file in files if file])
        if peer:
            peer.close()
        with ours:
            send(ours, job | {"memory_bytes": self._memory_bytes})
            if not ours.poll(START_SECONDS):
                raise SandboxFailure("a process did not start")
            self._children.append(receive(ours))
            try:
                yield ours
            finally:
                self.end()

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
        if not self._children:
            return []
        self._control.sendall(b"E")
        self._children.clear()
        statuses = self._control.recv(4096)  # Quicker than a reply that goes through the helper's thread.
        if not statuses:
            raise SandboxFailure("the fork server ended")
        return json.loads(statuses)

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


def _shut_down(control: socket.socket, helper: Helper) -> None:
    """The server is given time to remove its scratch folder."""
    with control, suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)  # Unlike close, this reaches the server even if we have forked.
    with suppress(subprocess.TimeoutExpired):
        helper.process.wait(10)
    helper.kill()


class ServerPool:
    """Lends each thread a server, and keeps it for the next job that needs the same kind."""

    def __init__(self, memory_mb: int, *, unconfined: bool, workers: int | None = None) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._workers = workers or min(MAX_SERVERS, cores)
        self._memory_mb, self._unconfined = memory_mb, unconfined
        self._idle: dict[tuple[Any, ...], list[ForkServer]] = defaultdict(list)

    @contextmanager
    def borrow(self, libraries: tuple[str, ...] = (), hash_seed: int = 0) -> Iterator[ForkServer]:
        idle = self._idle[libraries, hash_seed]
        try:
            server = idle.pop()
        except IndexError:
            server = ForkServer(self._memory_mb, libraries, hash_seed, unconfined=self._unconfined)
        try:
            yield server
        except BaseException:
            server.close()  # It may be in the middle of a job.
            raise
        idle.append(server)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """With a thread for each core."""
        threads = ThreadPoolExecutor(self._workers)
        try:
            return list(threads.map(work, items))
        finally:
            threads.shutdown(cancel_futures=True)

    def close(self) -> None:
        for servers in self._idle.values():
            while servers:
                servers.pop().close()
